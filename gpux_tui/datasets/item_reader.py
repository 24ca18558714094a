"""From the cells of a table's row to a task's item and its label."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base.advice import Advice
from gpux_tui.base.errors import InputError
from gpux_tui.base.paths import exists, path_in
from gpux_tui.base.text import listing, plural
from gpux_tui.datasets.boxes.cells import ObjectsCell
from gpux_tui.datasets.cells import fold, is_blank, is_list, is_number
from gpux_tui.datasets.columns import Columns, column_setting
from gpux_tui.datasets.modalities import Modality
from gpux_tui.datasets.spans import SpanCells, as_list
from gpux_tui.datasets.tables import Table
from gpux_tui.inputs.items import EmbeddedFile, Item, row_size
from gpux_tui.inputs.json_text import parse_json
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

Cells = Mapping[str, Any]
_Reader = Callable[[Cells], Item]
_SPAN_COLUMNS = ("entities", "spans", "ner_tags", "tags", "labels")
# NeMo's manifests, the hub's data sets and Common Voice have these columns.
AUDIO_COLUMNS = ("audio_filepath", "file_name", "path", "file")
_TRANSCRIPT_COLUMNS = ("text", "transcript", "transcription", "sentence")
_MIN_PIXEL_COLUMNS = 8  # This applies to an image of no fixed size.


def _text(name: str, cells: Cells) -> str:
    cell = cells.get(name)
    if is_blank(cell):
        raise InputError(f'Its "{name}" is empty.')
    if isinstance(cell, bytes):  # Some programs write a column of Parquet without marking it text.
        with suppress(UnicodeDecodeError):
            return cell.decode()
    if is_list(cell) or isinstance(cell, dict | bytes):
        raise InputError(f'Its "{name}" is not text.')
    return str(cell)


def file_in(table: Table, name: str, cells: Cells) -> Path | EmbeddedFile:
    """Read a path, a file's bytes, or the object with both that the hub's data sets have."""
    cell = cells.get(name)
    path = None
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
        path = cell.get("path")
        cell = cell.get("bytes") or path
    if isinstance(cell, bytes):
        return EmbeddedFile.of(str(path or f'in "{name}"'), cell)
    written = _text(name, {name: cell}).strip().replace("\\", "/")
    return path_in(table.folder, written)


def recording_in(table: Table, name: str, cells: Cells) -> Path | EmbeddedFile:
    file = file_in(table, name, cells)
    if not isinstance(file, Path) or exists(file):
        return file
    in_clips = table.folder / "clips" / file.name  # Common Voice keeps them there.
    return in_clips if exists(in_clips) else file


def _plain_label(cell: Any) -> Any:
    """Return a label as Python's own values. NumPy's are often a column of one."""
    if isinstance(cell, np.ndarray) and cell.size == 1:
        cell = cell.item()
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell


def _is_marked_unlabelled(label: Any) -> bool:
    """The hub's data sets hide the classes of a test split behind -1."""
    numbers = label if isinstance(label, list) else [label]
    return any(isinstance(number, int) and number < 0 for number in numbers)


def _text_pair(first: str, second: str, cells: Cells) -> tuple[str, str]:
    return _text(first, cells), _text(second, cells)


def joined_words(name: str, cells: Cells) -> str:
    cell = cells.get(name)
    words = [] if is_blank(cell) else as_list(cell)
    if not words:
        raise InputError(f'Its "{name}" is empty.')
    return " ".join(map(str, words))


def _holds_row_of(port: Port, cell: Any) -> bool:
    if not is_list(cell):
        return False
    values = np.ravel(cell) if isinstance(cell, np.ndarray) else np.array(cell, object).ravel()
    is_text = any(isinstance(value, str) for value in values[:1])
    return is_text == (port.type.dtype == "string") and row_size(port) in (None, values.size)


class ItemReader:
    """It chooses the columns once, by what the task takes and by what the table has."""

    def __init__(
        self, project: Project, modalities: Mapping[str, Modality], table: Table, columns: Columns
    ) -> None:
        self._project = project
        self._modalities = modalities
        self._table = table
        self._columns = columns
        self._known_names = set(columns.names)
        self._has_spans = modalities.get("label") is Modality.SPANS
        self._words_column = None
        if self._has_spans:
            columns.label = columns.find("label", *_SPAN_COLUMNS)
            self._words_column = columns.find("tokens", "words")
        self._has_boxes = modalities.get("label") is Modality.BOXES
        if self._has_boxes and "label" not in columns.named:
            columns.label = columns.find("objects")
        if modalities.get("label") is Modality.TEXT:
            columns.label = columns.find("label", *_TRANSCRIPT_COLUMNS)
        self.declared_classes = table.declared_classes(columns.label) if columns.label else []
        self.assumption = ""  # This says what had to be assumed, if anything.
        raw_reader = self._text_reader() or self._image_reader() or self._audio_reader()
        self.item = raw_reader or self._tensor_reader()
        self.input_columns = columns.used - {columns.label}

    def _label_cell(self, cells: Cells) -> Any:
        if self._columns.label:
            return cells.get(self._columns.label)
        if "label" in self._columns.named:
            return None
        # In JSONL, labels may begin below the lines in which the columns were found.
        label_names = ["label"]
        if self._has_spans:
            label_names += map(fold, _SPAN_COLUMNS)
        for name in cells.keys() - self._known_names:
            if fold(name) in label_names:
                return cells[name]
        return None

    def label(self, cells: Cells, line: int) -> Any:
        if self._has_boxes:
            objects = cells.get(self._columns.label or "")
            return None if is_blank(objects) else ObjectsCell(objects, line)
        cell = _plain_label(self._label_cell(cells))
        if self.declared_classes and _is_marked_unlabelled(cell):
            return None
        if not self._has_spans or is_blank(cell):
            return cell
        return SpanCells(cell, cells.get(self._words_column or ""))

    def _text_reader(self) -> _Reader | None:
        if "text" not in self._modalities:
            return None
        columns = self._columns
        text = columns.find("text")
        if not text and self._words_column:
            return partial(joined_words, self._words_column)
        if not text:
            return None
        if "text_pair" in self._modalities:
            if pair := columns.find("text_pair"):
                return partial(_text_pair, text, pair)
            if "text_pair" not in columns.named and (setting := columns.likely_pair()):
                start = "Each row is treated as a single text. For pairs of texts, add "
                self.assumption = Advice(start, setting)
        return partial(_text, text)

    def _image_reader(self) -> _Reader | None:
        # An input that is itself named "image" may be given a column for each pixel.
        lists_pixels = "," in self._columns.named.get("image", "")
        if "image" not in self._modalities or lists_pixels:
            return None
        name = self._columns.find("image")
        declared = self._table.declared_images()
        if not name and len(declared) == 1:
            name = self._columns.find("image", *declared)
        return partial(self._image, name) if name else None

    def _audio_reader(self) -> _Reader | None:
        if "audio" not in self._modalities:
            return None
        name = self._columns.find("audio", *AUDIO_COLUMNS)
        if not name and not self._columns.find(self._project.model.inputs[0].name):
            raise self._columns.lacking("audio")
        return partial(recording_in, self._table, name) if name else None

    def _tensor_reader(self) -> _Reader:
        ports = self._project.model.inputs
        names_by_input = {port.name: self._columns.find_all(port.name) for port in ports}
        sections = self._project.config.inputs
        optional = {name for name, section in sections.items() if not section.required}
        required = [port.name for port in ports if port.name not in optional]
        missing = [name for name in required if not names_by_input[name]]
        if missing:
            self._require_one_table_input(missing[0])
            names = self._tensor_column(ports[0]) or self._feature_columns(ports[0])
            names_by_input = {ports[0].name: names}
        given = [(port, names_by_input[port.name]) for port in ports if names_by_input[port.name]]
        return lambda cells: {port.name: self._values(cells, port, names) for port, names in given}

    def _require_one_table_input(self, missing_input: str) -> None:
        """Raise an error unless the unused columns can be the features of the only input."""
        ports = self._project.model.inputs
        if reads_text(self._project):
            raise self._columns.lacking("text")
        if len(ports) > 1:
            raise self._columns.lacking(missing_input)

    def _tensor_column(self, port: Port) -> list[str]:
        """Give a model's only input the column that holds whole rows of it, if there is one."""
        first = next(self._table.records(), None)
        cells = first.cells if first else {}
        names = [name for name in self._columns.unused if _holds_row_of(port, cells.get(name))]
        if len(names) > 1:
            cause = f'{self._table.path.name} has several columns that could be "{port.name}": '
            remedy = Advice("Choose one, like: ", column_setting(port.name, names[0]))
            raise InputError(f"{cause}{listing(names)}.", remedy)
        self._columns.used.update(names)
        if names and self._columns.unused:
            start = f'"{port.name}" is read from the column "{names[0]}". Name another with '
            self.assumption = Advice(start, column_setting(port.name, "NAME"), ".")
        return names

    def _feature_columns(self, port: Port) -> list[str]:
        """Give every unused column to a model's only input."""
        names = self._columns.unused
        size = row_size(port)
        min_columns = size // 2 if size else _MIN_PIXEL_COLUMNS
        if "image" in self._modalities and len(names) < min_columns:
            raise self._columns.lacking("image")
        # pandas numbers the columns of a plain array, and that is a header too.
        are_counted = names == [str(number) for number in range(len(names))]
        if names and all(map(is_number, names)) and not are_counted:
            cause = f"{self._table.path.name} has no header."
            raise InputError(cause, "Add a first row that names its columns.")
        if not names or size not in (None, len(names)):
            raise self._wrong_feature_count(port, names)
        self._columns.used.update(names)
        if len(names) > 1:
            self.assumption = Advice(
                f'The model does not name its features, so "{port.name}" takes them in the '
                f"file's order: {listing(names)}. Set another order with ",
                column_setting(port.name, "A,B,C"),
                ".",
            )
        return names

    def _wrong_feature_count(self, port: Port, names: list[str]) -> InputError:
        size = row_size(port)
        first_names = ",".join(names[:size][:3])
        order = column_setting(port.name, f"{first_names},…")
        remedy = Advice("Name the columns in order, like: ", order)
        if size == len(names) - 1 and not self._columns.label:
            label = column_setting("label", self._columns.likeliest("label") or "")
            remedy = Advice(
                "If one column contains labels, add ",
                label,
                ". Otherwise, name the columns in order, like: ",
                order,
            )
        cause = (
            f'"{port.name}" takes {plural(size or 1, "value")}, and {self._table.path.name} has '
            f"{plural(len(names), 'column')} for it: {listing(names)}."
        )
        return InputError(cause, remedy)

    def _image(self, name: str, cells: Cells) -> Item:
        """Return the image in a cell, or the pixels if the cell is a list."""
        cell = cells.get(name)
        if is_list(cell) or (isinstance(cell, str) and cell.lstrip().startswith("[")):
            port = self._project.model.inputs[0]
            return {port.name: self._values(cells, port, [name])}
        return file_in(self._table, name, cells)

    def _value(self, cells: Cells, port: Port, name: str) -> Any:
        if name not in cells:
            raise InputError(f'It has no "{name}".')
        cell = cells[name]
        if is_list(cell) or isinstance(cell, dict) or port.type.dtype == "string":
            return cell
        try:
            if isinstance(cell, str) and cell.lstrip().startswith("["):
                return parse_json(cell)
            return self._table.number(cell, name)
        except InputError as error:
            raise InputError(f'In "{name}": {error.cause}', error.remedy) from error

    def _values(self, cells: Cells, port: Port, names: list[str]) -> Any:
        values = [self._value(cells, port, name) for name in names]
        return values if len(values) > 1 else values[0]
