"""Help and completions at the cursor. They go by indentation, as the text is often half typed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpux_tui.config.edits import inline
from gpux_tui.config.reference import ANY_NAME, default_of, keys_at, schema_at, values_of
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import free_dims
from gpux_tui.providers.catalogue import lookup
from gpux_tui.providers.machine import Machine

_LINE = re.compile(r"""( *)(- +|-$)?(?:("[^"]*"|'[^']*'|[^\s#'"][^#]*?) *:(?: +|$))?(.*)""")


@dataclass(frozen=True)
class Suggestions:
    typed: int  # characters before the cursor that a choice replaces
    choices: list[tuple[str, str]]  # the text to put in, and a note


class _Line(NamedTuple):
    indent: int
    dashed: bool
    key: str | None
    rest: str


def _split(line: str) -> _Line:
    found = _LINE.match(line)
    assert found, "every part of the pattern is optional"
    spaces, dash, key, rest = found.groups()
    return _Line(len(spaces), bool(dash), key and key.strip("'\""), rest)


def _parents(lines: Sequence[str], row: int, indent: int, in_list: bool) -> list[str]:
    """The keys that enclose a line. An entry of a list stands for any name."""
    path = [ANY_NAME] if in_list else []
    for line in map(_split, reversed(lines[:row])):
        if line.dashed and line.indent < indent and not in_list:
            path.insert(0, ANY_NAME)
            indent, in_list = line.indent, True
        elif line.key and not line.dashed and line.indent < indent + in_list:
            path.insert(0, line.key)  # a list may stand at the indent of its key
            indent, in_list = line.indent, False
    return path


def _place(lines: Sequence[str], row: int, text: str) -> tuple[list[str], str | None, str]:
    line = _split(text)
    return _parents(lines, row, line.indent, line.dashed), line.key, line.rest


def _keys_beside(lines: Sequence[str], row: int) -> set[str | None]:
    """Those that the other lines of this line's section have."""
    own, found = _split(lines[row]), set[str | None]()
    indent = own.indent + 2 * own.dashed
    for step in (1,) if own.dashed else (-1, 1):
        others = lines[:row][::-1] if step < 0 else lines[row + 1 :]
        for line in (_split(text) for text in others if text.strip()[:1] not in ("", "#")):
            starts_entry = step < 0 and line.dashed and line.indent + 2 == indent
            if starts_entry or (line.indent == indent and not line.dashed):
                found.add(line.key)
            if line.indent < indent:
                break
    return found


def help_at(lines: Sequence[str], row: int) -> str:
    parents, key, _ = _place(lines, row, lines[row])
    path = [*parents, key] if key else parents
    while path and "description" not in (schema_at(path) or {}):
        path.pop()
    if not path or not (node := schema_at(path)):
        return ""
    default = f" Default: {default_of(node)}." if default_of(node) else ""
    return f"{'.'.join(path)}: {node['description']}{default}"


def _names(path: list[str], lines: Sequence[str], model: Model | None) -> list[tuple[str, str]]:
    """The keys of a section whose keys are not the schema's."""
    if path == ["runtime", "gpu", "options"]:
        backend = re.search(r"""^[^#\n]*backend: *['"]?([\w-]+)""", "\n".join(lines), re.M)
        provider = lookup(backend[1]) if backend else None
        return [(name, provider.title) for name in provider.option_names] if provider else []
    if model is None or not path:
        return []
    if path[-1] in ("dims", "fixed_dims"):
        return [(inline(name), "dimension") for name in free_dims(model.inputs)]
    if path in (["inputs"], ["outputs"]) or path[-1].endswith("_shapes"):
        ports = model.outputs if path == ["outputs"] else model.inputs
        return [(inline(port.name), port.type.name) for port in ports]
    return []


def _values(path: list[str], model: Model | None, machine: Machine | None) -> list[tuple[str, str]]:
    ready = [(state.name, f"ready in {state.env}") for state in machine.ready] if machine else []
    if path[:2] == ["benchmark", "targets"]:
        return ready
    if path == ["runtime", "gpu", "env"]:
        return [(report.env, "environment") for report in machine.reports] if machine else []
    if path[0] in ("inputs", "outputs") and path[2:] == ["name"]:
        return _names(path[:1], [], model)
    if path[0] in ("inputs", "outputs") and len(path) == 2:
        path = [*path, "type"]
    values = dict.fromkeys(values_of(schema_at(path) or {}), "")
    if path == ["runtime", "gpu", "backend"]:
        first = {"auto": "", **dict(ready)}
        values = first | values | first  # these come first, and keep their notes
    return list(values.items())


def completions_at(
    lines: Sequence[str], row: int, column: int, model: Model | None, machine: Machine | None
) -> Suggestions:
    parents, key, typed = _place(lines, row, lines[row][:column])
    if key:
        choices = _values([*parents, key], model, machine) if lines[row][column - 1] != ":" else []
    elif parents[:2] == ["benchmark", "targets"]:
        choices = _values(parents, model, machine)
    else:
        keys = keys_at(parents) + (["name"] if parents[1:] == [ANY_NAME] else [])
        names = [
            (name, (schema_at([*parents, name]) or {}).get("description", "")) for name in keys
        ]
        colon = "" if lines[row][column:].startswith(":") else ": "
        written = _keys_beside(lines, row)
        offered = names or _names(parents, lines, model)
        choices = [
            (name + colon, note) for name, note in offered if name.strip("'\"") not in written
        ]
    fitting = [c for c in choices if c[0].lower().startswith(typed.lower()) and c[0] != typed]
    return Suggestions(len(typed), fitting)
