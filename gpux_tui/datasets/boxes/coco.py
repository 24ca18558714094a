"""COCO's JSON, read an item at a time, since its outlines of objects can take gigabytes."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import escape_bytes, format_size, plural, shorten
from gpux_tui.datasets.boxes.image_sets import (
    HAVE_SCORES,
    BoxSource,
    Id,
    ImageSet,
    ListedImage,
    Remark,
    WrittenBoxes,
    number_in,
)
from gpux_tui.datasets.boxes.locating import locate, subfolders, with_slashes
from gpux_tui.datasets.boxes.placing import placed_on
from gpux_tui.datasets.json_arrays import has_array_of_objects, listed_members
from gpux_tui.datasets.lines import FileVersion, file_version

_KEYS = ("images", "annotations", "categories")
_REMEDY = "COCO's JSON is an object with the lists images, annotations and categories."
_IMAGE_FOLDERS = ("images", "data", "JPEGImages")


class _Image(NamedTuple):
    id: Id
    file_name: str
    size: tuple[float, float] | None


class _Annotation(NamedTuple):
    category: Id
    corners: tuple[float, float, float, float]
    is_crowd: bool
    has_score: bool


@dataclass
class _Content:
    """Each is by `_key` of an id, since one file may write an id both as 7 and as "7"."""

    images: dict[str, _Image] = field(default_factory=dict)
    categories: dict[str, tuple[Id, str]] = field(default_factory=dict)
    annotations: defaultdict[str, list[_Annotation]] = field(
        default_factory=lambda: defaultdict(list)
    )
    faults: dict[str, str] = field(default_factory=dict)


def _id(item: dict[str, Any], name: str) -> Id:
    value = item.get(name)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        return escape_bytes(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise InputError(f'it has no "{name}" that is a whole number or a text')
    return value


def _key(value: Id) -> str:
    return str(value)


def _numbers(values: Any) -> list[float]:
    """Return no numbers unless all are finite. Some programs write them as texts."""
    try:
        numbers = [float(value) for value in values] if isinstance(values, list) else []
    except (TypeError, ValueError, OverflowError):
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _outline_corners(outlines: Any) -> tuple[float, float, float, float]:
    points = []
    if isinstance(outlines, list):
        points = [number for outline in outlines for number in _numbers(outline)]
    if not points or len(points) % 2:
        raise InputError('it has neither a "bbox" nor a polygon')
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])


def _corners(item: dict[str, Any]) -> tuple[float, float, float, float]:
    if not item.get("bbox"):
        return _outline_corners(item.get("segmentation"))
    numbers = _numbers(item["bbox"])
    if len(numbers) != 4:
        raise InputError('its "bbox" is not four numbers')
    left, top, width, height = numbers
    if width < 0 or height < 0:
        raise InputError('its "bbox" has a negative width or height')
    return left, top, left + width, top + height


def _add_annotation(content: _Content, item: dict[str, Any], place: str) -> None:
    image = _key(_id(item, "image_id"))
    try:
        is_crowd = item.get("iscrowd") in (1, "1")
        annotation = _Annotation(
            _id(item, "category_id"), _corners(item), is_crowd, "score" in item
        )
    except InputError as error:
        content.faults.setdefault(image, f"{place}: {error.cause}.")
    else:
        content.annotations[image].append(annotation)


def _add_image(content: _Content, item: dict[str, Any]) -> None:
    image_id = _id(item, "id")
    file_name = item.get("file_name") or item.get("coco_url")
    if not isinstance(file_name, str):
        raise InputError('it has no "file_name"')
    sides = _numbers([item.get("width"), item.get("height")])
    size = (sides[0], sides[1]) if sides and min(sides) > 0 else None
    image = _Image(image_id, file_name, size)
    if content.images.setdefault(_key(image_id), image) != image:
        raise InputError(f"another image has the id {shorten(str(image_id))} too")


def _add_category(content: _Content, item: dict[str, Any]) -> None:
    category_id = _id(item, "id")
    name = item.get("name")
    category = (category_id, "" if name is None else escape_bytes(str(name)))
    if content.categories.setdefault(_key(category_id), category) != category:
        raise InputError(f"another category has the id {shorten(str(category_id))} too")


@lru_cache(maxsize=2)  # A search opens its data again for each variant.
def _read(path: Path, version: FileVersion) -> _Content:
    if version.size > limits.JSON_BYTES:
        limit = format_size(limits.JSON_BYTES)
        raise InputError(f"{path.name} is over the limit of {limit}.", "Use a part of the data.")
    content = _Content()
    for key, number, item in listed_members(path, version, _KEYS, _REMEDY):
        place = f"{path.name}, item {number} of {key}"
        try:
            if not isinstance(item, dict):
                raise InputError("it is not an object")
            if key == "annotations":
                _add_annotation(content, item, place)
            elif key == "images":
                _add_image(content, item)
            else:
                _add_category(content, item)
        except InputError as error:
            raise InputError(f"{place}: {error.cause}.", "Correct it, or remove it.") from error
    if not content.images:
        raise InputError(f"{path.name} lists no images.", _REMEDY)
    return content


@dataclass(frozen=True, slots=True)
class _CocoBoxes(BoxSource):
    rank: int
    path: Path
    image: _Image
    content: _Content = field(repr=False)

    def _category(self, written: Id) -> Id:
        declared = self.content.categories.get(_key(written))
        return declared[0] if declared else written

    def read(self, remark: Remark) -> WrittenBoxes | None:
        if fault := self.content.faults.get(_key(self.image.id)):
            raise InputError(fault, "A box is [x, y, width, height], in pixels.")
        annotations = self.content.annotations.get(_key(self.image.id), [])
        if any(annotation.has_score for annotation in annotations):
            remark(HAVE_SCORES)
        corners = np.array([annotation.corners for annotation in annotations]).reshape(-1, 4)
        placed = placed_on(self.path, corners, self.image.size, remark)
        if placed is None:
            return None
        categories = [self._category(annotation.category) for annotation in annotations]
        is_crowd = np.array([annotation.is_crowd for annotation in annotations], bool)
        return WrittenBoxes(categories, placed.corners, is_crowd, placed.size)


def is_coco(path: Path) -> bool:
    """Return whether a file starts as COCO's JSON does, without reading all of it."""
    try:
        return has_array_of_objects(path, file_version(path), _KEYS)
    except (InputError, OSError):
        return False


def split_name(path: Path) -> str:
    """Return "val2017" for instances_val2017.json."""
    return path.stem.removeprefix("instances_").removeprefix("image_info_")


def _usual_folders(path: Path) -> Iterator[Path]:
    """Yield where COCO itself, Roboflow, CVAT, Label Studio and FiftyOne keep the images."""
    splits = dict.fromkeys([split_name(path), path.stem.rpartition("_")[2]])
    for root in (path.parent, path.parent.parent):
        for split in splits:
            yield from (root / split, root / "images" / split, root / split / "images")
        yield root
        yield from (root / name for name in _IMAGE_FOLDERS)


def _image_paths(path: Path, images: Sequence[_Image]) -> list[Path]:
    others = []
    roots = [path.parent]
    if path.parent.name.lower().startswith(("annotation", "label")):
        roots.append(path.parent.parent)
    for root in roots:
        others += subfolders(root) + subfolders(root / "images")
    names = [image.file_name for image in images]
    return locate(path, names, list(_usual_folders(path)), others)


def _in_order(value: Id) -> tuple[bool, Id]:
    return isinstance(value, str), value


def _category_order(category: tuple[Id, str]) -> tuple[bool, Id]:
    number = number_in(category[0])
    return _in_order(category[0] if number is None else number)


def _unlisted_warning(path: Path, content: _Content) -> str:
    unlisted = [key for key in content.annotations if key not in content.images]
    if not unlisted:
        return ""
    return (
        f"{path.name} has annotations for {plural(len(unlisted), 'image')} that it does not list, "
        f"such as the id {shorten(unlisted[0])}. They are left out."
    )


def open_coco(path: Path) -> ImageSet:
    path = Path(os.path.normpath(path.absolute()))
    content = _read(path, file_version(path))
    images = list(content.images.values())
    ids = sorted((image.id for image in images), key=_in_order)
    ranks = {image_id: rank for rank, image_id in enumerate(ids)}
    has_labels = bool(content.annotations or content.faults)
    listed = []
    for image, file in zip(images, _image_paths(path, images), strict=True):
        boxes = _CocoBoxes(ranks[image.id], file, image, content) if has_labels else None
        name = escape_bytes(with_slashes(image.file_name))
        listed.append(ListedImage(file, name, image.id, boxes))
    categories = dict(sorted(content.categories.values(), key=_category_order))
    return ImageSet(listed, categories, [path], _unlisted_warning(path, content))
