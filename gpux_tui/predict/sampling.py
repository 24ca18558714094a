"""A few rows of the user's data to time, with its range of lengths."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import row_shapes, value_count
from gpux_tui.datasets.dataset import Row, spread
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.tasks.task import AnyTask, TaskError

_SAMPLED_ROWS = 256
# Sampling stops at the first number of values, or at the second if the rows are few till then.
_USUAL_SAMPLED_VALUES = 2**21
_MAX_SAMPLED_VALUES = 2**24
_ENOUGH_ROWS = 5
_MAX_TIMED = 16
_MAX_TIMED_RECORDINGS = 5  # Each takes long, and every turn of a race runs them all.


class SampledRun(NamedTuple):
    item: Item
    feeds: Feeds
    seconds: float | None = None  # This is the length of its audio, without any padding.

    @property
    def size(self) -> float:
        return self.seconds or value_count(self.feeds)


def runs_of(task: AnyTask, row: Row, problems: list[str], job: Job) -> list[SampledRun]:
    """Return the runs that a row needs. A bad row has none, and is added to `problems`."""
    job.check()
    if row.item is None:
        problems.append(f"{row.place}: {row.problem}")
        return []
    try:
        examples = task.preprocess(row.item, job.without_warnings())
    except TaskError:
        raise
    except (GpuxError, OSError) as error:
        problems.append(f"{row.place}: {error}")
        return []
    return [SampledRun(row.item, each.feeds, task.seconds_of(each)) for each in examples]


def _sampled_runs(task: AnyTask, rows: Sequence[Row], job: Job) -> list[SampledRun]:
    runs_by_row: dict[int, list[SampledRun]] = {}
    problems: list[str] = []
    size = 0
    # Large rows end the sample early, and those must not all be from the start of the data.
    for index in random.Random(0).sample(range(len(rows)), len(rows)):
        has_enough = size >= _USUAL_SAMPLED_VALUES and len(runs_by_row) >= _ENOUGH_ROWS
        if has_enough or size >= _MAX_SAMPLED_VALUES:
            break
        if runs := runs_of(task, rows[index], problems, job):
            runs_by_row[index] = runs
            size += sum(value_count(run.feeds) for run in runs)
    if not runs_by_row:
        raise InputError(f"No row can be used. {problems[0]}")
    if problems:
        job.warn(f"Bad rows are left out of the sample, such as {problems[0]}")
    return [run for index in sorted(runs_by_row) for run in runs_by_row[index]]


def sample_inputs(
    task: AnyTask, rows: Iterable[Row], job: Job, max_timed: int = _MAX_TIMED
) -> Inputs:
    """Return inputs whose sizes are spread like the rows', with the median one first."""
    rows = list(rows)
    sampled = [rows[index] for index in spread(len(rows), _SAMPLED_ROWS)]
    by_size = sorted(_sampled_runs(task, sampled, job), key=lambda run: run.size)
    shapes_vary = len({row_shapes(run.feeds) for run in by_size}) > 1
    count = min(max_timed, _MAX_TIMED) if shapes_vary else 1
    is_audio = all(run.seconds for run in by_size)
    if is_audio:
        # Even where all have one shape, the time of a run depends on what is said.
        count = min(max_timed, _MAX_TIMED_RECORDINGS)
    others = [by_size[index] for index in spread(len(by_size), count)]
    median = others.pop(len(others) // 2)
    return Inputs(
        median.feeds,
        dims_of(task.project.model.inputs, median.feeds),
        generated=False,
        others=tuple(run.feeds for run in others),
        shapes_vary=shapes_vary,
        items=tuple(run.item for run in (median, *others)),
        seconds=tuple(run.seconds or 0 for run in (median, *others)) if is_audio else (),
    )
