"""The routes that give a task's answer: our own, OpenAI's embeddings and Cohere's rerank."""

import asyncio
import base64
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gpux_tui.base.errors import BadSetting, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.inputs.items import Item
from gpux_tui.serve import paths, task_requests
from gpux_tui.serve.disconnects import while_connected
from gpux_tui.serve.inference.item_lists import ItemList
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.predictions import SMALL_BYTES, call, json_headers, require_working_tokenizer
from gpux_tui.serve.row_requests import read_rows
from gpux_tui.serve.service import Service
from gpux_tui.tasks.catalogue import TaskEntry
from gpux_tui.tasks.score import Scoring
from gpux_tui.tasks.task import AnyTask

_FEW_BYTES = 1024  # A request this small is answered before its client could leave.
# The predictions from this many runs are written sooner on the event loop than in a thread.
_FEW_EXAMPLES = 16
_LITTLE_ENDIAN_FLOAT32 = "<f4"


class TaskRoute(ABC):
    """One request. What `read` finds in it decides how `write` answers."""

    def __init__(self, task: AnyTask, request: Request) -> None:
        self.task = task
        self._request = request

    def _use_prompt(self, name: str | None) -> None:
        try:
            self.task = self.task.with_prompt(name)
        except InputError as error:
            raise BadSetting("prompt_name", str(error).rstrip(".")) from error

    @abstractmethod
    def read(self, body: bytes) -> Sequence[Item]: ...

    @abstractmethod
    def write(self, items: ItemList) -> dict[str, Any]: ...


class PredictionsRoute(TaskRoute):
    """The route of any task that follows no other server's format."""

    _top = 0

    def read(self, body: bytes) -> Sequence[Item]:
        images, form_fields = task_requests.images_in(self.task, body, self._request.headers)
        fields = {**self._request.query_params, **form_fields}
        self.task = task_requests.with_asked_thresholds(self.task, fields)
        items: Sequence[Item] = images
        if not items:
            items, self._top = task_requests.read_items(self.task, body)
        if not self._top:
            self._top = task_requests.read_top(fields.get("top", 0))
        if self._top and not self.task.ranks_classes:
            raise BadSetting("top", f"{self.task.entry.name} ranks no classes, so leave it out")
        return items

    def write(self, items: ItemList) -> dict[str, Any]:
        return {"predictions": [self.task.as_json(each, self._top) for each in items.predictions]}


class RowsRoute(PredictionsRoute):
    """The route of the user's own task, which takes rows with any cells."""

    def read(self, body: bytes) -> Sequence[Item]:
        return read_rows(self.task.project, body, self._request.headers)


class EmbeddingsRoute(TaskRoute):
    _as_base64 = False
    _dimensions: int | None = None

    def read(self, body: bytes) -> Sequence[Item]:
        if images := task_requests.images_in(self.task, body, self._request.headers).images:
            return images
        fields = task_requests.read_embeddings(self.task, body)
        self._as_base64 = fields.encoding_format == "base64"
        self._dimensions = fields.dimensions
        self._use_prompt(fields.prompt_name)
        return fields.input

    def write(self, items: ItemList) -> dict[str, Any]:
        data = []
        for index, prediction in enumerate(items.predictions):
            vector = self.task.as_array(prediction).astype(_LITTLE_ENDIAN_FLOAT32, order="C")
            if self._dimensions not in (None, len(vector)):
                raise BadSetting("dimensions", f"this model's embeddings have {len(vector)} values")
            embedding = base64.b64encode(vector.data).decode() if self._as_base64 else vector
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = {"prompt_tokens": items.token_count, "total_tokens": items.token_count}
        return {"object": "list", "data": data, "model": self.task.project.name, "usage": usage}


class RerankRoute(TaskRoute):
    def read(self, body: bytes) -> Sequence[Item]:
        self._fields = task_requests.read_rerank(body)
        self._use_prompt(self._fields.prompt_name)
        return [(self._fields.query, document) for document in self._fields.documents]

    def write(self, items: ItemList) -> dict[str, Any]:
        scorings: list[Scoring] = items.predictions
        # They are sorted by their logits, since large ones all have a sigmoid of 1.
        order = sorted(range(len(scorings)), key=lambda index: -scorings[index].logit)
        results = []
        for index in order[: self._fields.top_n]:
            result: dict[str, Any] = {"index": index, "relevance_score": scorings[index].relevance}
            if self._fields.return_documents:
                result["document"] = {"text": self._fields.documents[index]}
            results.append(result)
        return {"id": secrets.token_hex(16), "results": results}


def route_class(path: str) -> type[TaskRoute] | None:
    """Return the class that answers a task's route, or None if it gives no predictions."""
    if paths.gives_predictions(path):
        return PredictionsRoute
    return {
        paths.TASK: RowsRoute,
        paths.EMBEDDINGS: EmbeddingsRoute,
        paths.RERANK: RerankRoute,
    }.get(path)


def require_task(predictor: Predictor, wanted: TaskEntry) -> None:
    """Refuse a request to the route of a task that the model does not have."""
    served = predictor.task.entry
    if served is wanted:
        return
    state = f"has the task {served.name}" if served.name else "has no task"
    cause = f"This route is for {wanted.name}, and {predictor.project.name} {state}."
    raise HTTPException(404, f"{cause} Use {predictor.route}.")


async def answer_task(
    entry: TaskEntry,
    route_type: type[TaskRoute],
    service: Service,
    predictor: Predictor,
    request: Request,
    deadline: float,
) -> Response:
    require_task(predictor, entry)
    project = predictor.project
    route = route_type(predictor.task, request)
    warnings: dict[str, None] = {}  # Its keys are a set that keeps their order.
    body = await service.read_body(predictor, request, deadline)

    def read_items() -> Sequence[Item]:
        items = route.read(body)
        task_requests.require_within_limits(project, items)
        return items

    async def decode() -> tuple[AnyTask, Sequence[Item]]:
        items = await call(len(body) < SMALL_BYTES, read_items)
        return route.task, items

    job = Job(on_warning=warnings.setdefault, on_output=service.job.output)
    work = predictor.answer(decode, deadline, job)
    try:
        if len(body) < _FEW_BYTES:
            items = await work
        else:
            items = await while_connected(request.receive, work)
    except InputError:
        await asyncio.to_thread(require_working_tokenizer, project)
        raise

    def write_body() -> bytes:
        return to_json(route.write(items), indent=False)

    is_quick = items.example_count <= _FEW_EXAMPLES and not items.has_slow_steps
    content = await call(is_quick, write_body)
    return Response(content, headers=json_headers(warnings))
