"""Which of the model's classes each of the data's categories is.

A data set and a model often number the same classes differently, so names win where both have them.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, nearest, plural, shorten
from gpux_tui.datasets.boxes.image_sets import Id, number_in
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.dataset import Dataset

_PLACEHOLDER = re.compile(r"(label|class|category)?\d*|n/a|(back|no)(ground|object)")
_AS_NUMBERS = Setting.LABELS_ARE.set_to("numbers")
# PASCAL VOC and Darknet have these names for some of COCO's classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


@dataclass(frozen=True)
class ModelClasses:
    names: Sequence[str]
    count: int | None  # A model with no names may not show how many classes it has.


def _spelling(name: str) -> str:
    spelling = re.sub("[ -]", "", fold(name))
    return _SYNONYMS.get(spelling, spelling)


def _is_name(name: str) -> bool:
    return not _PLACEHOLDER.fullmatch(_spelling(name))


class _Matcher:
    def __init__(self, dataset: Dataset, model: ModelClasses, used: Collection[Id]) -> None:
        self._source = dataset.path.name
        self._model = model
        self._used = used
        self._declared = dataset.categories
        # A category that is not declared may be a name itself.
        own_names = {each: str(each) if number_in(each) is None else "" for each in used}
        self._names: Mapping[Id, str] = own_names | dict(dataset.categories)
        self._indices: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(model.names):
            self._indices[_spelling(name)].append(index)
        self._labels_are = dataset.labels_are
        self._given = {fold(label): name for label, name in dataset.label_classes.items()}
        self.warning = ""

    def _shown(self, category: Id) -> str:
        return shorten(self._names[category] or str(category))

    def _named(self, name: str) -> list[int]:
        return self._indices.get(_spelling(name), []) if name else []

    def _numbered(self, category: Id) -> int | None:
        number = number_in(category)
        if number is None or (self._model.count is not None and number >= self._model.count):
            return None
        return number

    def _given_class(self, label: str) -> int | None:
        name = self._given[label]
        if not name:
            return None
        found = self._named(name)
        index = found[0] if len(found) == 1 else self._numbered(name)
        if index is None:
            cause = f'"{shorten(name)}", which is given for "{label}", is not one of the classes.'
            raise InputError(cause, f"Choose from: {self._classes()}.")
        return index

    def _classes(self) -> str:
        if self._model.names:
            return listing([shorten(name) for name in self._model.names])
        return "any number" if self._model.count is None else f"0 to {self._model.count - 1}"

    def _from_user(self) -> dict[Id, int | None]:
        """The user may map a category by its name or by its id."""
        classes = {}
        all_names = set(map(fold, self._names.values()))
        for category, name in self._names.items():
            if name and fold(name) in self._given:
                classes[category] = self._given_class(fold(name))
            elif fold(category) in self._given and fold(category) not in all_names:
                classes[category] = self._given_class(fold(category))
        return classes

    def _unknown(self, unknown: Sequence[Id], free_names: Sequence[str]) -> InputError:
        first = self._shown(unknown[0])
        names = listing([f'"{self._shown(category)}"' for category in unknown])
        remedy = Advice(
            "Map each to a class, like ",
            Setting.LABEL.set_to(f"{first}={nearest(first, free_names) or 'CLASS'}"),
            ", or leave its boxes out with ",
            Setting.LABEL.set_to(f"{first}="),
        )
        if len(unknown) > 1 and free_names:
            as_names = Setting.LABELS_ARE.set_to("names")
            remedy += Advice(". To leave out all of them, add ", as_names)
        if free_names and all(self._numbered(category) is not None for category in self._used):
            remedy += Advice(
                ". If the data numbers its classes as the model does, add ", _AS_NUMBERS
            )
        cause = (
            f"{self._source} has boxes of {names}, and the model's classes are {self._classes()}."
        )
        return InputError(cause, remedy)

    def _class_of_name(self, category: Id) -> int | None:
        found = self._named(self._names[category])
        if len(found) <= 1:
            return found[0] if found else None
        if self._numbered(category) in found:
            return self._numbered(category)
        if category not in self._used:
            return None
        shown = self._shown(category)
        raise InputError(
            f'"{shown}" in {self._source} could be class {" or ".join(map(str, found[:4]))}.',
            Advice("Choose one, like: ", Setting.LABEL.set_to(f"{category}={found[0]}")),
        )

    def _by_names(self, given: Mapping[Id, int | None]) -> dict[Id, int | None]:
        classes = {each: self._class_of_name(each) for each in self._names if each not in given}
        unknown = [each for each, index in classes.items() if index is None and each in self._used]
        if not unknown:
            return classes
        taken = {*classes.values(), *given.values()}
        names = enumerate(self._model.names)
        free_names = [name for index, name in names if index not in taken and _is_name(name)]
        # While the model has a class left over, an unknown name may be another word for it.
        if (free_names and self._labels_are != "names") or taken == {None}:
            raise self._unknown(unknown, free_names)
        shown = listing([f'"{self._shown(category)}"' for category in unknown])
        self.warning = f"The model has no class for {shown}, so those boxes are left out."
        return classes

    def _by_numbers(self, given: Mapping[Id, int | None]) -> dict[Id, int | None]:
        classes = {each: self._numbered(each) for each in self._names if each not in given}
        unknown = [each for each, index in classes.items() if index is None and each in self._used]
        if unknown:
            raise self._unknown(unknown, [])
        return classes

    def _in_order(self) -> list[Id] | None:
        """Return the categories if the model has one class for each, though its ids start at 1."""
        declared = list(self._declared)
        # Roboflow adds a category 0 that has no boxes, as the parent of the others.
        has_parent = declared and number_in(declared[0]) == 0 and declared[0] not in self._used
        if has_parent and len(declared) - 1 == self._model.count:
            return declared[1:]
        return declared if len(declared) == self._model.count else None

    def _ids_fit(self) -> bool:
        """Return whether the ids are likely to be the numbers of the model's classes."""
        numbers = [self._numbered(category) for category in self._declared]
        if not numbers:
            return True
        if self._model.count is None:
            return numbers == list(range(len(numbers)))
        # Some models, such as DETR, have a class for each of COCO's ids, and for the gaps too.
        return None not in numbers and numbers[-1] == self._model.count - 1

    def _without_names(self, given: Mapping[Id, int | None]) -> dict[Id, int | None]:
        in_order = self._in_order()
        if in_order and set(self._used) <= set(in_order):
            if list(map(number_in, in_order)) != list(range(len(in_order))):
                self.warning = (
                    f"The classes cannot be matched by name, so the {len(in_order)} categories of "
                    f"{self._source} are taken in the order of their ids, from class 0."
                )
            return {category: index for index, category in enumerate(in_order)}
        if self._ids_fit() or (given and set(self._used) <= given.keys()):
            if not self._declared and not given:
                self.warning = (
                    f"{self._source} does not name its classes, so its numbers are taken to be "
                    "the model's."
                )
            return self._by_numbers(given)
        count = self._model.count
        raise InputError(
            f"{self._source} has {plural(len(self._declared), 'class')} and the model "
            f"{count or 'an unknown number'}, and they cannot be matched by name.",
            Advice(
                "Name the classes in the data and in postprocessing.labels, or map each, like ",
                Setting.LABEL.set_to(f"{self._shown(next(iter(self._names)))}=0"),
                ". If the data numbers them as the model does, add ",
                _AS_NUMBERS,
            ),
        )

    def _have_names(self) -> bool:
        """Numerals are names too where they are all classes of the model, as digits may be."""
        names = self._names.values()
        if any(map(_is_name, names)) and any(map(_is_name, self._model.names)):
            return True
        return bool(self._used) and all(self._named(self._names[each]) for each in self._used)

    def _require_declared(self, given: Collection[Id]) -> None:
        """A stray number often shows that all of the labels count from 1, and not from 0."""
        stray = [each for each in self._used if each not in self._declared and each not in given]
        if self._declared and stray and self._labels_are != "numbers":
            shown = shorten(str(stray[0]))
            raise InputError(
                f"{self._source} has boxes of the class {shown}, which it does not declare.",
                Advice(
                    "Check how its labels are numbered, or leave those boxes out with ",
                    Setting.LABEL.set_to(f"{shown}="),
                ),
            )

    def classes(self) -> dict[Id, int | None]:
        given = self._from_user()
        self._require_declared(given)
        if self._labels_are == "numbers":
            return self._by_numbers(given) | given
        if self._labels_are == "names" or self._have_names():
            return self._by_names(given) | given
        return self._without_names(given) | given


def match_categories(
    dataset: Dataset, model: ModelClasses, used: Collection[Id], job: Job
) -> dict[Id, int | None]:
    """Return the model's class for each category, or None if its boxes are left out.

    A category that is `used`, and could be one of several classes, is refused.
    """
    matcher = _Matcher(dataset, model, used)
    classes = matcher.classes()
    if matcher.warning:
        job.warn(matcher.warning)
    return classes


def category_ids(dataset: Dataset, model: ModelClasses, job: Job) -> dict[int, Id]:
    """Return the data's id for each of the model's classes that it has, without reading labels."""
    if not dataset.categories:
        return {}
    # Of two categories for one class, the later is Roboflow's real one and the first its parent.
    classes = match_categories(dataset, model, (), job)
    return {index: category for category, index in classes.items() if index is not None}
