"""Generated inputs that the model really takes.

A model may declare a dimension dynamic and still fail at most sizes. Where the usual size fails,
others are tried on CPU, always in the same order. A size that the user chose is never changed.
"""

import contextlib
import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpux_tui.base.errors import GpuxError, RunError, RunTimeout, WorkerDied
from gpux_tui.base.files import cache_key
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.base.text import format_dims, listing
from gpux_tui.inputs.workloads import Inputs, make_inputs, resize_inputs
from gpux_tui.model.shapes.dimensions import Dims, dynamic_axes, input_shapes
from gpux_tui.model.signature.random_inputs import left_at_zero
from gpux_tui.model.signature.sizing import (
    has_window,
    operand_sizes,
    sizes_that_scale,
    sizes_wanted_by,
)
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.explanations import explained, failed_nodes
from gpux_tui.session.plans import make_plan
from gpux_tui.session.runner import Runner
from gpux_tui.workers.failures import NodeError
from gpux_tui.workers.session import Outputs, Session

# An audio frame, a line of text in an image, then sizes of images, features and recordings.
_LIKELY = (512, 48, 256, 320, 384, 640, 1024, 128, 64, 32, 299, 416, 448, 300, 240, 192, 160, 112)
_LESS_LIKELY = (96, 80, 40, 28, 16, 8, 4, 3, 2, 1, 2048, 3000, 4096, 16000, 48000, 160000)
_LONGEST_AXIS = 4096  # but for a waveform: attention takes memory by its square
_MOST_ELEMENTS = 2**22
_MOST_TRIALS = 400
_MOST_SECONDS = 30.0
_SEARCH_VERSION = 2  # raise it when the search would find other sizes
_CLASH = re.compile(r"broadcast.* (\d+) by (\d+)")


class _Found(Record):
    sizes: Dims  # empty where the usual ones work


def _cache_file(project: Project, inputs: Inputs) -> Path:
    source = project.model.source  # its stamp, since hashing a large model takes as long as a trial
    key = cache_key(_SEARCH_VERSION, source.path, source.version, inputs.dims, inputs.guessed)
    return cache_path("probes", f"sizes-{key}.json")


def _recall(project: Project, inputs: Inputs) -> Dims | None:
    try:
        return read_record(_cache_file(project, inputs), _Found).sizes if inputs.guessed else {}
    except (GpuxError, OSError):
        return None


class _SizeSearch:
    """Changes one dimension at a time, or those of one size together, such as height and width."""

    def __init__(self, project: Project, inputs: Inputs, session: Session, job: Job) -> None:
        self._project, self._inputs, self._session, self._job = project, inputs, session, job
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._tried: list[Dims] = []
        self._clashes: dict[tuple[int, int], set[int]] = {}  # as operand_sizes gives them
        self._most_elements = max(_MOST_ELEMENTS, 4 * sum(map(math.prod, self._shapes({}))))

    def _shapes(self, sizes: Dims) -> list[tuple[int, ...]]:
        shapes = input_shapes(self._project.model.inputs, self._inputs.dims | sizes)
        return [shapes[name] for name in self._inputs.invented]

    def _is_modest(self, sizes: Dims) -> bool:
        shapes = self._shapes(sizes)
        return sum(map(math.prod, shapes)) <= self._most_elements and all(
            new <= max(old, _LONGEST_AXIS) or math.prod(shape) <= 2 * new
            for shape, first in zip(shapes, self._shapes({}), strict=True)
            for new, old in zip(shape, first, strict=True)
        )

    def _failure(self, sizes: Dims) -> RunError | None:
        self._tried.append(sizes)
        left = self._deadline - time.monotonic()
        if left <= 0 or len(self._tried) > _MOST_TRIALS:
            raise RunTimeout("No working input size was found in time.")
        feeds = resize_inputs(self._project, self._inputs, sizes).feeds
        try:
            self._session.run(feeds, min(left, self._project.config.runtime.timeout), self._job)
        except (RunTimeout, WorkerDied):
            raise
        except RunError as error:
            return error
        return None

    def _progress(self, error: RunError) -> float:
        """How far into the model a run came."""
        model = self._project.model
        failed = failed_nodes(error, model)[:1]
        walked = enumerate(model.declared_graph.walk())
        return next((place for place, node in walked if node in failed), -1)

    def _note_clash(self, sizes: Dims, error: RunError) -> list[int]:
        """The two lengths that a node could not broadcast, if that is the error."""
        if not (quoted := _CLASH.search(error.reason if isinstance(error, NodeError) else "")):
            return []
        clash, model = list(map(int, quoted.groups())), self._project.model
        failed = failed_nodes(error, model)
        places = {place for place, node in enumerate(model.declared_graph.walk()) if node in failed}
        for (place, axis), met in operand_sizes(model, self._inputs.dims | sizes).items():
            if place in places and met - {1} == set(clash):
                self._clashes[place, axis] = set(clash)
        return clash

    def _collapses(self, sizes: Dims) -> bool:
        """Whether a clash is gone only because one side has shrunk to 1, which fits any length."""
        met = operand_sizes(self._project.model, self._inputs.dims | sizes) if self._clashes else {}
        return any(
            met.get(where) == {1, length}
            for where, clash in self._clashes.items()
            for length in clash
        )

    def _sizes_to_try(self, start: Dims, error: RunError) -> list[int]:
        # A guessed dimension may have to equal one that is set.
        sizes = [size for size in self._inputs.chosen.values() if size > 1]
        for node in failed_nodes(error, self._project.model)[:8]:
            sizes += sizes_wanted_by(node)
        reason = error.reason if isinstance(error, NodeError) and not has_window(error.op) else ""
        quoted = [size for size in map(int, re.findall(r"\d+", reason)) if size > 4]
        if set(quoted) & set(start.values()):  # as in "cannot broadcast 128 by 77"
            sizes += quoted
        return list(dict.fromkeys([*sizes, *_LIKELY, *_LESS_LIKELY, *quoted]))

    def _moves(self, start: Dims, error: RunError) -> Iterator[Dims]:
        axes = dynamic_axes(self._project.model.inputs)
        batches = {name for port, axis, name in axes if axis == 0 and port.type.shape != (name,)}
        sizes = self._sizes_to_try(start, error)
        clash = self._note_clash(start, error)
        for are_batches in (False, True):  # a first axis is seldom the one at fault
            alike: dict[int, list[str]] = {}
            for name in self._inputs.guessed:
                if (name in batches) == are_batches:
                    alike.setdefault(start[name], []).append(name)
            groups = [[name] for names in alike.values() for name in names][:4]
            implied = [
                (size, group)
                for group in ([*alike.values(), *groups] if clash else ())
                for size in sizes_that_scale(start[group[0]], len(group), clash)
            ]
            for size, group in (*implied, *itertools.product(sizes, [*groups, *alike.values()])):
                move = start | dict.fromkeys(group, size)
                if move not in self._tried and self._is_modest(move):
                    yield move

    def run(self) -> Dims | None:
        """The sizes that have to change, or None if none were found."""
        usual = {name: self._inputs.dims[name] for name in self._inputs.guessed}
        if (error := self._failure(usual)) is None:
            return {}
        self._job.say("Looking for sizes at which the model runs")
        reached, moves = self._progress(error), self._moves(usual, error)
        while move := next(moves, None):
            error = self._failure(move)
            progress = self._progress(error) if error else math.inf
            if progress <= reached or self._collapses(move):
                continue
            if error is None:
                return {name: size for name, size in move.items() if size != usual[name]}
            # One size is right; find the next.
            reached, moves = progress, itertools.chain(self._moves(move, error), moves)
        return None


def _search(project: Project, inputs: Inputs, job: Job) -> Dims:
    """If no size is found, the caller's own run reports what is wrong."""
    with contextlib.suppress(GpuxError):
        plan = make_plan(project, CPU_TARGET, job)
        unpacked = {**plan.spec.entries, "session.disable_prepacking": "1"}
        with plan.with_spec(optimize="none", entries=unpacked).load(job) as session:
            sizes = _SizeSearch(project, inputs, session, job).run()
        if sizes is not None:
            with contextlib.suppress(GpuxError):  # a cache that cannot be written costs only time
                write_record(_cache_file(project, inputs), _Found(sizes=sizes))
            return sizes
    return {}


def _adopt(project: Project, inputs: Inputs, sizes: Dims, job: Job) -> Inputs:
    if not sizes:
        return inputs
    usual = format_dims({name: inputs.dims[name] for name in sizes})
    job.warn(
        f"The model does not run at {usual}, so inputs were generated at {format_dims(sizes)}. "
        "Set the sizes that you use with --dim, or with benchmark.dims in gpux.yml."
    )
    return resize_inputs(project, inputs, sizes)


def working_inputs(
    project: Project, dims: Mapping[str, int], job: Job, typed: str | None = None
) -> Inputs:
    """Inputs at sizes that run on CPU. They are tried once for each model file, and kept."""
    inputs = make_inputs(project, dims, typed, job=job)
    if names := left_at_zero(project.model, {name: inputs.feeds[name] for name in inputs.invented}):
        job.warn(
            f"Only zeros were generated for {listing(names)}, because the model does not show "
            "which values are valid. A real --input would check more of the model."
        )
    sizes = _recall(project, inputs)
    return _adopt(project, inputs, _search(project, inputs, job) if sizes is None else sizes, job)


def run_inputs(runner: Runner, inputs: Inputs, job: Job) -> tuple[Inputs, Outputs, float]:
    """Run inputs on a loaded model, which is loaded on CPU too only if guessed sizes fail.

    Gives the inputs that ran, its outputs and the milliseconds.
    """
    project = runner.project

    def run(inputs: Inputs) -> tuple[Inputs, Outputs, float]:
        with explained(project.model, inputs):
            return inputs, *runner.run(inputs.feeds, job)

    known = _recall(project, inputs)
    try:
        return run(_adopt(project, inputs, known or {}, job))
    except RunError as error:
        if known is not None or isinstance(error, RunTimeout):
            raise
        if not (sizes := _search(project, inputs, job)):
            raise
    return run(_adopt(project, inputs, sizes, job))
