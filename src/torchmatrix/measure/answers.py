"""Turns a supervisor's answer into a sample, a failure and a log."""

import re
import signal
from typing import Any

from torchmatrix.basics.hiding import Hider
from torchmatrix.basics.text import duration, listed, one_line, printable, redact
from torchmatrix.config.matrix import Workload
from torchmatrix.facts.advice import with_advice
from torchmatrix.measure import latency, output, tracebacks
from torchmatrix.measure.curve import printed_curve
from torchmatrix.measure.sampler import Entry
from torchmatrix.records.computation import REFUSED_WRITE
from torchmatrix.records.hidden import marked
from torchmatrix.records.samples import PYTEST_ITSELF, Failure, Notice, Sample

NO_TESTS_SELECTED = 5
_NOT_STORED = ("attachment", "reads", "lines", "service")
_REFUSAL = re.compile(
    "Permission denied|Read-only file system|Value too large|cross-device|cannot be opened"
    "|resource busy|exit status"
)
# A server goes on after an error, so what it logs next is no part of the message.
_AFTER_AN_ERROR = r"(?s)\A(.*Traceback \(most recent call last\):\n(?: [^\n]*\n)+[^\n]*\n).*"
_NO_COMPILER = re.compile(
    r"Failed to find C compiler|No working C\+\+ compiler found|Python\.h: No such file"
)


def _as_shown(text: str) -> str:
    """Removes control codes. What a progress bar redraws stays on one line."""
    return printable(text.replace("\r\n", "\n").replace("\r", " "))


def _as_logged(text: str, entry: Entry) -> str:
    return redact(_as_shown(text), entry.contender.variables)


def log_of(entry: Entry) -> str:
    streams = {"stdout": entry.answer.stdout, "stderr": entry.answer.stderr}
    streams["the server"] = entry.answer.record.get("service", {}).get("log", "")
    return "".join(
        f"--- {name} ---\n{_as_logged(text, entry).rstrip()}\n"
        for name, text in streams.items()
        if text
    )


def _unfinished_tests(entry: Entry) -> list[str]:
    tests = entry.answer.record.get("tests", {})
    return [name for name, test in tests.items() if test["outcome"] == "crashed"]


def _with_its_end(tests: dict[str, Any], entry: Entry) -> dict[str, Any]:
    status, outcomes = entry.answer.exit, {test["outcome"] for test in tests.values()}
    is_explained = "crashed" in outcomes or (status == 1 and "failed" in outcomes)
    if is_explained or status in (0, NO_TESTS_SELECTED):
        return tests
    how = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
    return {**tests, PYTEST_ITSELF: {"outcome": "failed", "message": f"{how}, outside any test"}}


def _of_another_python(entry: Entry) -> Failure | None:
    """Both sides would run the same code, and pass."""
    if not (prefix := entry.answer.record.get("other_python")):
        return None
    message = (
        f"the command did its work with the Python of {prefix}, and not with this row's. Start it "
        "as `python`, or by a script's bare name, and have it activate no environment."
    )
    return Failure(status="build-failed", message=message)


def _of_a_service(entry: Entry) -> Failure | None:
    """Where the server has a traceback, the client's own only follows from it."""
    service = entry.answer.record.get("service", {})
    log = _as_logged(service.get("log", ""), entry)
    cause, where = tracebacks.error(re.sub(_AFTER_AN_ERROR, r"\1", log))
    has_raised = where or "Traceback (most recent call last)" in log
    if not (error := service.get("error")) and not has_raised:
        return None
    message = error or "in the server, and its client then fails"
    if has_raised:
        message = f"{cause} ({message})"
    elif lines := log.strip().splitlines():
        message += f". Its log ends: {one_line(' | '.join(lines[-3:]), 400)}"
    return Failure(status="crashed", message=with_advice(message), where=where)


def failure_of(entry: Entry) -> Failure | None:
    answer = entry.answer
    cause, where = tracebacks.error(_as_logged(answer.stderr, entry))
    if answer.unstarted:  # the engine's fault, and no crash of the workload
        return Failure(status="build-failed", message=with_advice(answer.unstarted))
    if answer.exit and not answer.oom and (failure := _of_a_service(entry)):
        return failure
    if answer.lost:
        cause = f"{answer.lost}: {cause}" if cause else answer.lost
    elif answer.timed_out:
        limit = duration(entry.job.timeout)
        within = "".join(f", in {name}" for name in _unfinished_tests(entry)[:1])
        message = f"still running after {limit}{within}. If it needs longer, raise `timeout`."
        return Failure(status="timeout", message=message)
    elif answer.oom:
        message = "killed for lack of memory. Use a smaller batch or model, or free some memory."
        return Failure(status="oom", message=message)
    elif answer.record.get("tests"):  # each test has its own outcome
        return None
    elif answer.exit < 0:
        cause = f"killed by signal {-answer.exit} ({signal.strsignal(-answer.exit)})"
    elif answer.exit:
        silent = f"exit status {answer.exit}"
        cause = cause if where else f"{cause} ({silent})" if cause else silent
    elif answer.left_running:
        cause = "it exited and left processes running, whose work was not timed. Wait for them."
    elif not answer.seconds and "probe" not in answer.record:
        cause = "it exited before the clock started"
    else:
        return None
    if answer.exit and (refused := answer.record.get("refused")) and _REFUSAL.search(cause):
        message = f"it writes to {listed(refused, 3)}. {REFUSED_WRITE}"
        return Failure(status="build-failed", message=message, where=where)
    if answer.exit and _NO_COMPILER.search(answer.stderr[-4000:]):
        message = f"it needs g++ and Python's headers, and has none ({cause}). Install them"
        return Failure(status="build-failed", message=f"{message}, or name a `base:` with them.")
    is_oom = answer.exit and ("out of memory" in cause or cause.startswith("MemoryError"))
    message = with_advice(cause, answer.stderr[-4000:])
    return Failure(status="oom" if is_oom else "crashed", message=message, where=where)


def _as_compared(entry: Entry, workload: Workload, metrics: dict[str, float]) -> dict[str, str]:
    streams = {"stdout": entry.answer.stdout, "stderr": entry.answer.stderr}
    last = "".join(f"\nlast {name}: {value!r}" for name, value in metrics.items())
    return streams if workload.traits.prints else {**streams, "metrics": last}


def sample_of(entry: Entry, workload: Workload, is_gated: bool) -> Sample:
    answer = entry.answer
    failure = failure_of(entry) or (_of_another_python(entry) if is_gated else None)
    hider = Hider(entry.contender.variables)
    # Before anything is read from them, as a name or a warning may be cut within a secret.
    stdout, stderr = (hider.marked(_as_shown(text)) for text in (answer.stdout, answer.stderr))
    fields: dict[str, Any] = {k: v for k, v in answer.record.items() if k not in _NOT_STORED}
    if workload.metrics or workload.traits.prints:
        if workload.metrics:  # a pattern may have a word that is also a short secret
            stdout = _as_shown(answer.stdout)
        printed = output.numbers(stdout, workload.metrics)
        # `logging` writes to stderr.
        logged = output.numbers("" if failure else output.own_log(stderr), workload.metrics)
        fields["metrics"] = {**logged, **printed, **fields.get("metrics", {})}
    if workload.traits.prints and not failure:
        curves = (printed_curve(text, workload.metrics) for text in (stdout, stderr))
        fields["curve"] = max(curves, key=len)
    if workload.traits.is_suite:
        fields["tests"] = _with_its_end(fields.get("tests", {}), entry)
    elif entry.job.reads_files and not failure:
        fields["printed"] = _as_compared(entry, workload, fields.get("metrics", {}))
    if entry.job.instruments.keys() & {"notices", "tests"}:
        notices = [Notice(**notice) for notice in fields.get("warnings", [])]
        fields["warnings"] = [n.but(message=_as_shown(n.message)) for n in notices]
        fields["warnings"] += output.warnings(stderr)
    fields["seconds"] = None if failure else answer.seconds
    if (service := answer.record.get("service")) and not failure:
        fields |= latency.fields(service, answer.seconds, fields.get("files", []))
    sample = Sample(
        **fields,
        workload=workload.name,
        environment=entry.contender.row.name,
        seed=entry.job.seed,
        schedule="turns" if entry.turn_s else "whole",
        status=failure.status if failure else "ok",
        failure=failure,
    )
    return marked(sample, hider, workload.metrics)
