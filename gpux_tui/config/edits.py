"""Edits that change one key and leave the rest of the text as it was."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import printable
from gpux_tui.config.document import Document, YamlEntry, YamlNode, plain_data
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import GpuSection
from gpux_tui.providers.targets import KEYS, Target


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(writer: yaml.SafeDumper, text: str) -> yaml.Node:
    style = '"' if printable(text) != text else None  # escapes keep it on one line
    return writer.represent_scalar("tag:yaml.org,2002:str", text, style)


_Writer.add_representer(str, _represent_text)


def inline(value: Any) -> str:
    """A value on one line, safe both in a block and between brackets."""
    written = yaml.dump(
        [value],
        Dumper=_Writer,
        default_flow_style=True,
        allow_unicode=True,
        width=math.inf,
        sort_keys=False,
    )
    return written.strip()[1:-1]


def block(value: Any, indent: int, step: int = 2) -> str:
    """What follows a key's colon, where `indent` is that key's."""
    if not isinstance(value, dict) or not value:
        return f" {inline(value)}"
    inner = indent + step
    return "".join(f"\n{' ' * inner}{inline(k)}:{block(v, inner, step)}" for k, v in value.items())


def _nest(path: Sequence[str], value: Any) -> Any:
    return {path[0]: _nest(path[1:], value)} if path else value


def _changed(data: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    data = dict(data) if isinstance(data, dict) else {}
    if value is None and len(path) == 1:
        data.pop(path[0], None)
    elif value is not None or isinstance(data.get(path[0]), dict):
        data[path[0]] = _changed(data.get(path[0]), path[1:], value)
    return data


def _comparable(data: Any) -> Any:
    """An emptied section reads back as nothing."""
    if not isinstance(data, dict):
        return data
    return {key: _comparable(value) for key, value in data.items()} or None


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text

    def _splice(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]

    def _line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def _line_end(self, position: int) -> int:
        found = self.text.find("\n", position)
        return len(self.text) if found < 0 else found

    def _column(self, item: YamlNode) -> int:
        return item.start - self._line_start(item.start)

    def edit(self, section: YamlNode, path: Sequence[str], value: Any) -> str:
        entry = (section.entries or {}).get(path[0])
        if entry is None:
            if value is None:
                return self.text
            return self._add(section, path[0], _nest(path[1:], value))
        inner = entry.value
        if entry.merged:  # it is another section's too, so this one gets a key of its own
            return self._add(section, path[0], _changed(plain_data(inner), path[1:], value))
        if len(path) == 1 and value is None:
            return self._remove(section, entry)
        if len(path) == 1:
            return self._replace(section, entry, value)
        if inner.entries is not None and not inner.alias:
            return self.edit(inner, path[1:], value)
        if value is None and inner.entries is None:
            return self.text
        return self._replace(section, entry, _changed(plain_data(inner), path[1:], value))

    def _add(self, section: YamlNode, name: str, value: Any) -> str:
        own = [entry for entry in (section.entries or {}).values() if not entry.merged]
        if section.flow:
            pair = f"{inline(name)}: {inline(value)}"
            before = self.text[section.start : section.end - 1].rstrip()
            end = max((entry.value.end for entry in own), default=section.start + len(before))
            return self._splice(end, end, pair if before.endswith("{") else f", {pair}")
        indent = self._column(own[0].key) if own else self._column(section)
        end = self._line_end(section.end)
        return self._splice(end, end, f"\n{' ' * indent}{inline(name)}:{block(value, indent)}")

    def _replace(self, section: YamlNode, entry: YamlEntry, value: Any) -> str:
        old = entry.value
        colon = self.text.find(":", entry.key.end) + 1
        on_key_line = "\n" not in self.text[colon : old.start]
        stays_inline = old.start < old.end and (old.flow or not isinstance(value, dict))
        if section.flow or (on_key_line and stays_inline):
            return self._splice(old.start, old.end, " " * (old.start == colon) + inline(value))
        written = block(value, self._column(entry.key))
        line_end = self._line_end(old.end if on_key_line else colon)
        comment = self.text[old.end if on_key_line else colon : line_end]
        end = line_end if on_key_line else self._line_end(old.end)
        return self._splice(
            colon, end, comment + written if written[0] == "\n" else written + comment
        )

    def _remove(self, section: YamlNode, entry: YamlEntry) -> str:
        start, end = entry.key.start, entry.value.end
        if not section.flow:
            comment = self.text[end : self._line_end(end)].strip()
            if comment.startswith("#"):
                return self._splice(start, self._line_end(end), comment)
            return self._splice(self._line_start(start), self._line_end(end) + 1, "")
        rest = self.text[end:].lstrip(" ")
        if rest.startswith(","):
            return self._splice(start, len(self.text) - len(rest[1:].lstrip(" ")), "")
        return self._splice(len(self.text[:start].rstrip(" ").removesuffix(",")), end, "")


def set_key(text: str, path: Sequence[str], value: Any) -> str:
    """The text with one key set; None removes it. Raises rather than change anything else."""
    before = Document(text)
    if before.root is None or not (before.root.entries is not None or before.root.is_null):
        raise GpuxError(
            "The config cannot be edited while it is not valid YAML.", "Fix the YAML first."
        )
    if before.root.is_null:
        lead = text if text.endswith("\n") or not text else text + "\n"
        edited = text if value is None else f"{lead}{block(_nest(path, value), -2)[1:]}\n"
    else:
        edited = _Editor(text).edit(before.root, path, value)
    after = Document(edited)
    as_read = Document(f"[{inline(value)}]").data()[0]
    expected = _changed(before.data(), path, as_read)
    if after.root is None or _comparable(after.data()) != _comparable(expected):
        raise GpuxError(
            f"Setting {'.'.join(path)} would change other keys, which share it through an anchor.",
            "Set it by hand.",
        )
    return edited


def set_keys(text: str, section: Sequence[str], values: Mapping[str, Any]) -> str:
    for name, value in values.items():
        text = set_key(text, (*section, name), value)
    return text


def set_dotted_keys(text: str, values: Mapping[str, Any]) -> str:
    """By names such as serving.port."""
    for name, value in values.items():
        text = set_key(text, name.split("."), value)
    return text


def set_target(text: str, target: Target, dims: Mapping[str, int]) -> str:
    """Make a config run this target. `dims` are the sizes at which it was measured."""
    gpu = {"backend": target.provider, "env": target.env, **dict.fromkeys(KEYS), **target.settings}
    try:
        read_back = configured_target(GpuSection(**gpu, options=dict(target.options)))
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise GpuxError(f"{target} cannot be saved in a config.", reason) from error
    if read_back != target:
        raise GpuxError(f"A config would read {target} as {read_back}.", "Rename the file.")
    if target.memory is None:  # a cap is the user's, whichever target wins
        del gpu["memory"]
    gpu["keep"] = target.kept or None
    if target.device and re.fullmatch(r"0|[1-9][0-9]{0,8}", target.device):
        gpu["device"] = int(target.device)  # which is written without quotes
    text = set_keys(text, ("runtime", "gpu"), {**gpu, "options": dict(target.options) or None})
    if target.has_step("fixed"):
        text = set_key(text, ("runtime", "fixed_dims"), dict(dims) or None)
    return text
