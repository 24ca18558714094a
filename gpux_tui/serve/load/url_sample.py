"""Requests for a server whose project is not at hand."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import listing, suggest
from gpux_tui.datasets.cells import is_blank
from gpux_tui.datasets.dataset import DataRequest, sample
from gpux_tui.datasets.tables import Table, TableRecord, fold, open_table
from gpux_tui.inputs.contents import read_text_file
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES
from gpux_tui.inputs.sources import files_in
from gpux_tui.serve import paths
from gpux_tui.serve.address import Address
from gpux_tui.serve.calls import (
    SAMPLED_ROWS,
    Call,
    CallSample,
    Maker,
    built_in_sample,
    file_call,
    gathered,
    good_rows,
    json_call,
    text_calls,
)

_ROLES = ("text", "text_pair", "image")
_MOST_VALUES = 2**24  # of a made-up tensor
_USE_PROJECT = "Name the project too, like: gpux load PROJECT --url URL"


class _Server:
    """What its /v1/models says, if it has that route. Ours name the route of their task there."""

    def __init__(self, address: Address) -> None:
        self._address, prefix = address, address.path.rpartition("/v1/")[0]
        listed = (address.get(f"{prefix}/v1/models") or {}).get("data")
        first = listed[0] if listed and isinstance(listed, list) else None
        facts = first if isinstance(first, dict) else {}
        self.route = address.path or quote(str(facts.get("route", "/")))
        self.model = str(facts["id"]) if "id" in facts else None
        self._reads_text = facts.get("reads_text", True)

    def file_calls(self, file: Path) -> list[Call]:
        if file.suffix.lower() == ".txt":
            return text_calls(self.route, read_text_file(file), self.model)
        if file.suffix.lower() in (".npy", ".npz"):
            raise InputError("Arrays can be sent only for a known model.", _USE_PROJECT)
        return [file_call(self.route, file)]

    def record_calls(
        self, table: Table, record: TableRecord, columns: Mapping[str, str]
    ) -> list[Call]:
        if problem := record.problem_with(columns.values() or record.cells):
            raise InputError(problem)
        if not columns:  # a line of JSONL is then a body
            return [json_call(self.route, record.cells)]
        cells = {role: record.cells.get(name) for role, name in columns.items()}
        if blank := [columns[role] for role, cell in cells.items() if is_blank(cell)]:
            raise InputError(f'Its "{blank[0]}" is empty.')
        if "text" not in cells:
            written = str(cells["image"]).strip().replace("\\", "/")
            return self.file_calls(path_in(table.path.parent, written))
        text, pair = (str(cells.get(role, "")) for role in _ROLES[:2])
        return text_calls(self.route, (text, pair) if pair else text, self.model)

    def made_up(self, job: Job) -> CallSample:
        try:
            inputs = {} if self._reads_text else _ones((self._address.get("/info") or {})["inputs"])
        except (KeyError, TypeError, ValueError):
            raise InputError("No input can be generated for this model.", "Give --data.") from None
        if inputs:
            route = self.route if paths.gives_predictions(self.route) else paths.PREDICT
            return gathered([json_call(route, inputs)], "inputs of ones", job)
        return built_in_sample(self.route, self.model, job)


def _ones(ports: Any) -> dict[str, np.ndarray]:
    shapes = [[n if isinstance(n, int) and n >= 0 else 1 for n in p["shape"]] for p in ports]
    if sum(map(math.prod, shapes)) > _MOST_VALUES:
        raise ValueError
    return {
        port["name"]: np.ones(shape, bool if port["type"] == "bool" else np.int8)
        for port, shape in zip(ports, shapes, strict=True)
    }


def _columns(table: Table, named: Mapping[str, str]) -> dict[str, str]:
    """By role. There are none for JSONL whose lines are to be sent as they are."""
    if unknown := [role for role in named if role not in (*_ROLES, "label")]:
        raise InputError(f'"{unknown[0]}" is not a kind of column.', suggest(unknown[0], _ROLES))
    known = {fold(name): name for name in reversed(table.names)}
    for name in filter(None, named.values()):
        if fold(name) not in known:
            raise InputError(
                f'{table.path.name} has no column "{name}".', suggest(name, table.names)
            )
    found = {r: known[key] for r in _ROLES if (key := fold(named.get(r, r))) and key in known}
    is_json = table.path.suffix.lower() in (".jsonl", ".ndjson")
    if "text" in found:
        return {role: name for role, name in found.items() if role != "image"}
    first = next(table.records(), None)
    if "image" in found and first and not isinstance(first.cells.get(found["image"]), list):
        return {"image": found["image"]}
    if not (is_json or first is None):
        raise InputError(
            f"{table.path.name} has no column named text or image. It has: {listing(table.names)}.",
            f"Name one with --column text=NAME. For columns of numbers: {_USE_PROJECT}",
        )
    return {}


def _from_data(server: _Server, path: Path, request: DataRequest) -> Iterator[Maker]:
    most = request.limit or SAMPLED_ROWS
    if path.is_dir() or path.suffix.lower() in (".json", *IMAGE_SUFFIXES):
        files = files_in(path) if path.is_dir() else [path]
        chosen = (files[place] for place in sample(len(files), most))
        yield from ((file.name, partial(server.file_calls, file)) for file in chosen)
    else:
        wanted = [fold(request.columns.get(role, role)) for role in _ROLES]
        table = open_table(path, wanted, request.columns.get("text", "text"))
        columns = _columns(table, request.columns)
        places = set(sample(sum(1 for _ in table.records()), most))
        yield from (
            (f"{path.name}, line {each.line}", partial(server.record_calls, table, each, columns))
            for place, each in enumerate(table.records())
            if place in places
        )


def url_sample(address: Address, request: DataRequest, job: Job) -> CallSample:
    """A URL with a path is the route itself. Without one, the server is asked for its task."""
    server = _Server(address)
    if not request.data:
        return server.made_up(job)
    path = path_in(Path.cwd(), request.data)
    return gathered(good_rows(_from_data(server, path, request), job), path.name, job)
