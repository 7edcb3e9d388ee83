"""Settings, from a matrix file to run.json and back."""

import json
import shutil
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.config.schema import GateSpec, SettingsSpec
from torchmatrix.config.settings import Settings
from torchmatrix.config.slurm import SlurmSpec


def words(text):
    return st.sampled_from(text.split())


def numbers(least, most, units=""):
    return st.builds("{}{}".format, st.floats(least, most), st.sampled_from(units.split(",")))


def keys_of(spec, **values):
    assert values.keys() == spec.model_fields.keys()  # so that a new key is tested too
    return st.fixed_dictionaries({}, optional=values)


MODES = [
    "crash",
    "numbers",
    "random_stream",
    "metric",
    "not_learning",
    "speed",
    "checkpoint",
    "rollback",
    "test",
    "lost_test",
    "unseen",
]
TEXT = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=5)
TIME = numbers(1e-9, 2000, ",s, min,h")
FIGURES = st.dictionaries(TEXT, numbers(1e-12, 1e12), min_size=2, max_size=3)
WRITTEN = keys_of(
    SettingsSpec,
    repeats=words("auto 1 9999"),
    max_time=TIME,
    engine=words("auto docker venv apptainer"),
    install=words("auto bake mount"),
    schedule=words("auto turns whole"),
    margin=numbers(1e-9, 99.9, "%") | numbers(1e-9, 0.999),
    gate=keys_of(
        GateSpec,
        memory=words("0 100% 1000%") | numbers(0, 1000, "%"),
        rtol=numbers(0, 1e300),
        atol=numbers(0, 1e300),
        warnings=words("report fail ignore"),
        metrics=st.dictionaries(TEXT, numbers(0, 99, "%"), max_size=2),
        **dict.fromkeys(MODES, words("fail report off")),
    ),
    timeout=TIME,
    seed=st.integers(0, 2**31 - 1).map(str),
    data=TEXT,
    quick=words("true no"),
    published=st.builds(
        lambda kind, figures, text: {kind: figures, "source": text, "workload": text},
        words("seconds per_second"),
        FIGURES,
        TEXT,
    ),
    slurm=keys_of(
        SlurmSpec,
        partition=TEXT,
        gpus=words("0 1 a100:2"),
        cpus=words("1 4096"),
        memory=words("16G 500mb"),
        time=words("30m 02:00:00 1-00:00:01"),
        jobs=words("1 1000"),
        options=st.dictionaries(words("account --exclusive"), st.none() | TEXT),
    ),
)


@given(WRITTEN)
def test_any_settings_of_a_file_are_read_back_as_they_were_stored(written):
    spec = SettingsSpec.model_validate(written)
    stored = spec.settings().model_dump_json()
    read = Settings.model_validate_json(stored).model_dump()
    assert read["gate"].pop("sets_rtol") == ("rtol" in written.get("gate", {}))
    assert read["gate"].pop("accepted") == []
    modes = read["gate"].pop("modes")
    read["gate"].update({key: modes.get(key.replace("_", "-")) for key in MODES})
    assert read == spec.model_dump()


def test_a_run_with_settings_of_a_later_version_opens(project):
    folder = shutil.copytree(Path(__file__).parent / "fixtures/format-1", project.path / "run")
    run = json.loads((folder / "run.json").read_text())
    later = {"added_later": [1]}
    figures = {"seconds": {"torch2.6.0": 2, "torch2.7.1": 1}, **later}
    run["settings"].update(later, gate={"memory": 1.0, **later}, slurm=later, published=[figures])
    (folder / "run.json").write_text(json.dumps(run))
    assert "torch2.7.1" in project.run("report", folder).text
