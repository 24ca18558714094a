"""A few rows of the user's data to time, with its range of lengths."""

from collections.abc import Iterable

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import row_shapes, value_count
from gpux_tui.datasets.dataset import Row, spread
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.tasks.task import AnyTask, TaskError

_SAMPLED_ROWS = 256
_MAX_SAMPLED_VALUES = 2**21
_MAX_TIMED = 16


def _feeds_of(task: AnyTask, rows: Iterable[Row], job: Job) -> list[Feeds]:
    all_feeds = []
    problems = []
    size = 0
    for row in rows:
        job.check()
        if row.item is None:
            problems.append(f"{row.place}: {row.problem}")
        elif size < _MAX_SAMPLED_VALUES:
            try:
                for example in task.preprocess(row.item, job.without_warnings()):
                    all_feeds.append(example.feeds)
                    size += value_count(example.feeds)
            except TaskError:
                raise
            except (GpuxError, OSError) as error:
                problems.append(f"{row.place}: {error}")
    if not all_feeds:
        raise InputError(f"No row can be used. {problems[0]}")
    if problems:
        job.warn(f"Bad rows are left out of the sample, such as {problems[0]}")
    return all_feeds


def sample_inputs(
    task: AnyTask, rows: Iterable[Row], job: Job, max_timed: int = _MAX_TIMED
) -> Inputs:
    """Return inputs whose sizes are spread like the rows', with the median one first."""
    rows = list(rows)
    sampled = [rows[index] for index in spread(len(rows), _SAMPLED_ROWS)]
    by_size = sorted(_feeds_of(task, sampled, job), key=value_count)
    count = min(max_timed, _MAX_TIMED)
    if len({row_shapes(feeds) for feeds in by_size}) == 1:
        count = 1
    timed = [by_size[index] for index in spread(len(by_size), count)]
    median = timed.pop(len(timed) // 2)
    dims = dims_of(task.project.model.inputs, median)
    return Inputs(median, dims, generated=False, others=tuple(timed))
