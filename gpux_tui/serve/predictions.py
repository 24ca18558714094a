"""A prediction over HTTP: from a body to tensors, and from outputs or an error to a response."""

import asyncio
import string
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gpux_tui.base.errors import GpuxError, InputError, Unavailable
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.base.text import shorten
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import complete, from_values
from gpux_tui.inputs.text.feeds import encode_texts, takes_text
from gpux_tui.inputs.text.tokenizer_files import tokenizer_source
from gpux_tui.outputs.summaries import json_ready
from gpux_tui.project.project import Project
from gpux_tui.serve import protocol
from gpux_tui.serve.bodies import read_json
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.request_log import CLIENT_LEFT
from gpux_tui.serve.service import Service
from gpux_tui.workers.session import Outputs

T = TypeVar("T")
# A writer turns outputs into the body and the headers of a response.
Writer = Callable[[Outputs], tuple[bytes, dict[str, str]]]
# A reader turns a body into inputs, and gives the writer for that request's response.
Reader = Callable[[Project, bytes, Request], tuple[Feeds, Writer]]
# This answers a request. Its last argument is the deadline, in the time of `time.monotonic`.
Answering = Callable[[Service, Predictor, Request, float], Awaitable[Response]]

SMALL_BYTES = 2**16  # Less than this is handled sooner on the event loop than in a thread.
_RETRY_HEADERS = {"retry-after": "1"}
_MAX_WARNING_LENGTH = 1000
_UNQUOTED_CHARACTERS = " " + string.punctuation.replace("%", "")


def json_headers(warnings: Collection[str]) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if warnings:
        text = shorten(" ".join(warnings), _MAX_WARNING_LENGTH)
        # A warning may hold a model's own names, and a header takes only plain ASCII.
        headers["gpux-warning"] = quote(text, safe=_UNQUOTED_CHARACTERS)
    return headers


def _write_plain(warnings: list[str], outputs: Outputs) -> tuple[bytes, dict[str, str]]:
    return to_json(json_ready(outputs), indent=False), json_headers(warnings)


def require_working_tokenizer(project: Project) -> None:
    """Raise Unavailable if the tokenizer fails on every text, which is no fault of a request."""
    if not takes_text(project) or not tokenizer_source(project):
        return
    if any(port.name == "text" for port in project.model.inputs):
        return
    try:
        encode_texts(project, ["a"])
    except InputError as error:
        raise Unavailable(error.cause, error.remedy) from error


def read_plain(project: Project, body: bytes, _: Request) -> tuple[Feeds, Writer]:
    """Read a request to /predict. Nothing in it is ever taken for the name of a file."""
    remedy = 'Send JSON like {"x": [[1, 2]]}, with an image as an array of numbers, not as a file.'
    if project.task_entry.labels_boxes:
        remedy += f" For the boxes in a photo, send it to {project.task_entry.route}."
    if project.task_entry.takes_audio:
        remedy = f"For the text in a recording, send it to {project.task_entry.route}."
    values = read_json(body, remedy)
    warnings: list[str] = []
    job = Job(on_warning=warnings.append)
    try:
        feeds = from_values(project, values, job)
    except InputError:
        if isinstance(values, dict) and "text" in values:
            require_working_tokenizer(project)
        raise
    return complete(project, feeds, job), partial(_write_plain, warnings)


def read_protocol(project: Project, body: bytes, request: Request) -> tuple[Feeds, Writer]:
    """Read a request in the Open Inference Protocol."""
    message = protocol.read_request(project, body, request.headers.get(protocol.HEADER))
    return message.feeds, partial(protocol.write_response, project, message)


async def call(is_quick: bool, work: Callable[..., T], *arguments: Any) -> T:
    """Run quick work on the event loop, and any other work in a thread."""
    if is_quick:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)


def _is_small(outputs: Outputs) -> bool:
    # A sequence or a map has no known size, so it counts as large.
    sizes = (getattr(value, "nbytes", SMALL_BYTES) for value in outputs.values())
    return sum(sizes) < SMALL_BYTES


def _http_error(error: Exception, predictor: Predictor) -> HTTPException:
    if isinstance(error, TimeoutError):
        headers = _RETRY_HEADERS if predictor.building else None
        return HTTPException(504, str(error), headers)
    if isinstance(error, Unavailable):
        return HTTPException(503, str(error), _RETRY_HEADERS)
    if isinstance(error, ClientDisconnect):
        return HTTPException(CLIENT_LEFT, str(error))
    return HTTPException(400, str(error))


async def answer_tensors(
    read: Reader, service: Service, predictor: Predictor, request: Request, deadline: float
) -> Response:
    """Answer a request for the model's raw outputs."""
    body = await service.read_body(predictor, request, deadline)
    write: Writer | None = None

    async def decode() -> Feeds:
        nonlocal write
        # A text may have to load a tokenizer, or even download one.
        is_quick = len(body) < SMALL_BYTES and b'"text"' not in body
        feeds, write = await call(is_quick, read, predictor.project, body, request)
        return feeds

    outputs = await predictor.predict(decode, deadline)
    assert write is not None
    content, headers = await call(_is_small(outputs), write, outputs)
    return Response(content, headers=headers)


async def respond(service: Service, answer: Answering, request: Request) -> Response:
    """Answer and count a request, and turn any of the product's errors into an HTTP error."""
    with service.request() as counted:
        predictor = counted.predictor
        deadline = counted.started + predictor.serving.timeout
        try:
            response = await answer(service, predictor, request, deadline)
        except (GpuxError, ClientDisconnect) as error:
            raise _http_error(error, predictor) from error
        counted.status = 200
        return response
