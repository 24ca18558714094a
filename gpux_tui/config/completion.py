"""Help and completions at the cursor. They go by indentation, as the text is often half typed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import GENERATION_CONFIG, settings_folder
from gpux_tui.checkpoints.settings_files import SettingsFiles, as_dict
from gpux_tui.config.edits import inline
from gpux_tui.config.reference import ANY_NAME, default_of, keys_at, schema_at, values_of
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import free_dims
from gpux_tui.providers.catalogue import lookup
from gpux_tui.providers.machine import Machine

_LINE = re.compile(
    r"(?P<indent> *)"
    r"(?P<dash>- +|-$)?"
    r"""(?:(?P<key>"[^"]*"|'[^']*'|[^\s#'"][^#]*?) *:(?: +|$))?"""
    r"(?P<rest>.*)"
)
_BACKEND = re.compile(r"""^[^#\n]*backend: *['"]?([\w-]+)""", re.MULTILINE)
_DASH_WIDTH = len("- ")
_QUOTES = "'\""

_Choices = list[tuple[str, str]]  # Each choice is the text to put in, and a note about it.


@dataclass(frozen=True)
class Suggestions:
    typed: int  # A choice replaces this many characters before the cursor.
    choices: _Choices


class _YamlLine(NamedTuple):
    indent: int
    has_dash: bool
    key: str | None
    rest: str


def _parse_line(text: str) -> _YamlLine:
    match = _LINE.match(text)
    assert match, "every part of the pattern is optional"
    key = match["key"].strip(_QUOTES) if match["key"] else None
    return _YamlLine(len(match["indent"]), bool(match["dash"]), key, match["rest"])


def _enclosing_keys(line: _YamlLine, lines_above: Sequence[str]) -> list[str]:
    """Return the path of the section that a line is in. ANY_NAME stands for an entry of a list."""
    indent = line.indent
    in_list = line.has_dash
    path = [ANY_NAME] if in_list else []
    for text in reversed(lines_above):
        above = _parse_line(text)
        if above.has_dash:
            encloses = not in_list and above.indent < indent
        elif in_list:
            # A list may stand at the same indent as its key.
            encloses = bool(above.key) and above.indent <= indent
        else:
            encloses = bool(above.key) and above.indent < indent
        if encloses:
            path.insert(0, ANY_NAME if above.has_dash else str(above.key))
            indent = above.indent
            in_list = above.has_dash
    return path


def _content_lines(lines: Iterable[str]) -> Iterator[_YamlLine]:
    """Parse the lines that are neither blank nor comments."""
    for text in lines:
        content = text.strip()
        if content and not content.startswith("#"):
            yield _parse_line(text)


def _sibling_keys(lines: Sequence[str], row: int) -> set[str | None]:
    """Return the keys on the other lines of the section that a row is in."""
    current = _parse_line(lines[row])
    indent = current.indent + _DASH_WIDTH if current.has_dash else current.indent
    keys = set()
    if not current.has_dash:  # A dash starts a section, so nothing above belongs to it.
        for line in _content_lines(reversed(lines[:row])):
            key_indent = line.indent + _DASH_WIDTH if line.has_dash else line.indent
            if key_indent == indent:
                keys.add(line.key)
            if line.indent < indent:
                break
    for line in _content_lines(lines[row + 1 :]):
        if line.indent < indent:
            break
        if line.indent == indent and not line.has_dash:
            keys.add(line.key)
    return keys


def help_at(lines: Sequence[str], row: int) -> str:
    """Describe the key on a row, or else the nearest enclosing key that has a description."""
    line = _parse_line(lines[row])
    path = _enclosing_keys(line, lines[:row])
    if line.key:
        path.append(line.key)
    while path:
        node = schema_at(path)
        if node and "description" in node:
            text = f"{'.'.join(path)}: {node['description']}"
            if default := default_of(node):
                text += f" Default: {default}."
            return text
        path.pop()
    return ""


def _option_names(lines: Sequence[str]) -> _Choices:
    """Return the options of the provider that the text names as its backend."""
    backend = _BACKEND.search("\n".join(lines))
    provider = lookup(backend[1]) if backend else None
    if provider is None:
        return []
    return [(name, provider.title) for name in provider.option_names]


def _names_from_model(section: list[str], model: Model | None) -> _Choices:
    """Return the keys of a section whose keys are the model's dimensions, inputs or outputs."""
    if model is None or not section:
        return []
    if section[-1] in ("dims", "fixed_dims"):
        return [(inline(name), "dimension") for name in free_dims(model.inputs)]
    if section == ["outputs"]:
        return [(inline(port.name), port.type.name) for port in model.outputs]
    if section == ["inputs"] or section[-1].endswith("_shapes"):
        return [(inline(port.name), port.type.name) for port in model.inputs]
    return []


def _key_choices(section: list[str], lines: Sequence[str], model: Model | None) -> _Choices:
    names = keys_at(section)
    if section[1:] == [ANY_NAME]:  # An entry in a list of inputs or outputs also has a name.
        names.append("name")
    choices = []
    for name in names:
        node = schema_at([*section, name]) or {}
        choices.append((name, node.get("description", "")))
    if choices:
        return choices
    if section == ["runtime", "gpu", "options"]:
        return _option_names(lines)
    return _names_from_model(section, model)


def _ready_providers(machine: Machine | None) -> _Choices:
    if machine is None:
        return []
    return [(state.name, f"ready in {state.env}") for state in machine.ready]


def _backend_choices(backends: list[str], machine: Machine | None) -> _Choices:
    """Return "auto", then the providers that are ready, and then the others."""
    notes = {"auto": ""} | dict(_ready_providers(machine))
    for name in backends:
        notes.setdefault(name, "")
    return list(notes.items())


def _languages(model: Model | None) -> _Choices:
    """Return the languages that the settings beside a Whisper model list."""
    folder = settings_folder(model.path) if model else None
    if folder is None:
        return []
    tokens = SettingsFiles(folder, Job()).read(GENERATION_CONFIG).get("lang_to_id")
    codes = sorted(token.strip("<|>") for token in as_dict(tokens))
    return [(inline(code), "language") for code in codes]


def _value_choices(path: list[str], model: Model | None, machine: Machine | None) -> _Choices:
    if path[:2] == ["benchmark", "targets"]:
        return _ready_providers(machine)
    if path in (["runtime", "gpu", "env"], ["task_env"]):
        if machine is None:
            return []
        return [(report.env, "environment") for report in machine.reports]
    if path == ["transcription", "language"]:
        return _languages(model)
    if path[0] in ("inputs", "outputs"):
        if path[2:] == ["name"]:
            return _names_from_model(path[:1], model)
        if len(path) == 2:  # This is the short form, such as `x: float32`.
            path = [*path, "type"]
    values = values_of(schema_at(path) or {})
    if path == ["runtime", "gpu", "backend"]:
        return _backend_choices(values, machine)
    return [(value, "") for value in values]


def completions_at(
    lines: Sequence[str], row: int, column: int, model: Model | None, machine: Machine | None
) -> Suggestions:
    """Return the keys or values that could complete what is typed before the cursor."""
    before_cursor = lines[row][:column]
    after_cursor = lines[row][column:]
    line = _parse_line(before_cursor)
    section = _enclosing_keys(line, lines[:row])
    choices: _Choices = []
    if line.key:
        if not before_cursor.endswith(":"):  # A value needs a space before it.
            choices = _value_choices([*section, line.key], model, machine)
    elif section[:2] == ["benchmark", "targets"]:
        choices = _value_choices(section, model, machine)
    else:
        colon = "" if after_cursor.startswith(":") else ": "
        siblings = _sibling_keys(lines, row)
        for name, note in _key_choices(section, lines, model):
            if name.strip(_QUOTES) not in siblings:
                choices.append((name + colon, note))
    typed = line.rest
    matching = [
        (text, note)
        for text, note in choices
        if text.lower().startswith(typed.lower()) and text != typed
    ]
    return Suggestions(len(typed), matching)
