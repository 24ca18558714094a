"""Signs that the classes in the user's labels are not the model's."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.text import shorten
from gpux_tui.tasks.metrics.marks import RowMarks
from gpux_tui.tasks.metrics.metric import MIN_ROWS_TO_DOUBT

_MIN_ROWS_OF_A_CLASS = 10
_NEARLY_ALL = 0.8
_NEARLY_NONE = 0.2
_NEXT_TO_NOTHING = 0.05
_MAX_MARGIN_OVER_CHANCE = 0.1


class _Confusion:
    """What the reference makes of each labelled class."""

    def __init__(self, rows: Sequence[RowMarks]) -> None:
        self.row_count = 0
        self.has_one_class_each = True
        self.counts: Counter[str] = Counter()
        self.found: Counter[str] = Counter()
        self.mistaken: Counter[tuple[str, str]] = Counter()
        for row in rows:
            if row.labelled is None:
                continue
            self.row_count += 1
            is_of_whole_row = all(mark.is_class and not mark.detail for mark in row.labelled)
            if len(row.labelled) != 1 or len(row.expected) != 1 or not is_of_whole_row:
                self.has_one_class_each = False
            self.counts.update(mark.label for mark in row.labelled)
            self.found.update(mark.label for mark in row.labelled & row.expected)
            missed = row.labelled - row.expected
            extra = row.expected - row.labelled
            if len(missed) == len(extra) == 1:
                self.mistaken[min(missed).label, min(extra).label] += 1

    def recall(self, label: str) -> float:
        return self.found[label] / max(self.counts[label], 1)


def _swapped(confusion: _Confusion) -> str | None:
    for (label, given), count in confusion.mistaken.most_common():
        is_nearly_all = count >= max(_NEARLY_ALL * confusion.counts[label], _MIN_ROWS_OF_A_CLASS)
        # A weak model gives a common class in place of a rare one, but it finds the common one.
        if is_nearly_all and label != given and confusion.recall(given) < _NEARLY_NONE:
            return Advice(
                f'they look swapped. The reference gives "{shorten(given)}" for {count:,} of the '
                f'{confusion.counts[label]:,} that are labelled "{shorten(label)}". '
                "Map each label to its class with ",
                Setting.LABEL,
                ", or correct the order of the model's labels.",
            )
    return None


def _all_the_same(confusion: _Confusion) -> str | None:
    if not confusion.has_one_class_each or len(confusion.counts) > 1:
        return None
    [label] = confusion.counts
    return f'every one is "{shorten(label)}", so a model that gave nothing else would be perfect.'


def _no_better_than_chance(confusion: _Confusion) -> str | None:
    if not confusion.counts:
        return None
    mean_recall = fmean(map(confusion.recall, confusion.counts))
    needed = _NEXT_TO_NOTHING
    if confusion.has_one_class_each:
        chance = 1 / len(confusion.counts)
        margin = 2 * math.sqrt(chance * (1 - chance) / confusion.row_count)
        needed = max(needed, chance + min(margin, _MAX_MARGIN_OVER_CHANCE))
    if mean_recall > needed:
        return None
    return (
        f"on average the reference finds {mean_recall:.0%} of a class, which is about what "
        "guessing would find. Check their column and numbering, and the model's preprocessing."
    )


def doubt_about_classes(rows: Sequence[RowMarks]) -> str | None:
    """Return the words that complete "The labels look wrong:", if they do."""
    confusion = _Confusion(rows)
    if swapped := _swapped(confusion):
        return swapped
    if confusion.row_count < MIN_ROWS_TO_DOUBT:
        return None
    return _all_the_same(confusion) or _no_better_than_chance(confusion)
