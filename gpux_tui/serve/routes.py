"""GPUX's routes, the tasks' and the Open Inference Protocol's."""

import asyncio
import time
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gpux_tui.base.records import to_json
from gpux_tui.base.version import VERSION
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.project.project import Project
from gpux_tui.serve import paths, task_routes
from gpux_tui.serve.access import Access
from gpux_tui.serve.bodies import openai_error
from gpux_tui.serve.completions import Completions
from gpux_tui.serve.openapi import openapi_document
from gpux_tui.serve.predictions import Answering, answer_tensors, read_plain, read_protocol, respond
from gpux_tui.serve.protocol import model_metadata
from gpux_tui.serve.service import Service
from gpux_tui.session.info import provider_info
from gpux_tui.tasks.catalogue import TASKS

_MODEL_PATHS = ("/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}")


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(to_json(content, indent=False), status, headers, "application/json")


def _error(service: Service, path: str, error: HTTPException) -> Response:
    status, headers = error.status_code, error.headers
    message = service.redactor.text(error.detail)
    if path.startswith("/v1/"):
        return _json(openai_error(status, message, error.__cause__), status, headers)
    return _json({"error" if path.startswith("/v2") else "detail": message}, status, headers)


def _guarded(app: ASGIApp, service: Service, access: Access) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] == "http":
            try:
                access.check(scope, service.current.serving.allowed_hosts)
            except HTTPException as refusal:
                answer = _error(service, scope["path"], refusal)
        await answer(scope, receive, send)

    return guarded


def _add_answering_routes(app: FastAPI, service: Service) -> None:
    """As plain routes, which skip FastAPI's own parsing."""
    answers: dict[str, Answering] = {paths.PREDICT: partial(answer_tensors, read_plain)}
    for entry in TASKS.values():
        if route_class := task_routes.route_class(entry.route):
            answers[entry.route] = partial(task_routes.answer_task, entry, route_class)
    for version in ("/v1", "/v2"):  # Cohere's clients add one.
        answers[version + paths.RERANK] = answers[paths.RERANK]
    for path, answer in answers.items():
        app.add_route(path, partial(respond, service, answer), ["POST"])
    for path, is_chat in ((paths.CHAT, True), (paths.COMPLETIONS, False)):
        app.router.routes.append(Route(path, Completions(service, is_chat), methods=["POST"]))


def _add_gpux_routes(app: FastAPI, service: Service) -> None:
    @app.get("/health")
    async def health() -> Response:
        """It needs no token, so the reason, which may name files, is left to the log."""
        status, code = ("healthy", 200) if service.current.ready else ("unhealthy", 503)
        return _json({"status": status, "model": service.current.project.name}, code)

    @app.get("/info")
    async def info() -> Response:
        predictor, redactor = service.current, service.redactor
        facts = await asyncio.to_thread(lambda: predictor.info)
        # A tensor's name may look like a path, and must stay as it is.
        with_paths = {key: facts[key] for key in ("path", "external_data", "metadata")}
        return _json(facts | redactor.values(with_paths))

    @app.get("/metrics/prometheus")
    async def prometheus_metrics(request: Request) -> Response:
        text, content_type = service.metrics.as_text(request.headers.get("accept", ""))
        return Response(text, media_type=content_type)

    @app.get(paths.REQUEST_LOG)
    async def requests(after: int = 0) -> Response:
        """The latest requests, with numbers above `after`."""
        return _json({"requests": [entry._asdict() for entry in service.log.after(after)]})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """JSON, or Prometheus's text for a client that asks for that."""
        accepted = request.headers.get("accept", "")
        if ("openmetrics" in accepted or "text/plain" in accepted) and "json" not in accepted:
            return await prometheus_metrics(request)
        now = service.current
        facts = {
            "provider": provider_info(now.runners[0].plan),
            "available_providers": now.available,
            "sessions": len(now.runners),
            "streams": now.streams,
            "batch_size": now.batching.max_rows,
            "pads": bool(now.batching.padding),
            "problem": now.problem,
            "generations": now.conversations and now.conversations.running,
            "cache_bytes": now.conversations and now.conversations.cache_bytes,
        }
        return _json(service.redactor.values(facts) | service.metrics.as_json())


def _add_protocol_routes(app: FastAPI, service: Service) -> None:
    def addressed(request: Request) -> Project:
        project, named = service.current.project, request.path_params
        versions = ("1", project.config.version)
        if named["name"] != project.name or named.get("version", "1") not in versions:
            raise HTTPException(
                404, f'This server has only the model "{project.name}", as version 1.'
            )
        return project

    @app.get("/v2")
    async def server_metadata() -> Response:
        return _json({"name": "gpux-tui", "version": VERSION, "extensions": ["binary_tensor_data"]})

    @app.get("/v2/health/live")
    async def server_live() -> Response:
        return _json({"live": True})

    @app.get("/v2/health/ready")
    async def server_ready() -> Response:
        """The port opens only after warm-up."""
        ready = service.current.ready
        return _json({"ready": ready}, 200 if ready else 503)

    async def infer(request: Request) -> Response:
        addressed(request)
        return await respond(service, partial(answer_tensors, read_protocol), request)

    async def model_ready(request: Request) -> Response:
        name, ready = addressed(request).name, service.current.ready
        return _json({"name": name, "ready": ready}, 200 if ready else 503)

    async def model_config(request: Request) -> Response:
        # At 0, shapes include the batch axis, as the metadata's do.
        return _json(
            {"name": addressed(request).name, "platform": "onnxruntime_onnx", "max_batch_size": 0}
        )

    async def metadata(request: Request) -> Response:
        return _json(model_metadata(addressed(request)))

    for path in _MODEL_PATHS:  # the longer first, since a name may hold slashes
        app.post(f"{path}/infer")(infer)
        app.get(f"{path}/ready")(model_ready)
        app.get(f"{path}/config")(model_config)
        app.get(path)(metadata)


def _add_model_list(app: FastAPI, service: Service) -> None:
    started = int(time.time())

    @app.get("/v1/models")
    async def models() -> Response:
        project = service.current.project
        model = {"id": project.name, "object": "model", "created": started, "owned_by": "gpux"}
        ours = {"route": service.current.route, "reads_text": reads_text(project)}
        return _json({"object": "list", "data": [model | ours]})


def make_app(service: Service, token: str | None = None) -> FastAPI:
    class App(FastAPI):
        def openapi(self) -> dict[str, Any]:
            """Made anew each time, since the model may have been swapped."""
            return openapi_document(service.current.task, self.routes)

    app = App(lifespan=lambda _: service.serving())
    _add_answering_routes(app, service)
    _add_gpux_routes(app, service)
    _add_protocol_routes(app, service)
    _add_model_list(app, service)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _error(service, request.scope["path"], error)

    app.add_middleware(service.uploads.around)
    app.add_middleware(_guarded, service, Access(service.host, token))
    app.add_middleware(service.log.around)
    return app
