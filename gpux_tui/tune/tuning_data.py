"""What candidates are judged and timed on. Of the user's data, half is held out of the search."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.accuracy.token_evaluator import TokenEvaluator
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import digest
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.bench.sampling import QUICK, describe_sample, generation_inputs, sample_inputs
from gpux_tui.generation.passages import calibration_passages
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import Inputs, files_in, resize_inputs
from gpux_tui.model.shapes.dimensions import LENGTHS
from gpux_tui.project.project import Project
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.result import Rows
from gpux_tui.variants.samples import calibration_files, calibration_rows

_MOST_INPUTS = 32
_LEAST_HELD_OUT = 10
_LEAST_PASSAGES = 4
_TEXT_SHARE = 0.05  # of the budget, for the original's distributions
# Shares of the budget: for the original's answers, and for its one turn through the timed inputs.
_REFERENCE_SHARE, _TURN_SHARE = 0.15, 0.0015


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


def _held_out(project: Project, evaluator: RowEvaluator, data: str | None) -> list[int]:
    """Half of the rows with labels and half of the others, none of which calibration sees."""
    files = {digest(file) for file in calibration_files(project)}
    places = {row.place for row in calibration_rows(project, data)} if data else set()
    rows = evaluator.rows
    seen = [
        row.place in places
        or bool(files and isinstance(row.item, Path) and digest(row.item) in files)
        for row in rows
    ]
    chosen: list[int] = []
    for has_label in (True, False):
        alike = [n for n, labelled in enumerate(evaluator.labelled) if labelled == has_label]
        chosen += [n for n in alike if not seen[n]][: len(alike) // 2]
    return sorted(chosen)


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
        # As in bench, a size for one of the model's own dimensions asks for single runs.
        if project.generates and not (options.compares_tensors or options.dims.keys() - LENGTHS):
            return cls._of_text(project, options, budget, job)
        if project.config.evaluation.data and not (options.compares_tensors or project.generates):
            evaluator = RowEvaluator(project, job, seconds=_REFERENCE_SHARE * budget)
            if evaluator.expected:
                return cls._of_data(project, options, evaluator, budget, job)
        if files := _real_files(project, options):
            sets = [working_inputs(project, {}, job, f"@{file}") for file in files]
            note = f"Accuracy was judged on {plural(len(files), 'real input')}."
        else:
            first = working_inputs(project, options.dims, job)
            sets = [resize_inputs(project, first, {}, seed) for seed in range(3)]
            note = "Accuracy was judged on generated inputs only. Give real ones with --data."
        timed = working_inputs(project, options.dims, job) if files and options.dims else sets[0]
        return cls(timed, [inputs.feeds for inputs in sets], bool(files), [note])

    @classmethod
    def _of_data(
        cls,
        project: Project,
        options: TuneOptions,
        evaluator: RowEvaluator,
        budget: float,
        job: Job,
    ) -> Self:
        most = max(1, int(_TURN_SHARE * budget / evaluator.row_seconds))
        timed = sample = sample_inputs(project, evaluator.rows, job, 1 if options.fixed else most)
        timed_on = describe_sample(project, sample, evaluator.dataset.path.name)
        if options.dims:
            timed, timed_on = working_inputs(project, options.dims, job), "generated inputs"
        found = cls(timed, [sample.feeds, *sample.others], True)
        if not project.config.runtime.calibration:
            found.calibration_data = project.config.evaluation.data
        held = _held_out(project, evaluator, found.calibration_data)
        everything = range(len(evaluator.rows))
        if len(held) >= _LEAST_HELD_OUT:
            searched = evaluator.part(sorted({*everything} - {*held}), stops_early=True)
            if (
                searched.metric
                == (held_out := evaluator.part(held, True)).metric
                == evaluator.metric
            ):
                found.evaluator, found.held_out = searched, held_out
        found.evaluator = found.evaluator or evaluator.part(everything, stops_early=True)
        return found._described(evaluator, timed_on)

    @classmethod
    def _of_text(cls, project: Project, options: TuneOptions, budget: float, job: Job) -> Self:
        """No passage that calibrates is judged, since GPTQ does better on those."""
        data = project.config.evaluation.data
        seen = calibration_passages(project, data)
        evaluator = TokenEvaluator(project, job, seconds=_TEXT_SHARE * budget, without=seen)
        if not evaluator.reference:
            raise GpuxError("The original model does not load on CPU.", "See why with: gpux bench")
        timed = generation_inputs(project, options.dims, job, shortened=QUICK)
        found, places = cls(timed, [], True), range(evaluator.size)
        found.calibration_data = None if project.config.runtime.calibration else data
        found.held_out = evaluator.part(places[1::2]) if evaluator.size >= _LEAST_PASSAGES else None
        found.evaluator = searched = evaluator.part(places[::2] if found.held_out else places)
        searched.is_cautious = True  # or the search would end on whichever was lucky with this text
        return found._described(evaluator, describe_sample(project, timed, evaluator.name))

    def _described(self, evaluator: Evaluator, timed_on: str) -> Self:
        held_out = self.held_out.size if self.held_out else 0
        self.rows = Rows(given=evaluator.given, search=evaluator.size - held_out, held_out=held_out)
        self.notes = [*_describe(evaluator, self.rows), f"Candidates were timed on {timed_on}."]
        return self


def _describe(evaluator: Evaluator, rows: Rows) -> list[str]:
    used = rows.search + rows.held_out
    whole = f"{plural(rows.given, evaluator.unit)} of {evaluator.name}"
    if rows.held_out:
        use = f"{rows.search:,} for the search, and {rows.held_out:,} held out to confirm the best."
    else:
        use = "too few to hold any out, so the search and the calibration have seen them all."
    more = " A larger budget would use more." * (used + evaluator.skipped < rows.given)
    return [
        f"Accuracy was judged on {used:,} of the {whole}: {use}{more}",
        f"To pass, a candidate needs {evaluator.rule}",
    ]
