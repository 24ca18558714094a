"""What an answer takes besides the model's run, such as decoding an image and NMS."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import StepClock
from gpux_tui.base.text import format_ms
from gpux_tui.batching.policy import Run
from gpux_tui.inputs.items import Item
from gpux_tui.tasks.task import AnyTask

STEP_ITEMS = 5  # The steps are timed on this many items.


def _steps_of(task: AnyTask, item: Item, run: Run, job: Job) -> Mapping[str, float]:
    clock = StepClock()
    with clock.running():
        examples = task.preprocess(item, job)
    if not clock.milliseconds:
        return {}
    parts = [(example, run(example.feeds)) for example in examples]
    with clock.running():
        task.predict(parts)
    return clock.milliseconds


def measure_steps(task: AnyTask, items: Iterable[Item], run: Run, job: Job) -> dict[str, float]:
    """Return the median milliseconds of each step, or nothing for a task that times no steps."""
    samples: defaultdict[str, list[float]] = defaultdict(list)
    for item in items:
        try:
            steps = _steps_of(task, item, run, job.without_warnings())
        except GpuxError:
            continue  # It is for the judge to report a row that has no answer.
        if not steps:
            break
        for name, milliseconds in steps.items():
            samples[name].append(milliseconds)
    return {name: statistics.median(values) for name, values in samples.items()}


def describe_steps(steps_ms: Mapping[str, float], model_ms: float | None) -> str:
    parts = ", ".join(f"{name} {format_ms(value)}" for name, value in steps_ms.items())
    total = format_ms(sum(steps_ms.values()))
    return f"An answer takes {format_ms(model_ms)} in the model, and {total} around it: {parts}."
