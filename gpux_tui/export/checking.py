"""What an export is checked for before it is written, and the test cases that it carries."""

import contextlib
from dataclasses import dataclass, replace

from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.opening import has_data
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.bench.race import BenchOptions, benchmark
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.build.case_files import case_files
from gpux_tui.build.cases import (
    replay_cases,
    replay_project,
    require_same_answers,
)
from gpux_tui.compare.parity import Parity
from gpux_tui.export.recording import original_answers, record_cases
from gpux_tui.project.project import Project
from gpux_tui.providers.probe import Installation, probe_environment
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.serve.inference.predictor import Predictor

_RACE_SECONDS = 1.5  # for each target
_UNCHECKED = "To export it anyway, add --no-check."
_NO_CASE = "A test case could not be recorded; record one first with gpux record --input."
_SET_LIMIT = (
    "Choose another target, or say what is close enough, with evaluation.data or "
    "tolerance.min_cosine in gpux.yml. gpux tune --write saves a target with its limit."
)


@dataclass(frozen=True)
class Served:
    """How the export runs on this machine."""

    target: Target
    batching: BatchPolicy
    output_shapes: dict[str, list[int]]  # as the runtime has them, with -1 for a dynamic size
    installation: Installation  # of its environment
    cases: dict[str, Parity]  # as they were replayed
    warnings: list[str]


def replay_original(project: Project, job: Job) -> None:
    if case_files(project):
        try:
            require_same_answers(project.target, replay_project(project, None, job))
        except GpuxError as error:
            raise GpuxError(error.cause, f"{error.remedy} {_UNCHECKED}".strip()) from error


def try_export(original: Project, export: Project, checks: bool, job: Job) -> Served:
    """Record its test cases, load it as a server would, and replay them."""
    warnings: list[str] = []
    quiet = job.without_warnings()
    judges: dict[str, Judge] = {}
    try:
        judges = original_answers(original, export, quiet)
    except GpuxError as error:
        warnings.append(f"{_NO_CASE} {error.cause}")
    alone = export.config.serving.model_copy(update={"devices": []})
    on_one = replace(export, config=export.config.model_copy(update={"serving": alone}))
    with (
        job.part(None, on_warning=warnings.append) as part,
        contextlib.closing(Predictor(on_one, part, workers=1)) as predictor,
    ):
        runner = predictor.runners[0]
        if judges:
            try:
                record_cases(original, runner, judges, checks, quiet)
            except GpuxError as error:
                warnings.append(f"{_NO_CASE} {error.cause}")
        cases = replay_cases(runner, part)
        plan = runner.plan
        shapes = runner.session.output_shapes
        installation = probe_environment(plan.environment, job).installation
    target = replace(plan.target, spin=export.target.spin)
    return Served(target, predictor.batching, shapes, installation, cases, warnings)


def require_passing_cases(served: Served) -> None:
    for name, case in served.cases.items():
        if case.status == "differ":
            reason = str(case.reason).rstrip(".")
            cause = f"The export differs from the original on {name}: {reason}."
            raise GpuxError(cause, _SET_LIMIT)


def _require_right(original: Project, row: RaceRow) -> None:
    if row.error:
        raise GpuxError(f"The export could not be judged. {row.error}", _UNCHECKED)
    if not (row.parity and row.differs):
        return
    reason = str(row.parity.reason).rstrip(".")
    if has_data(original):
        data = "evaluation data" if original.config.evaluation.data else "built-in text"
        cause = f"The export fails on the {data}: {reason}."
        raise GpuxError(cause, "See where with gpux eval, then choose another target or limit.")
    raise GpuxError(f"The export's outputs differ from the original's: {reason}.", _SET_LIMIT)


def measure(original: Project, export: Project, served: Served, job: Job) -> Result | None:
    """Race the original on default CPU against the export's own file, and raise if that is wrong.

    An export that may answer differently is also refused if nothing could be compared.
    """
    exported = replace(served.target, model=export.model.path.as_posix())
    is_same_file = export.model.content_hash() == original.model.content_hash()
    targets = [str(CPU_TARGET)]
    if served.target != CPU_TARGET or not is_same_file:
        targets.append(str(exported))
    is_original = is_same_file and not served.target.precision
    has_proof = is_original or any(case.compared for case in served.cases.values())
    needs_race = has_data(original) or not has_proof
    try:
        result = benchmark(original, BenchOptions(targets, budget=_RACE_SECONDS), job)
    except GpuxError as error:
        if needs_race:
            raise GpuxError(error.cause, f"{error.remedy} {_UNCHECKED}".strip()) from error
        job.warn(f"The export was not measured. {error}")
        return None
    for notice in result.warnings:  # the draft's path would mean nothing to a reader
        notice.message = notice.message.replace(str(exported), "the export")
    rows = [row for row in result.targets if row.target == targets[-1]]
    ran = [row for row in rows if not row.error]
    for row in ran or (rows if needs_race else []):
        _require_right(original, row)
    if not has_proof and not any(row.parity and row.parity.compared for row in ran):
        raise GpuxError(
            "The export could not be compared with the original on generated inputs.",
            f"Record a real one first, with gpux record --input. {_UNCHECKED}",
        )
    return result
