"""From a file or a folder to the images in it, with their boxes if there are any."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH112, PTH113

import os
from dataclasses import replace
from pathlib import Path

from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.paths import PART_MARK, split_part
from gpux_tui.base.text import listing
from gpux_tui.datasets.boxes.coco import is_coco, open_coco, split_name
from gpux_tui.datasets.boxes.image_sets import ImageSet, images_in
from gpux_tui.datasets.boxes.locating import subfolders
from gpux_tui.datasets.boxes.splits import choose_split, is_split
from gpux_tui.datasets.boxes.yolo import (
    YAML_SUFFIXES,
    data_yamls_in,
    images_listed_in,
    open_data_yaml,
    with_yolo_labels,
)
from gpux_tui.datasets.json_arrays import first_keys_of_item
from gpux_tui.datasets.lines import file_version, read_lines
from gpux_tui.datasets.shards import parquet_files
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES

# A folder with more JSON files than this has one for each image, and none for all of them.
_MAX_JSON_FILES = 32
_RESULT_KEYS = {"image_id", "category_id", "bbox"}


def lists_images(path: Path) -> bool:
    """Return whether a file is a data.yaml or COCO's JSON, which one input could not be."""
    if not os.path.isfile(path):
        return False
    suffix = path.suffix.lower()
    return suffix in YAML_SUFFIXES or (suffix == ".json" and is_coco(path))


def _coco_files_in(folder: Path) -> list[Path]:
    files = sorted(folder.glob("[!.]*.json"))
    if len(files) > _MAX_JSON_FILES:
        return []
    # COCO keeps captions and keypoints beside its boxes.
    instances = [file for file in files if file.name.startswith("instances_")]
    return [file for file in instances or files if is_coco(file)]


def _coco_file_for(folder: Path) -> Path | None:
    """Return the file with the labels of a folder of images, if exactly one is in it or near."""
    inside = _coco_files_in(folder)
    if not inside and folder.name == "images":
        inside = _coco_files_in(folder.parent) or _coco_files_in(folder.parent / "annotations")
    if len(inside) > 1:
        inside = [file for file in inside if "annotations" in file.name]
    if len(inside) == 1:
        return inside[0]
    for root in folder.parents[:2]:
        file = root / "annotations" / f"instances_{folder.name}.json"
        if os.path.isfile(file):
            return file
    return None


def _with_coco_labels(unlabelled: ImageSet, file: Path) -> ImageSet:
    """Give a folder's images their labels. One that the file does not list stays unlabelled."""
    try:
        coco = open_coco(file)
    except InputError as error:
        return replace(unlabelled, warning=f"There are no labels. {error.cause}")
    by_path = {os.path.normpath(image.path): image for image in coco.images}
    if by_path.keys().isdisjoint(str(image.path) for image in unlabelled.images):
        return unlabelled
    taken_ids = {image.id for image in coco.images}
    images = []
    for image in unlabelled.images:
        if listed := by_path.get(str(image.path)):
            images.append(listed._replace(name=image.name))
        else:
            images.append(image._replace(id=image.name) if image.id in taken_ids else image)
    return replace(coco, images=images)


def _open_images(folder: Path) -> ImageSet | None:
    images = images_in(folder)
    if not images:
        return None
    image_set = with_yolo_labels(images, folder)
    if image_set.images[0].boxes is None and (file := _coco_file_for(folder)):
        return _with_coco_labels(image_set, file)
    return image_set


def _open_split(folder: Path, by_split: dict[str, Path], named: str | None) -> ImageSet | None:
    split, warning = choose_split(folder, list(by_split), named)
    chosen = by_split[split]
    image_set = _open_images(chosen) if chosen.is_dir() else open_coco(chosen)
    if image_set is None:
        raise InputError(f'The split "{split}" of {folder.name} has no images.', "Check it.")
    return replace(image_set, warning=image_set.warning or warning)


def _labelled_splits(folder: Path) -> dict[str, Path]:
    """Return the splits of a data set that has labels and no data.yaml."""
    annotations = folder if folder.name == "annotations" else folder / "annotations"
    if files := _coco_files_in(annotations):
        return {split_name(file): file for file in files}
    files = [file for file in _coco_files_in(folder) if is_split(split_name(file))]
    if len(files) > 1:
        return {split_name(file): file for file in files}
    if os.path.isdir(folder / "labels"):
        return {each.name: each for each in subfolders(folder / "images") if is_split(each.name)}
    splits = [each for each in subfolders(folder) if is_split(each.name)]
    if any(os.path.isdir(each / "labels") or _coco_files_in(each) for each in splits):
        return {each.name: each for each in splits}
    return {}


def _open_folder(folder: Path, split: str | None) -> ImageSet | None:
    yamls = data_yamls_in(folder)
    if len(yamls) > 1:
        names = listing([file.name for file in yamls])
        raise InputError(f"{folder.name} describes several data sets: {names}.", "Name one.")
    if yamls:
        return open_data_yaml(yamls[0], split)
    if by_split := _labelled_splits(folder):
        return _open_split(folder, by_split, split)
    if split is not None or parquet_files(folder):
        return None
    return _open_images(folder)


def _refuse_results(path: Path) -> None:
    if first_keys_of_item(path, file_version(path)) >= _RESULT_KEYS:
        raise InputError(
            f"{path.name} holds a detector's results, and neither images nor their labels.",
            "Name the file of annotations, such as annotations/instances_val2017.json.",
        )


def _is_list_of_images(path: Path) -> bool:
    lines = (line.text.strip() for line in read_lines(path, file_version(path)))
    return next(filter(None, lines), "").lower().endswith(IMAGE_SUFFIXES)


def open_image_set(named: Path) -> ImageSet | None:
    """Return None for data of another kind, such as a table with a column of images."""
    path, split = split_part(named)
    path = Path(os.path.normpath(path.absolute()))
    if os.path.isdir(path):
        return _open_folder(path, split)
    suffix = path.suffix.lower()
    if suffix not in (*YAML_SUFFIXES, ".json", ".txt"):
        return None
    require_file(path)
    if suffix in YAML_SUFFIXES:
        return open_data_yaml(path, split)
    if split is not None:
        raise InputError(f"{path.name} has no splits.", f"Leave out {PART_MARK}{split}")
    if suffix == ".txt":
        if not _is_list_of_images(path):
            return None
        return with_yolo_labels(images_listed_in(path, path.parent), path.parent)
    if is_coco(path):
        return open_coco(path)
    _refuse_results(path)
    return None
