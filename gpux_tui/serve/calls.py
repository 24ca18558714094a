"""Requests as a client would send them: made from a project's data, and written for curl."""

import itertools
import mimetypes
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError, explain
from gpux_tui.base.files import cache_key, read_bounded, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.base.text import plural
from gpux_tui.datasets.dataset import DataRequest, Row
from gpux_tui.generation.passages import example_sentences
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES, INPUT_SUFFIXES
from gpux_tui.inputs.items import Item, encode_items, with_text_read
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.inputs.text.tokenizing import Text
from gpux_tui.outputs.summaries import json_ready
from gpux_tui.project.project import Project
from gpux_tui.serve import paths
from gpux_tui.serve.events import TOKEN_VARIABLE
from gpux_tui.serve.inference.held_files import with_usable_input
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask

JSON = "application/json"
SAMPLED_ROWS = 5000
NEW_TOKENS = 32  # that a language model is asked for
_MOST_BYTES = 256 * 2**20  # of all bodies
_INLINE_BODY_BYTES = 300


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    content_type: str = JSON
    file: Path | None = None  # that holds the body


Maker = tuple[str, Callable[[], list[Call]]]  # a row's place, and what makes its calls


@dataclass(frozen=True)
class CallSample:
    calls: list[Call]
    description: str


def json_call(path: str, values: Any) -> Call:
    return Call(path, to_json(json_ready(values), indent=False))


def file_call(path: str, file: Path) -> Call:
    kind = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    return Call(path, read_bounded(file, limits.JSON_BYTES), kind, file)


def text_calls(path: str, text: Text, model: str | None) -> list[Call]:
    """In the form of the route that `path` ends in. A pair is embedded as two requests."""
    first, *second = texts = [text] if isinstance(text, str) else text
    named = {"model": model} if model else {}
    if path.endswith("/embeddings"):  # in base64, as OpenAI's clients ask
        return [json_call(path, {**named, "input": t, "encoding_format": "base64"}) for t in texts]
    if path.endswith(paths.RERANK):
        return [json_call(path, {**named, "query": first, "documents": second or [first]})]
    if path.endswith("/completions"):
        messages = [{"role": "user", "content": first}]
        asked = {"messages": messages} if path.endswith("/chat/completions") else {"prompt": first}
        return [json_call(path, {**named, **asked, "max_tokens": NEW_TOKENS})]
    return [json_call(path, dict(zip(("text", "text_pair"), texts, strict=False)))]


def gathered(calls: Iterable[Call], source: str, job: Job) -> CallSample:
    """As many as there is room for. `source` completes "12 requests made from"."""
    kept, size = [], 0
    for call in calls:
        job.say(f"Reading {source}")
        kept.append(call)
        if (size := size + len(call.body)) > _MOST_BYTES:
            break
    return CallSample(kept, f"{plural(len(kept), 'request')} made from {source}")


def built_in_sample(route: str, model: str | None, job: Job) -> CallSample:
    sentences = example_sentences()
    texts = itertools.pairwise(sentences) if route.endswith(paths.RERANK) else sentences
    calls = (call for text in texts for call in text_calls(route, text, model))
    return gathered(calls, "sentences of the built-in text", job)


def good_rows(makers: Iterable[Maker], job: Job) -> Iterator[Call]:
    problem, has_any = None, False
    for place, make in makers:
        try:
            yield from make()
            has_any = True
        except (GpuxError, OSError) as error:
            problem = problem or f"{place}: {explain(error)}"
    if not has_any:
        raise InputError(f"No row can be sent. {problem or 'The file has none.'}")
    if problem:
        job.warn(f"Bad rows are left out, such as {problem}")


def _takes_image_files(task: AnyTask, route: str) -> bool:
    return "image" in task.columns and (paths.gives_predictions(route) or route == paths.EMBEDDINGS)


def _item_calls(task: AnyTask, item: Item) -> list[Call]:
    """Make calls for the task's route if that takes such an item, and else for /predict."""
    route = task.route()
    item = with_text_read(item)
    if isinstance(item, str | tuple):
        lacks_pair = route == paths.RERANK and isinstance(item, str)
        return text_calls(paths.PREDICT if lacks_pair else route, item, None)
    # This also raises the error of a bad row.
    [example] = encode_items(task.project, [item], Job())
    if (
        isinstance(item, Path)
        and item.suffix.lower() in IMAGE_SUFFIXES
        and _takes_image_files(task, route)
    ):
        return [file_call(route, item)]
    return [json_call(route if paths.gives_predictions(route) else paths.PREDICT, example.feeds)]


def _row_calls(task: AnyTask, row: Row) -> list[Call]:
    if row.item is None:
        raise InputError(str(row.problem))
    return _item_calls(task, row.item)


def _configured_data(task: AnyTask) -> str | None:
    """Return the config's data of items, if it is there. A deployed project may lack its data."""
    config = task.project.config
    names = [config.benchmark.data]
    # Without a metric of rows, the evaluation data is running text and holds no requests.
    if task.metrics:
        names.append(config.evaluation.data)
    for name in filter(None, names):
        if task.project.path(name).exists():
            return str(task.project.path(name))
    return None


def _configured_input(task: AnyTask, job: Job) -> CallSample:
    # The server itself warns of an input that cannot be used.
    project = with_usable_input(task.project, Job())
    written = project.config.benchmark.input
    if written and not task.entry.workload_sizes:
        return gathered(_item_calls(task, project.path(written)), written, job)
    if reads_text(project):
        return built_in_sample(task.route(), None, job)
    feeds = working_inputs(project, {}, job).feeds
    return gathered(_item_calls(task, feeds), "generated inputs", job)


def project_sample(project: Project, request: DataRequest, job: Job) -> CallSample:
    """Make calls from the data that is asked for, else from the config's data or input."""
    task = task_of(project)
    data = request.data or _configured_data(task)
    if not data:
        return _configured_input(task, job)
    path = project.find_file(data)
    if path.is_file() and path.suffix.lower() in {*INPUT_SUFFIXES} - {".txt"}:
        return gathered(_item_calls(task, path), path.name, job)
    dataset = task.open_data(replace(request, data=data, limit=request.limit or SAMPLED_ROWS), job)
    makers = ((row.place, partial(_row_calls, task, row)) for row in dataset.rows())
    return gathered(good_rows(makers, job), path.name, job)


def example_call(project: Project, job: Job) -> Call:
    """One that a person would type."""
    task = task_of(project)
    route = task.route()
    if reads_text(project):
        call = text_calls(route, task.example_item, None)[0]
        values = orjson.loads(call.body)
        values.pop("encoding_format", None)
        return json_call(route, values)
    if _takes_image_files(task, route):
        images = (f for f in sorted(project.folder.iterdir()) if f.suffix.lower() in IMAGE_SUFFIXES)
        return Call(route, b"", "image/*", next(images, Path("photo.jpg")))
    return _configured_input(task, job).calls[0]


def curl_line(url: str, call: Call) -> str:
    """A body that is too long to type goes into a file in the cache."""
    address = shlex.quote(url.removeprefix("http://").replace("127.0.0.1", "localhost") + call.path)
    has_token = bool(os.environ.get(TOKEN_VARIABLE))
    start = f"curl {address}" + f' -H "Authorization: Bearer ${TOKEN_VARIABLE}"' * has_token
    if file := call.file:
        near = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
        return f"{start} --data-binary {shlex.quote(f'@{near}')}"
    data = call.body.decode()
    if len(call.body) > _INLINE_BODY_BYTES or not data.isprintable():
        write_atomically(path := cache_path("requests", f"{cache_key(data)[:8]}.json"), call.body)
        data = f"@{path}"
    return f"{start} --json {shlex.quote(data)}"


def example_line(project: Project, url: str, job: Job) -> str:
    try:
        return curl_line(url, example_call(project, job))
    except (GpuxError, OSError) as error:
        return f"No example request: {explain(error)}"
