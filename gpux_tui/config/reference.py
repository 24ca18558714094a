"""The schema as others see it: a JSON Schema, its keys, and help for one of them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from gpux_tui.config.schema import Config
from gpux_tui.providers.targets import as_setting

Schema = dict[str, Any]
# In a path, this stands for a key that the user chooses, or for an entry of a list.
ANY_NAME = "NAME"


def _simplified(node: Schema, definitions: Schema) -> Schema:
    """Return a part of pydantic's schema with references inlined, and "or null" left out."""
    node = {name: value for name, value in node.items() if name != "title"}
    if "$ref" in node:
        definition = definitions[node.pop("$ref").rpartition("/")[2]]
        node = _simplified(definition, definitions) | node
        node.pop("default", None)
        return node
    forms = [form for form in node.get("anyOf", []) if form.get("type") != "null"]
    if len(forms) == 1:
        del node["anyOf"]
        node |= _simplified(forms[0], definitions)
    if "properties" in node:
        node["properties"] = {
            name: _simplified(child, definitions) for name, child in node["properties"].items()
        }
    for part in ("items", "additionalProperties"):
        if isinstance(node.get(part), dict):
            node[part] = _simplified(node[part], definitions)
    return node


@cache
def _config_schema() -> Schema:
    schema = Config.model_json_schema()
    definitions = schema.pop("$defs")
    return _simplified(schema, definitions)


def _allow_empty_sections(node: Schema) -> Schema:
    if node.get("type") != "object":
        return node
    node = node | {"type": ["object", "null"]}
    if "properties" in node:
        node["properties"] = {
            name: _allow_empty_sections(child) for name, child in node["properties"].items()
        }
    return node


def _allow_other_port_forms(ports: Schema) -> None:
    """Let the inputs or outputs also be a list with `name:`, or have the form `x: float32`."""
    port = ports["additionalProperties"]
    properties_with_name = {"name": {"type": "string"}} | port["properties"]
    dtype = port["properties"]["type"]
    ports["type"] = ["object", "array", "null"]
    ports["items"] = port | {"properties": properties_with_name, "required": ["name"]}
    ports["additionalProperties"] = {"anyOf": [_allow_empty_sections(port), dtype]}


def json_schema() -> Schema:
    """Return a schema for other editors, with every form in which a file may be written."""
    schema = _allow_empty_sections(_config_schema())
    for side in ("inputs", "outputs"):
        _allow_other_port_forms(schema["properties"][side])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gpux.yml",
        **schema,
    }


def schema_at(path: Sequence[str | int]) -> Schema | None:
    """Return the schema of the value at a path, or None if no value belongs there."""
    node: Any = _config_schema()
    for step in path:
        properties = node.get("properties", {})
        node = properties.get(step) or node.get("items") or node.get("additionalProperties")
        if not isinstance(node, dict):
            return None
    return dict(node)


def keys_at(path: Sequence[str | int]) -> list[str]:
    node = schema_at(path) or {}
    return list(node.get("properties", {}))


def all_keys(section: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Schema]]:
    """Yield the path and the schema of every key in a section, at any depth."""
    for name in keys_at(section):
        path = (*section, name)
        yield path, schema_at(path) or {}
        if keys_at(path):
            yield from all_keys(path)
        else:
            yield from all_keys((*path, ANY_NAME))


def values_of(node: Schema) -> list[str]:
    """Return the values to offer for a key."""
    if node.get("type") == "boolean":
        return ["true", "false"]
    return list(node.get("enum") or node.get("examples") or [])


def default_of(node: Schema) -> str:
    """Return a key's default as it would be written, or an empty text if it has none."""
    default = node.get("default")
    return "" if default in (None, [], {}) else as_setting(default)
