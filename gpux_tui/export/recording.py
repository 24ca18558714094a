"""The test cases that an export carries: inputs, and the original model's answers to them."""

from collections.abc import Sequence

import numpy as np

from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.opening import has_data
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.build.cases import case_inputs, write_case
from gpux_tui.build.margins import measure_margins
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import complete
from gpux_tui.inputs.text.feeds import encode_texts, reads_text
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import AUTO, CPU_TARGET, Target
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of

_EXAMPLE_SENTENCES = 8
_FLOATS = ("float16", "float32")


def _inputs(original: Project, export: Project, job: Job) -> dict[str, Feeds]:
    """Those of the original's cases, else examples. Never rows of the user's data."""
    if own := case_inputs(original):
        return own
    if reads_text(export) and not export.config.benchmark.input:
        texts = task_of(export).example_texts()[:_EXAMPLE_SENTENCES]
        feeds = (complete(export, encode_texts(export, [text])) for text in texts)
        return {f"example-{number}": each for number, each in enumerate(feeds, 1)}
    return {"example": working_inputs(export, {}, job).feeds}


def _cast(feeds: Feeds, ports: Sequence[Port]) -> Feeds:
    """A language model in half precision takes its cache in another type than the original."""
    cast = dict(feeds)
    for port in ports:
        value = feeds.get(port.name)
        if isinstance(value, np.ndarray) and port.type.dtype in _FLOATS:
            cast[port.name] = value.astype(port.type.dtype)
    return cast


def _answers_on(
    target: Target, original: Project, export: Project, inputs: dict[str, Feeds], job: Job
) -> dict[str, Judge]:
    judges = {}
    with Runner(original, job, target, strict=True) as runner:
        for name, feeds in inputs.items():
            job.say(f"Recording {name}")
            judges[name] = Judge.on_runs(
                export,
                [_cast(feeds, export.model.inputs)],
                lambda each: runner.run(_cast(each, original.model.inputs), job)[0],
            )
    return judges


def original_answers(original: Project, export: Project, job: Job) -> dict[str, Judge]:
    """By the case's name. They come from CPU, or else from the config's provider."""
    inputs = _inputs(original, export, job)
    try:
        return _answers_on(CPU_TARGET, original, export, inputs, job)
    except GpuxError:
        own = Target(original.target.provider, original.target.env)
        if own == CPU_TARGET:
            raise
    return _answers_on(own, original, export, inputs, job)


def record_cases(
    original: Project, runner: Runner, judges: dict[str, Judge], checks: bool, job: Job
) -> None:
    """`runner` has the export loaded. With `checks`, it is written only if it passes the judge."""
    margins: dict[str, float] = {}
    by_answer = False
    if has_data(original):
        if checks:
            actual = [runner.run(judge.inputs[0], job)[0] for judge in judges.values()]
            margins = measure_margins(actual, [judge.expected[0] for judge in judges.values()])
        # A margin does not cover arithmetic that was not seen here.
        target = runner.project.target
        may_differ = target.provider == AUTO or target.precision or runner.fallback
        by_answer = bool(may_differ) or not checks
    for name, judge in judges.items():
        write_case(judge, name, job, by_answer, margins)
