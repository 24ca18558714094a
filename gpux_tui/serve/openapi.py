"""The OpenAPI document, with this model's own inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from starlette.routing import BaseRoute

from gpux_tui.base.text import format_shape
from gpux_tui.config.schema import PortSection
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.model.types import Port
from gpux_tui.serve import paths, task_requests
from gpux_tui.serve.openai_requests import ChatRequest, TextRequest
from gpux_tui.tasks.task import AnyTask

_JSON_TYPES = {"string": "string", "bool": "boolean"}
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}
_IMAGES = {"multipart/form-data": {"schema": _FORM}, "image/*": {"schema": _FILE}}
_TOP = {"name": "top", "in": "query", "schema": {"type": "integer", "minimum": 0}}
_AS_OPENAI = "The same format as OpenAI's, in one response or as server-sent events."


class _Operation(NamedTuple):
    request: type[BaseModel]
    summary: str
    answer: str


# These routes follow the formats of other servers.
_FOREIGN_OPERATIONS = {
    paths.EMBEDDINGS: _Operation(
        task_requests.EmbeddingsRequest,
        "Embed",
        "The same format as OpenAI's: data[], each with index and embedding.",
    ),
    paths.RERANK: _Operation(
        task_requests.RerankRequest,
        "Rerank",
        "The same format as Cohere's: results[], each with index and relevance_score, the best "
        "first.",
    ),
    paths.CHAT: _Operation(ChatRequest, "Chat", _AS_OPENAI),
    paths.COMPLETIONS: _Operation(TextRequest, "Continue a text", _AS_OPENAI),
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


def _json_content(request: type[BaseModel], schemas: dict[str, Any]) -> dict[str, Any]:
    """Describe a request's body, and add the schemas that it refers to to `schemas`."""
    schema = request.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas.update(schema.pop("$defs", {}))
    return {"application/json": {"schema": schema}}


def _operation(
    summary: str, content: dict[str, Any], answer: str, parameters: Sequence[object] = ()
) -> dict[str, Any]:
    return {
        "summary": summary,
        "parameters": list(parameters),
        "requestBody": {"required": True, "content": content},
        "responses": {"200": {"description": answer}},
    }


def _predictions_operation(task: AnyTask, schemas: dict[str, Any]) -> dict[str, Any]:
    project = task.project
    if reads_text(project):
        content = _json_content(task_requests.PredictionsRequest, schemas)
        properties = content["application/json"]["schema"]["properties"]
        if "text_pair" not in task.columns:
            del properties["text_pair"]
        if not task.ranks_classes:
            del properties["top"]
    else:
        content = _content(project.model.inputs, project.config.inputs)
    if "image" in task.columns:
        content = _IMAGES | content
    answer = f"predictions[], each with {' and '.join(task.fields)}."
    parameters = [_TOP] if task.ranks_classes else []
    return _operation(task.entry.name.capitalize(), content, answer, parameters)


def _task_operation(task: AnyTask, path: str, schemas: dict[str, Any]) -> dict[str, Any]:
    if paths.gives_predictions(path):
        return _predictions_operation(task, schemas)
    request, summary, answer = _FOREIGN_OPERATIONS[path]
    content = _IMAGES if "image" in task.columns else _json_content(request, schemas)
    return _operation(summary, content, answer)


def openapi_document(task: AnyTask, routes: Sequence[BaseRoute]) -> dict[str, Any]:
    project = task.project
    config = project.config
    model = project.model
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
    for path in sorted({task.route(), task.entry.route} - {paths.PREDICT}):
        document["paths"][path] = {"post": _task_operation(task, path, schemas)}
    return document
