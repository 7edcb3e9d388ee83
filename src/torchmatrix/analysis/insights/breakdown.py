"""Says where one row's time goes, from what its first run recorded."""

from statistics import median

from torchmatrix.analysis.insight_records import Breakdown
from torchmatrix.analysis.insights.diagnoses import BUSY_GPU, SHORT_STEP_S, Evidence, diagnose
from torchmatrix.config.matrix import Workload
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.series import Series
from torchmatrix.records.usage import GpuUsage, Usage

SHORTEST_S = 0.05  # in less, first calls are all that a pilot shows


def _shares(workload: Workload, usage: Usage, seconds: float) -> dict[str, float]:
    """Returns none for a user's workload without a DataLoader, whose loading looks like compute."""
    if usage.loading_s is None and not (workload.builtin and usage.items_per_step):
        return {}
    shares = {"loading": min(1, (usage.loading_s or 0) / seconds)}
    if usage.transfer_s is not None:
        shares["transfer"] = min(1 - shares["loading"], usage.transfer_s / seconds)
    return {**shares, "compute": max(0, 1 - sum(shares.values()))}


def _gpu_bound(usage: Usage, step_s: float) -> bool | None:
    gpu = usage.gpu or GpuUsage()
    if gpu.other_processes:
        return None
    if gpu.utilisation is not None:
        return gpu.utilisation >= BUSY_GPU
    # Reading a value back lets the GPU catch up, and so does a step that overfills its queue.
    if usage.gpu_behind_share is None or usage.reads != 0 or step_s > SHORT_STEP_S:
        return None
    return usage.gpu_behind_share >= BUSY_GPU


def of(workload: Workload, row: PlannedRow, series: Series, host: Host) -> Breakdown:
    pilot = series.pilot
    if not (pilot and pilot.seconds):
        return Breakdown(workload=workload.name, environment=row.name)
    usage = pilot.usage or Usage()
    gpu = usage.gpu or GpuUsage()
    items = usage.items_per_step * pilot.steps if usage.items_per_step else usage.items
    # The pilot counts, but it runs cold and watched, so the rounds give the time where they can.
    pooled = len(series.times_by_hardware()) == 1
    seconds = median(series.times) if pooled else pilot.seconds
    breakdown = Breakdown(
        workload=workload.name,
        environment=row.name,
        steps_per_s=pilot.steps / seconds or None,
        items_per_s=items / seconds if items else None,
        reads_per_s=usage.reads and usage.reads / seconds,
        shares=_shares(workload, usage, pilot.seconds),
        compile_s=usage.compile_s,
        cpu_mean=usage.cpu_mean,
        cpu_peak=usage.cpu_peak,
        peak_memory_bytes=usage.peak_resident_bytes,
        peak_gpu_memory_bytes=pilot.memory_bytes if pilot.used_gpu else None,
        reserved_gpu_memory_bytes=pilot.reserved_bytes,
        gpu_utilisation=gpu.utilisation,
        gpu_bound=_gpu_bound(usage, seconds / (pilot.steps or 1)) if pilot.used_gpu else None,
        gpu_clock_mhz=gpu.clock_mhz,
        throttled=gpu.throttled,
    )
    params = workload.params_for(row) if workload.builtin else {}
    card = host.gpu_for(row.device)
    has_tf32 = row.device != "cpu" and (not card or (card.sm or 80) >= 80)
    evidence = Evidence(breakdown, gpu, bool(pilot.used_gpu), params, has_tf32, pilot.seconds)
    return breakdown.but(diagnoses=diagnose(evidence)) if pilot.seconds > SHORTEST_S else breakdown
