"""Edits that change one key and leave the rest of the text as it was."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import printable
from gpux_tui.config.document import Document
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import GpuSection
from gpux_tui.config.yaml_tree import YamlEntry, YamlNode, plain_data
from gpux_tui.providers.targets import KEYS, Target

_INDENT = 2
_DEVICE_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(writer: yaml.SafeDumper, text: str) -> yaml.Node:
    # Double quotes allow escapes, which keep a text with control characters on one line.
    style = '"' if printable(text) != text else None
    return writer.represent_scalar("tag:yaml.org,2002:str", text, style)


_Writer.add_representer(str, _represent_text)


def inline(value: Any) -> str:
    """Write a value on one line, so that it is safe both in a block and between brackets."""
    written = yaml.dump(
        [value],
        Dumper=_Writer,
        default_flow_style=True,
        allow_unicode=True,
        width=math.inf,
        sort_keys=False,
    )
    return written.strip().removeprefix("[").removesuffix("]")


def block(value: Any, indent: int) -> str:
    """Write what follows the colon of a key that is indented by `indent` spaces."""
    if not isinstance(value, dict) or not value:
        return f" {inline(value)}"
    return "".join(f"\n{_entry(key, child, indent + _INDENT)}" for key, child in value.items())


def _entry(key: str, value: Any, indent: int) -> str:
    return f"{' ' * indent}{inline(key)}:{block(value, indent)}"


def _nested(path: Sequence[str], value: Any) -> Any:
    """Return the value inside one map for each key of the path."""
    for key in reversed(path):
        value = {key: value}
    return value


def _with_value(data: Any, path: Sequence[str], value: Any) -> Any:
    """Return a copy of plain data with a value set at a path. None removes the key."""
    if not path:
        return value
    key = path[0]
    data = dict(data) if isinstance(data, dict) else {}
    if value is None and len(path) == 1:
        data.pop(key, None)
    elif value is not None or isinstance(data.get(key), dict):
        data[key] = _with_value(data.get(key), path[1:], value)
    return data


def _comparable(data: Any) -> Any:
    """Return the data with None for each empty section, which is how such a section reads back."""
    if not isinstance(data, dict):
        return data
    if not data:
        return None
    return {key: _comparable(value) for key, value in data.items()}


class _Editor:
    """Each method that edits returns the new text, and leaves the editor's own as it is."""

    def __init__(self, text: str) -> None:
        self.text = text

    def _splice(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]

    def _insert(self, offset: int, new: str) -> str:
        return self._splice(offset, offset, new)

    def _line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _line_end(self, offset: int) -> int:
        newline = self.text.find("\n", offset)
        return len(self.text) if newline < 0 else newline

    def _column(self, node: YamlNode) -> int:
        return node.start - self._line_start(node.start)

    def edit(self, section: YamlNode, path: Sequence[str], value: Any) -> str:
        """Set the key at a path below a section, or remove it if the value is None."""
        key, *rest = path
        entry = (section.entries or {}).get(key)
        if entry is None:
            if value is None:
                return self.text
            return self._add(section, key, _nested(rest, value))
        old = entry.value
        if entry.is_merged:
            # The entry is another section's too, so this section gets a key of its own.
            return self._add(section, key, _with_value(plain_data(old), rest, value))
        if not rest:
            if value is None:
                return self._remove(section, entry)
            return self._replace(section, entry, value)
        if old.entries is not None and not old.is_alias:
            return self.edit(old, rest, value)
        if value is None and old.entries is None:
            return self.text
        return self._replace(section, entry, _with_value(plain_data(old), rest, value))

    def _add(self, section: YamlNode, key: str, value: Any) -> str:
        written = [entry for entry in (section.entries or {}).values() if not entry.is_merged]
        if not section.is_flow:
            indent = self._column(written[0].key if written else section)
            return self._insert(self._line_end(section.end), f"\n{_entry(key, value, indent)}")
        before_brace = self.text[section.start : section.end - 1].rstrip()
        separator = "" if before_brace.endswith("{") else ", "
        if written:
            offset = max(entry.value.end for entry in written)
        else:
            offset = section.start + len(before_brace)
        return self._insert(offset, f"{separator}{inline(key)}: {inline(value)}")

    def _replace(self, section: YamlNode, entry: YamlEntry, value: Any) -> str:
        old = entry.value
        after_colon = self.text.find(":", entry.key.end) + 1
        is_on_key_line = "\n" not in self.text[after_colon : old.start]
        stays_inline = old.start < old.end and (old.is_flow or not isinstance(value, dict))
        if section.is_flow or (is_on_key_line and stays_inline):
            space = " " if old.start == after_colon else ""
            return self._splice(old.start, old.end, space + inline(value))
        # A comment on the key's line stays on that line.
        comment_start = old.end if is_on_key_line else after_colon
        comment = self.text[comment_start : self._line_end(comment_start)]
        new = block(value, self._column(entry.key))
        new = comment + new if new.startswith("\n") else new + comment
        return self._splice(after_colon, self._line_end(old.end), new)

    def _remove(self, section: YamlNode, entry: YamlEntry) -> str:
        if section.is_flow:
            return self._remove_with_comma(entry)
        line_end = self._line_end(entry.value.end)
        comment = self.text[entry.value.end : line_end].strip()
        if comment.startswith("#"):
            return self._splice(entry.key.start, line_end, comment)
        return self._splice(self._line_start(entry.key.start), line_end + 1, "")

    def _remove_with_comma(self, entry: YamlEntry) -> str:
        """Remove an entry between braces, with the comma after it or else the one before it."""
        before = self.text[: entry.key.start]
        after = self.text[entry.value.end :]
        from_next_sign = after.lstrip(" ")
        if from_next_sign.startswith(","):
            return before + from_next_sign.removeprefix(",").lstrip(" ")
        return before.rstrip(" ").removesuffix(",") + after


def _add_first_key(text: str, path: Sequence[str], value: Any) -> str:
    """Set a key in a text that is empty, or has only comments."""
    if value is None:
        return text
    if text and not text.endswith("\n"):
        text += "\n"
    return text + _entry(path[0], _nested(path[1:], value), indent=0) + "\n"


def set_key(text: str, path: Sequence[str], value: Any) -> str:
    """Return the text with one key set, or removed if the value is None.

    It raises rather than change any other key.
    """
    before = Document(text)
    if before.root and before.root.is_null:
        edited = _add_first_key(text, path, value)
    elif before.root and before.root.entries is not None:
        edited = _Editor(text).edit(before.root, path, value)
    else:
        cause = "The config cannot be edited while it is not valid YAML."
        raise GpuxError(cause, "Fix the YAML first.")
    after = Document(edited)
    value_as_read = Document(f"[{inline(value)}]").data()[0]
    expected = _with_value(before.data(), path, value_as_read)
    if after.root is None or _comparable(after.data()) != _comparable(expected):
        raise GpuxError(
            f"Setting {'.'.join(path)} would change other keys, which share it through an anchor.",
            "Set it by hand.",
        )
    return edited


def set_dotted_keys(text: str, values: Mapping[str, Any]) -> str:
    """Return the text with several keys set, each of which is named like serving.port."""
    for name, value in values.items():
        text = set_key(text, name.split("."), value)
    return text


def _require_same_target(keys: Mapping[str, Any], target: Target) -> None:
    """Raise unless these keys of runtime.gpu would be read back as the target."""
    try:
        read_back = configured_target(GpuSection(**keys, options=dict(target.options)))
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise GpuxError(f"{target} cannot be saved in a config.", reason) from error
    if read_back != target:
        raise GpuxError(f"A config would read {target} as {read_back}.", "Rename the file.")


def set_target(text: str, target: Target, dims: Mapping[str, int]) -> str:
    """Return the text of a config that runs this target, which was measured at `dims`."""
    keys: dict[str, Any] = {"backend": target.provider, "env": target.env}
    keys |= dict.fromkeys(KEYS)  # None removes each setting that the target does not have.
    keys |= target.settings
    keys |= {part: own.settings for part, own in target.parts.items()}
    _require_same_target(keys, target)
    if target.memory is None:
        del keys["memory"]  # A cap on memory is the user's, whichever target wins.
    keys["keep"] = target.kept or None
    if target.device and _DEVICE_NUMBER.fullmatch(target.device):
        keys["device"] = int(target.device)  # A number is written without quotes.
    keys["options"] = dict(target.options) or None
    for part in target.parts:
        if "keep" in keys[part]:
            keys[part]["keep"] = target.for_part(part).kept
        keys[part] = keys[part] or None
    for name, value in keys.items():
        text = set_key(text, ("runtime", "gpu", name), value)
    if target.has_step("fixed"):
        text = set_key(text, ("runtime", "fixed_dims"), dict(dims) or None)
    return text
