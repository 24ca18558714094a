"""What an export is checked for before it is written, and the test cases that it carries."""

import contextlib
from dataclasses import dataclass, replace

from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.opening import has_data
from gpux_tui.base.advice import join_advice
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.build.case_files import case_files
from gpux_tui.build.cases import replay_cases, replay_project, require_same_answers
from gpux_tui.compare.parity import Parity
from gpux_tui.export.recording import original_answers, record_cases
from gpux_tui.project.project import Project
from gpux_tui.providers.probe import Installation, probe_environment
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.serve.inference.predictor import Predictor

_RACE_SECONDS = 1.5  # Each target is timed for this long.
_SKIP_CHECKS = "To export it anyway, add --no-check."
_NO_CASE = "A test case could not be recorded; record one first with gpux record --input."
_SET_DATA = "Set evaluation.data in gpux.yml, or remove runtime.gpu.size."
_SET_LIMIT = (
    "Choose another target, or say what is close enough, with evaluation.data or "
    "tolerance.min_cosine in gpux.yml. gpux tune --write saves a target with its limit."
)


@dataclass(frozen=True)
class TrialRun:
    """What was seen when the export was loaded on this machine, as a server would load it."""

    target: Target
    batching: BatchPolicy
    output_shapes: dict[str, list[int]]  # These are the runtime's, with -1 for a dynamic size.
    installation: Installation
    cases: dict[str, Parity]
    warnings: list[str]

    @property
    def failed_cases(self) -> list[str]:
        return [name for name, case in self.cases.items() if case.status == "differ"]


def _skippable(error: GpuxError) -> GpuxError:
    """Return the error with advice on how to export without the check that raised it."""
    return GpuxError(error.cause, join_advice([error.remedy, _SKIP_CHECKS]))


def replay_original(project: Project, job: Job) -> None:
    if not case_files(project):
        return
    try:
        require_same_answers(project.target, replay_project(project, None, job))
    except GpuxError as error:
        raise _skippable(error) from error


def _on_one_device(project: Project) -> Project:
    serving = project.config.serving.model_copy(update={"devices": []})
    return replace(project, config=project.config.model_copy(update={"serving": serving}))


def try_export(original: Project, export: Project, checks: bool, job: Job) -> TrialRun:
    """Load the export as a server would, record its test cases, and replay them."""
    warnings: list[str] = []
    quiet_job = job.without_warnings()
    judges: dict[str, Judge] = {}
    try:
        judges = original_answers(original, export, checks, quiet_job)
    except GpuxError as error:
        warnings.append(join_advice([_NO_CASE, error.cause]))

    with (
        job.part(None, on_warning=warnings.append) as noting_job,
        contextlib.closing(Predictor(_on_one_device(export), noting_job, workers=1)) as predictor,
    ):
        runner = predictor.runners[0]
        if judges:
            try:
                record_cases(original, runner, judges, checks, quiet_job)
            except GpuxError as error:
                warnings.append(join_advice([_NO_CASE, error.cause]))
        cases = replay_cases(runner, noting_job)
        return TrialRun(
            # A server turns spinning off by itself, which is no setting of the export.
            target=replace(runner.plan.target, spin=export.target.spin),
            batching=predictor.batching,
            output_shapes=runner.session.output_shapes,
            installation=probe_environment(runner.plan.environment, job).installation,
            cases=cases,
            warnings=warnings,
        )


def require_passing_cases(trial: TrialRun) -> None:
    if not trial.failed_cases:
        return
    name = trial.failed_cases[0]
    reason = str(trial.cases[name].reason).rstrip(".")
    raise GpuxError(f"The export differs from the original on {name}: {reason}.", _SET_LIMIT)


def _require_right(original: Project, row: RaceRow) -> None:
    if row.error:
        raise GpuxError(f"The export could not be judged. {row.error}", _SKIP_CHECKS)
    if not row.parity or not row.differs:
        return
    reason = str(row.parity.reason).rstrip(".")
    if has_data(original):
        data = "evaluation data" if original.config.evaluation.data else "built-in text"
        cause = f"The export fails on the {data}: {reason}."
        raise GpuxError(cause, "See where with gpux eval, then choose another target or limit.")
    cause = f"The export's outputs differ from the original's: {reason}."
    if original.at_size(original.target.size) is not original:
        # No tolerance helps, since tensors of two sizes cannot be compared.
        raise GpuxError(cause, join_advice([_SET_DATA, _SKIP_CHECKS]))
    raise GpuxError(cause, _SET_LIMIT)


def _needs_race(original: Project, is_verified: bool) -> bool:
    """Return whether only a race can show that the export is right."""
    return has_data(original) or not is_verified


def _check_rows(original: Project, rows: list[RaceRow], is_verified: bool) -> None:
    """Check the export's rows of a race. `is_verified` says that it was compared in another way."""
    finished = [row for row in rows if not row.error]
    for row in finished:
        _require_right(original, row)
    if not finished and _needs_race(original, is_verified):
        for row in rows:
            _require_right(original, row)
    was_compared = any(row.parity and row.parity.compared for row in finished)
    if not was_compared and not is_verified:
        raise GpuxError(
            "The export could not be compared with the original on generated inputs.",
            f"Record a real one first, with gpux record --input. {_SKIP_CHECKS}",
        )


def _with_files_of(export: Project, target: Target) -> Target:
    if not export.model.parts:
        return replace(target, model=export.model.path.as_posix())
    for name, part in export.model.parts.items():
        target = target.with_part(name, model=part.path.as_posix())
    return target


def measure(original: Project, export: Project, trial: TrialRun, job: Job) -> Result | None:
    """Race the export's own file against the original on default CPU.

    Raise an error if the export is wrong, or if it may differ and nothing could be compared.
    """
    export_target = str(_with_files_of(export, trial.target))
    is_same_file = export.model.content_hash() == original.model.content_hash()
    targets = [str(CPU_TARGET)]
    if trial.target != CPU_TARGET or not is_same_file:
        targets.append(export_target)
    is_unchanged = is_same_file and not trial.target.precision
    is_verified = is_unchanged or any(case.compared for case in trial.cases.values())

    options = BenchOptions(targets, budget=_RACE_SECONDS, made_by=original.target)
    try:
        result = benchmark(original, options, job)
    except GpuxError as error:
        if _needs_race(original, is_verified):
            raise _skippable(error) from error
        job.warn("The export was not measured. " + str(error))
        return None
    # The target names a file in the draft folder, which would mean nothing to a reader.
    for warning in result.warnings:
        warning.message = warning.message.replace(export_target, "the export")
    export_rows = [row for row in result.targets if row.target == targets[-1]]
    _check_rows(original, export_rows, is_verified)
    return result
