"""Whether the model gives the labelled objects their own classes.

A wrong numbering may still be right for the first few classes, and so have a fair mAP.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import shorten
from gpux_tui.tasks.detection.average_precision import ImageMatches

NAME_THE_CLASSES = (
    "run this command without data, list the model's classes in "
    "postprocessing.labels, and run it again"
)
_MIN_OBJECTS = 3
_MAX_OWN_SHARE = 0.1  # A class is mistaken if no more of its objects get it.
_MAX_MISTAKEN_SHARE = 0.2  # Even a good model mistakes a few classes, such as a truck for a car.


def _given_classes(images: Iterable[ImageMatches]) -> dict[int, Counter[int]]:
    """Count, for each labelled class, the classes that the model gives its objects."""
    given: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for image in images:
        for own, other in zip(image.labelled_classes, image.given_classes, strict=True):
            if other >= 0:
                given[int(own)][int(other)] += 1
    return {own: counts for own, counts in given.items() if counts.total() >= _MIN_OBJECTS}


def require_own_classes(images: Iterable[ImageMatches], labels: Sequence[str]) -> None:
    given = _given_classes(images)
    mistaken = [
        own for own, counts in given.items() if counts[own] <= _MAX_OWN_SHARE * counts.total()
    ]
    if len(mistaken) <= _MAX_MISTAKEN_SHARE * len(given):
        return
    own = max(mistaken, key=lambda each: given[each].total())
    [(other, _)] = given[own].most_common(1)
    name = labels[own] if own < len(labels) else str(own)
    raise GpuxError(
        "The model finds the objects, but it does not number their classes in any way that was "
        f'tried: "{shorten(name)}" would be class {own}, and the model gives it class {other}.',
        f"To name them, {NAME_THE_CLASSES}.",
    )
