"""YOLO's labels: a text file for each image, with a line for each object."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import plural, shorten
from gpux_tui.datasets.boxes.image_sets import HAVE_SCORES, BoxSource, Remark, WrittenBoxes
from gpux_tui.datasets.lines import file_version, read_lines

_REMEDY = (
    "Write each object as: class, centre x, centre y, width, height. The last four are shares of "
    "the image from 0 to 1."
)
_BOX_VALUES = 4
# A box may reach out of its image, but larger values are pixels.
_MAX_SHARE = 2
_VISIBILITIES = {0, 1, 2}
_Corners = tuple[float, float, float, float]


def _has_keypoints(values: Sequence[float]) -> bool:
    """Return whether a box is followed by points that each say how visible they are."""
    points = values[_BOX_VALUES:]
    return len(points) >= 6 and len(points) % 3 == 0 and set(points[2::3]) <= _VISIBILITIES


def _geometry(values: list[float], keypoint_values: int, remark: Remark) -> list[float]:
    """Return the values of a box or a polygon, without the keypoints or score that may follow."""
    if len(values) == _BOX_VALUES + keypoint_values or _has_keypoints(values):
        return values[:_BOX_VALUES]
    if len(values) % 2:
        remark(HAVE_SCORES)
        return values[:-1]
    return values


def _corners(values: Sequence[float]) -> _Corners:
    if max(map(abs, values)) > _MAX_SHARE:
        raise InputError(f"{max(values, key=abs):g} looks like pixels, and not like a share")
    if len(values) > _BOX_VALUES:
        return min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
    x, y, width, height = values
    if width < 0 or height < 0:
        raise InputError("its width or height is negative")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _numbers(words: Sequence[str]) -> list[float]:
    numbers = []
    for word in words:
        try:
            number = float(word)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f'"{shorten(word, 24)}" is not a number')
        numbers.append(number)
    return numbers


def _words(line: str) -> list[str]:
    """Some programs write decimal commas, and others put commas between the values."""
    words = line.split()
    if len(words) > _BOX_VALUES and not any(word.endswith(",") for word in words):
        return [word.replace(",", ".") for word in words]
    return line.replace(",", " ").split()


def is_label_file(path: Path) -> bool:
    """Return whether a text file is empty or starts with an object, as a caption does not."""
    for line in read_lines(path, file_version(path)):
        if words := _words(line.text):
            return len(words) > _BOX_VALUES and words[0].replace(".", "").isdecimal()
    return True


@dataclass(frozen=True, slots=True)
class YoloBoxes(BoxSource):
    rank: int
    file: Path | None  # An image that has no file of labels has no objects.
    keypoint_values: int = 0
    most_have_files: bool = True

    def _object(self, words: Sequence[str], remark: Remark) -> tuple[int, _Corners]:
        category, *values = _numbers(words)
        if len(values) < _BOX_VALUES:
            raise InputError(f"it has {plural(len(words), 'value')}")
        if category < 0 or not category.is_integer():
            raise InputError(f"{category:g} is not the number of a class")
        return int(category), _corners(_geometry(values, self.keypoint_values, remark))

    def _objects(self, file: Path, remark: Remark) -> list[tuple[int, _Corners]]:
        # A line that is repeated counts once, as it does in training.
        by_words = {}
        for line in read_lines(file, file_version(file)):
            words = _words(line.text)
            if not words:
                continue
            try:
                by_words[tuple(words)] = self._object(words, remark)
            except InputError as error:
                place = f"{file.parent.name}/{file.name}, line {line.number}"
                raise InputError(f"{place}: {error.cause}.", _REMEDY) from error
        return list(by_words.values())

    def read(self, remark: Remark) -> WrittenBoxes:
        if not (self.file or self.most_have_files):
            remark("are missing, so they count as having no objects")
        objects = self._objects(self.file, remark) if self.file else []
        categories = [category for category, _ in objects]
        corners = np.array([box for _, box in objects]).reshape(-1, 4)
        return WrittenBoxes(categories, corners, np.zeros(len(objects), bool), (1, 1))
