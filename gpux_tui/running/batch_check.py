"""Whether a server may run several requests as one."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.data.grades import Grade
from gpux_tui.data.items import join
from gpux_tui.data.sources import make_inputs
from gpux_tui.model.dimensions import canonical_dims
from gpux_tui.model.generating import generate_inputs
from gpux_tui.running.answering import Answerer
from gpux_tui.running.batching import split
from gpux_tui.running.exam import Exam
from gpux_tui.running.inputs import run_inputs
from gpux_tui.running.judge import Judge
from gpux_tui.running.runner import Runner
from gpux_tui.running.task_exam import TaskExam

# Inputs of different magnitudes bring out a model that scales by its whole batch.
_SCALES = (1.0, 0.25, 4.0)


def _graded_in_batches(runner: Runner, exam: TaskExam, job: Job) -> Grade | None:
    """As a server joins them: equal shapes, and no padding. None if too few rows had company."""
    most = max(runner.project.config.serving.batch_size, 2)
    quiet = job.without_warnings()
    answerer = Answerer(
        exam.task, lambda f: runner.run(f, job)[0], quiet, most_rows=most, needs_answer=False
    )
    answerer.grouper.batches, answerer.grouper.pads = True, False
    grade = exam.sit(answerer, "Judging batches")[0]
    return grade if 2 * answerer.batched >= len(exam.rows) else None


def why_unbatchable(
    runner: Runner, job: Job, dims: Mapping[str, int] | None = None, exam: Exam | None = None
) -> str | None:
    """None if a batch gives the answers of single requests, or with an exam, if it passes that."""
    project, model = runner.project, runner.plan.model
    firsts: dict[str, int] = {}
    for port in model.inputs:
        shape = port.type.shape
        if port.type.container or not shape or isinstance(shape[0], int):
            return f'the input "{port.name}" has no dynamic first dimension'
        firsts[f"{port.name}.0"] = 1
    if not firsts or runner.plan.spec.captures_graph:
        return "the model takes one shape only"

    def scaled(value: Any, scale: float) -> Any:
        return value * value.dtype.type(scale) if value.dtype.kind == "f" else value

    try:
        sizes = canonical_dims(project.model.inputs, dims or {})
        inputs = make_inputs(project, sizes | canonical_dims(project.model.inputs, firsts))
        inputs = run_inputs(runner, inputs, job)[0] if inputs.guessed else inputs
        required = {p.name: inputs.feeds[p.name] for p in model.inputs if p.name in inputs.feeds}
        others = (generate_inputs(project.model, inputs.dims, seed) for seed in (1, 2))
        requests = [
            {name: scaled(value, scale) for name, value in feeds.items()}
            for feeds, scale in zip((required, *others), _SCALES, strict=True)
        ]
        alone = [runner.run(feeds, job)[0] for feeds in requests]
        together = split(runner.run(join(requests), job)[0], [1] * len(requests))
    except GpuxError as error:
        return f"a trial batch failed: {error.cause.rstrip('.')}"
    by_rows = exam if isinstance(exam, TaskExam) and exam.reference else None
    if by_rows and (grade := _graded_in_batches(runner, by_rows, job)):
        return grade.reason and f"in batches, {grade.reason}"
    for feeds, batched, single in zip(requests, together, alone, strict=True):
        parity = Judge(project, [feeds], [single]).compare([batched], runner.plan.arithmetic)
        if parity.status == "differ":
            return f"a request's answer depends on the others in its batch ({parity.reason})"
    return None
