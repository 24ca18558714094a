"""Finding the Parquet files of one split in a folder, as the hub and Spark name them."""

import re
from pathlib import Path

from gpux_tui.base.errors import InputError
from gpux_tui.base.paths import PART_MARK
from gpux_tui.base.text import listing, shorten

PARQUET_SUFFIXES = (".parquet", ".pq")
_COUNTED_SHARD = re.compile(r"-\d+-of-(?P<count>\d{1,9})\b.*")  # test-00000-of-00002
_NUMBERED_SHARD = re.compile(r"(^|[-_.])\d+([-_.].*)?$")  # 0000, or part-00000-c000.snappy
# A data set comes with files like these, which are no inputs.
_SIDE_FILE = re.compile(
    r"(readme|license|dataset_info).*|_[a-z_]+|.*\.(md|py|ya?ml|csv|tsv|jsonl|xlsx)"
)


def parquet_files(folder: Path) -> list[Path]:
    """Return the Parquet files in a folder and below it, or none if it is a folder of inputs."""
    tables = []
    has_inputs = False
    for path in folder.rglob("*"):
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue
        if not path.is_file():
            continue
        if path.suffix.lower() in PARQUET_SUFFIXES:
            tables.append(path)
        elif not _SIDE_FILE.fullmatch(path.name.lower()):
            has_inputs = True
    # A folder of images may also hold a table about them, such as their predictions.
    if has_inputs and not any(_COUNTED_SHARD.search(table.stem) for table in tables):
        return []
    return sorted(tables, key=_in_numeric_order)


def _in_numeric_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.as_posix())


def _split_of(file: Path, folder: Path) -> str:
    """Return a name such as "data/test", which all shards of a split share."""
    numbering = _COUNTED_SHARD.search(file.stem) or _NUMBERED_SHARD.search(file.stem)
    name = file.stem[: numbering.start()] if numbering else file.stem
    return (file.parent.relative_to(folder) / name).as_posix()


def shards_of_split(folder: Path, files: list[Path], split: str | None) -> list[Path]:
    """Return the files of the named split, or of the only one. "test" also names "data/test"."""
    by_split: dict[str, list[Path]] = {}
    for file in files:
        by_split.setdefault(_split_of(file, folder), []).append(file)
    names = list(by_split)
    if split in by_split:
        return by_split[split]
    if split is not None:
        names = [name for name in names if f"/{split}/" in f"/{name}/"]
    if len(names) == 1:
        return by_split[names[0]]
    if names:
        cause = f"{folder.name} has several splits: {listing(names, 12)}."
    else:
        names = list(by_split)
        cause = f'{folder.name} has no split "{shorten(str(split))}". It has: {listing(names, 12)}.'
    raise InputError(cause, f"Name one after the folder, like {folder.name}{PART_MARK}{names[0]}")


def missing_shards(shards: list[Path]) -> str:
    """Return a warning if the names of the shards say that there are more."""
    counted = _COUNTED_SHARD.search(shards[0].stem)
    if not counted or len(shards) >= int(counted["count"]):
        return ""
    return f"The folder has only {len(shards)} of the split's {int(counted['count'])} files."
