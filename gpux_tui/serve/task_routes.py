"""The routes that give a task's answer: /classify, OpenAI's embeddings and Cohere's rerank."""

import base64
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.generation.completion import BadSetting
from gpux_tui.inputs.items import Item
from gpux_tui.serve import task_requests
from gpux_tui.serve.inference.item_lists import ItemList
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.predictions import SMALL_BYTES, call, json_headers, require_working_tokenizer
from gpux_tui.serve.service import Service, require_task, while_connected
from gpux_tui.tasks.score import Score
from gpux_tui.tasks.task import Task

_FEW_BYTES = 1024  # a request this small is answered before its client could leave
_FEW_ITEMS = 16  # whose answers are quicker written here than in a thread


class TaskRoute(ABC):
    """One request. `write` follows what `read` found in it."""

    task_name: str

    def __init__(self, task: Task, request: Request) -> None:
        self.task = task
        self._project = task.project
        self._request = request

    def _use_prompt(self, name: str | None) -> None:
        try:
            self.task = self.task.with_prompt(name)
        except InputError as error:
            raise BadSetting("prompt_name", str(error).rstrip(".")) from error

    def _images(self, body: bytes) -> list[Item]:
        return task_requests.images_in(self._project, body, self._request.headers)

    @abstractmethod
    def read(self, body: bytes) -> Sequence[Item]: ...

    @abstractmethod
    def write(self, items: ItemList) -> dict[str, Any]: ...


class ClassifyRoute(TaskRoute):
    task_name = "classify"

    def read(self, body: bytes) -> Sequence[Item]:
        images = self._images(body)
        items, top = (images, 0) if images else task_requests.read_classify(self._project, body)
        self._top = top or task_requests.read_top(self._request.query_params.get("top", 0))
        return items

    def write(self, items: ItemList) -> dict[str, Any]:
        return {"predictions": [self.task.prediction(each, self._top) for each in items.answers]}


class Embeddings(TaskRoute):
    task_name = "embed"
    _as_base64 = False
    _dimensions: int | None = None

    def read(self, body: bytes) -> Sequence[Item]:
        if images := self._images(body):
            return images
        asked = task_requests.read_embeddings(self._project, body)
        self._as_base64, self._dimensions = asked.encoding_format == "base64", asked.dimensions
        self._use_prompt(asked.prompt_name)
        return asked.input

    def write(self, items: ItemList) -> dict[str, Any]:
        vectors = [answer["embedding"].astype("<f4", order="C") for answer in items.answers]
        if self._dimensions not in (None, size := len(vectors[0])):
            raise BadSetting("dimensions", f"this model's embeddings have {size} values")
        written = (base64.b64encode(v.data).decode() if self._as_base64 else v for v in vectors)
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(written)]
        usage = {"prompt_tokens": items.tokens, "total_tokens": items.tokens}
        return {"object": "list", "data": data, "model": self._project.name, "usage": usage}


class Rerank(TaskRoute):
    task_name = "score"

    def read(self, body: bytes) -> Sequence[Item]:
        self._asked = asked = task_requests.read_rerank(body)
        self._use_prompt(asked.prompt_name)
        return [(asked.query, document) for document in asked.documents]

    def write(self, items: ItemList) -> dict[str, Any]:
        assert isinstance(self.task, Score)
        answers = items.answers
        # By the logits, since large ones all have a sigmoid of 1.
        order = sorted(range(len(answers)), key=lambda index: -answers[index]["logit"])
        results = []
        for index in order[: self._asked.top_n]:
            result: dict[str, Any] = {"index": index}
            result["relevance_score"] = self.task.relevance(answers[index])
            if self._asked.return_documents:
                result["document"] = {"text": self._asked.documents[index]}
            results.append(result)
        return {"id": secrets.token_hex(16), "results": results}


async def answer_task(
    kind: type[TaskRoute], service: Service, predictor: Predictor, request: Request, deadline: float
) -> Response:
    require_task(predictor, kind.task_name)
    assert predictor.task is not None
    route, project = kind(predictor.task, request), predictor.project
    warnings: dict[str, None] = {}

    def read(plain: bytes) -> Sequence[Item]:
        return task_requests.within_limits(project, route.read(plain))

    async def decode() -> tuple[Task, Sequence[Item]]:
        items = await call(len(body) < SMALL_BYTES, read, body)
        return route.task, items

    body = await service.read_body(predictor, request, deadline)
    work = predictor.answer(decode, deadline, Job(on_warning=warnings.setdefault))
    is_small = len(body) < _FEW_BYTES
    try:
        items = await (work if is_small else while_connected(request.receive, work))
    except InputError:
        await call(False, require_working_tokenizer, project)
        raise
    content = await call(len(items) <= _FEW_ITEMS, lambda: to_json(route.write(items), False))
    return Response(content, headers=json_headers(warnings))
