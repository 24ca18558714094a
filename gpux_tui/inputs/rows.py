"""The rows that the user's own task takes: cells by name, some of which may name files."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH113

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from gpux_tui.base.text import format_shape, format_size, shorten
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES
from gpux_tui.project.project import Project

_MAX_PATH_LENGTH = 1024
_NOT_INPUTS = ("id", "label")
_MAX_CELL_WIDTH = 60
_MAX_DESCRIBED_VALUES = 12


@dataclass(frozen=True)
class SentFile:
    """A cell that holds a file's content. The task gets the path of a temporary copy."""

    name: str
    content: bytes = field(repr=False)


def map_cells(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of nested dicts and lists, with each other value converted."""
    if isinstance(value, Mapping):
        return {name: map_cells(part, convert) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [map_cells(part, convert) for part in value]
    return convert(value)


def file_named(cell: Any, folder: Path) -> Path | None:
    """Return the file that a cell names, if there is one. A bare word is never taken for a name."""
    if not isinstance(cell, str) or len(cell) > _MAX_PATH_LENGTH:
        return None
    if ("." in cell or "/" in cell) and os.path.isfile(folder / cell):
        return folder / cell
    return None


def _describe_cell(cell: Any) -> str:
    if isinstance(cell, SentFile):
        return cell.name
    if isinstance(cell, bytes):
        return format_size(len(cell))
    if isinstance(cell, np.ndarray):
        if cell.size > _MAX_DESCRIBED_VALUES:
            return format_shape(cell.shape)
        cell = cell.tolist()
    if isinstance(cell, Mapping):
        return " ".join(map(_describe_cell, cell.values()))
    if isinstance(cell, list):
        return " ".join(map(_describe_cell, cell[:_MAX_DESCRIBED_VALUES]))
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)


@dataclass(frozen=True, eq=False)
class RowItem:
    cells: Mapping[str, Any]
    folder: Path  # The task runs in this folder, so the paths in the cells are relative to it.
    usual: Any = None  # This is the item that gpux.yml's own preprocessing would take, if known.
    is_request: bool = False  # A server's client sent it.

    def with_files(self) -> dict[str, Any]:
        """Return the cells, with a Path in place of each name of a file."""
        return dict(map_cells(self.cells, lambda cell: file_named(cell, self.folder) or cell))

    def files(self) -> list[Path]:
        found: list[Path | None] = []
        map_cells(self.cells, lambda cell: found.append(file_named(cell, self.folder)))
        return [file for file in dict.fromkeys(found) if file]

    def essence(self) -> Any:
        """Return what a row shares with its copies. A row of one file is a copy of that file."""
        if self.usual is not None:
            return self.usual
        cells = self.with_files()
        for name in _NOT_INPUTS:
            if len(cells) > 1:
                cells.pop(name, None)
        files = {cell if isinstance(cell, Path) else None for cell in cells.values()}
        if len(files) == 1 and None not in files:
            return files.pop()
        return cells

    def describe(self) -> str:
        described = [shorten(_describe_cell(cell), _MAX_CELL_WIDTH) for cell in self.cells.values()]
        return "  ".join(dict.fromkeys(described))


def file_cells(file: str | SentFile) -> dict[str, Any]:
    """Return the row of a file that comes alone. An image is also in the usual column for one."""
    name = file.name if isinstance(file, SentFile) else file
    if PurePath(name).suffix.lower() in IMAGE_SUFFIXES:
        return {"file": file, "image": file}
    return {"file": file}


def file_row(path: Path) -> RowItem:
    return RowItem(file_cells(path.name), path.absolute().parent, usual=path)


def content_row(content: bytes) -> RowItem:
    """Return the row of a file that has no name, such as one on stdin."""
    from gpux_tui.inputs.images import is_image

    file = SentFile("file", content)
    cells = {"file": file, "image": file} if is_image(content) else {"file": file}
    return RowItem(cells, Path.cwd())


def text_row(text: str | tuple[str, str]) -> RowItem:
    texts = [text] if isinstance(text, str) else text
    return RowItem(dict(zip(("text", "text_pair"), texts, strict=False)), Path.cwd(), usual=text)


def given_row(project: Project, cells: Mapping[str, Any], folder: Path | None = None) -> RowItem:
    """Return a row that the user wrote. Its files may be in the current folder or the project's."""
    plain = map_cells(cells, lambda cell: str(cell) if isinstance(cell, PurePath) else cell)
    if folder:
        return RowItem(plain, folder)
    here = RowItem(plain, Path.cwd())
    in_project = RowItem(plain, project.folder)
    return in_project if len(in_project.files()) > len(here.files()) else here
