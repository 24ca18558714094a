"""The web application, with the routes of GPUX, of the tasks and of the Open Inference Protocol."""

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
from gpux_tui.serve.completions import answer_completion
from gpux_tui.serve.exchange import ExchangeRoute
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.openapi import openapi_document
from gpux_tui.serve.predictions import Answering, answer_tensors, read_plain, read_protocol, respond
from gpux_tui.serve.protocol import model_metadata
from gpux_tui.serve.service import Service
from gpux_tui.serve.transcriptions import answer_transcription
from gpux_tui.session.info import provider_info
from gpux_tui.tasks.catalogue import ALL_TASKS

# The longer path comes first, since a model's name may hold slashes.
_MODEL_PATHS = ("/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}")


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(to_json(content, indent=False), status, headers, "application/json")


def _error_response(service: Service, path: str, error: HTTPException) -> Response:
    """Return the error in the format that the clients of this path expect."""
    message = service.redactor.text(error.detail)
    if path.startswith("/v1/"):
        body = openai_error(error.status_code, message, error.__cause__)
    elif path.startswith("/v2"):
        body = {"error": message}
    else:
        body = {"detail": message}
    return _json(body, error.status_code, error.headers)


def _with_access_check(app: ASGIApp, service: Service, access: Access) -> ASGIApp:
    async def checked_app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                access.check(scope, service.current.serving.allowed_hosts)
            except HTTPException as refusal:
                response = _error_response(service, scope["path"], refusal)
                await response(scope, receive, send)
                return
        await app(scope, receive, send)

    return checked_app


def _add_answering_routes(app: FastAPI, service: Service) -> None:
    """Add the routes that run the model. They are plain ones, which skip FastAPI's parsing."""
    answers: dict[str, Answering] = {paths.PREDICT: partial(answer_tensors, read_plain)}
    for entry in ALL_TASKS:
        if route_class := task_routes.route_class(entry.route):
            answers[entry.route] = partial(task_routes.answer_task, entry, route_class)
    # Cohere's clients put a version before the path.
    for version in ("/v1", "/v2"):
        answers[version + paths.RERANK] = answers[paths.RERANK]
    for path, answer in answers.items():
        app.add_route(path, partial(respond, service, answer), ["POST"])
    exchanges = {
        paths.CHAT: ExchangeRoute(service, partial(answer_completion, True)),
        paths.COMPLETIONS: ExchangeRoute(service, partial(answer_completion, False)),
        paths.TRANSCRIPTIONS: ExchangeRoute(service, answer_transcription),
    }
    for path, route in exchanges.items():
        app.router.routes.append(Route(path, route, methods=["POST"]))


def _predictor_state(predictor: Predictor) -> dict[str, Any]:
    conversations = predictor.conversations
    return {
        "provider": provider_info(predictor.runners[0].plan),
        "available_providers": predictor.available_providers,
        "sessions": len(predictor.runners),
        "streams": predictor.streams,
        "batch_size": predictor.batching.max_rows,
        "pads": bool(predictor.batching.padding),
        "problem": predictor.problem,
        "generations": conversations.running if conversations else None,
        "cache_bytes": conversations.cache_bytes if conversations else None,
    }


def _is_prometheus_scrape(request: Request) -> bool:
    accepted = request.headers.get("accept", "")
    return ("openmetrics" in accepted or "text/plain" in accepted) and "json" not in accepted


def _add_gpux_routes(app: FastAPI, service: Service) -> None:
    @app.get("/health")
    async def health() -> Response:
        """Say whether a worker is ready. This route needs no token."""
        # Anyone may ask, so the reason, which may name files, is left to the log.
        name = service.current.project.name
        if service.current.ready:
            return _json({"status": "healthy", "model": name})
        return _json({"status": "unhealthy", "model": name}, 503)

    @app.get("/info")
    async def info() -> Response:
        # Both are taken now, since a reload may replace them while the thread runs.
        predictor = service.current
        redactor = service.redactor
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
        """List the latest requests whose numbers are above `after`."""
        return _json({"requests": [entry._asdict() for entry in service.log.after(after)]})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Give the metrics as JSON, or in Prometheus's format if the client asks for that."""
        if _is_prometheus_scrape(request):
            return await prometheus_metrics(request)
        state = service.redactor.values(_predictor_state(service.current))
        return _json(state | service.metrics.as_json())


def _add_protocol_routes(app: FastAPI, service: Service) -> None:
    def require_model(request: Request) -> Project:
        """Return the project, or refuse a request whose path names another model or version."""
        project = service.current.project
        name = request.path_params["name"]
        version = request.path_params.get("version", "1")
        if name != project.name or version not in ("1", project.config.version):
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
        """Say whether a worker is ready. The port opens only after the warm-up."""
        ready = service.current.ready
        return _json({"ready": ready}, 200 if ready else 503)

    async def infer(request: Request) -> Response:
        require_model(request)
        return await respond(service, partial(answer_tensors, read_protocol), request)

    async def model_ready(request: Request) -> Response:
        name = require_model(request).name
        ready = service.current.ready
        return _json({"name": name, "ready": ready}, 200 if ready else 503)

    async def model_config(request: Request) -> Response:
        name = require_model(request).name
        # A batch size of 0 means that shapes include the batch axis, as those in the metadata do.
        return _json({"name": name, "platform": "onnxruntime_onnx", "max_batch_size": 0})

    async def metadata(request: Request) -> Response:
        return _json(model_metadata(require_model(request)))

    for path in _MODEL_PATHS:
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
        extensions = {"route": service.current.route, "reads_text": reads_text(project)}
        return _json({"object": "list", "data": [model | extensions]})


def make_app(service: Service, token: str | None = None) -> FastAPI:
    class App(FastAPI):
        def openapi(self) -> dict[str, Any]:
            """Make the document anew each time, since the model may have been reloaded."""
            return openapi_document(service.current.task, self.routes)

    app = App(lifespan=lambda _: service.serving())
    _add_answering_routes(app, service)
    _add_gpux_routes(app, service)
    _add_protocol_routes(app, service)
    _add_model_list(app, service)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _error_response(service, request.scope["path"], error)

    # A request passes through these from the last to the first.
    app.add_middleware(service.uploads.around)
    app.add_middleware(_with_access_check, service, Access(service.host, token))
    app.add_middleware(service.log.around)
    return app
