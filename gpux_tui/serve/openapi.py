"""The OpenAPI document, with this model's own inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from starlette.routing import BaseRoute

from gpux_tui.base.text import format_shape
from gpux_tui.config.schema import PortSection
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.serve.events import CHAT_PATH, TEXT_PATH
from gpux_tui.serve.openai_requests import ChatRequest, TextRequest

_JSON_TYPES = {"string": "string", "bool": "boolean"}


def _port_schema(port: Port, section: PortSection | None) -> dict[str, Any]:
    dtype, shape = port.type.dtype, port.type.shape
    schema: dict[str, Any] = {}
    if shape is not None and not port.type.container:
        schema = {"type": _JSON_TYPES.get(dtype, "integer" if "int" in dtype else "number")}
        for size in reversed(shape):
            bounds = {"minItems": size, "maxItems": size} if isinstance(size, int) else {}
            schema = {"type": "array", "items": schema, **bounds}
    note = (section.description if section else None) or ""
    return {**schema, "description": f"{port.type.name} {format_shape(shape)}. {note}".strip()}


def _content(
    ports: Sequence[Port], sections: Mapping[str, PortSection], defaulted: Sequence[Port] = ()
) -> dict[str, Any]:
    def is_required(port: Port) -> bool:
        return getattr(sections.get(port.name), "required", True) and not port.type.optional

    schema = {
        "type": "object",
        "properties": {
            port.name: _port_schema(port, sections.get(port.name)) for port in (*ports, *defaulted)
        },
        "required": [port.name for port in ports if is_required(port)],
    }
    return {"application/json": {"schema": schema}}


def openapi_document(project: Project, routes: Sequence[BaseRoute]) -> dict[str, Any]:
    config, model = project.config, project.model
    document = get_openapi(
        title=project.name, version=config.version, description=config.description, routes=routes
    )
    request = {
        "required": True,
        "content": _content(model.inputs, config.inputs, model.optional_inputs),
    }
    answer = {"description": "The outputs.", "content": _content(model.outputs, config.outputs)}
    operation = {"summary": "Predict", "requestBody": request, "responses": {"200": answer}}
    document["paths"]["/predict"] = {"post": operation}
    kinds: dict[str, type[BaseModel]] = {CHAT_PATH: ChatRequest, TEXT_PATH: TextRequest}
    for path, kind in kinds.items() if project.generates else ():
        schema = kind.model_json_schema(ref_template="#/components/schemas/{model}")
        document.setdefault("components", {}).setdefault("schemas", {}).update(schema.pop("$defs"))
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        answers = {"200": {"description": "As OpenAI's, whole or as server-sent events."}}
        document["paths"][path] = {"post": {"requestBody": body, "responses": answers}}
    return document
