"""The test cases that an export carries: inputs, and the original model's answers to them."""

from collections.abc import Sequence

import numpy as np

from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.opening import has_data
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.build.case_rows import packed_row
from gpux_tui.build.cases import case_inputs, case_rows, write_case
from gpux_tui.build.margins import measure_margins
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import complete
from gpux_tui.inputs.text.feeds import encode_texts, reads_text
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import AUTO, CPU_TARGET, Target
from gpux_tui.session.part_runs import with_forced_tokens, without_forced_tokens
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.session import Outputs

_MAX_EXAMPLE_TEXTS = 8
_CASTABLE_TYPES = ("float16", "float32")


def _inputs_by_case(original: Project, export: Project, job: Job) -> dict[str, Feeds]:
    """Return the inputs of the original's test cases, or else examples.

    Rows of the user's data are never among them.
    """
    if recorded := case_inputs(original):
        return recorded
    if export.config.benchmark.input or not reads_text(export):
        return {"example": working_inputs(export, {}, job).feeds}
    texts = task_of(export).example_texts()[:_MAX_EXAMPLE_TEXTS]
    return {
        f"example-{number}": complete(export, encode_texts(export, [text]))
        for number, text in enumerate(texts, 1)
    }


def _cast(feeds: Feeds, ports: Sequence[Port]) -> Feeds:
    """Cast floats to the ports' types. A decoder in half precision takes its cache as float16."""
    cast = dict(feeds)
    for port in ports:
        value = feeds.get(port.name)
        if isinstance(value, np.ndarray) and port.type.dtype in _CASTABLE_TYPES:
            cast[port.name] = value.astype(port.type.dtype)
    return cast


def _answers_on(
    target: Target,
    original: Project,
    export: Project,
    inputs: dict[str, Feeds],
    forces_tokens: bool,
    job: Job,
) -> dict[str, Judge]:
    judges = {}
    with Runner(original, job, target, strict=True) as runner:

        def run_original(feeds: Feeds) -> Outputs:
            return runner.run(_cast(feeds, original.model.inputs), job)[0]

        for name, feeds in inputs.items():
            job.say(f"Recording {name}")
            if forces_tokens:
                feeds = with_forced_tokens(runner.plan, feeds, run_original(feeds))
            judges[name] = Judge.on_runs(export, [_cast(feeds, export.model.inputs)], run_original)
    return judges


def original_answers(
    original: Project, export: Project, checks: bool, job: Job
) -> dict[str, Judge]:
    """Return a judge with the original's answer for each test case, by the case's name.

    The answers come from the CPU, or from the config's provider if the CPU cannot give them.
    """
    inputs = _inputs_by_case(original, export, job)
    configured = Target(original.target.provider, original.target.env)
    # One other word would change every later token, so margins need the same tokens on both sides.
    forces_tokens = checks and has_data(original) and bool(original.model.parts)
    if has_data(original) and not checks:  # Only the answer can then be compared.
        inputs = {name: without_forced_tokens(feeds) for name, feeds in inputs.items()}
    try:
        return _answers_on(CPU_TARGET, original, export, inputs, forces_tokens, job)
    except GpuxError:
        if configured == CPU_TARGET:
            raise
    return _answers_on(configured, original, export, inputs, forces_tokens, job)


def _margins(runner: Runner, judges: dict[str, Judge], job: Job) -> dict[str, float]:
    actual = [runner.run(judge.inputs[0], job)[0] for judge in judges.values()]
    expected = [judge.expected[0] for judge in judges.values()]
    return measure_margins(actual, expected)


def _may_compute_differently(runner: Runner) -> bool:
    """Return whether another machine may run the export with other arithmetic than this one."""
    target = runner.project.target
    return bool(target.provider == AUTO or target.precision or runner.fallback)


def record_cases(
    original: Project, runner: Runner, judges: dict[str, Judge], checks: bool, job: Job
) -> None:
    """Write the test cases of the export that `runner` has loaded.

    With `checks`, an export is written only if it passes on its data, so the error that it has
    here is known to be harmless, and its cases allow for that.
    """
    margins: dict[str, float] = {}
    by_answer = False
    if has_data(original):
        if checks:
            margins = _margins(runner, judges, job)
        # A margin does not cover arithmetic that was not seen here.
        by_answer = not checks or _may_compute_differently(runner)
    rows = case_rows(original) or {"example": packed_row(runner.project, None, job)}
    for name, judge in judges.items():
        write_case(judge, name, job, by_answer, margins, rows.get(name))
