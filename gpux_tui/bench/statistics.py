"""From samples to a verdict. The unit of evidence is a pair of neighbouring slices.

Single samples are not independent, and tests on them find differences between a thing and itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.percentiles import percentile
from gpux_tui.bench.results import ProcessTimings, RaceRow, Slice, Verdict
from gpux_tui.model.shapes.dimensions import PROMPT_TOKENS

LEAST_DIFFERENCE = 0.03
WIDEST_TIE = 1.1  # an interval that reaches further leaves room for a real difference
_LEAST_PAIRS = 6
_LEAST_PROCESSES = 2
_RESAMPLES = 1000
# Rows that did not take turns have each machine's own drift in their ratio.
_UNSHARED_NOISE = 0.05
_T_FOR_TWO, _T_FOR_THREE = 4.3, 2.8  # Student's t at 95%, for so many processes on each side


@dataclass(frozen=True)
class Speedup:
    speedup: float
    interval: tuple[float, float] | None
    verdict: Verdict | None


def is_noisy(row: RaceRow) -> bool:
    """Whether its tie says only that nothing could be told."""
    low, high = row.interval or (1, 1)
    return row.verdict == "tie" and max(1 / low, high) > WIDEST_TIE


def check_goal(goal: str) -> None:
    if goal not in ("latency", "throughput"):
        raise GpuxError(f'Unknown goal "{goal}".', "Choose latency or throughput.")


def least_turns(rounds: int) -> int:
    """In each round: two, or as many as a verdict needs where the rounds allow one."""
    return max(2, math.ceil(_LEAST_PAIRS / rounds)) if rounds >= _LEAST_PROCESSES else 2


def cost(piece: Slice, goal: str) -> float:
    """Nanoseconds for one inference: as a caller waits, or as the machine spends them."""
    if goal == "throughput":
        return piece.elapsed_ns / len(piece.samples_ns)
    return max(float(np.median(piece.samples_ns)), 1.0)


def _log_ratios(baseline: ProcessTimings, other: ProcessTimings, goal: str) -> np.ndarray:
    """A slow target takes fewer turns, so each of its slices is paired with the nearest other."""
    sparse, dense = sorted((baseline.slices, other.slices), key=len)
    turns = np.array([piece.turn for piece in dense])
    nearest = (dense[int(np.abs(turns - piece.turn).argmin())] for piece in sparse)
    ratios = np.log([cost(a, goal) / cost(b, goal) for a, b in zip(sparse, nearest, strict=True)])
    return np.asarray(ratios if sparse is baseline.slices else -ratios)


def _interval(groups: Sequence[np.ndarray]) -> tuple[float, float]:
    """By bootstrap over processes, then over the pairs within each.

    It is at 99%, since a bootstrap over as few as three processes comes out too narrow.
    """
    random = np.random.default_rng(0)
    width = max(map(len, groups))
    drawn = np.stack([random.choice(group, (_RESAMPLES, len(groups), width)) for group in groups])
    picks = random.integers(len(groups), size=(1, _RESAMPLES, len(groups), 1))
    medians = np.median(np.take_along_axis(drawn, picks, 0)[0], axis=(1, 2))
    low, high = np.percentile(medians, [0.5, 99.5])
    return float(low), float(high)


def cost_ms(row: RaceRow, goal: str) -> float | None:
    if row.incomplete:
        return None
    return 1000 / row.throughput if goal == "throughput" and row.throughput else row.median_ms


def _process_costs(row: RaceRow, goal: str) -> list[float]:
    """A result that was printed with --json has no samples, so its medians stand in."""
    if goal != "throughput" or not row.slices:
        return row.process_medians_ms
    return [
        sum(piece.elapsed_ns for piece in slices) / sum(len(piece.samples_ns) for piece in slices)
        for process in row.processes
        if (slices := process.slices)
    ]


def _variance_of_mean(row: RaceRow, goal: str) -> float:
    logs = [math.log(cost) for cost in _process_costs(row, goal)]
    return float(np.var(logs, ddof=1)) / len(logs) if len(logs) > 1 else _UNSHARED_NOISE**2


def noise_between(first: RaceRow, second: RaceRow, goal: str) -> float:
    """Of the logarithm of their ratio, for rows of separate runs or separate machines."""
    variance = _variance_of_mean(first, goal) + _variance_of_mean(second, goal)
    fewest = min(len(_process_costs(row, goal)) for row in (first, second))
    spread = (_T_FOR_TWO if fewest == 2 else _T_FOR_THREE) * math.sqrt(variance)
    return max(spread, math.log1p(_UNSHARED_NOISE))


def _compare_apart(baseline: RaceRow, other: RaceRow, goal: str) -> Speedup | None:
    """Nothing cancels between two machines, so the unit of evidence is a whole process."""
    before, after = cost_ms(baseline, goal), cost_ms(other, goal)
    if not (before and after):
        return None
    centre = math.log(before / after)
    if min(len(_process_costs(row, goal)) for row in (baseline, other)) < _LEAST_PROCESSES:
        return Speedup(math.exp(centre), None, None)
    noise = noise_between(baseline, other, goal)
    verdict: Verdict = "tie" if abs(centre) <= noise else "faster" if centre > 0 else "slower"
    return Speedup(math.exp(centre), (math.exp(centre - noise), math.exp(centre + noise)), verdict)


def compare_rows(baseline: RaceRow, other: RaceRow, goal: str = "latency") -> Speedup | None:
    """A call needs an interval that excludes 1, over 3%, and the same sign in every round."""
    if baseline.machine != other.machine:
        return _compare_apart(baseline, other, goal)
    by_round = {process.round: process for process in baseline.processes if process.slices}
    groups = [
        _log_ratios(by_round[process.round], process, goal)
        for process in other.processes
        if process.slices and process.round in by_round
    ]
    if not groups:
        return None
    ratios = np.concatenate(groups)
    centre = float(np.median(ratios))
    if len(groups) < _LEAST_PROCESSES or len(ratios) < _LEAST_PAIRS:
        return Speedup(math.exp(centre), None, None)
    low, high = _interval(groups)
    agreed = all(np.median(group) * centre > 0 for group in groups)
    verdict: Verdict = "tie"
    if low * high > 0 and abs(centre) > math.log1p(LEAST_DIFFERENCE) and agreed:
        verdict = "faster" if centre > 0 else "slower"
    interval = (math.exp(min(low, centre)), math.exp(max(high, centre)))
    return Speedup(math.exp(centre), interval, verdict)


def _summarise_tokens(row: RaceRow, tokens: np.ndarray) -> None:
    row.ttft_ms, between = float(np.median(tokens[:, 0])), tokens[:, 1:]
    row.prompt_tokens_per_second = 1000 * row.dims[PROMPT_TOKENS] / row.ttft_ms
    if between.size:
        row.tokens_per_second = 1000 / float(np.median(between.mean(1)))
        row.between_tokens_p50_ms, row.between_tokens_p95_ms, row.between_tokens_p99_ms = (
            percentile(between.ravel(), p) for p in (50, 95, 99)
        )


def summarise_row(row: RaceRow, batch: int) -> None:
    if row.status == "failed" or not (samples := row.samples_ms()).size:
        return
    row.median_ms, row.p95_ms, row.p99_ms = (percentile(samples, p) for p in (50, 95, 99))
    row.mean_ms, row.runs = float(samples.mean()), samples.size
    row.throughput = samples.size / sum(piece.elapsed_ns for piece in row.slices) * 1e9
    row.items_per_s = row.throughput * batch
    if (tokens := row.tokens_ms()).size:
        _summarise_tokens(row, tokens)
    row.load_ms, row.first_run_ms = row.processes[0].load_ms, row.processes[0].first_run_ms
    row.process_medians_ms = [
        float(np.median(np.concatenate([piece.samples_ns for piece in process.slices]))) / 1e6
        for process in row.processes
        if process.slices
    ]


def judge_rows(rows: Sequence[RaceRow], goal: str) -> str | None:
    """Give the rows of one shape their verdicts, and name the winner if there is one."""
    timed = [row for row in rows if row.status != "failed" and row.runs]
    for row in timed:
        if row is timed[0]:
            row.speedup, row.interval, row.verdict = 1.0, None, "baseline"
        elif found := compare_rows(timed[0], row, goal):
            row.speedup, row.interval, row.verdict = found.speedup, found.interval, found.verdict
    right = sorted((row for row in timed if not row.differs), key=lambda row: -(row.speedup or 0))
    # A target given twice does not take the win from itself.
    rivals = [row for row in right if row.parsed_target != right[0].parsed_target]
    leads = [compare_rows(rival, right[0], goal) for rival in rivals]
    beats_all = leads and all(lead and lead.verdict == "faster" for lead in leads)
    return right[0].target if beats_all and not right[0].unchecked else None
