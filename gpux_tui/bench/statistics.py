"""From samples to a verdict. The unit of evidence is a pair of neighbouring slices.

Single samples are not independent, and tests on them find differences between a thing and itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.percentiles import percentile
from gpux_tui.bench.results import NS_PER_MS, ProcessTimings, RaceRow, Slice, Verdict
from gpux_tui.model.shapes.dimensions import PROMPT_TOKENS

MIN_DIFFERENCE = 0.03  # A smaller difference is a tie, however certain it is.
MAX_TIE_RATIO = 1.1  # An interval that reaches further leaves room for a real difference.
_MIN_PAIRS = 6
_MIN_PROCESSES = 2
_MIN_TURNS = 2
_RESAMPLES = 1000
# The interval is at 99%, since a bootstrap over as few as three processes comes out too narrow.
_INTERVAL_PERCENTILES = (0.5, 99.5)
# Rows that did not take turns have each machine's own drift in their ratio.
_UNPAIRED_NOISE = 0.05
# These are Student's t at 95%, for so many processes on each side.
_T_FOR_TWO_PROCESSES = 4.3
_T_FOR_THREE_PROCESSES = 2.8


@dataclass(frozen=True)
class Speedup:
    """How much faster one row is than another. Too few samples give no interval and no verdict."""

    speedup: float
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None


def is_noisy(row: RaceRow) -> bool:
    """Return whether a row ties only because its interval is too wide to show a difference."""
    if row.verdict != "tie" or row.interval is None:
        return False
    low, high = row.interval
    return max(1 / low, high) > MAX_TIE_RATIO


def check_goal(goal: str) -> None:
    if goal not in ("latency", "throughput"):
        raise GpuxError(f'Unknown goal "{goal}".', "Choose latency or throughput.")


def min_turns(rounds: int) -> int:
    """Return the turns that each round needs, for a verdict if there are enough rounds for one."""
    if rounds < _MIN_PROCESSES:
        return _MIN_TURNS
    return max(_MIN_TURNS, math.ceil(_MIN_PAIRS / rounds))


def _slice_cost_ns(piece: Slice, goal: str) -> float:
    """Return the time of one inference, as the machine spends it or as a caller waits for it."""
    if goal == "throughput":
        return piece.elapsed_ns / len(piece.samples_ns)
    return max(float(np.median(piece.samples_ns)), 1.0)


def slice_median_ms(piece: Slice) -> float:
    return _slice_cost_ns(piece, "latency") / NS_PER_MS


def cost_ms(row: RaceRow, goal: str) -> float | None:
    """Return a row's time for one inference under the goal, or None if it did not finish."""
    if row.incomplete:
        return None
    if goal == "throughput" and row.throughput:
        return 1000 / row.throughput
    return row.median_ms


def _direction(log_speedup: float) -> Verdict:
    return "faster" if log_speedup > 0 else "slower"


# Rows that took turns on one machine


def _log_ratios_to_nearest(slices: list[Slice], others: list[Slice], goal: str) -> np.ndarray:
    """Divide the cost of each slice by that of the other slice whose turn was nearest."""
    other_turns = np.array([other.turn for other in others])
    ratios = []
    for piece in slices:
        nearest = others[int(np.abs(other_turns - piece.turn).argmin())]
        ratios.append(_slice_cost_ns(piece, goal) / _slice_cost_ns(nearest, goal))
    return np.asarray(np.log(ratios))


def _log_speedups(baseline: ProcessTimings, other: ProcessTimings, goal: str) -> np.ndarray:
    """Return a log speed-up for each slice of the process that took fewer turns."""
    if len(baseline.slices) <= len(other.slices):
        return _log_ratios_to_nearest(baseline.slices, other.slices, goal)
    return -_log_ratios_to_nearest(other.slices, baseline.slices, goal)


def _log_speedups_by_round(baseline: RaceRow, other: RaceRow, goal: str) -> list[np.ndarray]:
    baseline_processes = {each.round: each for each in baseline.processes if each.slices}
    rounds = []
    for process in other.processes:
        if process.slices and process.round in baseline_processes:
            rounds.append(_log_speedups(baseline_processes[process.round], process, goal))
    return rounds


def _bootstrap_interval(rounds: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return an interval for the median, by resampling the rounds and the pairs within each."""
    random = np.random.default_rng(0)
    max_pairs = max(len(pairs) for pairs in rounds)
    # Every round offers values for each position in each resample, and one round is picked there.
    shape = (_RESAMPLES, len(rounds), max_pairs)
    offered = np.stack([random.choice(pairs, shape) for pairs in rounds])
    picked_rounds = random.integers(len(rounds), size=(1, _RESAMPLES, len(rounds), 1))
    resamples = np.take_along_axis(offered, picked_rounds, axis=0)[0]
    medians = np.median(resamples, axis=(1, 2))
    low, high = np.percentile(medians, _INTERVAL_PERCENTILES)
    return float(low), float(high)


def _compare_paired(baseline: RaceRow, other: RaceRow, goal: str) -> Speedup | None:
    rounds = _log_speedups_by_round(baseline, other, goal)
    if not rounds:
        return None
    all_pairs = np.concatenate(rounds)
    log_speedup = float(np.median(all_pairs))
    if len(rounds) < _MIN_PROCESSES or len(all_pairs) < _MIN_PAIRS:
        return Speedup(math.exp(log_speedup))

    low, high = _bootstrap_interval(rounds)
    excludes_zero = low > 0 or high < 0
    is_large = abs(log_speedup) > math.log1p(MIN_DIFFERENCE)
    rounds_agree = all(np.sign(np.median(pairs)) == np.sign(log_speedup) for pairs in rounds)
    verdict: Verdict = "tie"
    if excludes_zero and is_large and rounds_agree:
        verdict = _direction(log_speedup)
    interval = (math.exp(min(low, log_speedup)), math.exp(max(high, log_speedup)))
    return Speedup(math.exp(log_speedup), interval, verdict)


# Rows of separate machines or separate races


def _process_costs(row: RaceRow, goal: str) -> list[float]:
    """Return the cost of one inference in each process. Only their ratios are meaningful."""
    # A result that was printed with --json has no samples, so its medians stand in.
    if goal != "throughput" or not row.slices:
        return row.process_medians_ms
    costs = []
    for process in row.processes:
        if process.slices:
            elapsed_ns = sum(piece.elapsed_ns for piece in process.slices)
            runs = sum(len(piece.samples_ns) for piece in process.slices)
            costs.append(elapsed_ns / runs)
    return costs


def _variance_of_log_mean(row: RaceRow, goal: str) -> float:
    logs = [math.log(cost) for cost in _process_costs(row, goal)]
    if len(logs) < _MIN_PROCESSES:
        return _UNPAIRED_NOISE**2
    return float(np.var(logs, ddof=1)) / len(logs)


def _fewest_processes(first: RaceRow, second: RaceRow, goal: str) -> int:
    return min(len(_process_costs(first, goal)), len(_process_costs(second, goal)))


def noise_between(first: RaceRow, second: RaceRow, goal: str) -> float:
    """Return the margin of error in the log ratio of two rows that did not take turns."""
    variance = _variance_of_log_mean(first, goal) + _variance_of_log_mean(second, goal)
    has_two_processes = _fewest_processes(first, second, goal) == 2
    student_t = _T_FOR_TWO_PROCESSES if has_two_processes else _T_FOR_THREE_PROCESSES
    return max(student_t * math.sqrt(variance), math.log1p(_UNPAIRED_NOISE))


def _compare_unpaired(baseline: RaceRow, other: RaceRow, goal: str) -> Speedup | None:
    """Compare rows by their whole processes, since no noise cancels between two machines."""
    baseline_ms = cost_ms(baseline, goal)
    other_ms = cost_ms(other, goal)
    if not (baseline_ms and other_ms):
        return None
    log_speedup = math.log(baseline_ms / other_ms)
    if _fewest_processes(baseline, other, goal) < _MIN_PROCESSES:
        return Speedup(math.exp(log_speedup))
    noise = noise_between(baseline, other, goal)
    verdict: Verdict = _direction(log_speedup) if abs(log_speedup) > noise else "tie"
    interval = (math.exp(log_speedup - noise), math.exp(log_speedup + noise))
    return Speedup(math.exp(log_speedup), interval, verdict)


def compare_rows(baseline: RaceRow, other: RaceRow, goal: str = "latency") -> Speedup | None:
    """Return the other row's speed-up over the baseline, or None if there is nothing to compare.

    On one machine, any verdict but a tie needs an interval that excludes 1, a difference of more
    than `MIN_DIFFERENCE`, and the same direction in every round.
    """
    if baseline.machine == other.machine:
        return _compare_paired(baseline, other, goal)
    return _compare_unpaired(baseline, other, goal)


# Filling in the rows


def _summarise_tokens(row: RaceRow, tokens_ms: np.ndarray) -> None:
    row.ttft_ms = float(np.median(tokens_ms[:, 0]))
    row.prompt_tokens_per_second = 1000 * row.dims[PROMPT_TOKENS] / row.ttft_ms
    gaps_ms = tokens_ms[:, 1:]
    if gaps_ms.size:
        row.tokens_per_second = 1000 / float(np.median(gaps_ms.mean(axis=1)))
        all_gaps_ms = gaps_ms.ravel()
        row.between_tokens_p50_ms = percentile(all_gaps_ms, 50)
        row.between_tokens_p95_ms = percentile(all_gaps_ms, 95)
        row.between_tokens_p99_ms = percentile(all_gaps_ms, 99)


def _process_median_ms(process: ProcessTimings) -> float:
    samples_ns = np.concatenate([piece.samples_ns for piece in process.slices])
    return float(np.median(samples_ns)) / NS_PER_MS


def summarise_row(row: RaceRow, batch_size: int) -> None:
    """Compute a row's figures from the samples that it has so far."""
    if row.status == "failed":
        return
    samples_ms = row.samples_ms()
    if not samples_ms.size:
        return
    row.median_ms = percentile(samples_ms, 50)
    row.p95_ms = percentile(samples_ms, 95)
    row.p99_ms = percentile(samples_ms, 99)
    row.mean_ms = float(samples_ms.mean())
    row.runs = samples_ms.size
    elapsed_ns = sum(piece.elapsed_ns for piece in row.slices)
    row.throughput = row.runs / elapsed_ns * 1e9
    row.items_per_s = row.throughput * batch_size
    row.load_ms = row.processes[0].load_ms
    row.first_run_ms = row.processes[0].first_run_ms
    row.process_medians_ms = [_process_median_ms(each) for each in row.processes if each.slices]
    tokens_ms = row.tokens_ms()
    if tokens_ms.size:
        _summarise_tokens(row, tokens_ms)


def _find_winner(rows: Sequence[RaceRow], goal: str) -> str | None:
    """Return the target that is clearly faster than every other with the right answer."""
    correct = [row for row in rows if not row.differs]
    if not correct:
        return None
    fastest = max(correct, key=lambda row: row.speedup or 0)
    # A target that is given twice does not take the win from itself.
    rivals = [row for row in correct if row.parsed_target != fastest.parsed_target]
    if fastest.unchecked or not rivals:
        return None
    for rival in rivals:
        lead = compare_rows(rival, fastest, goal)
        if lead is None or lead.verdict != "faster":
            return None
    return fastest.target


def judge_rows(rows: Sequence[RaceRow], goal: str) -> str | None:
    """Give the rows of one shape their verdicts, and return the winner if there is one."""
    timed = [row for row in rows if row.status != "failed" and row.runs]
    if not timed:
        return None
    baseline, *others = timed
    baseline.speedup = 1.0
    baseline.interval = None
    baseline.verdict = "baseline"
    for row in others:
        if found := compare_rows(baseline, row, goal):
            row.speedup = found.speedup
            row.interval = found.interval
            row.verdict = found.verdict
    return _find_winner(timed, goal)
