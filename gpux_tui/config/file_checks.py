"""The first depth of checks: the file against the schema."""

import contextlib
import itertools
from typing import Any

import orjson
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpux_tui.base.text import nearest, shorten
from gpux_tui.config.diagnostics import KeyPath
from gpux_tui.config.document import Document, YamlNode
from gpux_tui.config.reference import all_keys, keys_at
from gpux_tui.config.schema import Config
from gpux_tui.config.values import UnknownValue

NO_SOURCE = "?"
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "one value",
    "list": "a list, like [1, 2]",
    "dict": "a map of key: value lines",
    "model": "a map of key: value lines",
}


def _without_nulls(data: Any) -> Any:
    """An empty key is the same as none."""
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return data


def _typed(item: YamlNode) -> Any:
    """Free-form data, where only how a value is written can tell its type."""
    if item.entries is not None:
        return {key: _typed(entry.value) for key, entry in item.entries.items()}
    if item.items is not None:
        return [_typed(inner) for inner in item.items]
    with contextlib.suppress(orjson.JSONDecodeError):
        value = orjson.loads(item.text or "")
        if item.plain and orjson.dumps(value).decode() == item.text:
            return value
    return None if item.is_null else item.text


def _ports_by_name(document: Document, side: str, ports: Any) -> Any:
    if isinstance(ports, list):
        listed, ports = ports, {}
        for index, port in enumerate(listed):
            name = port.pop("name", None) if isinstance(port, dict) else port
            if not isinstance(name, str):
                cause = f"This entry of {side} has no name."
                document.report("error", "missing-key", (side, index), cause, "Add name: to it.")
            elif name in ports:
                cause = f'"{shorten(name)}" is listed twice.'
                document.report("error", "duplicate-key", (side, index, "name"), cause, "Keep one.")
            else:
                ports[name] = port if isinstance(port, dict) else {}
    if not isinstance(ports, dict):
        return ports
    for name, port in ports.items():
        if isinstance(port, dict) and port.get("name") == name:
            del port["name"]
    return {k: {"type": v} if isinstance(v, str | None) else v for k, v in ports.items()}


def _written_path(data: Any, location: KeyPath) -> KeyPath:
    """Pydantic's location, without the names of union members that it adds."""
    path: list[str | int] = []
    for step in location:
        is_index = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if not (is_index or (isinstance(data, dict) and step in data)):
            break
        path.append(step)
        data = data[step]
    return tuple(path)


def _report_unknown_key(document: Document, path: KeyPath) -> None:
    if document.is_full("warning"):
        return
    name = str(path[-1])
    cause = f'Unknown key "{shorten(name)}" has no effect.'
    here = keys_at(path[:-1])
    if len(document.diagnostics) < 100 and not nearest(name, here):
        homes = {known[-1]: known for known, _ in reversed(list(all_keys()))}
        if elsewhere := nearest(name, homes):
            home = ".".join(homes[elsewhere]) if len(homes[elsewhere]) > 1 else "the top level"
            remedy = f'Did you mean "{elsewhere}", which belongs at {home}?'
            document.report("warning", "unknown-key", path, cause, remedy, at_key=True)
            return
    document.report_unknown("warning", "unknown-key", path, cause, name, here, at_key=True)


def _report(document: Document, path: KeyPath, error: ErrorDetails) -> None:
    kind = error["type"]
    name = next((str(step) for step in reversed(path) if isinstance(step, str)), "")
    reason = error.get("ctx", {}).get("error")
    if kind == "extra_forbidden":
        _report_unknown_key(document, path)
    elif kind == "missing":
        wanted = ".".join(map(str, error["loc"]))
        example = "name: my-model" if wanted == "name" else "model: {source: ./model.onnx}"
        document.report("error", "missing-key", path, f"{wanted} is required.", f"Add {example}")
    elif isinstance(reason, UnknownValue):
        cause = f'Unknown {name} "{shorten(error["input"])}".'
        document.report_unknown(
            "error", "unknown-value", path, cause, error["input"], reason.choices
        )
    elif path == ("format_version",):
        cause = "This release reads format version 1 only."
        document.report("error", "range", path, cause, "Upgrade gpux-tui to open this file.")
    elif reason is not None:
        document.report("error", "bad-value", path, f"{name} is not valid.", str(reason))
    elif not kind.endswith("short") and (expected := _EXPECTED.get(kind.split("_")[0])):
        given = f', not "{shorten(error["input"])}"' if isinstance(error["input"], str) else ""
        remedy = (
            "Write model: {source: ./model.onnx}" if path == ("model",) else "Correct the value."
        )
        document.report("error", "type", path, f"{name} must be {expected}{given}.", remedy)
    else:
        bound = error["msg"].replace(" after validation", "")
        document.report("error", "range", path, f"{name} is out of range.", f"{bound}.")


def _drop(data: Any, path: KeyPath) -> None:
    """Take out a bad value; in a list, the whole list."""
    keys = list(itertools.takewhile(lambda step: isinstance(step, str), path))
    for step in keys[:-1]:
        data = data.get(step, {}) if isinstance(data, dict) else {}
    if keys and isinstance(data, dict):
        data.pop(keys[-1], None)


def _refuse_if_misspelt(document: Document, data: Any, path: KeyPath) -> None:
    """The project still opens, but gives no answers without a step that was meant to be there."""
    section = path[0]
    if section not in ("preprocessing", "postprocessing") or not isinstance(
        data.get(section), dict
    ):
        return
    name = str(path[-1])
    meant = document.nearest(name, keys_at(path[:-1]))
    reasons = data[section].setdefault("unsupported", []) if meant else None
    if isinstance(reasons, list):
        reasons.append(f'The key "{shorten(name)}" is not known, and may stand for "{meant}".')


def _report_and_drop(document: Document, data: Any, errors: list[ErrorDetails]) -> None:
    bad: set[KeyPath] = set()
    for error in errors:
        path = _written_path(data, error["loc"])
        if path not in bad:  # a union fails once for each of its members
            _report(document, path, error)
        if error["type"] != "missing":
            bad.add(path)
    for path in bad:
        _drop(data, path)
    for error in errors:
        if error["type"] == "extra_forbidden":
            _refuse_if_misspelt(document, data, error["loc"])


def check_file(document: Document) -> Config | None:
    """Report every problem, and give the config without its bad keys so that checks can go on."""
    if document.root is None:
        return None
    data = {} if document.root.is_null else document.data()
    if not isinstance(data, dict):
        cause = "The file must be a map of key: value lines."
        document.report("error", "type", (), cause, "Create a valid file with: gpux init MODEL")
        return None
    for side in ("inputs", "outputs"):
        data[side] = _ports_by_name(document, side, data.get(side))
    data = _without_nulls(data)
    if isinstance(data.get("metadata"), dict):
        data["metadata"] = _typed(document.find(("metadata",))[1])
    try:
        return Config.model_validate(data)
    except ValidationError as failure:
        _report_and_drop(document, data, failure.errors(include_url=False))
    data.setdefault("name", "unnamed")
    data.setdefault("model", {}).setdefault("source", NO_SOURCE)
    try:
        return Config.model_validate(data)
    except ValidationError:
        return None
