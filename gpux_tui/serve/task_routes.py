"""The routes that give a task's answer: our own, OpenAI's embeddings and Cohere's rerank."""

import base64
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from gpux_tui.base.errors import BadSetting, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.inputs.items import Item
from gpux_tui.serve import paths, task_requests
from gpux_tui.serve.inference.item_lists import ItemList
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.predictions import SMALL_BYTES, call, json_headers, require_working_tokenizer
from gpux_tui.serve.service import Service, require_task, while_connected
from gpux_tui.tasks.catalogue import TaskEntry
from gpux_tui.tasks.score import Scoring
from gpux_tui.tasks.task import AnyTask

_FEW_BYTES = 1024  # a request this small is answered before its client could leave
_FEW_ITEMS = 16  # whose answers are quicker written here than in a thread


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

    def _images(self, body: bytes) -> list[Item]:
        return task_requests.images_in(self.task, body, self._request.headers)

    @abstractmethod
    def read(self, body: bytes) -> Sequence[Item]: ...

    @abstractmethod
    def write(self, items: ItemList) -> dict[str, Any]: ...


class PredictionsRoute(TaskRoute):
    """The route of any task that follows no other server's format."""

    _top = 0

    def read(self, body: bytes) -> Sequence[Item]:
        items: Sequence[Item] = self._images(body)
        if not items:
            items, self._top = task_requests.read_items(self.task, body)
        self._top = self._top or task_requests.read_top(self._request.query_params.get("top", 0))
        if self._top and not self.task.ranks_classes:
            raise BadSetting("top", f"{self.task.entry.name} ranks no classes, so leave it out")
        return items

    def write(self, items: ItemList) -> dict[str, Any]:
        return {"predictions": [self.task.as_json(each, self._top) for each in items.predictions]}


class EmbeddingsRoute(TaskRoute):
    _as_base64 = False
    _dimensions: int | None = None

    def read(self, body: bytes) -> Sequence[Item]:
        if images := self._images(body):
            return images
        request = task_requests.read_embeddings(self.task, body)
        self._as_base64 = request.encoding_format == "base64"
        self._dimensions = request.dimensions
        self._use_prompt(request.prompt_name)
        return request.input

    def write(self, items: ItemList) -> dict[str, Any]:
        data = []
        for index, prediction in enumerate(items.predictions):
            vector = self.task.as_array(prediction).astype("<f4", order="C")
            if self._dimensions not in (None, len(vector)):
                raise BadSetting("dimensions", f"this model's embeddings have {len(vector)} values")
            embedding = base64.b64encode(vector.data).decode() if self._as_base64 else vector
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = {"prompt_tokens": items.token_count, "total_tokens": items.token_count}
        return {"object": "list", "data": data, "model": self.task.project.name, "usage": usage}


class RerankRoute(TaskRoute):
    def read(self, body: bytes) -> Sequence[Item]:
        self._asked = task_requests.read_rerank(body)
        self._use_prompt(self._asked.prompt_name)
        return [(self._asked.query, document) for document in self._asked.documents]

    def write(self, items: ItemList) -> dict[str, Any]:
        scorings: list[Scoring] = items.predictions
        # They are sorted by their logits, since large ones all have a sigmoid of 1.
        order = sorted(range(len(scorings)), key=lambda index: -scorings[index].logit)
        results = []
        for index in order[: self._asked.top_n]:
            result: dict[str, Any] = {"index": index, "relevance_score": scorings[index].relevance}
            if self._asked.return_documents:
                result["document"] = {"text": self._asked.documents[index]}
            results.append(result)
        return {"id": secrets.token_hex(16), "results": results}


def route_class(path: str) -> type[TaskRoute] | None:
    """Return the class that answers a task's route, or None if it gives no predictions."""
    if paths.gives_predictions(path):
        return PredictionsRoute
    return {paths.EMBEDDINGS: EmbeddingsRoute, paths.RERANK: RerankRoute}.get(path)


async def answer_task(
    entry: TaskEntry,
    route_class: type[TaskRoute],
    service: Service,
    predictor: Predictor,
    request: Request,
    deadline: float,
) -> Response:
    require_task(predictor, entry)
    project = predictor.project
    route = route_class(predictor.task, request)
    warnings: dict[str, None] = {}  # Its keys are a set that keeps their order.
    body = await service.read_body(predictor, request, deadline)

    def read_items() -> Sequence[Item]:
        return task_requests.within_limits(project, route.read(body))

    async def decode() -> tuple[AnyTask, Sequence[Item]]:
        items = await call(len(body) < SMALL_BYTES, read_items)
        return route.task, items

    work = predictor.answer(decode, deadline, Job(on_warning=warnings.setdefault))
    try:
        if len(body) < _FEW_BYTES:
            items = await work
        else:
            items = await while_connected(request.receive, work)
    except InputError:
        await call(False, require_working_tokenizer, project)
        raise
    content = await call(len(items) <= _FEW_ITEMS, lambda: to_json(route.write(items), False))
    return Response(content, headers=json_headers(warnings))
