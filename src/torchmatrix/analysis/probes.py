"""Says what really ran in each row, by its probe, and how that differs from the baseline."""

from torchmatrix.analysis import gpu_use
from torchmatrix.analysis.summary import EnvironmentSummary
from torchmatrix.basics.text import listed
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.facts import catalog
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Probe, Run
from torchmatrix.records.store import Stored

_FACTS = {
    "torch": "torch",
    "cuda": "the wheel's CUDA",
    "cudnn": "cuDNN",
    "abi": "C++ ABI",
    "compiler": "compiler",
    "toolkit": "the image's CUDA",
    "driver": "driver",
    "gpu": "GPU",
    "device": "device",
    "python": "Python",
    "libc": "libc",
    "threads": "threads",
    "tf32_matmul": "TF32 in matmul",
    "tf32_cudnn": "TF32 in cuDNN",
}
_OF_THE_BUILD = ("cudnn", "abi", "compiler")
_ONLY_ON_A_GPU = ("cuda", "cudnn", "toolkit", "tf32_matmul", "tf32_cudnn")


def probes_of(run: Run) -> dict[str, Probe]:
    return {name: record.probe for name, record in run.environments.items() if record.probe}


def _software(probe: Probe) -> str:
    build = (
        f"+cu{probe.cuda.replace('.', '')}" if probe.cuda and "+" not in (probe.torch or "") else ""
    )
    return f"{probe.torch}{build}" if probe.torch else f"Python {probe.python}"


def _uses_a_gpu(row: str, probe: Probe, stored: Stored) -> bool:
    doubts = {gpu_use.doubt(probe.device, s) for s in stored.pilots if s.environment == row}
    return probe.device != "cpu" and doubts != {"unused"}


def _hardware(row: str, probe: Probe, stored: Stored) -> str:
    """A probe shows what a row could use, and only on a cluster's first node."""
    if not _uses_a_gpu(row, probe, stored):
        return "CPU" if probe.device == "cpu" else "CPU (GPU unused)"
    models = {s.hardware for s in stored.samples if s.environment == row and s.hardware}
    return listed(sorted(models)) or probe.gpu or "GPU"


def settings_of(row: PlannedRow) -> dict[str, str]:
    commit = {"commit": row.commit[:10]} if row.commit else {}
    return {name: str(value) for name, value in {**commit, **row.env, **row.params}.items()}


def moved(before: dict[str, str], after: dict[str, str], joint: str = " ") -> list[str]:
    return [
        f"{name}{joint}{before.get(name, 'none')} -> {after.get(name, 'none')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def _facts(probe: Probe, keys: list[str]) -> dict[str, str]:
    return {_FACTS[key]: str(value) for key in keys if (value := getattr(probe, key)) is not None}


def differences(before: Probe, after: Probe) -> list[str]:
    on_gpu = {before.device, after.device} != {"cpu"}

    def facts(probe: Probe) -> dict[str, str]:
        shown = [key for key in _FACTS if on_gpu or key not in _ONLY_ON_A_GPU]
        if not (before.abi and after.abi):  # a run stored by an earlier release lacks these
            shown = [key for key in shown if key not in ("abi", "compiler")]
        known = _facts(probe, shown)
        packages = {
            name: version
            for name, version in probe.packages.items()
            if name != "torch"
            and (on_gpu or name.startswith("torch") or not comes_with_torch(name))
        }
        outside = ", ".join(library for library in probe.libraries if library.startswith("/"))
        return (
            known | packages | ({"libraries from outside the wheels": outside} if outside else {})
        )

    return [*moved(facts(before), facts(after)), *_of_the_system(before, after)]


def _of_the_system(before: Probe, after: Probe) -> list[str]:
    """conda lists its Python packages too, and those have been named."""
    if not (before.system and after.system):
        return []
    named = {*before.packages, *after.packages, "python"}
    old, new = (
        {"system": str(probe.system)}
        | {f"{k} (system)": v for k, v in sorted(probe.system_packages.items()) if k not in named}
        for probe in (before, after)
    )
    return moved(old, new)


def _image_of(row: PlannedRow, run: Run) -> dict[str, str]:
    record = run.environments.get(row.name)
    names = {"image": row.image, "base image": record.built_on if record else None}
    return {what: name for what, name in names.items() if name}


def _build_differences(before: Probe, after: Probe) -> list[str]:
    """Lists the differences that could pass for an effect of CUDA."""
    if "cpu" in (before.device, after.device):
        return []
    known = [key for key in _OF_THE_BUILD if getattr(before, key) and getattr(after, key)]
    return moved(_facts(before, known), _facts(after, known))


def _summary(row: PlannedRow, stored: Stored) -> EnvironmentSummary:
    probes, baseline = probes_of(stored.run), stored.run.plan.baseline_row
    probe, first = probes.get(row.name), probes.get(baseline.name)
    declared = moved(settings_of(baseline), settings_of(row))
    images = moved(_image_of(baseline, stored.run), _image_of(row, stored.run))
    return EnvironmentSummary(
        name=row.name,
        ran=f"{_software(probe)} on {_hardware(row.name, probe, stored)}" if probe else "",
        on_gpu=bool(probe and _uses_a_gpu(row.name, probe, stored)),
        commit=row.commit,
        differences=images + differences(first, probe) + declared if first and probe else [],
        resolution=row.resolution,
        python=catalog.minor(probe.python) if probe else row.python or "",
        build=_build_differences(first, probe) if first and probe else [],
    )


def summaries(stored: Stored) -> list[EnvironmentSummary]:
    return [_summary(row, stored) for row in stored.run.plan.rows]


def notes(run: Run) -> list[str]:
    probes = probes_of(run)
    wheels: dict[str, dict[str | None, str]] = {}
    found = list(dict.fromkeys(note for row in run.environments.values() for note in row.notes))
    for row in run.plan.rows:
        if not (probe := probes.get(row.name)):
            continue
        if probe.torch and row.cuda:
            wheels.setdefault(_software(probe), {}).setdefault(row.cuda, row.name)
        if row.keep and (first := probes.get(run.plan.baseline)):
            kept = [name_of(line) for line in row.keep if not comes_with_torch(line)]
            before, after = (
                {k: p.packages[k] for k in kept if k in p.packages} for p in (first, probe)
            )
            if changes := moved(before, after):
                found.append(f"To fit {row.name}, these had to move: {listed(changes, 12)}.")
    return found + [
        f"{listed(rows.values())} are one wheel, {wheel}, which brings its own CUDA libraries."
        for wheel, rows in wheels.items()
        if len(rows) > 1
    ]
