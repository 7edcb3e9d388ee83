"""The rule that decides whether results changed, on traces alone."""

import csv
import gzip
import json
import pickle
import random
import sqlite3
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import files
from bench.digests import Digester
from torchmatrix.compare import seeds
from torchmatrix.compare.judge import Judge, Tolerance
from torchmatrix.compare.trace import TENSORS, Control, Runs
from torchmatrix.compare.traces import Alias, Tracer, respelled
from torchmatrix.records.samples import Sample


def sample(run):
    fields = {"printed": {"stdout": run}} if isinstance(run, str) else run
    return run if isinstance(run, Sample) else Sample(workload="w", environment="e", **fields)


def judged(old, new, *, again=None, repeat=None, rounding=(), clock=None, aliases=()):
    """Judges texts, or samples' fields. Unless others are given, both sides repeat themselves."""
    runs = [*[("repeat", repeat or old)] * 3, *(("rounding", run) for run in rounding)]
    controls = [(kind, sample(run)) for kind, run in [*runs, ("clock", clock or old)]]
    candidates = [sample(new), sample(again or new)]
    tracer = Tracer(Runs(sample(old), [run for _, run in controls], candidates, [controls[-1][1]]))
    baseline = tracer.trace(sample(old))
    found = Judge(
        baseline,
        [respelled(baseline, tracer.trace(run), aliases) for run in candidates],
        [Control(kind, tracer.trace(run)) for kind, run in controls],
        lambda key: Tolerance(1e-5 * (key.source != TENSORS)),
    ).all()
    return [judgement for judgement in found.values() if judgement.key.is_result]


def changes(*runs, **keys):
    return [d for judgement in judged(*runs, **keys) for d in judgement.changed]


@pytest.mark.parametrize(
    "form",
    [
        *("step 100: train loss {}, val loss 2", " *   Acc@1 {} Acc@5 99", "| test_acc | {} |"),
        *("tensor([[0.1234, {}]], grad_fn=<AddmmBackward0>)", '{{"loss": "{}"}}', "损失：{}"),
        *("MS-SSIM: {}", "test MAE: {} min", "RMSE: {} m", "survival time: {}", "memory: {} MB"),
        "\r 50%|##  | 5/10 [00:01<00:01, loss=9]\r100%|####| 10/10 [00:01<00:00, 9.9it/s, loss={}]",
        "I1226 06:24:44.123456 140 train.py:12] loss: {}",
        "2026-01-02 03:04:05,678 INFO Finished with loss {}",
    ],
)
@pytest.mark.parametrize("value", ["3.6512", "nan", "3.2e200", "-2.4312"])
def test_a_changed_number_is_found_under_any_label(form, value):
    (change,) = changes(form.format("2.4312"), form.format(value))
    assert change.after.value.text == value


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("torch 2.6.0+cu124 loss: 0.5", "torch 2.7.1+cu126 loss: 0.5"),
        ("loaded /a/lib/site-packages/torch/x.py:12", "loaded /b/lib/site-packages/torch/x.py:99"),
        ("a.py:3: UserWarning: old\n  f()\nx 1", "x 1"),
        (" 10%|#   | 1/10\n100%|####| 10/10", "100%|====| 10/10"),
        ("loss: 0.0123", "loss: 0.0124"),
        ("{'a': 0.95, 'b': [1]}", "{'a': np.float64(0.95), 'b': [np.int64(1)]}"),
        ("got 0.95, 0.5", "got np.float64(0.95), np.float64(0.5)"),
        ("[1 2\n 3 4\n x]", "[np.int8(1) np.int8(2)\n np.int8(3) np.int8(4)\n x]"),
        ("\x1b[1mrow\x1b[0m np.int8(1) np.int8(2)", "row np.int64(1) np.int64(2)"),
        ("np.int8(1) np.int8(2) array([0])", "np.int8(1) np.int8(2) array([0], shape=(9,))"),
        ("[0.5, 0.25]", "[np.float64(0.5),\n np.float64(0.25)]"),
        ("n 3 and 1e-3", "n 3.0 and 0.001"),
        ("saved model_0.123456789.pt", "saved model_0.123456788.pt"),
        ("[0.5 0.25 0.1\n 0.3]", "[0.50000001 0.25\n 0.1 0.3]"),
    ],
)
def test_a_spelling_or_what_belongs_to_a_side_is_no_change(old, new):
    assert changes(old, new) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("a cat\nend", new) for new in ("a dog\nend", "end", "a cat\nend\nmore", "end\na cat")),
        ("correct: 50000", "correct: 49999"),
        ("id 9007199254740993", "id 9007199254740992"),
        ("best: /data/a.jpg", "best: /data/b.jpg"),
        ("x,y\n1.5,2", "x,y\nnp.float32(1.5),np.int64(2)"),
        ("solid (a)\n  vertex 1.5 2.5", "solid (a)\n  vertex np.float32(1.5) np.float32(2.5)"),
        ("pace 5:30", "pace 5:40"),
        ("p 1e-11", "p 2e-11"),
        ("score 0.5", "score 0.504"),
        ("Top1:76.53", "Top1:71.20"),
        ("|model|95.2%|0.31|", "|model|95.2%|0.91|"),
        ("acc 95.2%| loss 0.3", "acc 15.2%| loss 0.3"),
        ("cat\ndog\ncat\ndog", "cat\ndog\ndog\ncat"),
        ("10" * 200, "10" * 199 + "11"),
    ],
)
def test_words_their_order_and_whole_numbers_are_exact(old, new):
    assert changes(old, new)


@pytest.mark.parametrize(
    ("form", "is_a_change"),
    [
        ("rate {}", True),
        ("w[] = {{\n    {},\n}};", True),
        ("{{'a': 1,\n 'b': {}}}", False),
        ("rate={}", False),
    ],
)
def test_in_a_file_one_bare_field_in_numpys_spelling_is_a_change(form, is_a_change):
    old, new = (
        {"files": [{"name": "out.txt", "form": "text", "text": form.format(value)}]}
        for value in ("1.5", "np.float32(1.5)")
    )
    assert bool(changes(old, new)) == is_a_change


def test_a_release_is_only_excused_where_the_line_names_it():
    aliases = [Alias("version|torch", "2.6.0", "2.7.1")]
    assert not changes("torch: 2.6", "torch: 2.7", aliases=aliases)
    assert changes("loss: 2.6", "loss: 2.7", aliases=aliases)


def test_a_number_is_held_to_the_controls():
    assert not changes("loss 1.859", "loss 1.835", rounding=["loss 1.879"])
    assert changes("loss 1.859", "loss 1.805", rounding=["loss 1.860"])
    assert not changes("a cat", "a dog", rounding=["a cow"])


def test_large_values_of_a_series_do_not_hide_a_change_in_its_small_ones():
    def run(noise, last=1.0):
        values = [1e4 / 2**n * (1 + noise) for n in range(20)]
        return "\n".join(f"loss {value!r}" for value in [*values, values[-1] * last])

    assert changes(run(0), run(1e-4, last=1.05), repeat=run(1e-4))
    assert not changes(run(0), run(2e-4), repeat=run(1e-4))


@pytest.mark.parametrize("name", [lambda: uuid.uuid4(), lambda: uuid.uuid4().hex[:8], None])
def test_an_id_is_the_field_that_moves_and_not_its_line(name):
    words = iter(["wise-sun", "calm-owl", "odd-tree", "red-fox", "dry-ice"] * 2)
    old, again, new, confirmed = (
        f"run {name() if name else next(words)} accuracy {value}" for value in (0.9, 0.9, 0.5, 0.5)
    )
    (change,) = changes(old, new, repeat=again, again=confirmed)
    assert change.after.value.text == "0.5"


def test_lines_whose_order_moves_have_none_and_keep_their_values():
    first, second = "shard 0: 1.5\nshard 1: 2.5", "shard 1: 2.5\nshard 0: 1.5"
    assert not [j for j in judged(first, second, repeat=second) if j.differences]
    assert changes(first, second.replace("2.5", "2.6"), repeat=second)
    assert changes(first, second)


def test_lines_in_no_order_are_matched_whatever_time_they_bear():
    def run(seed, third=0.3):
        scores = random.Random(seed).sample([*enumerate([0.1, 0.2, third, 0.4, 0.5, 0.6])], 6)
        return "\n".join(
            f"03:04:0{seed},10{n} fold {a} score {b}" for n, (a, b) in enumerate(scores)
        )

    controls = {"repeat": run(3), "clock": run(5)}
    assert not changes(run(1), run(2), again=run(4), **controls)
    (change,) = changes(run(1), run(2, 0.15), again=run(4, 0.15), **controls)
    assert change.after.value.text == "0.15"


def test_one_label_that_rounding_flips_does_not_excuse_them_all():
    def labels(flipped):
        return "\n".join(f"label {(n + (n < flipped)) % 10}" for n in range(200))

    assert not changes(labels(0), labels(3), rounding=[labels(1)])
    assert changes(labels(0), labels(100), rounding=[labels(1)])


def test_a_timer_is_what_a_fast_clock_moves():
    assert changes("cost: 0.20", "cost: 0.10")
    assert not changes("cost: 0.20", "cost: 0.10", clock="cost: 200.41")
    assert not changes("9.9it/s at 00:01", "4.2it/s at 00:02", clock="0.01it/s at 16:40")


def test_a_timer_excuses_no_other_value_of_its_series():
    assert not changes("0.9\n1.2", "0.9\n2.4", clock="0.9\n3000.1")
    (change,) = changes("0.9\n1.2", "0.5\n2.4", clock="0.9\n3000.1")
    assert change.after.value.text == "0.5"


@pytest.mark.parametrize("took", ["0.2s", "1m 2s", "900ms"])
def test_a_time_may_be_worded_otherwise_and_excuses_nothing_else(took):
    old, new, clock = (f"loss 0.5, took {time}, 7 left" for time in ("0.1s", took, "2h 1m 4sec"))
    clock += "\nstill working"
    assert not changes(old, f"{new}\nstill working", clock=clock)
    for changed in (new.replace("0.5", "0.6"), new.replace("7", "8"), f"{new}\nno convergence"):
        assert changes(old, changed, clock=clock)


@pytest.mark.parametrize(
    "form",
    ["took {t}, loss {loss}, eta {t}", "{t} - loss: {loss}", "|{loss}|{t}|", "{t}\nloss {loss}"],
)
@pytest.mark.parametrize(
    "times",
    [
        ("20.3s", "1m 15.1s", "5h 38m 20.0s"),
        ("95 seconds", "2 minutes and 1 second", "26 hours, 23 minutes and 20 seconds"),
        ("500 ms", "2.20 s", "8.33 min"),
        ("0:01:35", "0:00:40", "1 day, 2:23:20"),
        ("0.55s", "0.39s", "1536.39s (0:25:36)"),
    ],
)
def test_a_result_is_compared_wherever_reworded_times_stand_beside_it(form, times):
    old, new, clock = (form.format(t=time, loss=0.43) for time in times)
    assert not [j for j in judged(old, new, clock=clock) if j.differences]
    (change,) = changes(old, new.replace("0.43", "0.53"), clock=clock)
    assert change.after.value.text == "0.53"


def test_a_progress_bars_rate_is_a_timer_in_either_unit():
    def run(time, rate, loss=0.85):
        bar = f"100%|####| 50/50 [{time}<00:00, {rate}"
        return f"Epoch 0: {bar}, loss={loss}]\n{bar}]\n{bar}]"

    old, controls = run("00:05", "47.46it/s"), {"clock": run("5:58:19", "86.00s/it")}
    controls["repeat"] = run("00:04", "52.75it/s")
    for new in (("00:08", "29.58it/s"), ("01:08", "1.36s/it")):
        assert not [j for j in judged(old, run(*new), **controls) if j.differences]
        (change,) = changes(old, run(*new, 0.75), **controls)
        assert change.after.value.text == "0.75"


def test_noise_leaves_a_number_open_and_never_drops_it():
    (found,) = [j for j in judged("x 0.8", "x 0.6", repeat="x 0.7") if j.differences]
    assert found.needs_seeds and not found.is_compared


def test_a_change_that_does_not_come_again_is_not_confirmed():
    (found,) = [j for j in judged("x 0.8", "x 0.4", again="x 0.8") if j.differences]
    assert found.needs_seeds and not found.changed


def test_a_librarys_line_is_evidence_and_a_traceback_is_not():
    def run(log, author):
        return {"printed": {"stderr": log}, "authors": [(line, author) for line in log.split("\n")]}

    assert not changes(run("loaded 148 weights", "library"), run("loaded 149 of them", "library"))
    assert changes(run("predicted cat", "program"), run("predicted dog", "program"))
    assert changes(run("", "program"), run("Traceback (most recent call last):", "program"))


def test_outputs_that_are_cut_at_different_lines_are_compared_at_their_ends():
    def output(head, tail):
        start, end = (f"n {n}" for n in range(head)), (f"n {n}" for n in range(100 - tail, 100))
        return "\n".join([*start, "n", "[9 bytes of output left out]", "3", *end])

    assert not changes(output(10, 20), output(12, 17))
    assert changes(output(10, 20), output(12, 17).replace("n 99", "n 7"))


PIECES = [*"ae1.:-+/, \n\r%|~#\2", "nan", "inf", "e400", "٣", "[1 bytes of output left out]"]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join) | st.text()


@given(TEXTS, TEXTS)
def test_no_text_differs_from_itself_or_breaks_the_comparison(text, other):
    assert changes(text, text) == []
    judged(text, other, rounding=[other], clock=other)


def _table(path, label, values):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([["id", label], *enumerate(values)])


def _database(path, label, values):
    with sqlite3.connect(path) as database:
        database.execute(f'create table results ("{label}")')
        database.executemany("insert into results values (?)", [(value,) for value in values])


def _archive(path, label, values):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner.json", json.dumps({label: values}))


WRITERS = {
    "a.csv": _table,
    "a.db": _database,
    "a.zip": _archive,
    "a.txt": lambda path, label, values: path.write_text("\n".join(f"{label} {v}" for v in values)),
    "a.json": lambda path, label, values: path.write_text(json.dumps({label: values})),
    "a.pkl": lambda path, label, values: path.write_bytes(pickle.dumps({label: values})),
    "a.txt.gz": lambda path, _, values: path.write_bytes(gzip.compress(repr(values).encode())),
    "a.npy": lambda path, _, values: np.save(path, np.c_[values, np.full(len(values), 1.7e9)]),
    "a.raw": lambda path, _, values: np.array([0.0, *values]).tofile(path),
}
LABELS = st.sampled_from(["duration", "time", "speed", "memory MB", "version", "ms", "loss", "pid"])


@settings(max_examples=60)
@given(
    LABELS | st.text("abcdefghijklmnopqrstuvwxyz_", min_size=1, max_size=9).map("x{}".format),
    st.sampled_from([None, *WRITERS]),
    st.sampled_from([1, 3, 40, 5000]),
    st.integers(-9, 12),
    st.sampled_from([1.05, 0.5, -1, 2]),
    st.randoms(use_true_random=False),
)
def test_one_moved_result_never_passes_and_the_unmoved_program_always_does(
    tmp_path_factory, label, place, count, scale, factor, chance
):
    source = random.Random(chance.random())
    values = [source.uniform(1, 2) * 10.0**scale for _ in range(count)]
    moved = [*values]
    moved[chance.randrange(count)] *= factor

    def run(values):
        stamp = f"run {uuid.uuid4()}"
        if not place:
            return "\n".join([stamp, *(f"{label}: {value!r} s" for value in values[:200])])
        WRITERS[place](path := tmp_path_factory.mktemp("run") / place, label, values)
        return {"printed": {"stdout": stamp}, "files": [files.describe(place, str(path))]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHMATRIX_SCRATCH", str(tmp_path_factory.getbasetemp()))
        old, repeat, same, new = run(values), run(values), run(values), run(moved)
    assert not changes(old, same, repeat=repeat)
    assert changes(old, new, repeat=repeat) or (not place and moved[:200] == values[:200])


def _log(last):
    return "".join(f"tokens {n * 4096.5} loss {last if n > 4500 else 0.3}\n" for n in range(5000))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.json", b"[[1, 2], [3, 4]]", b"[[1], [2, 3, 4]]"),
        ("a.pkl", pickle.dumps([0.1, 0.2]), pickle.dumps([])),
        ("a.pkl", pickle.dumps({"cat": 0.9}), pickle.dumps({"dog": 0.9})),
        ("a.log", _log(0.3).encode(), _log(0.9).encode()),
    ],
    ids=["nesting", "emptied", "keys", "late"],
)
def test_a_files_structure_and_its_late_columns_count(tmp_path, name, old, new):
    def run(data):
        (tmp_path / name).write_bytes(data)
        return {"files": [files.describe(name, str(tmp_path / name))]}

    assert changes(run(old), run(new))


def test_no_archive_of_a_row_of_them_goes_unseen(tmp_path):
    def run(first):
        for name, value in (("first", first), ("last", 1)):
            _archive(tmp_path / name, "value", value)
        parts = [(tmp_path / name).read_bytes() for name in ("first", "last")]
        (tmp_path / "row").write_bytes(b"".join(parts))
        return {"files": [files.describe("row", str(tmp_path / "row"))]}

    assert changes(run(1), run(2))


def read_over_true(old, new):
    first, second = (Digester().add([own]).digest().marks for own in (old, new))
    return np.linalg.norm(np.subtract(first, second)) / np.linalg.norm(new - old)


@pytest.mark.parametrize("size", [5, 3000, 70_000, 1_100_000])
def test_a_sketch_keeps_distances(size):
    values, *errors = np.random.default_rng(0).normal(size=(10, size))
    read = [read_over_true(values, values + 1e-3 * error) for error in errors]
    assert 0.8 < np.median(read) < 1.2  # twelve projections scatter by a fifth
    assert 0.25 < min(read) <= max(read) < 2.5


def test_a_sketch_sees_a_shift_of_every_row_at_any_count_of_rows():
    for rows in range(1, 400):
        values = np.zeros((rows, 1024))
        assert 0.25 < read_over_true(values, values + 1) < 2.5, rows


@pytest.mark.parametrize("rows_apart", range(1019, 1024))
def test_a_sketch_sees_two_distant_rows_swap(rows_apart):
    values = np.random.default_rng(0).normal(size=(1100, 1024))
    swapped, places = values.copy(), [5, 5 + rows_apart]
    swapped[places] = values[places[::-1]]
    assert 0.25 < read_over_true(values, swapped) < 2.5


TRACES = Path(__file__).parent / "fixtures/traces"


@pytest.mark.parametrize("noise", ["0", "1e-6", "1e-3"])
def test_a_real_training_passes_against_itself_and_fails_with_gradients_5_percent_off(noise):
    """Each file has observed runs of fixtures/traces/train.py, with that much noise."""
    lines = gzip.decompress((TRACES / f"noise-{noise}.jsonl.gz").read_bytes()).splitlines()
    runs = {}
    for run in map(Sample.model_validate_json, lines):
        runs.setdefault(run.purpose, []).append(run)
    chance = random.Random(noise)
    for _ in range(10):
        old, repeat, same, again = (
            chance.choices(runs["plain"], k=4) if noise == "0" else chance.sample(runs["plain"], 4)
        )
        keys = {"repeat": repeat, "rounding": runs["rounding"]}
        assert not changes(old, same, again=again, **keys)
        assert changes(old, runs["moved"][0], again=runs["moved"][-1], **keys)


def verdict(draw_old, draw_new):
    """As `repeats: auto` does: five rounds at least, until it is clear, and sixty at most."""
    pairs = []
    while len(pairs) < 60:
        pairs.append((draw_old(), draw_new()))
        state = seeds.shift_of(pairs, Tolerance(1e-5), 0, 1, sequential=True).state
        if len(pairs) >= 5 and state in ("moved", "unmoved"):
            return state
    return "open"


@pytest.mark.parametrize("kind", ["fine", "coarse", "skewed"])
def test_equal_rows_hardly_ever_fail_over_seeds_and_mostly_pass(kind):
    draws = random.Random(kind)
    draw = {
        "fine": lambda: draws.gauss(0.8, 0.08),
        "coarse": lambda: (28 + (draws.random() < 0.85)) / 30,
        "skewed": lambda: draws.lognormvariate(0, 0.5),
    }[kind]
    verdicts = [verdict(draw, draw) for _ in range(400)]
    assert verdicts.count("moved") <= 4 and verdicts.count("unmoved") >= 380


@pytest.mark.parametrize(("mean", "scatter"), [(0.56, 0.08), (0.72, 0.01)])
def test_a_large_change_hardly_ever_passes_over_seeds(mean, scatter):
    draws = random.Random(mean)
    verdicts = [
        verdict(lambda: draws.gauss(0.8, scatter), lambda: draws.gauss(mean, scatter))
        for _ in range(400)
    ]
    assert verdicts.count("unmoved") <= 4 and verdicts.count("moved") >= 380
