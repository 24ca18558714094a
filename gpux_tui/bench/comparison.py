"""What changed between two separate runs, in time and in conditions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpux_tui.base.text import UNKNOWN, format_count, format_dims, format_ms
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.statistics import WIDEST_TIE, check_goal, cost_ms, noise_between

_ROW_CONDITIONS = ("dims", "provider", "env", "host", "hardware", "runtime", "options")
Outcome = Literal["faster", "slower", "tie", "failed", "fixed", "still failing"]


@dataclass(frozen=True)
class RowChange:
    target: str
    dims: dict[str, int]
    before_ms: float | None
    after_ms: float | None
    before_throughput: float | None
    after_throughput: float | None
    verdict: Outcome
    change_percent: float | None = None  # in the time for one run, so positive is slower
    noise_percent: float | None = None
    now_differs: bool = False

    def figures(self, goal: str) -> tuple[str, ...]:
        """Before and after, as text."""
        if goal == "throughput":
            rates = (self.before_throughput, self.after_throughput)
            return tuple(f"{format_count(rate)}/s" if rate else UNKNOWN for rate in rates)
        return format_ms(self.before_ms), format_ms(self.after_ms)

    @property
    def summary(self) -> str:
        differs = ", and now differs" if self.now_differs else ""
        if self.change_percent is None:
            return self.verdict
        is_noisy = self.verdict == "tie" and (self.noise_percent or 0) > 100 * (WIDEST_TIE - 1)
        word = "too noisy" if is_noisy else self.verdict
        return f"{self.change_percent:+.1f}% ±{self.noise_percent:.0f}% {word}{differs}"

    def fails(self, slower_percent: float) -> bool:
        too_slow = self.verdict == "slower" and (self.change_percent or 0) > slower_percent
        return too_slow or self.verdict == "failed" or self.now_differs


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    targets: list[RowChange]
    conditions: dict[str, tuple[object, object]]  # those that differ
    unmatched: list[str]
    goal: str


def _change(old: RaceRow, new: RaceRow, goal: str) -> RowChange:
    head = (new.target, new.dims, old.median_ms, new.median_ms, old.throughput, new.throughput)
    before, after = cost_ms(old, goal), cost_ms(new, goal)
    if not before or not after:
        return RowChange(*head, "fixed" if after else "failed" if before else "still failing")
    shift = math.log(after / before)
    noise = noise_between(old, new, goal)
    verdict: Outcome = "tie" if abs(shift) <= noise else "slower" if shift > 0 else "faster"
    percents = (100 * math.expm1(shift), 100 * math.expm1(noise))
    return RowChange(*head, verdict, *percents, new.differs and not old.differs)


def _pairs(before: list[RaceRow], after: list[RaceRow]) -> list[tuple[RaceRow, RaceRow]]:
    """Like with like; failing that, rows that differ in one respect only."""
    targets = {row.target: row.parsed_target for row in (*before, *after)}
    likenesses: list[Callable[[RaceRow], object]] = [
        lambda row: (targets[row.target], row.dims),
        lambda row: targets[row.target],
        lambda row: row.dims,
    ]
    for likeness in likenesses:
        left, pairs = list(before), []
        for new in after:
            for index, old in enumerate(left):
                if likeness(old) == likeness(new):
                    pairs.append((left.pop(index), new))
                    break
        if pairs:
            return pairs
    return []


def _conditions(result: Result, rows: dict[str, RaceRow]) -> dict[str, object]:
    """The run's, and each row's under the name that both runs know it by."""
    conditions = dict(result.conditions)
    for label, row in rows.items():
        conditions[f"{label}: target"] = str(row.parsed_target)
        conditions |= {f"{label}: {name}": getattr(row, name) for name in _ROW_CONDITIONS}
        if row.model_hash not in (None, result.conditions.get("model_hash")):
            conditions[f"{label}: model_hash"] = row.model_hash
    return conditions


def compare(before: Result, after: Result, goal: str | None = None) -> Comparison:
    """Without a goal, throughput is compared if it was the goal of either run."""
    goals = [result.conditions.get("goal") for result in (before, after)]
    check_goal(goal := goal or ("throughput" if "throughput" in goals else "latency"))
    pairs = _pairs(before.targets, after.targets)
    old = _conditions(before, {later.target: earlier for earlier, later in pairs})
    new = _conditions(after, {later.target: later for _, later in pairs})
    both = {key: (old.get(key), new.get(key)) for key in old | new}
    paired = {id(row) for pair in pairs for row in pair}
    return Comparison(
        before=before.id,
        after=after.id,
        targets=[_change(*pair, goal) for pair in pairs],
        conditions={key: values for key, values in both.items() if values[0] != values[1]},
        unmatched=[
            f"{row.target} {format_dims(row.dims)}".strip() + f" is only in {result.id}"
            for result in (before, after)
            for row in result.targets
            if id(row) not in paired
        ],
        goal=goal,
    )
