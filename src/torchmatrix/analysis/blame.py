"""Gives each failure its cause, and makes one finding of those that share one."""

from collections.abc import Iterator

from torchmatrix.analysis import origins, probes
from torchmatrix.analysis.checks import notices
from torchmatrix.analysis.origins import Upgrade
from torchmatrix.analysis.pair import Pair
from torchmatrix.analysis.summary import SUSPECT, Finding, Result
from torchmatrix.basics.text import listed, one_line
from torchmatrix.config.requirements import name_of
from torchmatrix.records.causes import Cause

VALUES, COSTS = "values of lines", "costs of lines"
MAX_LISTED = 6


def upgrade_of(pair: Pair) -> Upgrade | None:
    known = probes.probes_of(pair.run)
    old, new = (known.get(name) for name in (pair.run.plan.baseline, pair.row.name))
    return Upgrade(old, new) if old and new else None


def label(finding: Finding) -> str:
    return f"{finding.kind} {finding.key}"


def _cause(pair: Pair, upgrade: Upgrade, finding: Finding, others: list[Finding]) -> Cause | None:
    for purpose in (VALUES, COSTS):
        if (run := pair.candidate.watches.get(purpose)) and label(finding) in run.causes:
            return run.causes[label(finding)]
    operator = next(filter(origins.is_an_operators, [finding, *others]), None)
    placed = operator if operator and finding.kind == "numbers" else finding
    file, _, line = (placed.where or "").rpartition(":")
    if not line.isdigit():
        return None
    call, package = (placed.key.split()[1], "torch") if placed is operator else ("", "")
    suspects = upgrade.suspects(package)
    return Cause(file=file, line=int(line), call=call, package=package, suspects=suspects)


def _details(cause: Cause, upgrade: Upgrade) -> Iterator[str]:
    is_evident = cause.package in ("", name_of(cause.call.partition(".")[0]))
    owner = "" if is_evident else f", of {cause.package}"
    if cause.code:
        what = f" {cause.effect}" if cause.effect else " is where it starts"
        uses = f" That is {cause.call}{owner}." * bool(cause.call)
        yield f"At {cause.where}, `{cause.code}`{what}.{uses}"
    yield from cause.others
    for name, (old, new) in cause.defaults.items():
        yield f"The default of `{name}` there was {old}, and is {new}."
    if rest := cause.suspects[1:]:
        yield f"Further suspects: {listed(map(upgrade.of, rest), 4)}."


def _explained(pair: Pair, upgrade: Upgrade, finding: Finding, cause: Cause) -> Finding:
    suspect = "".join(SUSPECT + upgrade.of(name) for name in cause.suspects[:1])
    place = "" if cause.where in finding.message else f"at {cause.where}"
    ending = (
        ", ".join(filter(None, [suspect, place])) if suspect else place and f"It starts {place}"
    )
    message = f"{finding.message.rstrip('.')}. {ending}" if ending else finding.message
    details = [*_details(cause, upgrade), *finding.details]
    details += [text for text in notices.at(pair, cause.where) if text[-60:] not in str(details)]
    return finding.but(message=message, details=details, cause=cause)


def _joined(findings: list[Finding]) -> Finding:
    first, *rest = findings
    also = [f"The same cause: {one_line(finding.message, 200)}" for finding in rest]
    if len(also) > MAX_LISTED:
        also[MAX_LISTED - 1 :] = [f"and {len(also) - MAX_LISTED + 1} more, in summary.json"]
    return first.but(same_cause=rest, details=[*first.details, *also])


def with_causes(result: Result, pair: Pair) -> Result:
    costs = pair.candidate.watches.get(COSTS)
    result = result.but(lines=costs.line_costs) if costs else result
    if not (pair.run.is_gated and (upgrade := upgrade_of(pair)) and upgrade.moved):
        return result
    failing = [finding for finding in result.findings if finding.fails]
    groups: dict[object, list[Finding]] = {}
    for place, finding in enumerate(result.findings):
        cause = _cause(pair, upgrade, finding, failing) if finding.fails else None
        # Failures at one line may still have two causes, unless its expression is known.
        is_shared = cause and (cause.code or cause.call)
        kind = finding.kind if finding.kind in origins.OF_COSTS else ""
        key = (kind, cause.where, cause.code, cause.call) if cause and is_shared else place
        if cause and key not in groups:
            finding = _explained(pair, upgrade, finding, cause)
        groups.setdefault(key, []).append(finding)
    return result.but(findings=[*map(_joined, groups.values())])
