"""A sample of requests to a project's server, made from its data or its input."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpux_tui.base.errors import GpuxError, InputError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import without_part
from gpux_tui.base.text import plural
from gpux_tui.datasets.dataset import DataRequest, Row, has_several_rows, holds_rows
from gpux_tui.generation.passages import example_sentences
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES, INPUT_SUFFIXES
from gpux_tui.inputs.items import EmbeddedFile, Item, encode_items, with_text_read
from gpux_tui.inputs.kinds import holds_tensors
from gpux_tui.inputs.rows import RowItem
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.project.project import Project
from gpux_tui.serve import paths
from gpux_tui.serve.audio_calls import (
    GENERATED_RECORDING,
    audio_call,
    generated_audio_call,
    is_audio_file,
)
from gpux_tui.serve.calls import Call, file_call, image_call, json_call, text_calls
from gpux_tui.serve.inference.held_files import with_usable_input
from gpux_tui.serve.row_requests import row_call
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask, TaskError

SAMPLED_ROWS = 5000
_MAX_SAMPLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class CallSample:
    calls: list[Call]
    description: str


class LazyRow(NamedTuple):
    """A row of data whose calls are made only when they are needed, which may fail."""

    where: str  # A message names the row by this, such as "data.csv, line 3".
    make_calls: Callable[[], list[Call]]


def collect_sample(calls: Iterable[Call], source: str, job: Job) -> CallSample:
    """Keep as many calls as there is room for. `source` completes "12 requests made from"."""
    kept = []
    total_bytes = 0
    for call in calls:
        job.say(f"Reading {source}")
        kept.append(call)
        total_bytes += len(call.body)
        if total_bytes > _MAX_SAMPLE_BYTES:
            break
    return CallSample(kept, f"{plural(len(kept), 'request')} made from {source}")


def built_in_sample(route: str, model: str | None, job: Job) -> CallSample:
    sentences = example_sentences()
    texts = itertools.pairwise(sentences) if route.endswith(paths.RERANK) else sentences
    calls: list[Call] = []
    for text in texts:
        calls += text_calls(route, text, model)
    return collect_sample(calls, "sentences of the built-in text", job)


def calls_of_good_rows(rows: Iterable[LazyRow], job: Job) -> Iterator[Call]:
    """Yield the calls of each row. Warn of the first bad row, and raise an error if all are bad."""
    first_problem = None
    has_good_row = False
    for row in rows:
        try:
            calls = row.make_calls()
        except TaskError:
            raise
        except (GpuxError, OSError) as error:
            first_problem = first_problem or f"{row.where}: " + explain(error)
            continue
        has_good_row = True
        yield from calls
    if not has_good_row:
        raise InputError("No row can be sent. " + (first_problem or "The file has none."))
    if first_problem:
        job.warn("Bad rows are left out, such as " + first_problem)


def is_image_file(item: Item) -> bool:
    return isinstance(item, Path) and item.suffix.lower() in IMAGE_SUFFIXES


def takes_image_files(task: AnyTask, route: str) -> bool:
    return "image" in task.columns and (paths.gives_predictions(route) or route == paths.EMBEDDINGS)


def _item_calls(task: AnyTask, item: Item) -> list[Call]:
    """Make calls for the task's route if that takes such an item, and else for /predict."""
    route = task.route()
    if isinstance(item, Path) and route == paths.TASK:
        # A file of tensors is no row, and goes to /predict.
        with suppress(GpuxError):
            return _item_calls(task, task.typed_items(f"@{item}", Job())[0])
    if isinstance(item, RowItem):
        task.preprocess(item, Job())  # This raises the error of a bad row.
        return [row_call(item)]
    is_tensors = isinstance(item, Path) and holds_tensors(item)
    if route == paths.TRANSCRIPTIONS and isinstance(item, Path | EmbeddedFile) and not is_tensors:
        return [audio_call(route, item)]
    item = with_text_read(task.project, item)
    if isinstance(item, str | tuple):
        lacks_pair = route == paths.RERANK and isinstance(item, str)
        return text_calls(paths.PREDICT if lacks_pair else route, item)
    # This also raises the error of a bad row.
    [example] = encode_items(task.project, [item], Job())
    if isinstance(item, Path) and is_image_file(item) and takes_image_files(task, route):
        return [file_call(route, item)]
    if isinstance(item, EmbeddedFile) and takes_image_files(task, route):
        return [image_call(route, item)]
    if paths.gives_predictions(route):
        return [json_call(route, example.feeds)]
    return [json_call(paths.PREDICT, example.feeds)]


def _row_calls(task: AnyTask, row: Row) -> list[Call]:
    if row.item is None:
        raise InputError(str(row.problem))
    return _item_calls(task, row.item)


def _configured_data(task: AnyTask) -> str | None:
    """Return the path of the config's data, if it is there. A deployed project may lack it."""
    for name in task.request_data():
        path = task.project.path(name)
        if without_part(path).exists():
            return str(path)
    return None


def sample_without_data(project: Project, job: Job) -> CallSample:
    """Make calls from the config's input, else from the built-in text or generated inputs."""
    # The server itself warns of an input that cannot be used.
    project = with_usable_input(project, Job())
    task = task_of(project)
    if name := task.request_input():
        return collect_sample(_item_calls(task, project.path(name)), name, job)
    if reads_text(project):
        return built_in_sample(task.route(), None, job)
    if task.route() == paths.TRANSCRIPTIONS:
        return collect_sample([generated_audio_call(task.route())], GENERATED_RECORDING, job)
    feeds = working_inputs(project, {}, job).feeds
    return collect_sample(_item_calls(task, feeds), "generated inputs", job)


def _holds_one_input(project: Project, path: Path) -> bool:
    # As data, a .txt file has a text on each line.
    suffix = path.suffix.lower()
    if path.is_file() and is_audio_file(path):
        return True
    if not path.is_file() or suffix not in INPUT_SUFFIXES or suffix == ".txt":
        return False
    if suffix == ".npz" and has_several_rows(project, path):
        return False
    return not holds_rows(project, path)


def project_sample(project: Project, request: DataRequest, job: Job) -> CallSample:
    """Make calls from the data that is asked for, else from the config's data or input."""
    task = task_of(project)
    data = request.data or _configured_data(task)
    if not data:
        return sample_without_data(project, job)
    path = project.find_file(data)
    if _holds_one_input(project, path):
        return collect_sample(_item_calls(task, path), path.name, job)
    dataset = task.open_data(replace(request, data=data, limit=request.limit or SAMPLED_ROWS), job)
    rows = (LazyRow(row.place, partial(_row_calls, task, row)) for row in dataset.rows())
    return collect_sample(calls_of_good_rows(rows, job), path.name, job)
