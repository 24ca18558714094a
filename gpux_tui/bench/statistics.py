"""From samples to a verdict. Neighbouring slices are paired, so that drift cancels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpux_tui.base.percentiles import percentile
from gpux_tui.base.student import student_t
from gpux_tui.bench.ratios import LogRatio
from gpux_tui.bench.results import NS_PER_MS, ProcessTimings, RaceRow, Slice, Verdict
from gpux_tui.model.shapes.dimensions import PROMPT_TOKENS

MAX_TIE_RATIO = 1.1  # An interval that reaches further leaves room for a real difference.
_FAR_APART = math.log(1.06)
_MIN_PAIRS = 6
_MIN_PROCESSES = 2
_MIN_TURNS = 2
# The log ratio of two processes usually varies by about this much from round to round.
_TIME_DEVIATION = 0.02
_MEMORY_DEVIATION = 0.002
# Rows that did not take turns have each machine's own drift in their ratio.
_UNPAIRED_NOISE = 0.05


@dataclass(frozen=True)
class Speedup:
    """How much faster one row is than another. Too few samples give no interval and no verdict."""

    speedup: float
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    is_settled: bool = False  # More rounds are not needed.


def is_noisy(row: RaceRow) -> bool:
    """Return whether a row ties only because its interval is too wide to show a difference."""
    if row.verdict != "tie" or row.interval is None:
        return False
    low, high = row.interval
    return max(1 / low, high) > MAX_TIE_RATIO


def min_turns(rounds: int) -> int:
    """Return the turns that each round needs, for a verdict if there are enough rounds for one."""
    if rounds < _MIN_PROCESSES:
        return _MIN_TURNS
    return max(_MIN_TURNS, math.ceil(_MIN_PAIRS / rounds))


def _slice_cost_ns(piece: Slice, goal: str) -> float:
    """Return the time of one inference, as the machine spends it or as a caller waits for it."""
    if goal == "throughput":
        return piece.elapsed_ns / len(piece.samples_ns)
    if goal == "cpu":
        return max((piece.cpu_ns or 0) / len(piece.samples_ns), 1.0)
    if piece.is_mixed:
        return float(np.mean(piece.samples_ns))
    return max(float(np.median(piece.samples_ns)), 1.0)


def slice_median_ms(piece: Slice) -> float:
    return _slice_cost_ns(piece, "latency") / NS_PER_MS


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
    if goal == "memory":  # A process has one peak, which is read after its last turn.
        if baseline.peak_bytes and other.peak_bytes:
            return np.log([baseline.peak_bytes / other.peak_bytes])
        return np.empty(0)
    if len(baseline.slices) <= len(other.slices):
        return _log_ratios_to_nearest(baseline.slices, other.slices, goal)
    return -_log_ratios_to_nearest(other.slices, baseline.slices, goal)


def _log_speedups_by_round(baseline: RaceRow, other: RaceRow, goal: str) -> list[np.ndarray]:
    baseline_processes = {each.round: each for each in baseline.processes if each.slices}
    rounds = []
    for process in other.processes:
        if process.slices and process.round in baseline_processes:
            rounds.append(_log_speedups(baseline_processes[process.round], process, goal))
    return [pairs for pairs in rounds if pairs.size]


def _is_enough(rounds: Sequence[np.ndarray], goal: str) -> bool:
    has_pairs = goal == "memory" or sum(len(pairs) for pairs in rounds) >= _MIN_PAIRS
    return has_pairs and len(rounds) >= _MIN_PROCESSES


def _compare_paired(baseline: RaceRow, other: RaceRow, goal: str) -> Speedup | None:
    rounds = _log_speedups_by_round(baseline, other, goal)
    if not rounds:
        return None
    ratio = _log_ratio(rounds, goal)
    if not _is_enough(rounds, goal):
        return Speedup(math.exp(ratio.value))
    low, high = ratio.interval()
    verdict: Verdict = _direction(ratio.value) if ratio.differs() else "tie"
    return Speedup(
        math.exp(ratio.value), (math.exp(low), math.exp(high)), verdict, ratio.is_settled
    )


def _log_ratio(rounds: Sequence[np.ndarray], goal: str) -> LogRatio:
    return LogRatio.of(rounds, _MEMORY_DEVIATION if goal == "memory" else _TIME_DEVIATION)


# Rows of separate machines or separate races


def _process_cost(process: ProcessTimings, goal: str) -> float | None:
    if goal == "memory":
        return process.peak_bytes
    runs = sum(len(piece.samples_ns) for piece in process.slices)
    if goal == "cpu":
        return sum(piece.cpu_ns or 0 for piece in process.slices) / runs
    return sum(piece.elapsed_ns for piece in process.slices) / runs


def _process_costs(row: RaceRow, goal: str) -> list[float]:
    """Return the cost of one inference in each process. Only their ratios are meaningful."""
    # A result that was printed with --json has no samples, so its medians stand in.
    if goal == "latency" or not row.slices:
        return row.process_medians_ms
    costs = [_process_cost(process, goal) for process in row.processes if process.slices]
    return [cost for cost in costs if cost]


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
    # With two processes on each side, Student's t has 2 degrees of freedom, and with three 4.
    processes = min(max(_fewest_processes(first, second, goal), _MIN_PROCESSES), 3)
    margin = student_t(2 * processes - 2) * math.sqrt(variance)
    return max(margin, math.log1p(_UNPAIRED_NOISE))


def _compare_unpaired(baseline: RaceRow, other: RaceRow, goal: str) -> Speedup | None:
    """Compare rows by their whole processes, since no noise cancels between two machines."""
    baseline_cost = baseline.cost(goal)
    other_cost = other.cost(goal)
    if not (baseline_cost and other_cost):
        return None
    log_speedup = math.log(baseline_cost / other_cost)
    if _fewest_processes(baseline, other, goal) < _MIN_PROCESSES:
        return Speedup(math.exp(log_speedup))
    noise = noise_between(baseline, other, goal)
    verdict: Verdict = _direction(log_speedup) if abs(log_speedup) > noise else "tie"
    interval = (math.exp(log_speedup - noise), math.exp(log_speedup + noise))
    return Speedup(math.exp(log_speedup), interval, verdict)


def compare_rows(baseline: RaceRow, other: RaceRow, goal: str = "latency") -> Speedup | None:
    """Return the other row's speed-up over the baseline, or None if there is nothing to compare."""
    if baseline.machine == other.machine:
        return _compare_paired(baseline, other, goal)
    return _compare_unpaired(baseline, other, goal)


def ratio_between(baseline: RaceRow, other: RaceRow, goal: str) -> float | None:
    found = compare_rows(baseline, other, goal)
    return found.speedup if found else None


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


def _part_shares(slices: Sequence[Slice]) -> dict[str, float] | None:
    totals_ns: Counter[str] = Counter()
    for piece in slices:
        totals_ns.update(piece.parts_ns)
    return {name: part_ns / totals_ns.total() for name, part_ns in totals_ns.items()} or None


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
    if all(piece.cpu_ns is not None for piece in row.slices):
        cpu_ns = sum(piece.cpu_ns or 0 for piece in row.slices)
        row.cpu_ms = cpu_ns / row.runs / NS_PER_MS
    row.items_per_s = row.throughput * batch_size
    if row.audio_seconds:
        row.times_real_time = row.throughput * row.audio_seconds
    row.part_shares = _part_shares(row.slices)
    row.load_ms = row.processes[0].load_ms
    row.first_run_ms = row.processes[0].first_run_ms
    row.process_medians_ms = [_process_median_ms(each) for each in row.processes if each.slices]
    tokens_ms = row.tokens_ms()
    if tokens_ms.size:
        _summarise_tokens(row, tokens_ms)


def _leader_and_rivals(rows: Sequence[RaceRow], goal: str) -> list[RaceRow]:
    """Return the rows with the right answer, the best first. The best may have been given twice."""
    correct = [row for row in rows if not row.differs]
    if not correct:
        return []
    leader = correct[0]
    for row in correct[1:]:
        lead = compare_rows(leader, row, goal)
        if lead and lead.speedup > 1:
            leader = row
    # A target that is given twice does not take the win from itself.
    return [leader, *(row for row in correct if row.parsed_target != leader.parsed_target)]


def _find_winner(rows: Sequence[RaceRow], goal: str) -> str | None:
    """Return the target that is clearly better than every other with the right answer."""
    contenders = _leader_and_rivals(rows, goal)
    if len(contenders) < 2 or contenders[0].unchecked:
        return None
    leader, *rivals = contenders
    for rival in rivals:
        lead = compare_rows(rival, leader, goal)
        if lead is None or lead.verdict != "faster":
            return None
    return leader.target


def _questions(rows: Sequence[RaceRow], goal: str) -> list[tuple[RaceRow, RaceRow]]:
    """Return the pairs that a race decides: with the baseline, and the leader with its rivals."""
    pairs = [(rows[0], row) for row in rows[1:]]
    contenders = _leader_and_rivals(rows, goal)
    return pairs + [(rival, contenders[0]) for rival in contenders[1:]]


def unsettled_rows(rows: Sequence[RaceRow], goal: str) -> list[RaceRow]:
    unsettled: list[RaceRow] = []
    for first, second in _questions(rows, goal):
        found = compare_rows(first, second, goal)
        if not (found and found.is_settled):
            unsettled += [first, second]
    return unsettled


def has_unproven_difference(rows: Sequence[RaceRow], goal: str) -> bool:
    """Return whether two rows are far apart, and yet tie."""
    for first, second in _questions(rows, goal):
        found = compare_rows(first, second, goal)
        if found and found.verdict == "tie" and abs(math.log(found.speedup)) > _FAR_APART:
            return True
    return False


def judge_rows(rows: Sequence[RaceRow], goal: str) -> str | None:
    """Give the rows of one shape their verdicts, and return the winner if there is one."""
    for row in rows:
        row.goal = goal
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
