"""What changed between two separate benchmarks, in their times and in their conditions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_dims
from gpux_tui.bench.goals import GOALS, LATENCY, goal_named
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.statistics import MAX_TIE_RATIO, noise_between

Outcome = Literal["faster", "slower", "tie", "failed", "fixed", "still failing"]
_RowPair = tuple[RaceRow, RaceRow]  # The earlier row comes first.

_ROW_CONDITIONS = ("dims", "provider", "env", "host", "hardware", "runtime", "options")
_MAX_TIE_PERCENT = 100 * (MAX_TIE_RATIO - 1)


@dataclass(frozen=True)
class RowChange:
    target: str
    dims: dict[str, int]
    before_ms: float | None
    after_ms: float | None
    before_throughput: float | None
    after_throughput: float | None
    before_cost: float | None  # These are the milliseconds or bytes that the goal compares.
    after_cost: float | None
    verdict: Outcome
    change_percent: float | None = None  # This is a change in cost, so positive is worse.
    noise_percent: float | None = None
    now_differs: bool = False
    goal: str = LATENCY.name

    def figures(self, goal: str) -> tuple[str, str]:
        """Return the goal's figure before and after, as text."""
        format_cost = GOALS[goal].format
        return format_cost(self.before_cost), format_cost(self.after_cost)

    @property
    def summary(self) -> str:
        if self.change_percent is None:
            return self.verdict
        is_noisy = self.verdict == "tie" and (self.noise_percent or 0) > _MAX_TIE_PERCENT
        verdict = "too noisy" if is_noisy else GOALS[self.goal].word_for(self.verdict)
        text = f"{self.change_percent:+.1f}% ±{self.noise_percent:.0f}% {verdict}"
        if self.now_differs:
            text += ", and now differs"
        return text

    def fails(self, slower_percent: float) -> bool:
        """Return whether the row broke, or became slower by more than the given percentage."""
        too_slow = self.verdict == "slower" and (self.change_percent or 0) > slower_percent
        return too_slow or self.verdict == "failed" or self.now_differs


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    targets: list[RowChange]
    conditions: dict[str, tuple[object, object]]  # This holds only the conditions that differ.
    unmatched: list[str]
    goal: str

    def table(self) -> list[tuple[str, ...]]:
        """Return the titles and a row for each change."""
        rows: list[tuple[str, ...]] = [("target", "shape", "A", "B", "change")]
        for change in self.targets:
            figures = change.figures(self.goal)
            rows.append((change.target, format_dims(change.dims), *figures, change.summary))
        return rows


def _row_change(old: RaceRow, new: RaceRow, goal: str) -> RowChange:
    old_cost = old.cost(goal)
    new_cost = new.cost(goal)
    change = RowChange(
        target=new.target,
        dims=new.dims,
        before_ms=old.median_ms,
        after_ms=new.median_ms,
        before_throughput=old.throughput,
        after_throughput=new.throughput,
        before_cost=old_cost,
        after_cost=new_cost,
        verdict="tie",
        goal=goal,
    )
    if not old_cost:
        return replace(change, verdict="fixed" if new_cost else "still failing")
    if not new_cost:
        return replace(change, verdict="failed")

    log_ratio = math.log(new_cost / old_cost)
    noise = noise_between(old, new, goal)
    if abs(log_ratio) > noise:
        change = replace(change, verdict="slower" if log_ratio > 0 else "faster")
    return replace(
        change,
        change_percent=100 * math.expm1(log_ratio),
        noise_percent=100 * math.expm1(noise),
        now_differs=new.differs and not old.differs,
    )


def _pair_by(key: Callable[[RaceRow], object], before: Result, after: Result) -> list[_RowPair]:
    """Pair each later row with the first earlier one that has the same key and no partner yet."""
    old_rows = list(before.targets)
    old_keys = [key(row) for row in old_rows]
    pairs = []
    for new in after.targets:
        new_key = key(new)
        if new_key in old_keys:
            index = old_keys.index(new_key)
            del old_keys[index]
            pairs.append((old_rows.pop(index), new))
    return pairs


def _pair_rows(before: Result, after: Result) -> list[_RowPair]:
    """Pair rows by target and shape. If that finds none, pair them by only one of the two."""
    return (
        _pair_by(lambda row: (row.parsed_target, row.dims), before, after)
        or _pair_by(lambda row: row.parsed_target, before, after)
        or _pair_by(lambda row: row.dims, before, after)
    )


def _all_conditions(result: Result, rows_by_label: dict[str, RaceRow]) -> dict[str, object]:
    """Return a result's conditions, with those of each row under its label."""
    conditions = dict(result.conditions)
    for label, row in rows_by_label.items():
        conditions[f"{label}: target"] = str(row.parsed_target)
        for name in _ROW_CONDITIONS:
            conditions[f"{label}: {name}"] = getattr(row, name)
        if row.model_hash not in (None, result.conditions.get("model_hash")):
            conditions[f"{label}: model_hash"] = row.model_hash
    return conditions


def _changed_conditions(
    before: Result, after: Result, pairs: list[_RowPair]
) -> dict[str, tuple[object, object]]:
    # Both rows of a pair are labelled with the later one's target.
    old = _all_conditions(before, {later.target: earlier for earlier, later in pairs})
    new = _all_conditions(after, {later.target: later for _, later in pairs})
    changed = {}
    for name in old | new:
        if old.get(name) != new.get(name):
            changed[name] = (old.get(name), new.get(name))
    return changed


def _unmatched_rows(result: Result, pairs: list[_RowPair]) -> list[str]:
    paired_ids = {id(row) for pair in pairs for row in pair}
    lines = []
    for row in result.targets:
        if id(row) not in paired_ids:
            name = f"{row.target} {format_dims(row.dims)}".strip()
            lines.append(f"{name} is only in {result.id}")
    return lines


def _require_costs(result: Result, goal: str) -> None:
    if any(row.status == "ok" and row.cost(goal) is None for row in result.targets):
        cause = f'The run {result.id} has no figures for the goal "{goal}".'
        raise GpuxError(cause, "Measure it again, or choose another goal.")


def compare(before: Result, after: Result, goal: str | None = None) -> Comparison:
    """Compare two results, by default for a goal other than latency if either had one."""
    usual = before.goal if after.goal == LATENCY else after.goal
    goal = goal_named(goal).name if goal else usual.name
    _require_costs(before, goal)
    _require_costs(after, goal)
    pairs = _pair_rows(before, after)
    return Comparison(
        before=before.id,
        after=after.id,
        targets=[_row_change(old, new, goal) for old, new in pairs],
        conditions=_changed_conditions(before, after, pairs),
        unmatched=_unmatched_rows(before, pairs) + _unmatched_rows(after, pairs),
        goal=goal,
    )
