"""Lining up the times of several profiles in shared rows, so that they can be compared.

Each profile is one column, which still adds up to that profile's total.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.model.graph import Node
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.profiler import Profile

# This has the milliseconds in each profile, or None where it ran no such kernel.
Times = list[float | None]
_RowKey = Node | tuple[str, str, str]


@dataclass(frozen=True)
class KernelRow:
    kernel: Kernel  # It comes from the first profile that has a time in this row.
    times: Times


def _longest(times: Times) -> float:
    return max(time or 0 for time in times)


def _times_by(profile: Profile, grouping: str) -> dict[str, float]:
    if grouping == "scope":
        return profile.scopes.times_ms
    return profile.time_by(grouping)


def align_groups(profiles: Sequence[Profile], grouping: str) -> dict[str, Times]:
    """Return the times of every operator, provider or scope of any profile, the slowest first."""
    columns = [_times_by(profile, grouping) for profile in profiles]
    rows: dict[str, Times] = {}
    for column in columns:
        for name in column:
            rows[name] = [times.get(name) for times in columns]
    slowest_first = sorted(rows, key=lambda name: _longest(rows[name]), reverse=True)
    return {name: rows[name] for name in slowest_first}


def _row_key(kernel: Kernel) -> _RowKey:
    if kernel.owner:
        return kernel.owner
    return kernel.name, kernel.op, kernel.provider


def align_kernels(profiles: Sequence[Profile]) -> list[KernelRow]:
    """Return the kernels of all profiles in rows, the slowest first.

    A kernel joins the row of an earlier one that computes its node.
    """
    rows: list[KernelRow] = []
    row_of: dict[_RowKey, KernelRow] = {}
    for column, profile in enumerate(profiles):
        for kernel in profile.kernels:
            key = _row_key(kernel)
            row = row_of.get(key)
            if row is None:
                row = KernelRow(kernel, [None] * len(profiles))
                rows.append(row)
                row_of[key] = row
                for node in kernel.members:
                    row_of.setdefault(node, row)
            row.times[column] = (row.times[column] or 0) + kernel.time_ms
    return sorted(rows, key=lambda row: _longest(row.times), reverse=True)
