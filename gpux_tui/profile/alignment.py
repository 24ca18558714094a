"""The times of several profiles in shared rows, so that each one's column adds up to its total."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.model.graph import Node
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.profiler import Profile

Times = list[float | None]  # milliseconds in each profile; None where it ran no such kernel


@dataclass(frozen=True)
class KernelRow:
    kernel: Kernel  # from the first profile that has a time in this row
    times: Times


def _longest(times: Times) -> float:
    return max(time or 0 for time in times)


def align_groups(profiles: Sequence[Profile], grouping: str) -> dict[str, Times]:
    """Every operator, provider or scope of any profile, the slowest first."""
    columns = [profile.time_by(grouping) for profile in profiles]
    rows = {name: [each.get(name) for each in columns] for column in columns for name in column}
    return dict(sorted(rows.items(), key=lambda row: -_longest(row[1])))


def align_kernels(profiles: Sequence[Profile]) -> list[KernelRow]:
    """The slowest first. A kernel joins the row of an earlier one that computes its node."""
    rows: list[KernelRow] = []
    row_of: dict[Node | tuple[str, str, str], KernelRow] = {}
    for column, profile in enumerate(profiles):
        for kernel in profile.kernels:
            key = kernel.owner or (kernel.name, kernel.op, kernel.provider)
            row = row_of.get(key)
            if row is None:
                row = KernelRow(kernel, [None] * len(profiles))
                rows.append(row)
                row_of[key] = row
                for node in kernel.members:
                    row_of.setdefault(node, row)
            row.times[column] = (row.times[column] or 0) + kernel.time_ms
    return sorted(rows, key=lambda row: -_longest(row.times))
