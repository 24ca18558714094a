"""Warnings about a finished row, each with what to do about it."""

import numpy as np

from gpux_tui.base.text import format_ms
from gpux_tui.bench.results import Result, Row
from gpux_tui.bench.statistics import cost

_DRIFT = 1.2
_MANY_OUTLIERS = 0.05


def _drift(row: Row) -> tuple[float, float] | None:
    costs = [cost(piece, "latency") / 1e6 for piece in row.slices]
    third = len(costs) // 3
    if third < 4:
        return None
    early, late = float(np.median(costs[:third])), float(np.median(costs[-third:]))
    return (early, late) if max(early, late) > _DRIFT * min(early, late) else None


def warn_of_row(result: Result, row: Row) -> None:
    name = row.target
    if row.verdict is None:
        result.warn(
            "too-little",
            f"Too little of {name} was measured for a verdict. Raise --budget or --runs.",
        )
    if drift := _drift(row):
        result.warn(
            "drift",
            f"{name} drifted from {format_ms(drift[0])} to {format_ms(drift[1])}. Speed-ups allow "
            "for that, times do not: let the machine settle, or raise --warmup.",
        )
    elif row.processes and not any(process.settled for process in row.processes):
        result.warn("unsettled", f"The times of {name} did not settle in warm-up. Raise --warmup.")
    if (
        row.runs >= 100
        and (share := np.mean(row.samples_ms() > 2 * (row.median_ms or 0))) > _MANY_OUTLIERS
    ):
        result.warn(
            "outliers",
            f"{share:.0%} of {name}'s runs took over twice the median. Close other programs.",
        )
    if row.device and row.device.throttled_by:
        reasons = ", ".join(row.device.throttled_by)
        result.warn(
            "throttled",
            f"{row.device.name} was slowed by {reasons}. Check its cooling and power limit.",
        )
    if (
        row.parity
        and row.parity.status == "reference"
        and (row.parity.nan_count or row.parity.inf_count)
    ):
        result.warn(
            "not-finite",
            f"The reference's own output {row.parity.reason}. Try real inputs with --input.",
        )
