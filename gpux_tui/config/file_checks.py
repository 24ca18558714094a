"""Checks of a config against the schema."""

from typing import Any

import orjson
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpux_tui.base.text import nearest, shorten
from gpux_tui.config.diagnostics import KeyPath
from gpux_tui.config.document import MAX_SUGGESTIONS, Document
from gpux_tui.config.reference import all_keys, keys_at
from gpux_tui.config.schema import Config
from gpux_tui.config.values import UnknownValue
from gpux_tui.config.yaml_tree import YamlNode

# This stands in for a missing model.source, so that the other keys can still be checked.
NO_SOURCE = "?"
# The keys are the first words of pydantic's types of error, such as "int" of "int_parsing".
_EXPECTED_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "one value",
    "list": "a list, like [1, 2]",
    "dict": "a map of key: value lines",
    "model": "a map of key: value lines",
}
_MODEL_EXAMPLE = "model: {source: ./model.onnx}"


def check_file(document: Document) -> Config | None:
    """Report every problem, and return the config without its bad keys so that checks can go on."""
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
        _, metadata = document.find(("metadata",))
        data["metadata"] = _typed_data(metadata)
    try:
        return Config.model_validate(data)
    except ValidationError as failure:
        _report_and_drop(document, data, failure.errors(include_url=False))
    data.setdefault("name", "unnamed")
    data.setdefault("model", {})
    data["model"].setdefault("source", NO_SOURCE)
    try:
        return Config.model_validate(data)
    except ValidationError:
        return None


def _without_nulls(data: Any) -> Any:
    """Leave out the keys that have no value, which mean the same as keys that are not written."""
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return data


def _typed_data(node: YamlNode) -> Any:
    """Return free-form data, in which only the way that a value is written tells its type."""
    if node.entries is not None:
        return {key: _typed_data(entry.value) for key, entry in node.entries.items()}
    if node.items is not None:
        return [_typed_data(item) for item in node.items]
    if node.is_null:
        return None
    if not node.is_plain:
        return node.text
    try:
        value = orjson.loads(node.text or "")
    except orjson.JSONDecodeError:
        return node.text
    # A value such as 1.10 stays text, since it would lose a digit as a number.
    return value if orjson.dumps(value).decode() == node.text else node.text


def _ports_by_name(document: Document, side: str, ports: Any) -> Any:
    """Return the inputs or the outputs as a map of sections, whichever form they are written in."""
    if isinstance(ports, list):
        ports = _port_list_as_map(document, side, ports)
    if not isinstance(ports, dict):
        return ports
    sections = {}
    for name, port in ports.items():
        if port is None or isinstance(port, str):  # This is the short form, as in `x: float32`.
            port = {"type": port}
        elif isinstance(port, dict) and port.get("name") == name:
            del port["name"]
        sections[name] = port
    return sections


def _port_list_as_map(document: Document, side: str, ports: list[Any]) -> dict[str, Any]:
    by_name = {}
    for index, port in enumerate(ports):
        section = port if isinstance(port, dict) else {"name": port}
        name = section.pop("name", None)
        if not isinstance(name, str):
            cause = f"This entry of {side} has no name."
            document.report("error", "missing-key", (side, index), cause, "Add name: to it.")
        elif name in by_name:
            cause = f'"{shorten(name)}" is listed twice.'
            document.report("error", "duplicate-key", (side, index, "name"), cause, "Keep one.")
        else:
            by_name[name] = section
    return by_name


def _report_and_drop(document: Document, data: Any, errors: list[ErrorDetails]) -> None:
    """Report pydantic's errors, and take the values that caused them out of the data."""
    bad_paths: set[KeyPath] = set()
    for error in errors:
        path = _written_path(data, error["loc"])
        if path not in bad_paths:  # A union fails once for each of its members.
            _report_error(document, path, error)
        if error["type"] != "missing":
            bad_paths.add(path)
    for path in bad_paths:
        _drop(data, path)


def _written_path(data: Any, location: KeyPath) -> KeyPath:
    """Return pydantic's location without the names of union members that it adds."""
    path: list[str | int] = []
    for step in location:
        is_index = isinstance(data, list) and isinstance(step, int) and step < len(data)
        is_key = isinstance(data, dict) and step in data
        if not (is_index or is_key):
            break
        path.append(step)
        data = data[step]
    return tuple(path)


def _drop(data: Any, path: KeyPath) -> None:
    """Take a bad value out of the data. If it is in a list, the whole list goes."""
    if not path or not isinstance(data, dict) or path[0] not in data:
        return
    if len(path) == 1 or isinstance(path[1], int):
        del data[path[0]]
    else:
        _drop(data[path[0]], path[1:])


def _report_error(document: Document, path: KeyPath, error: ErrorDetails) -> None:
    if error["type"] == "extra_forbidden":
        _report_unknown_key(document, path)
    elif error["type"] == "missing":
        key = ".".join(str(step) for step in error["loc"])
        example = "name: my-model" if key == "name" else _MODEL_EXAMPLE
        document.report("error", "missing-key", path, f"{key} is required.", f"Add {example}")
    elif path == ("format_version",):
        cause = "This release reads format version 1 only."
        document.report("error", "range", path, cause, "Upgrade gpux-tui to open this file.")
    else:
        _report_bad_value(document, path, error)


def _report_bad_value(document: Document, path: KeyPath, error: ErrorDetails) -> None:
    keys = [step for step in path if isinstance(step, str)]
    name = keys[-1] if keys else ""
    value = error["input"]
    reason = error.get("ctx", {}).get("error")  # This is what one of our validators raised.
    expected = _EXPECTED_TYPES.get(error["type"].partition("_")[0])
    if isinstance(reason, UnknownValue):
        cause = f'Unknown {name} "{shorten(value)}".'
        document.report_unknown("error", "unknown-value", path, cause, value, reason.choices)
    elif reason is not None:
        document.report("error", "bad-value", path, f"{name} is not valid.", str(reason))
    elif expected and not error["type"].endswith("short"):
        cause = f"{name} must be {expected}"
        if isinstance(value, str):
            cause += f', not "{shorten(value)}"'
        remedy = f"Write {_MODEL_EXAMPLE}" if path == ("model",) else "Correct the value."
        document.report("error", "type", path, f"{cause}.", remedy)
    else:
        bound = error["msg"].replace(" after validation", "")
        document.report("error", "range", path, f"{name} is out of range.", f"{bound}.")


def _report_unknown_key(document: Document, path: KeyPath) -> None:
    if document.is_full("warning"):
        return
    name = str(path[-1])
    cause = f'Unknown key "{shorten(name)}" has no effect.'
    known = keys_at(path[:-1])
    may_be_misplaced = len(document.diagnostics) < MAX_SUGGESTIONS and not nearest(name, known)
    remedy = _suggest_other_section(name) if may_be_misplaced else None
    if remedy:
        document.report("warning", "unknown-key", path, cause, remedy, at_key=True)
    else:
        document.report_unknown("warning", "unknown-key", path, cause, name, known, at_key=True)


def _suggest_other_section(name: str) -> str | None:
    """Return a remedy if a key like this one belongs somewhere else in the file."""
    paths: dict[str, tuple[str, ...]] = {}
    for path, _ in all_keys():
        paths.setdefault(path[-1], path)
    meant = nearest(name, paths)
    if meant is None:
        return None
    where = ".".join(paths[meant]) if len(paths[meant]) > 1 else "the top level"
    return f'Did you mean "{meant}", which belongs at {where}?'
