"""The search for sizes of dynamic dimensions at which a model runs.

It changes one dimension at a time, or all those of one size together, such as height and width.
A change is kept if the run then fails later in the graph than before.
"""

import itertools
import math
import re
import time
from collections.abc import Iterator

from gpux_tui.base.errors import RunError, RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import Inputs, resize_inputs
from gpux_tui.model.shapes.dimensions import Dims, dynamic_axes, input_shapes
from gpux_tui.model.signature.sizing import (
    has_window,
    operand_sizes,
    sizes_that_scale,
    sizes_wanted_by,
)
from gpux_tui.project.project import Project
from gpux_tui.session.explanations import failed_nodes
from gpux_tui.workers.failures import NodeError
from gpux_tui.workers.session import Session

SEARCH_VERSION = 2  # Raise this when the search would find other sizes, since they are cached.

# These are an audio frame, a line of text in an image, and sizes of images, features and sounds.
_LIKELY = (512, 48, 256, 320, 384, 640, 1024, 128, 64, 32, 299, 416, 448, 300, 240, 192, 160, 112)
_LESS_LIKELY = (96, 80, 40, 28, 16, 8, 4, 3, 2, 1, 2048, 3000, 4096, 16000, 48000, 160000)
# Attention takes memory by the square of a length, so only a waveform may be longer than this.
_MAX_AXIS_LENGTH = 4096
_MAX_WAVEFORM_CHANNELS = 2
# The inputs may have this many elements, or so many times those that they have at first.
_MAX_ELEMENTS = 2**22
_MAX_GROWTH = 4
_MAX_TRIALS = 400
_MAX_SECONDS = 30.0
_MAX_SUSPECTED_NODES = 8
_MAX_SINGLE_DIMS = 4  # So many dimensions are also changed alone.
_MIN_QUOTED_SIZE = 5  # A smaller number in an error is more likely a rank or an axis.
_BROADCAST_ERROR = re.compile(r"broadcast.* (\d+) by (\d+)")


def _clashing_lengths(error: RunError) -> list[int]:
    """Return the two lengths that a node could not broadcast, if that is the error."""
    if not isinstance(error, NodeError):
        return []
    match = _BROADCAST_ERROR.search(error.reason)
    return [int(length) for length in match.groups()] if match else []


def _quoted_sizes(error: RunError) -> list[int]:
    """Return the numbers in a node's error that may be sizes of the inputs."""
    if not isinstance(error, NodeError) or has_window(error.op):
        return []
    numbers = [int(digits) for digits in re.findall(r"\d+", error.reason)]
    return [number for number in numbers if number >= _MIN_QUOTED_SIZE]


def _group_by_size(names: list[str], sizes: Dims) -> list[list[str]]:
    groups: dict[int, list[str]] = {}
    for name in names:
        groups.setdefault(sizes[name], []).append(name)
    return list(groups.values())


class SizeSearch:
    """Tries other sizes for the guessed dimensions of some inputs, always in the same order."""

    def __init__(self, project: Project, inputs: Inputs, session: Session, job: Job) -> None:
        self._project = project
        self._model = project.model
        self._inputs = inputs
        self._session = session
        self._job = job
        self._deadline = time.monotonic() + _MAX_SECONDS
        self._tried: list[Dims] = []
        # This has the lengths that failed to broadcast, by the node's index and the axis.
        self._clashes: dict[tuple[int, int], set[int]] = {}
        self._first_shapes = self._generated_shapes({})
        first_elements = sum(math.prod(shape) for shape in self._first_shapes)
        self._max_elements = max(_MAX_ELEMENTS, _MAX_GROWTH * first_elements)

    def run(self) -> Dims | None:
        """Return the sizes that have to change, or None if no working ones were found."""
        usual = {name: self._inputs.dims[name] for name in self._inputs.guessed}
        error = self._try(usual)
        if error is None:
            return {}
        self._job.say("Looking for sizes at which the model runs")
        best_progress = self._progress(error)
        candidates = self._candidates(usual, error)
        while sizes := next(candidates, None):
            error = self._try(sizes)
            progress = self._progress(error) if error else math.inf
            if progress <= best_progress or self._hides_clash(sizes):
                continue
            if error is None:
                return {name: size for name, size in sizes.items() if size != usual[name]}
            # One size is now right, so the search goes on from here first.
            best_progress = progress
            candidates = itertools.chain(self._candidates(sizes, error), candidates)
        return None

    def _try(self, sizes: Dims) -> RunError | None:
        """Run the model at these sizes, and return its error if it fails."""
        self._tried.append(sizes)
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0 or len(self._tried) > _MAX_TRIALS:
            raise RunTimeout("No working input size was found in time.")
        feeds = resize_inputs(self._project, self._inputs, sizes).feeds
        timeout = min(seconds_left, self._project.config.runtime.timeout)
        try:
            self._session.run(feeds, timeout, self._job)
        except (RunTimeout, WorkerDied):
            raise
        except RunError as error:
            return error
        return None

    def _progress(self, error: RunError) -> float:
        """Return the index of the node that failed, or -1 if that is not known."""
        failed = failed_nodes(error, self._model)[:1]
        for index, node in enumerate(self._model.declared_graph.walk()):
            if node in failed:
                return index
        return -1

    # Lengths that fail to broadcast

    def _record_clash(self, sizes: Dims, error: RunError, lengths: set[int]) -> None:
        failed = failed_nodes(error, self._model)
        nodes = self._model.declared_graph.walk()
        failed_indices = {index for index, node in enumerate(nodes) if node in failed}
        operands = operand_sizes(self._model, self._inputs.dims | sizes)
        for (index, axis), operand_lengths in operands.items():
            if index in failed_indices and operand_lengths - {1} == lengths:
                self._clashes[index, axis] = lengths

    def _hides_clash(self, sizes: Dims) -> bool:
        """Return whether a clash is gone only because one side shrank to 1, which always fits."""
        if not self._clashes:
            return False
        operands = operand_sizes(self._model, self._inputs.dims | sizes)
        for location, lengths in self._clashes.items():
            if any(operands.get(location) == {1, length} for length in lengths):
                return True
        return False

    # The sizes to try

    def _generated_shapes(self, sizes: Dims) -> list[tuple[int, ...]]:
        shapes = input_shapes(self._model.inputs, self._inputs.dims | sizes)
        return [shapes[name] for name in self._inputs.invented]

    def _is_affordable(self, sizes: Dims) -> bool:
        shapes = self._generated_shapes(sizes)
        if sum(math.prod(shape) for shape in shapes) > self._max_elements:
            return False
        for shape, first_shape in zip(shapes, self._first_shapes, strict=True):
            for length, first_length in zip(shape, first_shape, strict=True):
                is_waveform = math.prod(shape) <= _MAX_WAVEFORM_CHANNELS * length
                if length > max(first_length, _MAX_AXIS_LENGTH) and not is_waveform:
                    return False
        return True

    def _likely_sizes(self, start: Dims, error: RunError) -> list[int]:
        """Return the sizes to give a dimension, the likeliest first."""
        # A guessed dimension may have to equal one that is set.
        sizes = [size for size in self._inputs.chosen.values() if size > 1]
        for node in failed_nodes(error, self._model)[:_MAX_SUSPECTED_NODES]:
            sizes += sizes_wanted_by(node)
        quoted = _quoted_sizes(error)
        # An error such as "cannot broadcast 128 by 77" names a guessed size and the right one.
        if any(size in quoted for size in start.values()):
            sizes += quoted
        return list(dict.fromkeys([*sizes, *_LIKELY, *_LESS_LIKELY, *quoted]))

    def _guessed_dims(self) -> tuple[list[str], list[str]]:
        """Return the guessed dimensions that are not a first axis, and those that are."""
        first_axes = set()
        for port, axis, name in dynamic_axes(self._model.inputs):
            is_vector = port.type.shape == (name,)
            if axis == 0 and not is_vector:
                first_axes.add(name)
        guessed = self._inputs.guessed
        inner = [name for name in guessed if name not in first_axes]
        return inner, [name for name in guessed if name in first_axes]

    def _candidates(self, start: Dims, error: RunError) -> Iterator[Dims]:
        """Yield new sizes that differ from `start`, which gave this error, in one change."""
        likely_sizes = self._likely_sizes(start, error)
        clash = _clashing_lengths(error)
        if clash:
            self._record_clash(start, error, set(clash))
        # A first axis is seldom the one at fault, so those are changed last.
        for names in self._guessed_dims():
            for change in _changes(start, names, likely_sizes, clash):
                sizes = start | change
                if sizes not in self._tried and self._is_affordable(sizes):
                    yield sizes


def _changes(
    start: Dims, names: list[str], likely_sizes: list[int], clash: list[int]
) -> Iterator[Dims]:
    """Yield new sizes for the named dimensions: first those that a clash implies, then the rest."""
    groups = _group_by_size(names, start)
    singles = [[name] for group in groups for name in group][:_MAX_SINGLE_DIMS]
    if clash:
        for group in groups + singles:
            for size in sizes_that_scale(start[group[0]], len(group), clash):
                yield dict.fromkeys(group, size)
    for size in likely_sizes:
        for group in singles + groups:
            yield dict.fromkeys(group, size)
