"""Predictions as a file, written a row at a time after the input's own columns."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import writing
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_shape
from gpux_tui.datasets.cells import json_value
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.outputs.saving import spreadsheet_text
from gpux_tui.outputs.summaries import json_ready
from gpux_tui.predict.answering import Answered
from gpux_tui.predict.coco_results import CocoResults
from gpux_tui.predict.predictions import as_prediction, free_names, json_cells, without_error_key
from gpux_tui.tasks.task import AnyTask


def _json(value: Any) -> bytes:
    return to_json(json_ready(value), indent=False)


def _write_list(file: IO[bytes], items: Iterable[bytes]) -> None:
    """Write a JSON list with each item on a line of its own."""
    file.write(b"[")
    separator = b"\n"
    for item in items:
        file.write(separator + item)
        separator = b",\n"
    file.write(b"\n]")


def _cell(value: Any) -> str:
    if type(value) is np.float32:
        return str(value)
    if isinstance(value, str | Path):
        return spreadsheet_text(str(value))
    return "" if value is None else _json(value).decode()


def _first_answer(results: Iterator[Answered]) -> tuple[Any, list[Answered]]:
    """Return the first prediction, which settles the columns, and the results up to it."""
    head = []
    for answered in results:
        head.append(answered)
        if not answered.error:
            return answered.prediction, head
    raise GpuxError("There is nothing to write.", "Give at least one item.")


class PredictionFile:
    """The file appears whole or not at all. An unknown format is refused before any work."""

    def __init__(
        self, path: Path, task: AnyTask, dataset: Dataset | None, top: int, job: Job
    ) -> None:
        self._path = path
        self._task = task
        self._dataset = dataset
        self._top = top
        formats: dict[str, Callable[[IO[bytes], Iterator[Answered]], None]] = {
            ".csv": partial(self._table, ","),
            ".tsv": partial(self._table, "\t"),
            ".jsonl": self._lines,
            ".json": self._document,
            ".npy": self._array,
            ".parquet": self._parquet,
        }
        if task.finds_boxes and path.suffix.lower() == ".json":
            formats[".json"] = partial(self._coco_results, CocoResults(task, dataset, job))
        if path.suffix.lower() not in formats:
            remedy = "Use a file name that ends in .csv, .tsv, .jsonl, .json, .parquet or .npy."
            if task.finds_boxes:
                remedy += " For drawn pictures, name a folder, such as drawn/."
            if task.transcribes:
                remedy += " For the text alone, use .txt, .srt or .vtt, or name a folder."
            raise GpuxError(f"Predictions cannot be written as {path.name}.", remedy)
        self._write = formats[path.suffix.lower()]

    def write(self, results: Iterable[Answered]) -> None:
        with writing(self._path) as file:
            self._write(file, iter(results))

    def _fields(self, answered: Answered) -> dict[str, Any]:
        if answered.error:
            return {"error": str(answered.error)}
        return without_error_key(self._task.as_json(answered.prediction, self._top))

    def _cells(self, answered: Answered) -> dict[str, Any]:
        if answered.error:
            return {"error": str(answered.error)}
        return without_error_key(self._task.as_cells(answered.prediction, self._top))

    def _lines(self, file: IO[bytes], results: Iterator[Answered]) -> None:
        for answered in results:
            cells = json_cells(answered.row)
            predicted = self._fields(answered)
            names = free_names(list(predicted), cells)
            fields = dict(zip(names, predicted.values(), strict=True))
            file.write(_json({**cells, **fields}) + b"\n")

    def _document(self, file: IO[bytes], results: Iterator[Answered]) -> None:
        predictions = (as_prediction(self._task, answered, self._top) for answered in results)
        file.write(b'{"predictions": ')
        _write_list(file, map(_json, predictions))
        file.write(b"}\n")

    def _coco_results(
        self, coco: CocoResults, file: IO[bytes], results: Iterator[Answered]
    ) -> None:
        entries = chain.from_iterable(map(coco.entries, results))
        _write_list(file, (to_json(entry, indent=False) for entry in entries))
        file.write(b"\n")

    def _input_columns(self, first: Row) -> tuple[Sequence[str], Sequence[str]]:
        """Return the headings to write, and the keys of their cells."""
        if self._dataset and self._dataset.table:
            table = self._dataset.table.with_all_columns()
            return table.header, table.names
        return list(first.cells), list(first.cells)

    def _table(self, delimiter: str, file: IO[bytes], results: Iterator[Answered]) -> None:
        _, head = _first_answer(results)
        header, names = self._input_columns(head[-1].row)
        added = [*self._cells(head[-1]), "error"]
        # A byte of the input that was not UTF-8 is copied as it is.
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="", write_through=True)
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow([*map(_cell, header), *free_names(added, header)])
        for answered in chain(head, results):
            predicted = self._cells(answered)
            if new := predicted.keys() - added:
                cause = f'{answered.row.place}: its answer has "{min(new)}", and the first has not.'
                raise GpuxError(cause, "Give every answer the same keys, or write .jsonl.")
            values = [json_value(answered.row.cells.get(name)) for name in names]
            values += [predicted.get(name) for name in added]
            writer.writerow(map(_cell, values))
        text.detach()

    def _parquet(self, file: IO[bytes], results: Iterator[Answered]) -> None:
        from gpux_tui.predict.parquet_files import write_parquet

        _, head = _first_answer(results)
        rows = ((answered.row, self._fields(answered)) for answered in chain(head, results))
        write_parquet(file, rows, self._dataset.table if self._dataset else None)

    def _array(self, file: IO[bytes], results: Iterator[Answered]) -> None:
        """A bad row is NaN. NumPy leaves room in a header for its first size to grow."""
        first, head = _first_answer(results)
        blank = np.full(self._task.as_array(first).shape, np.nan, "<f4")

        def write_header(rows: int) -> None:
            described = {"descr": "<f4", "fortran_order": False, "shape": (rows, *blank.shape)}
            np.lib.format.write_array_header_1_0(file, described)

        count = 0
        write_header(count)
        for answered in chain(head, results):
            vector = blank if answered.error else self._task.as_array(answered.prediction)
            if vector.shape != blank.shape:
                shapes = (
                    f"{format_shape(vector.shape)}, and the first is {format_shape(blank.shape)}"
                )
                raise GpuxError(f"{answered.row.place}: its answer is {shapes}.", "Write .jsonl.")
            file.write(vector.astype("<f4").tobytes())
            count += 1
        file.seek(0)
        write_header(count)
