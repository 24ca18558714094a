"""What changed between two separate runs, in time and in conditions."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from gpux_tui.base.text import format_dims
from gpux_tui.bench.results import Result, Row

# Separate runs do not take turns, so the machine's own drift is in their ratio.
_NOISE_BETWEEN_RUNS = 0.05
_T_FOR_FEW_PROCESSES = 2.8  # Student's t at 95%, for three processes on each side
_ROW_CONDITIONS = ("target", "dims", "provider", "env", "runtime", "options")
Outcome = Literal["faster", "slower", "tie", "failed", "fixed", "still failing"]


@dataclass(frozen=True)
class Change:
    target: str
    dims: dict[str, int]
    before_ms: float | None
    after_ms: float | None
    change_percent: float | None
    noise_percent: float | None
    verdict: Outcome
    now_differs: bool = False

    @property
    def summary(self) -> str:
        differs = ", and now differs" if self.now_differs else ""
        if self.change_percent is None:
            return self.verdict
        return f"{self.change_percent:+.1f}% ±{self.noise_percent:.0f}% {self.verdict}{differs}"

    def fails(self, slower_percent: float) -> bool:
        too_slow = self.verdict == "slower" and (self.change_percent or 0) > slower_percent
        return too_slow or self.verdict == "failed" or self.now_differs


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    targets: list[Change]
    conditions: dict[str, tuple[object, object]]  # those that differ
    unmatched: list[str]


def _variance_of_mean(row: Row) -> float:
    logs = [math.log(median) for median in row.process_medians_ms]
    return statistics.variance(logs) / len(logs) if len(logs) > 1 else _NOISE_BETWEEN_RUNS**2


def _change(old: Row, new: Row) -> Change:
    head = (new.target, new.dims, old.median_ms, new.median_ms)
    if not old.median_ms or not new.median_ms:
        if new.median_ms:
            return Change(*head, None, None, "fixed")
        return Change(*head, None, None, "failed" if old.median_ms else "still failing")
    shift = math.log(new.median_ms / old.median_ms)
    spread = _T_FOR_FEW_PROCESSES * math.sqrt(_variance_of_mean(old) + _variance_of_mean(new))
    noise = max(spread, math.log1p(_NOISE_BETWEEN_RUNS))
    verdict: Outcome = "tie" if abs(shift) <= noise else "slower" if shift > 0 else "faster"
    percents = (100 * math.expm1(shift), 100 * math.expm1(noise))
    return Change(*head, *percents, verdict, new.differs and not old.differs)


def _pairs(before: list[Row], after: list[Row]) -> list[tuple[Row, Row]]:
    """Like with like; failing that, rows that differ in one respect only."""
    for likeness in (lambda r: (r.target, r.dims), lambda r: r.target, lambda r: r.dims):
        left, pairs = list(before), []
        for new in after:
            for index, old in enumerate(left):
                if likeness(old) == likeness(new):
                    pairs.append((left.pop(index), new))
                    break
        if pairs:
            return pairs
    return []


def _conditions(result: Result, rows: dict[str, Row]) -> dict[str, object]:
    """The run's, and each row's under the name that both runs know it by."""
    conditions = dict(result.conditions)
    for label, row in rows.items():
        conditions |= {f"{label}: {name}": getattr(row, name) for name in _ROW_CONDITIONS}
        if row.model_hash not in (None, result.conditions.get("model_hash")):
            conditions[f"{label}: model_hash"] = row.model_hash
    return conditions


def compare(before: Result, after: Result) -> Comparison:
    pairs = _pairs(before.targets, after.targets)
    old = _conditions(before, {later.target: earlier for earlier, later in pairs})
    new = _conditions(after, {later.target: later for _, later in pairs})
    both = {key: (old.get(key), new.get(key)) for key in old | new}
    paired = {id(row) for pair in pairs for row in pair}
    return Comparison(
        before=before.id,
        after=after.id,
        targets=[_change(*pair) for pair in pairs],
        conditions={key: values for key, values in both.items() if values[0] != values[1]},
        unmatched=[
            f"{row.target} {format_dims(row.dims)}".strip() + f" is only in {result.id}"
            for result in (before, after)
            for row in result.targets
            if id(row) not in paired
        ],
    )
