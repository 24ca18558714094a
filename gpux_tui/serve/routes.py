"""GPUX's routes and the Open Inference Protocol's."""

import asyncio
import secrets
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from gpux_tui import __version__
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_shape
from gpux_tui.model.types import Port
from gpux_tui.project.opening import Project
from gpux_tui.running.info import provider_info
from gpux_tui.serve.predicting import predict, read_plain, read_protocol
from gpux_tui.serve.protocol import model_metadata
from gpux_tui.serve.service import Service

_OPEN_PATHS = ("/health", "/v2/health/live", "/v2/health/ready")
_MODEL_PATHS = ("/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}")


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(to_json(content, indent=False), status, headers, "application/json")


def _error(path: str, status: int, message: str, headers: Any = None) -> Response:
    return _json({"error" if path.startswith("/v2") else "detail": message}, status, headers)


class _RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(
                given.encode("latin-1"), self._token
            ):
                message = "This server needs the header Authorization: Bearer TOKEN."
                answer = _error(scope["path"], 401, message, {"www-authenticate": "Bearer"})
        await answer(scope, receive, send)


def _ports_schema(ports: list[Port], sections: Any) -> dict[str, Any]:
    def describe(port: Port) -> dict[str, Any]:
        kinds = {"string": "string", "bool": "boolean"}
        schema: dict[str, Any] = {
            "type": kinds.get(port.type.dtype, "integer" if "int" in port.type.dtype else "number")
        }
        for size in reversed(port.type.shape or ()):
            bounds = {"minItems": size, "maxItems": size} if isinstance(size, int) else {}
            schema = {"type": "array", "items": schema, **bounds}
        note = sections[port.name].description if port.name in sections else None
        description = f"{port.type.name} {format_shape(port.type.shape)}. {note or ''}".strip()
        return ({} if port.type.container or port.type.shape is None else schema) | {
            "description": description
        }

    required = [
        p.name
        for p in ports
        if getattr(sections.get(p.name), "required", True) and not p.type.optional
    ]
    schema = {
        "type": "object",
        "properties": {port.name: describe(port) for port in ports},
        "required": required,
    }
    return {"content": {"application/json": {"schema": schema}}}


def _openapi(app: FastAPI, project: Project) -> dict[str, Any]:
    config = project.config
    document = get_openapi(
        title=project.name,
        version=config.version,
        description=config.description,
        routes=app.routes,
    )
    document["paths"]["/predict"] = {
        "post": {
            "summary": "Predict",
            "requestBody": {"required": True, **_ports_schema(project.model.inputs, config.inputs)},
            "responses": {
                "200": {
                    "description": "The outputs.",
                    **_ports_schema(project.model.outputs, config.outputs),
                }
            },
        }
    }
    return document


def _add_gpux_routes(app: FastAPI, service: Service) -> None:
    async def predict_plain(request: Request) -> Response:
        return await predict(service, request, read_plain)

    app.add_route("/predict", predict_plain, ["POST"])  # a plain route skips FastAPI's own parsing

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "healthy", "model": service.current.project.name})

    @app.get("/info")
    async def info() -> Response:
        return _json(await asyncio.to_thread(lambda: service.current.info))

    @app.get("/metrics/prometheus")
    async def prometheus_metrics() -> Response:
        return Response(service.metrics.as_text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """JSON, or Prometheus's text for a client that asks for that."""
        accepted = request.headers.get("accept", "")
        if ("openmetrics" in accepted or "text/plain" in accepted) and "json" not in accepted:
            return await prometheus_metrics()
        now = service.current
        facts = {
            "provider": provider_info(now.runners[0].plan),
            "available_providers": now.available,
        }
        return _json(
            {
                **facts,
                "sessions": len(now.runners),
                "batch_size": now.most_rows,
                **service.metrics.as_json(),
            }
        )


def _add_protocol_routes(app: FastAPI, service: Service) -> None:
    def addressed(request: Request) -> Project:
        project, named = service.current.project, request.path_params
        if named["name"] != project.name or named.get("version", "1") not in (
            "1",
            project.config.version,
        ):
            raise HTTPException(
                404, f'This server has only the model "{project.name}", as version 1.'
            )
        return project

    @app.get("/v2")
    async def server_metadata() -> Response:
        return _json(
            {"name": "gpux-tui", "version": __version__, "extensions": ["binary_tensor_data"]}
        )

    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    async def server_ready() -> Response:
        """The port opens only after warm-up."""
        return _json({"live": True, "ready": True})

    async def infer(request: Request) -> Response:
        addressed(request)
        return await predict(service, request, read_protocol)

    async def model_ready(request: Request) -> Response:
        return _json({"name": addressed(request).name, "ready": True})

    async def model_config(request: Request) -> Response:
        # At 0, shapes include the batch axis, as the metadata's do.
        return _json(
            {"name": addressed(request).name, "platform": "onnxruntime_onnx", "max_batch_size": 0}
        )

    async def metadata(request: Request) -> Response:
        return _json(model_metadata(addressed(request)))

    for ending, endpoint in (
        ("/infer", infer),
        ("/ready", model_ready),
        ("/config", model_config),
        ("", metadata),
    ):
        for path in _MODEL_PATHS:
            app.add_api_route(
                path + ending, endpoint, methods=["POST" if endpoint is infer else "GET"]
            )


def make_app(service: Service, token: str | None = None) -> FastAPI:
    app = FastAPI(lifespan=lambda _: service.serving())
    app.openapi = lambda: _openapi(app, service.current.project)  # type: ignore[method-assign]
    _add_gpux_routes(app, service)
    _add_protocol_routes(app, service)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _error(request.scope["path"], error.status_code, error.detail, error.headers)

    if token:
        app.add_middleware(_RequireToken, token=token)
    return app
