"""What candidates are judged and timed on. Of the user's data, half is held out of the search."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from gpux_tui.accuracy.evaluator import Evaluator, EvaluatorOptions
from gpux_tui.accuracy.opening import has_data, open_evaluator
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import digest
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.datasets.dataset import DataRequest, input_files
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs, resize_inputs
from gpux_tui.predict.shape_sequence import SCANNED_ROWS, with_shape_sequence
from gpux_tui.project.project import Project
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.result import RowCounts
from gpux_tui.variants.samples import calibration_files, data_to_calibrate_on

_MAX_REAL_INPUTS = 32
_GENERATED_INPUTS = 3
_TURN_SHARE = 0.0015  # One turn through the timed inputs may take this share of the budget.


def _real_files(project: Project, options: TuneOptions) -> list[Path]:
    """Return the user's input files, without any that calibration has seen."""
    if options.inputs:
        path = project.find_file(options.inputs)
    elif stored := project.config.tuning.inputs or project.config.benchmark.input:
        path = project.path(stored)
    else:
        return []
    seen = {digest(file) for file in calibration_files(project)}
    files = [path] if path.is_file() else input_files(project, path)
    files = [file for file in files if digest(file) not in seen]
    if not files:
        raise GpuxError(
            "Every input is also used for calibration.",
            "Set some inputs aside for judging accuracy.",
        )
    step = math.ceil(len(files) / _MAX_REAL_INPUTS)
    return files[::step]


def _sets_model_dims(project: Project, options: TuneOptions) -> bool:
    """Return whether the options size the model's own dimensions, and not just its task's work."""
    return any(name not in project.task_entry.workload_sizes for name in options.dims)


def _is_judged_on_data(project: Project, options: TuneOptions) -> bool:
    if options.compares_tensors or not has_data(project):
        return False
    # As in bench, a size for one of the model's own dimensions asks for single runs in place of
    # the task's own work, which is what its data would judge.
    has_own_work = bool(project.task_entry.workload_sizes)
    return not (has_own_work and _sets_model_dims(project, options))


def _with_shapes(project: Project, options: TuneOptions, sample: Inputs, job: Job) -> Inputs:
    """For the goal of memory, add the shapes of all the data, and not only of the judged rows."""
    if options.goal != "memory" or options.fixed or not sample.judged:
        return sample
    task = task_of(project)
    limit = project.config.evaluation.limit or SCANNED_ROWS
    rows = list(task.open_data(DataRequest(limit=limit), job).rows())
    return with_shape_sequence(sample, task, rows, job)


def _calibration_data(project: Project) -> str | None:
    data = project.config.evaluation.data
    if project.config.runtime.calibration or not data:
        return None
    return data_to_calibrate_on(task_of(project), data)


@dataclass
class TuningData:
    timed: Inputs
    judged: list[Feeds]  # Output tensors are compared on these.
    is_real: bool
    notes: list[str] = field(default_factory=list)
    # The rest is set only if candidates are judged on data.
    evaluator: Evaluator | None = None  # It has the rows of the search.
    held_out: Evaluator | None = None
    rows: RowCounts | None = None
    calibration_data: str | None = None

    def can_calibrate(self, project: Project) -> bool:
        # The data that a model is judged on can also calibrate it.
        return bool(self.evaluator or project.config.runtime.calibration)

    @classmethod
    def gather(
        cls, project: Project, options: TuneOptions, budget_seconds: float, job: Job
    ) -> Self:
        if _is_judged_on_data(project, options):
            return cls._from_data(project, options, budget_seconds, job)
        if files := _real_files(project, options):
            return cls._from_files(project, options, files, job)
        return cls._generated(project, options, job)

    @classmethod
    def _generated(cls, project: Project, options: TuneOptions, job: Job) -> Self:
        first = working_inputs(project, options.dims, job)
        samples = [resize_inputs(project, first, {}, seed) for seed in range(_GENERATED_INPUTS)]
        note = Advice(
            "Accuracy was judged on generated inputs only. Give real ones with ", Setting.DATA, "."
        )
        return cls(samples[0], [sample.feeds for sample in samples], is_real=False, notes=[note])

    @classmethod
    def _from_files(
        cls, project: Project, options: TuneOptions, files: list[Path], job: Job
    ) -> Self:
        samples = [working_inputs(project, {}, job, f"@{file}") for file in files]
        timed = working_inputs(project, options.dims, job) if options.dims else samples[0]
        if options.goal == "memory" and not (options.dims or options.fixed):
            timed = replace(timed, sequence=tuple(sample.feeds for sample in samples))
        note = f"Accuracy was judged on {plural(len(files), 'real input')}."
        return cls(timed, [sample.feeds for sample in samples], is_real=True, notes=[note])

    @classmethod
    def _from_data(
        cls, project: Project, options: TuneOptions, budget_seconds: float, job: Job
    ) -> Self:
        evaluator = open_evaluator(project, EvaluatorOptions(search_budget=budget_seconds), job)
        if not evaluator.reference:
            raise GpuxError("The original model does not load on CPU.", "See why with: gpux bench")
        # A model with fixed shapes is timed on one input.
        turn_seconds = 0 if options.fixed else _TURN_SHARE * budget_seconds
        sample = evaluator.timed_inputs(job, options.dims, turn_seconds)
        if _sets_model_dims(project, options):
            timed = working_inputs(project, options.dims, job)
            timed_on = "generated inputs"
        else:
            timed = _with_shapes(project, options, sample, job)
            timed_on = sample.describe(project, evaluator.name)
        calibration_data = _calibration_data(project)
        searched, held_out = evaluator.split(calibration_data)
        held_out_count = held_out.size if held_out else 0
        rows = RowCounts(given=evaluator.available, search=searched.size, held_out=held_out_count)
        notes = [
            _describe_rows(evaluator, rows),
            *evaluator.warnings(),
            Advice("To pass, a candidate needs ", evaluator.rule),
            f"Candidates were timed on {timed_on}.",
        ]
        return cls(
            timed,
            sample.judged,
            is_real=True,
            notes=notes,
            evaluator=searched,
            held_out=held_out,
            rows=rows,
            calibration_data=calibration_data,
        )


def _describe_rows(evaluator: Evaluator, rows: RowCounts) -> str:
    used = rows.search + rows.held_out
    given = f"{plural(rows.given, evaluator.terms.row)} of {evaluator.name}"
    if rows.held_out:
        use = f"{rows.search:,} for the search, and {rows.held_out:,} held out to confirm the best."
    else:
        use = "too few to hold any out, so the search has seen them all."
    if evaluator.distinct_count < evaluator.count:
        given += f" ({evaluator.distinct_count:,} are distinct)"
    text = f"Accuracy was judged on {used:,} of the {given}: {use}"
    if used + evaluator.skipped < rows.given:
        text += " A larger budget would use more."
    return text
