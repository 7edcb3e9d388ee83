"""Names what explains a changed result: an operator, a setting or an option."""

from collections.abc import Iterator

from torchmatrix.analysis.results.comparison import Comparison
from torchmatrix.analysis.results.findings import failing
from torchmatrix.analysis.results.settings import SettingChange
from torchmatrix.analysis.summary import Finding, Size
from torchmatrix.basics.text import listed
from torchmatrix.records.computation import OperatorChange, OptionChange


def with_line(change: OperatorChange | OptionChange) -> str:
    name = change.operator.removeprefix("torch.").replace("nn.functional.", "F.")
    return f"{name} at {change.where}" if change.where else name


def _is_more_exact(change: OperatorChange) -> bool:
    before, after = change.error_before or 0, change.error_after
    return after is not None and before > change.gap / 2 and after < before / 2


def _of_operator(change: OperatorChange, reproducer: str | None, fails: bool) -> Finding:
    size = f"off by {change.gap:.2g}, where rounding accounts for {change.rounding:.2g}"
    if len(set(change.dtypes)) > 1:
        size = f"{change.dtypes[0]} became {change.dtypes[1]}"
    elif change.gap == float("inf"):
        size = "its shape differs, or which of its values are finite"
    inputs, details = change.inputs or "inputs", []
    if change.error_before is not None and change.error_after is not None:
        details.append(
            f"Each against its own result in float64: the baseline is off by "
            f"{change.error_before:.2g}, and the candidate by {change.error_after:.2g}."
        )
    message = f"{with_line(change)} gives another {change.part} for the same {inputs}: {size}"
    sizes = {"error": Size.of(change.gap, change.rounding)}
    finding = failing(f"operator {change.operator} {change.part}", message, sizes)
    return finding.but(fails=fails, details=details, reproducer=reproducer, where=change.where)


def _of_option(change: OptionChange) -> Finding:
    message = f"{with_line(change)} now gets {change.after} as {change.name}, not {change.before}"
    sizes = {f"it is {change.after}": Size()}
    return failing(f"operator {change.operator} {change.name}", message, sizes).but(
        where=change.where
    )


def _of_setting(change: SettingChange) -> Finding:
    old, new = (
        listed(f"{v:.6g}" if type(v) is float else str(v) for v in setting.values)
        for setting in (change.before, change.after)
    )
    step = min(change.before.step, change.after.step)
    when = f" from step {step}" if step > 1 else ""
    where = f" ({change.after.where})" if change.after.where else ""
    message = f"{change.name} is {new}{when}, and was {old}{where}"
    return failing(f"setting {change.name}", message, {f"it is {new}": Size()})


def of(seen: Comparison, time: float) -> Iterator[Finding]:
    """`time` is that of the first changed tensor. A cause fails only beside a changed result."""
    has_changed, is_explained = bool(seen.changed), False
    for change, sample in seen.operators:
        if change.part != "draws":
            # For the built-in `ops`, the operators' own results are all that there is.
            is_a_result = seen.is_operators and not (seen.gate.sets_rtol or _is_more_exact(change))
            is_first, is_explained = sample.replay and change == sample.replay.changes[0], True
            reproducer = sample.reproducer if is_first else None
            yield _of_operator(change, reproducer, has_changed or is_a_result)
    for setting in seen.settings if has_changed else []:
        if setting.before.at <= time < float("inf") or setting.is_a_quantity:
            is_explained = True
            yield _of_setting(setting)
    options = (sample.replay.option for sample in seen.replays if sample.replay)
    # After the runs have parted, another value may only be a consequence.
    option = next((one for one in options if one and one.at < time < float("inf")), None)
    if option and has_changed and not is_explained:
        yield _of_option(option)
