"""What candidates are judged and timed on. Of the user's data, half is held out of the search."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gpux_tui.accuracy.evaluator import Evaluator, EvaluatorOptions
from gpux_tui.accuracy.opening import has_data, open_evaluator
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import digest
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import files_in
from gpux_tui.inputs.workloads import Inputs, resize_inputs
from gpux_tui.project.project import Project
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.result import Rows
from gpux_tui.variants.samples import calibration_files

_MOST_INPUTS = 32
_GENERATED_INPUTS = 3
_TURN_SHARE = 0.0015  # One turn through the timed inputs may take this share of the budget.


def _real_files(project: Project, options: TuneOptions) -> list[Path]:
    """The user's inputs, without any that calibration has seen."""
    if options.inputs:
        path = project.find_file(options.inputs)
    elif stored := project.config.tuning.inputs or project.config.benchmark.input:
        path = project.path(stored)
    else:
        return []
    seen = {digest(file) for file in calibration_files(project)}
    files = [path] if path.is_file() else files_in(path)
    files = [file for file in files if digest(file) not in seen]
    if not files:
        raise GpuxError(
            "Every input is also used for calibration.",
            "Set some inputs aside for judging accuracy.",
        )
    return files[:: -(-len(files) // _MOST_INPUTS)]


def _is_judged_on_data(project: Project, options: TuneOptions) -> bool:
    if options.compares_tensors or not has_data(project):
        return False
    # As in bench, a size for one of the model's own dimensions asks for single runs in place of
    # the task's own work, which is what its data would judge.
    size_names = project.task_entry.workload_sizes
    return not size_names or all(name in size_names for name in options.dims)


@dataclass
class TuningData:
    timed: Inputs
    judged: list[Feeds]  # whose tensors are compared
    is_real: bool
    notes: list[str] = field(default_factory=list)
    evaluator: Evaluator | None = None  # of the search
    held_out: Evaluator | None = None
    rows: Rows | None = None
    calibration_data: str | None = None

    @classmethod
    def gather(cls, project: Project, options: TuneOptions, budget: float, job: Job) -> Self:
        if _is_judged_on_data(project, options):
            evaluator = open_evaluator(project, EvaluatorOptions(search_budget=budget), job)
            if not evaluator.reference:
                raise GpuxError(
                    "The original model does not load on CPU.", "See why with: gpux bench"
                )
            return cls._from_data(project, options, evaluator, budget, job)
        if files := _real_files(project, options):
            sets = [working_inputs(project, {}, job, f"@{file}") for file in files]
            note = f"Accuracy was judged on {plural(len(files), 'real input')}."
        else:
            first = working_inputs(project, options.dims, job)
            sets = [resize_inputs(project, first, {}, seed) for seed in range(_GENERATED_INPUTS)]
            note = Advice(
                "Accuracy was judged on generated inputs only. Give real ones with ",
                Setting.DATA,
                ".",
            )
        timed = working_inputs(project, options.dims, job) if files and options.dims else sets[0]
        return cls(timed, [inputs.feeds for inputs in sets], bool(files), [note])

    @classmethod
    def _from_data(
        cls, project: Project, options: TuneOptions, evaluator: Evaluator, budget: float, job: Job
    ) -> Self:
        # A model with fixed shapes is timed on one input.
        turn_seconds = 0 if options.fixed else _TURN_SHARE * budget
        sample = evaluator.timed_inputs(job, options.dims, turn_seconds)
        timed = sample
        timed_on = sample.describe(project, evaluator.name)
        if options.dims.keys() - set(project.task_entry.workload_sizes):
            timed = working_inputs(project, options.dims, job)
            timed_on = "generated inputs"
        calibration_data = (
            None if project.config.runtime.calibration else project.config.evaluation.data
        )
        searched, held_out = evaluator.split(calibration_data)
        rows = Rows(
            given=evaluator.available,
            search=searched.size,
            held_out=held_out.size if held_out else 0,
        )
        notes = [*_describe(evaluator, rows), f"Candidates were timed on {timed_on}."]
        return cls(timed, sample.judged, True, notes, searched, held_out, rows, calibration_data)


def _describe(evaluator: Evaluator, rows: Rows) -> list[str]:
    used = rows.search + rows.held_out
    whole = f"{plural(rows.given, evaluator.terms.row)} of {evaluator.name}"
    if rows.held_out:
        use = f"{rows.search:,} for the search, and {rows.held_out:,} held out to confirm the best."
    else:
        use = "too few to hold any out, so the search and the calibration have seen them all."
    more = " A larger budget would use more." * (used + evaluator.skipped < rows.given)
    return [
        f"Accuracy was judged on {used:,} of the {whole}: {use}{more}",
        "To pass, a candidate needs " + evaluator.rule,
    ]
