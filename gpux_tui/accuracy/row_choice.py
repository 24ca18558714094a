"""Which rows are evidence, which come first in a search, and which it holds out."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from gpux_tui.datasets.dataset import Row

_MAX_CLASSES = 100  # With more, the labels are numbers, or all of the classes are rare.
_RARE_SHARE = 0.05
_ROWS_OF_A_RARE_CLASS = 20
_ONE_RARE_ROW_IN = 4


def distinct_rows(keys: Sequence[str], labels: Sequence[object]) -> list[int]:
    """Return the index of one of each row's copies, and of one that has a label if any has."""
    chosen: dict[str, int] = {}
    for index, key in enumerate(keys):
        first = chosen.setdefault(key, index)
        if labels[first] is None and labels[index] is not None:
            chosen[key] = index
    return sorted(chosen.values())


def search_order(rows: Sequence[Row]) -> list[Row]:
    """Shuffle the rows, but bring rare classes forward, since a search may use only the first."""
    shuffled = list(rows)
    random.Random(0).shuffle(shuffled)
    counts = Counter(str(row.label) for row in shuffled)
    if len(counts) > _MAX_CLASSES:
        return shuffled
    taken: Counter[str] = Counter()
    positions: list[float] = []
    for position, row in enumerate(shuffled):
        label = str(row.label)
        if counts[label] < _RARE_SHARE * len(rows) and taken[label] < _ROWS_OF_A_RARE_CLASS:
            position = min(position, _ONE_RARE_ROW_IN * taken.total())
            taken[label] += 1
        positions.append(position)
    return [shuffled[index] for index in sorted(range(len(rows)), key=positions.__getitem__)]


def keys_to_hold_out(groups: dict[str, Hashable], calibrated: Collection[str]) -> set[str]:
    """Choose half of each group of distinct rows, from those that calibration never sees.

    `groups` has the group of each row, such as its class, by the row's key.
    """
    by_group: defaultdict[Hashable, list[str]] = defaultdict(list)
    for key, group in groups.items():
        by_group[group].append(key)
    chosen: set[str] = set()
    row_count = 0
    for keys in by_group.values():
        # Groups of an odd size round up and down in turn.
        row_count += len(keys)
        wanted = min(row_count // 2 - len(chosen), (len(keys) + 1) // 2)
        unseen = [key for key in keys if key not in calibrated]
        chosen.update(unseen[:wanted])
    return chosen
