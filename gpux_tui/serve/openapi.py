"""The OpenAPI document, with this model's own inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from starlette.routing import BaseRoute

from gpux_tui.base.text import format_shape
from gpux_tui.config.schema import PortSection
from gpux_tui.inputs.items import takes_images
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.serve import paths, task_requests
from gpux_tui.serve.openai_requests import ChatRequest, TextRequest

_JSON_TYPES = {"string": "string", "bool": "boolean"}
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}
_IMAGES = {"multipart/form-data": {"schema": _FORM}, "image/*": {"schema": _FILE}}
_TOP = {"name": "top", "in": "query", "schema": {"type": "integer", "minimum": 0}}
_AS_OPENAI = "The same format as OpenAI's, in one response or as server-sent events."
# By task and path: the request, a summary and the answer.
_OPERATIONS: dict[str, dict[str, tuple[type[BaseModel], str, str]]] = {
    "classify": {
        paths.CLASSIFY: (
            task_requests.ClassifyRequest,
            "Classify",
            "predictions[], each with label and score.",
        )
    },
    "embed": {
        paths.EMBEDDINGS: (
            task_requests.EmbeddingsRequest,
            "Embed",
            "The same format as OpenAI's: data[], each with index and embedding.",
        )
    },
    "score": {
        paths.RERANK: (
            task_requests.RerankRequest,
            "Rerank",
            "The same format as Cohere's: results[], each with index and relevance_score, the "
            "best first.",
        )
    },
    "generate": {
        paths.CHAT: (ChatRequest, "Chat", _AS_OPENAI),
        paths.COMPLETIONS: (TextRequest, "Continue a text", _AS_OPENAI),
    },
}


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


def _task_operation(
    project: Project, kind: type[BaseModel], summary: str, answer: str, schemas: dict[str, Any]
) -> dict[str, Any]:
    schema = kind.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas.update(schema.pop("$defs", {}))
    content: dict[str, Any] = {"application/json": {"schema": schema}}
    if kind is task_requests.ClassifyRequest and not reads_text(project):
        content = _content(project.model.inputs, project.config.inputs)
    if takes_images(project):
        content = _IMAGES | (content if kind is task_requests.ClassifyRequest else {})
    return {
        "summary": summary,
        "parameters": [_TOP] if kind is task_requests.ClassifyRequest else [],
        "requestBody": {"required": True, "content": content},
        "responses": {"200": {"description": answer}},
    }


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
    document["paths"][paths.PREDICT] = {"post": operation}
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    for path, facts in _OPERATIONS.get(config.task or "", {}).items():
        document["paths"][path] = {"post": _task_operation(project, *facts, schemas)}
    return document
