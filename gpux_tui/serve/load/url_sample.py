"""Requests for a server whose project is not at hand."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import listing, suggest
from gpux_tui.datasets.boxes.opening import open_image_set
from gpux_tui.datasets.cells import fold, is_blank, is_list
from gpux_tui.datasets.dataset import DataRequest, sample
from gpux_tui.datasets.item_reader import AUDIO_COLUMNS, file_in, joined_words, recording_in
from gpux_tui.datasets.json_arrays import lists_objects
from gpux_tui.datasets.lines import file_version
from gpux_tui.datasets.opening import is_folder_of_inputs, open_table
from gpux_tui.datasets.recordings import require_recordings
from gpux_tui.datasets.tables import JsonLines, Table, TableRecord
from gpux_tui.inputs.contents import read_text_file
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES
from gpux_tui.inputs.folders import files_in
from gpux_tui.inputs.rows import RowItem, file_row
from gpux_tui.serve import paths
from gpux_tui.serve.address import Address
from gpux_tui.serve.audio_calls import (
    GENERATED_RECORDING,
    audio_call,
    generated_audio_call,
    is_audio_file,
)
from gpux_tui.serve.calls import Call, file_call, image_call, json_call, text_calls
from gpux_tui.serve.row_requests import row_call
from gpux_tui.serve.samples import (
    SAMPLED_ROWS,
    CallSample,
    LazyRow,
    built_in_sample,
    calls_of_good_rows,
    collect_sample,
)
from gpux_tui.tasks.catalogue import task_of_route

_ROLES = ("text", "text_pair", "image", "audio")
_MAX_GENERATED_VALUES = 2**24
_PHOTO_SIZE = (640, 480)
_NOISE_SHAPE = (60, 80, 3)
_USE_PROJECT = "Name the project too, like: gpux load PROJECT --url URL"


def _listed_model(address: Address) -> dict[str, Any]:
    """Return the first model in the server's /v1/models, or nothing if it has no such route."""
    prefix = address.path.rpartition("/v1/")[0]
    response = address.get(f"{prefix}/v1/models") or {}
    models = response.get("data")
    if isinstance(models, list) and models and isinstance(models[0], dict):
        return models[0]
    return {}


def _fixed_size(size: object) -> int:
    """Return the size of a dimension, taking 1 for a dynamic one."""
    return size if isinstance(size, int) and size >= 0 else 1


def _inputs_of_ones(ports: Any) -> dict[str, np.ndarray]:
    """Make inputs for the ports in a server's /info, which may be malformed."""
    shapes = [list(map(_fixed_size, port["shape"])) for port in ports]
    if sum(map(math.prod, shapes)) > _MAX_GENERATED_VALUES:
        raise ValueError("The inputs are too large.")
    inputs = {}
    for port, shape in zip(ports, shapes, strict=True):
        dtype = bool if port["type"] == "bool" else np.int8
        inputs[port["name"]] = np.ones(shape, dtype)
    return inputs


def _generated_photo() -> bytes:
    """Make a JPEG of smooth noise, which the server must decode and resize like a real photo."""
    from PIL import Image

    noise = np.random.default_rng(0).integers(0, 256, _NOISE_SHAPE, np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(noise).resize(_PHOTO_SIZE).save(buffer, "JPEG")
    return buffer.getvalue()


class _Server:
    """Makes calls in the form that the server at an address takes."""

    def __init__(self, address: Address) -> None:
        self._address = address
        model = _listed_model(address)
        self._model_name = str(model["id"]) if "id" in model else None
        # Only a gpux server gives these two keys.
        self._route = address.path or quote(str(model.get("route", "/")))
        self._reads_text = model.get("reads_text", True)
        self.takes_rows = self._route.endswith(paths.TASK)
        self.takes_audio = self._route.endswith(paths.TRANSCRIPTIONS.removeprefix("/v1"))
        self.tags_words = task_of_route(self._route).tags_words
        self.labels_boxes = task_of_route(self._route).labels_boxes

    def file_calls(self, file: Path) -> list[Call]:
        if self.takes_audio:
            return [audio_call(self._route, file, self._model_name)]
        if self.takes_rows and file.suffix.lower() != ".json":
            return [row_call(file_row(file), self._route)]
        if file.suffix.lower() == ".txt":
            return text_calls(self._route, read_text_file(file), self._model_name)
        if file.suffix.lower() in (".npy", ".npz"):
            raise InputError("Arrays can be sent only for a known model.", _USE_PROJECT)
        return [file_call(self._route, file)]

    def record_calls(
        self, table: Table, record: TableRecord, columns: Mapping[str, str]
    ) -> list[Call]:
        """Make the calls for a row. With no columns, it is an object that is a whole body."""
        if problem := record.problem_with(columns.values() or record.cells):
            raise InputError(problem)
        if self.takes_rows:
            return [row_call(RowItem(record.cells, table.folder), self._route)]
        if self.takes_audio:
            recording = recording_in(table, columns["audio"], record.cells)
            return [audio_call(self._route, recording, self._model_name)]
        if not columns and self.tags_words and "tokens" in record.cells:
            return text_calls(self._route, joined_words("tokens", record.cells), self._model_name)
        if not columns:
            return [json_call(self._route, record.cells)]
        if "text" not in columns:
            image = file_in(table, columns["image"], record.cells)
            if isinstance(image, Path):
                return self.file_calls(image)
            return [image_call(self._route, image)]
        cells = {}
        for role, name in columns.items():
            if is_blank(record.cells.get(name)):
                raise InputError(f'Its "{name}" is empty.')
            cells[role] = str(record.cells[name])
        if "text_pair" in cells:
            return text_calls(self._route, (cells["text"], cells["text_pair"]), self._model_name)
        return text_calls(self._route, cells["text"], self._model_name)

    def _generated_inputs(self) -> dict[str, np.ndarray]:
        try:
            info = self._address.get("/info") or {}
            return _inputs_of_ones(info["inputs"])
        except (KeyError, TypeError, ValueError):
            remedy = Advice("Name the data to send with ", Setting.DATA, ".")
            raise InputError("No input can be generated for this model.", remedy) from None

    def sample_without_data(self, job: Job) -> CallSample:
        if self.takes_audio:
            call = generated_audio_call(self._route, self._model_name)
            return collect_sample([call], GENERATED_RECORDING, job)
        if self.labels_boxes:
            call = Call(self._route, _generated_photo(), "image/jpeg")
            return collect_sample([call], "a generated photo", job)
        inputs = {} if self._reads_text else self._generated_inputs()
        if not inputs:
            return built_in_sample(self._route, self._model_name, job)
        route = self._route if paths.gives_predictions(self._route) else paths.PREDICT
        return collect_sample([json_call(route, inputs)], "inputs of ones", job)


def _find_columns(table: Table, chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the column of each role that has one: the chosen one, or the one with its name."""
    for role in chosen:
        if role not in (*_ROLES, "label"):
            raise InputError(f'"{role}" is not a kind of column.', suggest(role, _ROLES))
    # Of two names that differ only in their spelling, the first counts.
    by_folded_name = {fold(name): name for name in reversed(table.names)}
    for name in chosen.values():
        if name and fold(name) not in by_folded_name:
            cause = f'{table.path.name} has no column "{name}".'
            raise InputError(cause, suggest(name, table.names))
    columns = {}
    for role in _ROLES:
        folded_name = fold(chosen.get(role, role))
        if folded_name and folded_name in by_folded_name:
            columns[role] = by_folded_name[folded_name]
    return columns


def _audio_column(table: Table) -> str:
    by_folded_name = {fold(name): name for name in table.names}
    for usual_name in map(fold, AUDIO_COLUMNS):
        if usual_name in by_folded_name:
            return by_folded_name[usual_name]
    raise InputError(
        f"{table.path.name} has no column named audio. It has: {listing(table.names)}.",
        Advice("Name one with ", Setting.COLUMN.set_to("audio=NAME"), "."),
    )


def _columns_to_send(server: _Server, table: Table, chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the columns by role. There are none for objects that are sent as they are."""
    if server.takes_rows:
        if chosen:
            raise InputError("Rows are sent to this route as they are.", _USE_PROJECT)
        return {}
    columns = _find_columns(table, chosen)
    audio_column = columns.pop("audio", None)
    if server.takes_audio:
        return {"audio": audio_column or _audio_column(table)}
    if "image" not in columns and len(table.declared_images()) == 1:
        [columns["image"]] = table.declared_images()
    if "text" in columns:
        columns.pop("image", None)
        return columns
    first_record = next(table.records(), None)
    if first_record is None:
        return {}
    # An image that is a list holds pixels, and is no file's name.
    if "image" in columns and not is_list(first_record.cells.get(columns["image"])):
        return {"image": columns["image"]}
    if isinstance(table, JsonLines) or (server.tags_words and "tokens" in table.names):
        return {}
    raise InputError(
        f"{table.path.name} has no column named text or image. It has: {listing(table.names)}.",
        Advice(
            "Name one with ",
            Setting.COLUMN.set_to("text=NAME"),
            ". For columns of numbers: ",
            _USE_PROJECT,
        ),
    )


def _file_rows(server: _Server, files: Sequence[Path], max_rows: int) -> Iterator[LazyRow]:
    for index in sample(len(files), max_rows):
        yield LazyRow(files[index].name, partial(server.file_calls, files[index]))


def _table_rows(
    server: _Server, path: Path, chosen: Mapping[str, str], max_rows: int
) -> Iterator[LazyRow]:
    expected_names = [fold(chosen.get(role, role)) for role in _ROLES]
    tag_column = chosen.get("label", "") if server.tags_words else None
    table = open_table(path, expected_names, chosen.get("text", "text"), tag_column)
    columns = _columns_to_send(server, table, chosen)
    for record in table.records_at(sample(table.count(), max_rows)):
        make_calls = partial(server.record_calls, table, record, columns)
        yield LazyRow(table.place(record.line), make_calls)


def _is_one_body(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return not (path.is_file() and lists_objects(path, file_version(path)))
    return path.suffix.lower() in IMAGE_SUFFIXES or is_audio_file(path)


def url_sample(address: Address, request: DataRequest, job: Job) -> CallSample:
    """Make calls to the URL's path. If it has none, the server is asked for its task's route."""
    server = _Server(address)
    if not request.data:
        return server.sample_without_data(job)
    path = path_in(Path.cwd(), request.data)
    max_rows = request.limit or SAMPLED_ROWS
    if server.labels_boxes and (image_set := open_image_set(path)):
        rows = _file_rows(server, [image.path for image in image_set.images], max_rows)
    elif is_folder_of_inputs(path):
        files = require_recordings(path) if server.takes_audio else files_in(path)
        rows = _file_rows(server, files, max_rows)
    elif _is_one_body(path):
        rows = _file_rows(server, [path], max_rows)
    else:
        rows = _table_rows(server, path, request.columns, max_rows)
    return collect_sample(calls_of_good_rows(rows, job), path.name, job)
