"""What the readers of images with boxes give, whatever the format."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from gpux_tui.inputs.filenames import IMAGE_SUFFIXES

# COCO's JSON names an image or a category by a number or a text, and YOLO a class by a number.
Id = int | str
_MAX_ID_DIGITS = 18
HAVE_SCORES = "have scores, as predictions do, and all of their boxes are taken to be right"


class WrittenBoxes(NamedTuple):
    """One image's boxes, with the data's own categories."""

    categories: Sequence[Id]
    corners: np.ndarray
    is_crowd: np.ndarray
    # The corners count in an upright image of this width and height. For shares, both are 1,
    # and None stands for the image's own pixels.
    size: tuple[float, float] | None


# This is told what is odd about an image's labels, in words that follow "The labels of 3 images".
Remark = Callable[[str], None]


class BoxSource(ABC):
    """The labels of one image. They are read only on demand, so that `predict` needs none."""

    # COCO's mAP takes boxes of equal scores in the order of their images' ids, which this gives.
    rank: int

    @abstractmethod
    def read(self, remark: Remark) -> WrittenBoxes | None:
        """Return None, with a remark, if the labels cannot be those of this image."""


class ListedImage(NamedTuple):
    path: Path
    name: str
    id: Id
    boxes: BoxSource | None


@dataclass(frozen=True)
class ImageSet:
    images: Sequence[ListedImage]
    # These are the categories that the data declares, each with its name or else an empty text.
    categories: Mapping[Id, str] = field(default_factory=dict)
    # These files list the images or the categories, or hold labels.
    files: Sequence[Path] = ()
    warning: str = ""


def number_in(written: Id) -> int | None:
    """Return the number that an id is, even if it is written as a text."""
    text = str(written)
    is_number = text.isascii() and text.isdecimal() and len(text) <= _MAX_ID_DIGITS
    return int(text) if is_number else None


def id_of_file(name: str) -> Id:
    """Return the id of an image that has none. COCO names each of its files by its id."""
    stem = PurePath(name).stem
    number = number_in(stem)
    return stem if number is None else number


def ids_of_files(names: Sequence[str]) -> Sequence[Id]:
    """Return ids that differ, even if two folders have a file of the same name."""
    ids = [id_of_file(name) for name in names]
    if len(set(ids)) < len(ids):
        return names
    if all(isinstance(each, int) for each in ids):
        return ids
    return [PurePath(name).stem for name in names]


def images_in(folder: Path) -> list[Path]:
    """Return the images in a folder and below it, without any that are hidden."""
    images = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link may lead back to a folder above it.
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in names:
            if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("."):
                images.append(Path(parent, name))
    return sorted(images)
