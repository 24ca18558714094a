"""Warnings about a race, each with what to do about it."""

import numpy as np

from gpux_tui.base.advice import Advice, Command, Setting
from gpux_tui.base.text import format_ms
from gpux_tui.bench.goals import goal_or_latency
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.scheduler import Scheduler
from gpux_tui.bench.statistics import is_noisy, slice_median_ms
from gpux_tui.compare.parity import Parity
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.session.placement import attention_warning
from gpux_tui.session.plans import Plan
from gpux_tui.session.saturation import unsigned_note
from gpux_tui.workers.load_meter import MAX_BUSY_SHARE, LoadMeter

_MAX_DRIFT_RATIO = 1.2
_MIN_SLICES_IN_A_THIRD = 4
_MAX_OUTLIER_SHARE = 0.05
_MIN_RUNS_FOR_OUTLIERS = 100


def _drift(row: RaceRow) -> tuple[float, float] | None:
    """Return the medians of the first and the last third of the race, if they are far apart."""
    times_ms = [slice_median_ms(piece) for piece in row.slices]
    third = len(times_ms) // 3
    if third < _MIN_SLICES_IN_A_THIRD:
        return None
    early = float(np.median(times_ms[:third]))
    late = float(np.median(times_ms[-third:]))
    if max(early, late) > _MAX_DRIFT_RATIO * min(early, late):
        return early, late
    return None


def _outlier_share(row: RaceRow) -> float:
    """Return the share of the runs that took over twice the median."""
    if row.runs < _MIN_RUNS_FOR_OUTLIERS or not row.median_ms:
        return 0
    return float(np.mean(row.samples_ms() > 2 * row.median_ms))


def _warn_of_verdict(result: Result, row: RaceRow) -> None:
    if row.verdict is None:
        cause = f"{row.target} has too few samples for a verdict."
        remedy = Advice("Raise ", Setting.BUDGET, " or ", Setting.RUNS, ".")
        result.warn("too-little", Advice(cause, " ", remedy))
    if row.interval and is_noisy(row):
        low, high = row.interval
        spread = f"between {low:.2f}× and {high:.2f}×"
        ratio = goal_or_latency(row.goal).ratio
        cause = f"{row.target} is too noisy to tell: its {ratio} is {spread}."
        result.warn("noisy", Advice(cause, " Raise ", Setting.BUDGET, "."))


def _warn_of_unsteady_times(result: Result, row: RaceRow) -> None:
    if drift := _drift(row):
        early, late = drift
        cause = f"{row.target} drifted from {format_ms(early)} to {format_ms(late)}."
        remedy = Advice("For steadier times, wait or raise ", Setting.WARMUP, ".")
        result.warn("drift", Advice(cause, " The speed-ups still hold. ", remedy))
    elif row.processes and not any(process.settled for process in row.processes):
        cause = f"The times of {row.target} did not settle in warm-up."
        result.warn("unsettled", Advice(cause, " Raise ", Setting.WARMUP, "."))
    share = _outlier_share(row)
    if share > _MAX_OUTLIER_SHARE:
        cause = f"{share:.0%} of {row.target}'s runs took over twice the median."
        result.warn("outliers", f"{cause} Close other programs.")


def _remedy_for_no_comparison(result: Result, parity: Parity) -> str:
    if result.lacks_reference:
        return "Put a target first that runs the original model."
    if parity.status == "nondeterministic":
        return "Check the answers yourself."
    return Advice("Give a real input with ", Setting.INPUT, ".")


def _warn_of_outputs(result: Result, parity: Parity) -> None:
    if parity.status == "reference" and parity.is_broken:
        cause = f"The reference's own output {parity.reason}."
        result.warn("not-finite", Advice(cause, " Try real inputs with ", Setting.INPUT, "."))
    elif not parity.compared:
        cause = f"No value was compared, since {parity.reason}."
        remedy = _remedy_for_no_comparison(result, parity)
        result.warn("nothing-compared", Advice(cause, " ", remedy))


def warn_of_row(result: Result, row: RaceRow) -> None:
    if row.attention_on_cpu:
        result.warn("attention-on-cpu", attention_warning(row.target))
    _warn_of_verdict(result, row)
    _warn_of_unsteady_times(result, row)
    if row.device and row.device.throttled_by:
        cause = f"{row.device.name} was slowed by {', '.join(row.device.throttled_by)}."
        result.warn("throttled", f"{cause} Check its cooling and power limit.")
    if row.parity:
        _warn_of_outputs(result, row.parity)


def warn_of_own_target(result: Result, own_target: Target) -> None:
    """Say that the config's target was not raced, since other rows are easily mistaken for it."""
    cause = f"gpux.yml runs {own_target}, which is not in this race."
    remedy = Advice("Add it with ", Setting.TARGET, ", or see: ", Command.LIST_PROVIDERS)
    result.warn("not-raced", Advice(cause, " ", remedy))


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
    if scheduler.one_at_a_time:
        result.warn(
            "one-at-a-time",
            "The targets do not fit in memory together, so they were measured one at a time, "
            "and small differences are less certain.",
        )
    error = scheduler.judge.error
    if error and any(trial.running for trial in scheduler.trials):
        message = "Outputs are compared with the baseline's, since CPU failed: " + error.cause
        result.warn("no-reference", message)


def warn_of_machine(result: Result, load: LoadMeter) -> None:
    where = f" on {load.host.name}" if load.host.name else ""
    usable_cores = load.host.hardware().cpu.usable_cores
    if load.other_cores > MAX_BUSY_SHARE * usable_cores:
        cause = f"Other programs used {load.other_cores:.1f} cores{where} meanwhile."
        result.warn("busy", f"{cause} Stop them, and any server that is running.")
    if load.throttled:
        cause = f"The processor{where} was throttled."
        result.warn("throttled", f"{cause} Check its cooling and the container's CPU limit.")
