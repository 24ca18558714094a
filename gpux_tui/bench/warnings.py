"""Warnings about a race, each with what to do about it."""

from collections.abc import Iterator

import numpy as np

from gpux_tui.base.text import format_ms
from gpux_tui.bench.meters import LoadMeter
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.scheduler import Scheduler
from gpux_tui.bench.statistics import cost, is_noisy
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.session.placement import attention_warning
from gpux_tui.session.plans import Plan
from gpux_tui.session.saturation import unsigned_note

_DRIFT = 1.2
_MANY_OUTLIERS = 0.05
_RUNS_TO_COUNT_OUTLIERS = 100
_BUSY_SHARE = 0.2


def _drift(row: RaceRow) -> tuple[float, float] | None:
    costs = [cost(piece, "latency") / 1e6 for piece in row.slices]
    third = len(costs) // 3
    if third < 4:
        return None
    early, late = float(np.median(costs[:third])), float(np.median(costs[-third:]))
    return (early, late) if max(early, late) > _DRIFT * min(early, late) else None


def _outlier_share(row: RaceRow) -> float:
    if row.runs < _RUNS_TO_COUNT_OUTLIERS or not row.median_ms:
        return 0
    return float(np.mean(row.samples_ms() > 2 * row.median_ms))


def _row_notices(row: RaceRow, lacks_reference: bool) -> Iterator[tuple[str, str]]:
    name = row.target
    if row.attention_on_cpu:
        yield "attention-on-cpu", attention_warning(name)
    if row.verdict is None:
        remedy = "Raise --budget or --runs."
        yield "too-little", f"{name} has too few samples for a verdict. {remedy}"
    if is_noisy(row):
        spread = "between {:.2f}× and {:.2f}×".format(*row.interval or ())
        yield "noisy", f"{name} is too noisy to tell: its speed-up is {spread}. Raise --budget."
    if drift := _drift(row):
        early, late = map(format_ms, drift)
        remedy = "The speed-ups still hold. For steadier times, wait or raise --warmup."
        yield "drift", f"{name} drifted from {early} to {late}. {remedy}"
    elif row.processes and not any(process.settled for process in row.processes):
        yield "unsettled", f"The times of {name} did not settle in warm-up. Raise --warmup."
    if (share := _outlier_share(row)) > _MANY_OUTLIERS:
        remedy = "Close other programs."
        yield "outliers", f"{share:.0%} of {name}'s runs took over twice the median. {remedy}"
    if (device := row.device) and device.throttled_by:
        remedy = "Check its cooling and power limit."
        yield "throttled", f"{device.name} was slowed by {', '.join(device.throttled_by)}. {remedy}"
    parity = row.parity
    if parity and parity.status == "reference" and parity.is_broken:
        remedy = "Try real inputs with --input."
        yield "not-finite", f"The reference's own output {parity.reason}. {remedy}"
    elif parity and not parity.compared:
        is_random = parity.status == "nondeterministic"
        remedy = "Check the answers yourself." if is_random else "Give a real input with --input."
        if lacks_reference:
            remedy = "Put a target first that runs the original model."
        yield "nothing-compared", f"No value was compared, since {parity.reason}. {remedy}"


def warn_of_row(result: Result, row: RaceRow) -> None:
    for code, message in _row_notices(row, result.lacks_reference):
        result.warn(code, message)


def warn_of_own_target(result: Result, own: Target) -> None:
    """After a `tune --write`, the rows of a plain race are easily taken for the tuned model's."""
    cause = f"gpux.yml runs {own}, which is not in this race."
    result.warn("not-raced", f"{cause} Add it with --target, or see: gpux providers")


def warn_of_plan(result: Result, name: str, plan: Plan) -> None:
    if plan.state.software_adapter:
        result.warn("software", f"{name} ran on a software adapter, not a GPU.")
    if plan.unsigned:
        result.warn("unsigned", unsigned_note(name))
    if plan.provider.name == "cpu" and plan.target.memory:
        result.warn("no-cap", f"CPU has no memory cap, so {name} ran without one.")
    if emulated := emulated_precision(plan.target, plan.hardware.cpu):
        result.warn("emulated", emulated)


def warn_of_schedule(result: Result, scheduler: Scheduler) -> None:
    if scheduler.apart:
        result.warn(
            "one-at-a-time",
            "The targets do not fit in memory together, so they were measured one at a time, "
            "and small differences are less certain.",
        )
    if (error := scheduler.judge.error) and any(trial.running for trial in scheduler.trials):
        message = f"Outputs are compared with the baseline's, since CPU failed: {error.cause}"
        result.warn("no-reference", message)


def warn_of_machine(result: Result, load: LoadMeter) -> None:
    where = f" on {load.host.name}" if load.host.name else ""
    if (other_cores := load.other_cores) > _BUSY_SHARE * load.host.hardware().cpu.usable_cores:
        remedy = "Stop them, and any server that is running."
        result.warn(
            "busy", f"Other programs used {other_cores:.1f} cores{where} meanwhile. {remedy}"
        )
    if load.throttled:
        remedy = "Check its cooling and the container's CPU limit."
        result.warn("throttled", f"The processor{where} was throttled. {remedy}")
