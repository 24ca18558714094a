"""YOLO's folders: data.yaml, which names the classes and the images, and labels beside those."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH110, PTH112, PTH113

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import escape_bytes, shorten
from gpux_tui.config.yaml_tree import plain_data, read_yaml
from gpux_tui.datasets.boxes.image_sets import Id, ImageSet, ListedImage, ids_of_files, images_in
from gpux_tui.datasets.boxes.locating import existing_file, locate, with_slashes
from gpux_tui.datasets.boxes.splits import choose_split, is_split
from gpux_tui.datasets.boxes.yolo_labels import YoloBoxes, is_label_file
from gpux_tui.datasets.lines import file_version, read_lines

YAML_SUFFIXES = (".yaml", ".yml")
_SPLITS = ("train", "val", "valid", "validation", "test", "minival")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_EXAMPLE = "Write it like: {val: images/val, names: [cat, dog]}"
_MAX_CLASSES = 100_000
_LEVELS_UP = 3


@dataclass(frozen=True)
class _Classes:
    names: Mapping[Id, str] = field(default_factory=dict)
    keypoint_values: int = 0
    file: Path | None = None


def _read_settings(path: Path) -> dict[str, Any]:
    """Return the keys of a data.yaml. Every value stays a text, so a class may be named "no"."""
    try:
        text = read_bounded(path, limits.CONFIG_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text.", "Save the file as UTF-8.") from None

    def line_of(offset: int) -> int:
        return text.count("\n", 0, offset) + 1

    root, problems = read_yaml(text, line_of)
    if root is None and problems:
        problem = problems[-1]
        place = f"{path.name}, line {line_of(problem.start)}"
        raise InputError(f"{place}: {problem.cause}", problem.remedy)
    entries = root.entries if root and root.entries else {}
    return {
        key: plain_data(entry.value, keeps_null_words=True)
        for key, entry in entries.items()
        if not entry.value.is_null
    }


def is_data_yaml(path: Path) -> bool:
    try:
        settings = _read_settings(path)
    except (GpuxError, OSError):
        return path.stem == "data"  # Opening it says what is wrong.
    has_classes = "names" in settings or "nc" in settings
    return has_classes and any(key.lower() in _SPLITS for key in settings)


def data_yamls_in(folder: Path) -> list[Path]:
    files = [file for suffix in YAML_SUFFIXES for file in sorted(folder.glob(f"[!.]*{suffix}"))]
    found = [file for file in files if is_data_yaml(file)]
    return [file for file in found if file.stem == "data"] or found


def _whole_number(path: Path, written: Any, what: str) -> int:
    text = str(written)
    if not (text.isdecimal() and len(text) < 10 and int(text) <= _MAX_CLASSES):
        cause = (
            f'{path.name}: {what} is "{shorten(text)}", and not a number up to {_MAX_CLASSES:,}.'
        )
        raise InputError(cause, _EXAMPLE)
    return int(text)


def _lines_of(path: Path) -> list[str]:
    lines = (line.text.strip() for line in read_lines(path, file_version(path)))
    return [line for line in lines if line]


def _classes_in_list(path: Path) -> _Classes:
    return _Classes(dict(enumerate(map(escape_bytes, _lines_of(path)))), file=path)


def _names(path: Path, settings: Mapping[str, Any]) -> Mapping[Id, str]:
    names = settings.get("names")
    if names is None:
        return dict.fromkeys(range(_whole_number(path, settings.get("nc", 0), "nc")), "")
    if isinstance(names, str) and os.path.isfile(file := path_in(path.parent, names)):
        return _classes_in_list(file).names
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise InputError(f"{path.name}: names is not a list or a map of names.", _EXAMPLE)
    numbered = {_whole_number(path, key, "a key of names"): name for key, name in names.items()}
    return dict(sorted(numbered.items()))


def _classes_in_yaml(path: Path, settings: Mapping[str, Any]) -> _Classes:
    keypoint_values = 0
    shape = settings.get("kpt_shape")
    if isinstance(shape, list) and len(shape) == 2:
        count, size = (_whole_number(path, side, "kpt_shape") for side in shape)
        keypoint_values = count * size
    return _Classes(_names(path, settings), keypoint_values, path)


def _classes_near(label_file: Path) -> _Classes:
    """Look for the names of the classes beside the labels, and a few folders above them."""
    for folder in label_file.parents[:_LEVELS_UP]:
        for name in _NAME_FILES:
            if os.path.isfile(folder / name):
                return _classes_in_list(folder / name)
        yamls = data_yamls_in(folder)
        if len(yamls) == 1:
            return _classes_in_yaml(yamls[0], _read_settings(yamls[0]))
    return _Classes()


def _label_folder(image_folder: Path) -> Path | None:
    """Return the folder with "labels" in place of the last "images" in its path."""
    parts = image_folder.parts
    for index in reversed(range(len(parts))):
        if parts[index] in ("images", "Images", "JPEGImages"):
            for name in ("labels", "Labels"):
                folder = Path(*parts[:index], name, *parts[index + 1 :])
                if os.path.isdir(folder):
                    return folder
            break
    return None


def _label_files(images: Sequence[Path]) -> list[Path | None]:
    """Find each image's labels in the folder of labels, or else beside the image."""
    folders = {parent: _label_folder(parent) for parent in {image.parent for image in images}}
    for beside in (False, True):
        files: list[Path | None] = []
        for image in images:
            folder = image.parent if beside else folders[image.parent]
            files.append(existing_file(folder, f"{image.stem}.txt") if folder else None)
        first = next(filter(None, files), None)
        if first and (not beside or is_label_file(first)):
            return files
    return [None] * len(images)


def with_yolo_labels(
    images: Sequence[Path], root: Path, classes: _Classes | None = None
) -> ImageSet:
    """Return images with any labels that they have. Their names are relative to `root`."""
    label_files = _label_files(images)
    found = list(filter(None, label_files))
    if not (classes and classes.names) and found:
        classes = _classes_near(found[0])
    classes = classes or _Classes()
    names = [escape_bytes(Path(os.path.relpath(image, root)).as_posix()) for image in images]
    most_have_files = 2 * len(found) >= len(images)
    listed = []
    for rank, image_id in enumerate(ids_of_files(names)):
        boxes = None
        # With no file of labels at all, the images are unlabelled, and not empty.
        if found:
            boxes = YoloBoxes(rank, label_files[rank], classes.keypoint_values, most_have_files)
        listed.append(ListedImage(images[rank], names[rank], image_id, boxes))
    files = [classes.file, *found] if classes.file else found
    return ImageSet(listed, classes.names, files)


def _possible_paths(folder: Path, root: str, written: str) -> Iterator[Path]:
    """Yield what a path in a data.yaml may mean, now that its folder may have moved."""
    yield path_in(path_in(folder, root), written)
    yield path_in(folder, written)
    yield path_in(folder.parent / PurePosixPath(root).name, written)
    yield path_in(folder / PurePosixPath(root).name, written)
    parts = PurePosixPath(written).parts
    for start in range(1, len(parts)):
        # Without the name of its split, the path would be that of other images.
        if is_split(parts[start - 1]) and not any(map(is_split, parts[start:])):
            return
        yield folder.joinpath(*parts[start:])


def _find(path: Path, settings: Mapping[str, Any], written: Any) -> Path:
    root = with_slashes(str(settings.get("path", ".")))
    possible = list(_possible_paths(path.parent, root, with_slashes(str(written))))
    # Roboflow writes ../valid/images for a folder beside the file, so that one comes first.
    if str(written).startswith("../") and "path" not in settings:
        possible.insert(0, path.parent / written[3:])
    for candidate in possible:
        if os.path.exists(candidate):
            return Path(os.path.normpath(candidate))
    raise InputError(
        f'{path.name} names "{shorten(str(written), 80)}", which is not in {possible[0].parent}.',
        "Correct that path, or the key path, which it is relative to.",
    )


def images_listed_in(path: Path, root: Path) -> list[Path]:
    lines = list(dict.fromkeys(_lines_of(path)))
    if not lines:
        return []
    folders = [path.parent, root, root.parent, Path.cwd()]
    return [Path(os.path.normpath(image)) for image in locate(path, lines, folders)]


def open_data_yaml(path: Path, split: str | None) -> ImageSet:
    path = Path(os.path.normpath(path.absolute()))
    settings = _read_settings(path)
    splits = [key for key in settings if key.lower() in _SPLITS or key == split]
    if not splits:
        raise InputError(f"{path.name} names no images under val, test or train.", _EXAMPLE)
    chosen, warning = choose_split(path, splits, split)
    written = settings[chosen] if isinstance(settings[chosen], list) else [settings[chosen]]
    sources = [_find(path, settings, each) for each in written]
    lists = [source for source in sources if not source.is_dir()]
    images: list[Path] = []
    for source in sources:
        images += images_listed_in(source, path.parent) if source in lists else images_in(source)
    if not images:
        raise InputError(f'The split "{chosen}" of {path.name} has no images.', "Check its path.")
    images = sorted(set(images))
    root = Path(os.path.commonpath([image.parent for image in images]))
    image_set = with_yolo_labels(images, root, _classes_in_yaml(path, settings))
    return replace(image_set, files=[path, *lists, *image_set.files], warning=warning)
