"""Rows for the user's own task in a request, as a server reads them and as a client writes them.

A task opens the paths in its rows. So a client sends a file's content, and may not name a file.
"""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.

import base64
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from starlette.datastructures import Headers

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.text import printable, shorten
from gpux_tui.datasets.cells import json_value
from gpux_tui.inputs.rows import RowItem, SentFile, content_row, file_cells, map_cells
from gpux_tui.project.project import Project
from gpux_tui.serve import paths
from gpux_tui.serve.bodies import read_json
from gpux_tui.serve.calls import Call, json_call
from gpux_tui.serve.task_requests import looks_like_json, read_form, require_few

_AS_ROW = 'Send a row as a JSON object, like {"text": "…"}.'
_TEXT_CELLS = ("text", "text_pair")  # These are prose, in which a path or a URL is only words.
# These are refused by their form, so that a client cannot learn which files exist.
_LOCATION = re.compile(
    r"([A-Za-z][\w+.-]*::?)+//\S*|file:.*"  # This is a URL.
    r"|(~[\w.-]*|[A-Za-z]:)?[/\\]\S+"  # This is an absolute path.
    r"|(.*[/\\])?\.\.[/\\].*",  # This leads out of a folder.
    re.DOTALL | re.IGNORECASE,
)
_MAX_LOCATION_LENGTH = 8192


def _names_location(text: str, folders: list[Path]) -> bool:
    name = text.strip()
    if not name or len(name) > _MAX_LOCATION_LENGTH:
        return False
    if _LOCATION.fullmatch(name):
        return True
    # A bare word may well be the name of a folder too.
    exists = os.path.exists if "/" in name else os.path.isfile
    return any(exists(folder / name.replace("\\", "/")) for folder in folders)


def _refuse_location(key: str, folders: list[Path], cell: Any) -> None:
    if isinstance(cell, str) and _names_location(cell, folders):
        shown = shorten(printable(key))
        raise InputError(
            f'"{shown}" names a file or a URL, which the server does not read for a client.',
            f'Send the file itself, like curl -F {shown}=@FILE or as {{"name": "FILE", "base64": '
            '"…"}, or set serving.allow_paths.',
        )


def _decoded(value: Any) -> Any:
    """Read {"base64": …} as bytes, or as a file if it has a "name" too."""
    if isinstance(value, list):
        return [_decoded(part) for part in value]
    if not isinstance(value, dict):
        return value
    if "base64" not in value or not value.keys() <= {"base64", "name"}:
        return {key: _decoded(part) for key, part in value.items()}
    try:
        content = base64.b64decode("".join(value["base64"].split()), validate=True)
    except (ValueError, AttributeError):
        raise InputError('A value of "base64" is not in base64.', "Encode the file.") from None
    return SentFile(str(value["name"]), content) if "name" in value else content


def _json_rows(body: bytes) -> list[dict[str, Any]]:
    given = read_json(body, _AS_ROW)
    rows = given if isinstance(given, list) else [given]
    require_few(len(rows))
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError("The body is neither a JSON object nor a list of them.", _AS_ROW)
    return [{key: _decoded(cell) for key, cell in row.items()} for row in rows]


def _form_row(body: bytes, content_type: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, part in read_form(body, content_type):
        if name in cells:
            cause = f'The form has "{shorten(printable(name))}" twice.'
            raise InputError(cause, "A form is one row. Send several as a JSON list.")
        cells[name] = part if isinstance(part, str) else SentFile(part.name, part.content)
    if isinstance(cells.get("file"), SentFile):
        return file_cells(cells["file"]) | cells
    return cells


def read_rows(project: Project, body: bytes, headers: Headers) -> list[RowItem]:
    """Return the rows of JSON, or the one row of a form or of a file that is the whole body."""
    content_type = headers.get("content-type", "").lower()
    if not body.strip():
        raise InputError("The body is empty.", _AS_ROW)
    rows: list[Mapping[str, Any]]
    if content_type.startswith("multipart/form-data"):
        rows = [_form_row(body, headers["content-type"])]
    elif looks_like_json(body) or "json" in content_type:
        rows = list(_json_rows(body))
    else:
        rows = [content_row(body).cells]
    if not project.config.serving.allow_paths:
        folders = [project.folder]
        if project.task_code:
            folders.append(project.task_code.folder)
        for row in rows:
            for key in row.keys() - _TEXT_CELLS:
                map_cells(row[key], partial(_refuse_location, key, folders))
    return [RowItem(row, project.folder, is_request=True) for row in rows]


def _encoded(cell: Any) -> Any:
    if isinstance(cell, Path):
        cell = SentFile(cell.name, read_bounded(cell, limits.JSON_BYTES))
    if isinstance(cell, SentFile):
        return {"name": cell.name, **_encoded(cell.content)}
    if isinstance(cell, bytes):
        return {"base64": base64.b64encode(cell).decode()}
    return json_value(cell)


def row_call(row: RowItem, route: str = paths.TASK) -> Call:
    """Return the request for a row, with the content of each file that it names."""
    return json_call(route, map_cells(row.with_files(), _encoded))
