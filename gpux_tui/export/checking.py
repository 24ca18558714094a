"""What an export is checked for before it is written, and the test cases that it carries."""

import contextlib
from dataclasses import dataclass, replace

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.race import BenchOptions, benchmark
from gpux_tui.bench.results import Result
from gpux_tui.data.casting import Feeds
from gpux_tui.data.passages import example_sentences
from gpux_tui.data.sources import complete
from gpux_tui.data.texts import encode_texts, reads_text
from gpux_tui.project.project import Project
from gpux_tui.providers.probe import probe_environment
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.running.batching import Batching
from gpux_tui.running.cases import (
    case_files,
    case_inputs,
    replay_project,
    require_same_answers,
    write_case,
)
from gpux_tui.running.inputs import working_inputs
from gpux_tui.running.judge import Judge
from gpux_tui.running.predictor import Predictor
from gpux_tui.running.runner import Runner

_RACE_SECONDS = 1.5  # for each target
_EXAMPLE_SENTENCES = 2
_UNCHECKED = "To export it anyway, add --no-check."


@dataclass(frozen=True)
class Served:
    """How the export runs on this machine."""

    target: Target
    batching: Batching
    output_shapes: dict[str, list[int]]  # as the runtime has them, with -1 for a dynamic size
    packages: dict[str, str]  # of its environment
    warnings: list[str]


def replay_original(project: Project, job: Job) -> None:
    if case_files(project):
        try:
            require_same_answers(project.target, replay_project(project, None, job))
        except GpuxError as error:
            raise GpuxError(error.cause, f"{error.remedy} {_UNCHECKED}".strip()) from error


def _case_inputs(original: Project, export: Project, job: Job) -> dict[str, Feeds]:
    """Those of the original's cases, else examples. Never rows of the user's data."""
    if own := case_inputs(original):
        return own
    if reads_text(export) and not export.config.benchmark.input:
        texts = ["The"] if export.generates else example_sentences()[:_EXAMPLE_SENTENCES]
        feeds = (complete(export, encode_texts(export, [text])) for text in texts)
        return {f"example-{number}": each for number, each in enumerate(feeds, 1)}
    return {"example": working_inputs(export, {}, job.without_warnings()).feeds}


def _record_cases(original: Project, runner: Runner, job: Job) -> None:
    """With the answers of the export itself, which another machine must then give too."""
    export = runner.project
    by_answer = bool(original.config.evaluation.data) or original.generates
    for name, feeds in _case_inputs(original, export, job).items():
        job.say(f"Recording {name}")
        judge = Judge.on_runs(export, [feeds], lambda each: runner.run(each, job)[0])
        write_case(judge, name, job.without_warnings(), by_answer)


def try_export(original: Project, export: Project, job: Job) -> Served:
    """Load it as a server would, and record its test cases."""
    warnings: list[str] = []
    alone = export.config.serving.model_copy(update={"devices": []})
    on_one = replace(export, config=export.config.model_copy(update={"serving": alone}))
    with (
        job.part(None, on_warning=warnings.append) as part,
        contextlib.closing(Predictor(on_one, part, workers=1)) as predictor,
    ):
        runner = predictor.runners[0]
        try:
            _record_cases(original, runner, part)
        except GpuxError as error:
            if case_files(original) or (predictor.warm and not isinstance(error, InputError)):
                warnings.append(f"A test case could not be recorded. {error.cause}")
            else:
                warnings.append("It has no test case. Record one first with: gpux record --input")
        plan, shapes = runner.plan, runner.session.output_shapes
        packages = probe_environment(plan.environment, job).installation.packages
    target = replace(plan.target, spin=export.target.spin)
    return Served(target, predictor.batching, shapes, packages, warnings)


def batching_on_data(original: Project, job: Job) -> Batching:
    """What the original's server allows, which may rest on data that the export lacks."""
    with contextlib.closing(Predictor(original, job.without_warnings(), workers=1)) as predictor:
        return predictor.batching


def measure(original: Project, export: Project, target: Target, job: Job) -> Result | None:
    """A race of the original model on default CPU, then the export's own file."""
    exported = replace(target, model=export.model.path.as_posix())
    is_plain = target == CPU_TARGET and export.model.content_hash() == original.model.content_hash()
    targets = [str(CPU_TARGET), *[str(exported)] * (not is_plain)]
    has_data = bool(original.config.evaluation.data)
    try:
        result = benchmark(original, BenchOptions(targets, budget=_RACE_SECONDS), job)
    except GpuxError as error:
        if has_data:
            raise GpuxError(error.cause, f"{error.remedy} {_UNCHECKED}".strip()) from error
        job.warn(f"The export was not measured. {error}")
        return None
    for notice in result.warnings:  # the draft's path would mean nothing to a reader
        notice.message = notice.message.replace(str(exported), "the export")
    rows = [row for row in result.targets if row.target == targets[-1]]
    if has_data and all(row.error for row in rows):
        raise GpuxError(f"The export could not be judged on the data. {rows[0].error}", _UNCHECKED)
    if parity := next((row.parity for row in rows if row.differs), None):
        reason = str(parity.reason).rstrip(".")
        if has_data:
            cause = f"The export fails on the evaluation data: {reason}."
            raise GpuxError(cause, f"See the rows with gpux eval. {_UNCHECKED}")
        job.warn(f"The export's outputs differ from the original's: {reason}.")
    return result
