"""A short series of rows that asks as much of a runtime's memory as the whole data does."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import row_shapes, value_count
from gpux_tui.datasets.dataset import Row, spread
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.predict.sampling import runs_of
from gpux_tui.tasks.task import AnyTask

SCANNED_ROWS = 5000
_MAX_SCANNED_VALUES = 2**27
_MAX_RUNS = 48
_MAX_KEPT_VALUES = 2**23
# ONNX Runtime plans a shape's memory in its first run, and takes it as one block in the second.
_RUNS_OF_A_SHAPE = 2


def _feeds_in_order(task: AnyTask, rows: Sequence[Row], job: Job) -> Iterator[Feeds]:
    for row in rows:
        # The timed sample has warned of bad rows.
        for run in runs_of(task, row, [], job):
            yield run.feeds


def shortened(all_feeds: Iterator[Feeds], max_runs: int) -> list[Feeds]:
    """Keep the first runs of each shape, and then only rows that are the largest so far."""
    kept: list[Feeds] = []
    seen: Counter[Hashable] = Counter()
    largest = 0
    for feeds in all_feeds:
        shapes = row_shapes(feeds)
        size = value_count(feeds)
        seen[shapes] += 1
        if seen[shapes] <= _RUNS_OF_A_SHAPE and (len(kept) < max_runs or size >= largest):
            kept.append(feeds)
        largest = max(largest, size)
        if len(kept) > 2 * max_runs:
            # In sorted data every row is the largest so far. The latest of them count most.
            del kept[max_runs]
    return kept


def with_shape_sequence(inputs: Inputs, task: AnyTask, rows: Sequence[Row], job: Job) -> Inputs:
    """Add the rows' sequence of shapes to a sample of them."""
    job.say("Reading the data's shapes")
    usual_size = max(value_count(inputs.feeds), 1)
    row_count = max(min(_MAX_SCANNED_VALUES // usual_size, SCANNED_ROWS), 1)
    scanned = [rows[index] for index in spread(len(rows), row_count)]
    max_runs = max(min(_MAX_KEPT_VALUES // usual_size, _MAX_RUNS), _RUNS_OF_A_SHAPE)
    sequence = shortened(_feeds_in_order(task, scanned, job), max_runs)
    return replace(inputs, sequence=tuple(sequence))
