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
from gpux_tui.project.project import Project
from gpux_tui.serve import paths, task_requests
from gpux_tui.serve.openai_requests import ChatRequest, TextRequest
from gpux_tui.serve.transcription_requests import TranscriptionRequest
from gpux_tui.tasks.task import AnyTask
from gpux_tui.tasks.thresholds import THRESHOLDS

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}
_IMAGES = {"multipart/form-data": {"schema": _FORM}, "image/*": {"schema": _FILE}}
_ROW = {
    "type": "object",
    "description": 'A row. A cell that is a file is {"name": "a.png", "base64": "…"}.',
}
_ROWS = {
    "application/json": {"schema": {"anyOf": [_ROW, {"type": "array", "items": _ROW}]}},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
}
_TOP = {"name": "top", "in": "query", "schema": {"type": "integer", "minimum": 0}}
_SHARE = {"type": "number", "minimum": 0, "maximum": 1}
_THRESHOLDS = [
    {
        "name": key,
        "in": "query",
        "description": f"It replaces postprocessing.{key}, and may also be a field of the form.",
        "schema": _SHARE,
    }
    for key in THRESHOLDS
]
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


def _json_type(dtype: str) -> str:
    if dtype == "string":
        return "string"
    if dtype == "bool":
        return "boolean"
    return "integer" if "int" in dtype else "number"


def _nested_array_schema(port: Port) -> dict[str, Any]:
    """Return the schema of a tensor, or one that allows anything if the port has no known rank."""
    if port.type.shape is None or port.type.container:
        return {}
    schema: dict[str, Any] = {"type": _json_type(port.type.dtype)}
    for size in reversed(port.type.shape):
        schema = {"type": "array", "items": schema}
        if isinstance(size, int):
            schema |= {"minItems": size, "maxItems": size}
    return schema


def _port_schema(port: Port, section: PortSection | None) -> dict[str, Any]:
    description = f"{port.type.name} {format_shape(port.type.shape)}."
    if section and section.description:
        description = f"{description} {section.description}".strip()
    return _nested_array_schema(port) | {"description": description}


def _is_required(port: Port, section: PortSection | None) -> bool:
    # Only the section of an input can say that it is not required.
    return getattr(section, "required", True) and not port.type.optional


def _tensor_content(
    ports: Sequence[Port], sections: Mapping[str, PortSection], with_defaults: Sequence[Port] = ()
) -> dict[str, Any]:
    """Describe a body of values by port name."""
    all_ports = (*ports, *with_defaults)
    properties = {port.name: _port_schema(port, sections.get(port.name)) for port in all_ports}
    required = [port.name for port in ports if _is_required(port, sections.get(port.name))]
    schema = {"type": "object", "properties": properties, "required": required}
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
        content = _tensor_content(project.model.inputs, project.config.inputs)
    if "image" in task.columns:
        content = _IMAGES | content
    answer = f"predictions[], each with {' and '.join(task.fields)}."
    parameters: list[object] = []
    if task.ranks_classes:
        parameters.append(_TOP)
    if task.finds_boxes:
        parameters += _THRESHOLDS
        answer += " A detection has label, score, and box as [x1, y1, x2, y2] in pixels."
    return _operation(task.entry.name.capitalize(), content, answer, parameters)


def _transcription_operation() -> dict[str, Any]:
    fields = TranscriptionRequest.model_json_schema()["properties"]
    form = {"type": "object", "properties": {"file": _FILE, **fields}, "required": ["file"]}
    return _operation("Transcribe", {"multipart/form-data": {"schema": form}}, _AS_OPENAI)


def _task_operation(task: AnyTask, path: str, schemas: dict[str, Any]) -> dict[str, Any]:
    if path == paths.TASK:
        return _operation("Task", _ROWS, "predictions[], each as the task's postprocess gives it.")
    if path == paths.TRANSCRIPTIONS:
        return _transcription_operation()
    if paths.gives_predictions(path):
        return _predictions_operation(task, schemas)
    request, summary, answer = _FOREIGN_OPERATIONS[path]
    content = _IMAGES if "image" in task.columns else _json_content(request, schemas)
    return _operation(summary, content, answer)


def _predict_operation(project: Project) -> dict[str, Any]:
    model = project.model
    inputs = _tensor_content(model.inputs, project.config.inputs, model.optional_inputs)
    outputs = _tensor_content(model.outputs, project.config.outputs)
    return {
        "summary": "Predict",
        "requestBody": {"required": True, "content": inputs},
        "responses": {"200": {"description": "The outputs.", "content": outputs}},
    }


def openapi_document(task: AnyTask, routes: Sequence[BaseRoute]) -> dict[str, Any]:
    project = task.project
    config = project.config
    document = get_openapi(
        title=project.name, version=config.version, description=config.description, routes=routes
    )
    document["paths"][paths.PREDICT] = {"post": _predict_operation(project)}
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    # A task may prefer another route to the one in its catalogue entry, and answers on both.
    task_paths = {task.route(), task.entry.route} - {paths.PREDICT}
    for path in sorted(task_paths):
        document["paths"][path] = {"post": _task_operation(task, path, schemas)}
    return document
