"""A benchmark: the user's options and the config decide a race's targets, inputs and length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.opening import configured_evaluator
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.defaults import default_targets, lacks_own_target
from gpux_tui.bench.goals import Goal, goal_named
from gpux_tui.bench.race import FailedShape, Race
from gpux_tui.bench.results import Result
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.bench.warnings import warn_of_own_target
from gpux_tui.config.resolve import stored_sweeps
from gpux_tui.datasets.dataset import DataRequest, spread
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.kinds import holds_audio, holds_image
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.guard import ModelChanged, ModelGuard
from gpux_tui.model.shapes.dimensions import (
    NEW_TOKENS,
    PROMPT_TOKENS,
    canonical_dims,
    free_dims,
    sweep,
)
from gpux_tui.predict.sampling import sample_inputs
from gpux_tui.predict.shape_sequence import SCANNED_ROWS, with_shape_sequence
from gpux_tui.predict.step_times import STEP_ITEMS
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.reports.invocation import Flags, data_flags, invocation_of
from gpux_tui.session.resolve import stored_targets, typed_target
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of

_Sweeps = Mapping[str, Sequence[int]]
_MIN_BUDGET_FOR_POWER = 1.0  # With fewer seconds than this, the user wants a quick answer.


@dataclass(frozen=True)
class BenchOptions:
    """What the user asked for. Anything unset comes from the config's `benchmark` section."""

    targets: Sequence[str] = ()
    dims: _Sweeps = field(default_factory=dict)
    input: str | None = None
    budget: float | None = None
    runs: int | None = None
    warmup: int | None = None
    goal: str | None = None
    sample: DataRequest = field(default_factory=DataRequest)  # A sample of this data is timed.
    trust: bool = False  # This lets the config's targets load files that can run code.
    # This is the target that made the file which a target names with `model=`, if it is known.
    made_by: Target | None = None

    def as_flags(self) -> Flags:
        sweeps = [f"{name}={','.join(map(str, sizes))}" for name, sizes in self.dims.items()]
        return {
            "--target": list(self.targets),
            "--dim": sweeps,
            "--input": self.input,
            **data_flags(self.sample),
            "--runs": self.runs,
            "--warmup": self.warmup,
            "--budget": self.budget,
            "--goal": self.goal,
            "--trust": self.trust,
        }


class _TimedInputs(NamedTuple):
    shapes: Sequence[Inputs | FailedShape]
    sample_text: str | None = None  # This describes the inputs if they are data or audio.
    items: Sequence[Item] = ()  # These are a few items of that data.


def pace_of(project: Project, options: BenchOptions) -> Pace:
    stored = project.config.benchmark
    runs = options.runs
    if not runs and not options.budget:  # A budget that is given replaces the config's runs.
        runs = stored.runs
    return Pace(
        budget=options.budget or stored.budget,
        runs=runs,
        warmup=stored.warmup if options.warmup is None else options.warmup,
        goal=options.goal or stored.goal,
    )


def _omits_own_target(project: Project, competitors: Sequence[Competitor]) -> bool:
    return lacks_own_target(project, [competitor.target for competitor in competitors])


def default_competitors(project: Project, trusted: bool, job: Job) -> list[Competitor]:
    stored_texts = project.config.benchmark.targets
    competitors = []
    for text, target in zip(stored_texts, stored_targets(project, trusted), strict=True):
        competitors.append(Competitor(text, project, target))
    if competitors and not _omits_own_target(project, competitors):
        return competitors  # The machine need not be probed.
    added_texts = default_targets(project, probe_machine(job))[len(stored_texts) :]
    for text in added_texts:
        competitors.append(Competitor(text, project, parse_target(text)))
    return competitors


def _with_settings_for(goal: Goal, competitors: Sequence[Competitor]) -> list[Competitor]:
    """Return the competitors again with each setting that may help the goal, if it is new."""
    known = [competitor.target for competitor in competitors]
    added = []
    for competitor in competitors:
        for target in goal.variations_of(competitor.target):
            if target not in known:
                known.append(target)
                added.append(Competitor(str(target), competitor.project, target))
    return added


def times_task_workload(project: Project, options: BenchOptions) -> bool:
    """Return whether the task's own work is timed, and not single runs of the model.

    An input, or a size for one of the model's own dimensions, asks for single runs.
    """
    size_names = project.task_entry.workload_sizes
    if not size_names:
        return False
    has_task_sizes = any(name in size_names for name in options.dims)
    has_model_sizes = any(name not in size_names for name in options.dims)
    asks_for_single_runs = bool(options.input or options.sample.data or has_model_sizes)
    if has_task_sizes and asks_for_single_runs:
        raise InputError(
            "A generation takes no input, data or dimensions.",
            "Give either those, to time single runs, or the numbers of tokens.",
        )
    if has_task_sizes:
        return True
    if asks_for_single_runs:
        return False
    stored = project.config.benchmark
    return not (stored.input or stored.data or stored_sweeps(project.config))


def _task_workloads(project: Project, options: BenchOptions, job: Job) -> list[Inputs]:
    task = task_of(project)
    all_sizes = {**project.config.benchmark.dims, **options.dims}
    swept = {name: all_sizes[name] for name in task.entry.workload_sizes if name in all_sizes}
    workloads = [task.workload(sizes, job) for sizes in sweep(swept)]
    return [inputs for inputs in workloads if inputs]


def _with_canonical_names(project: Project, sweeps: _Sweeps) -> dict[str, Sequence[int]]:
    """Replace each name with those of the model's dimensions that it stands for."""
    renamed = {}
    for name, sizes in sweeps.items():
        for canonical_name in canonical_dims(project.model.inputs, {name: sizes[0]}):
            renamed[canonical_name] = sizes
    return renamed


def _swept_inputs(project: Project, options: BenchOptions, job: Job) -> list[Inputs | FailedShape]:
    sweeps: dict[str, Sequence[int]] = {}
    if not (options.input or project.config.benchmark.input):
        sweeps |= _with_canonical_names(project, stored_sweeps(project.config))
    sweeps |= _with_canonical_names(project, options.dims)
    all_dims = sweep(sweeps)
    shapes: list[Inputs | FailedShape] = []
    for dims in all_dims:
        try:
            shapes.append(working_inputs(project, dims, job, options.input))
        except InputError as error:
            if len(all_dims) == 1:
                raise
            shapes.append(FailedShape(project.dims(dims), str(error)))
    return shapes


def _data_to_sample(project: Project, options: BenchOptions) -> str | None:
    """Return the data whose rows are timed. The config's gives way to an input or to sizes."""
    has_input_or_sizes = bool(options.input or options.dims)
    if options.sample.data:
        if has_input_or_sizes:
            remedy = Advice("Leave out ", Setting.INPUT, " and ", Setting.DIM, ".")
            raise InputError("The data gives the inputs and their sizes.", remedy)
        return options.sample.data
    stored = project.config.benchmark.data
    if stored and not has_input_or_sizes:
        return str(project.path(stored))
    return None


def _sampled_inputs(project: Project, request: DataRequest, job: Job) -> _TimedInputs:
    task = task_of(project)
    dataset = task.open_data(replace(request, limit=request.limit or SCANNED_ROWS), job)
    rows = list(dataset.rows())
    inputs = sample_inputs(task, rows, job)
    if inputs.shapes_vary:
        inputs = with_shape_sequence(inputs, task, rows, job)
    items = [row.item for row in rows if row.item is not None]
    some_items = [items[index] for index in spread(len(items), STEP_ITEMS)]
    return _TimedInputs([inputs], inputs.describe(project, dataset.path.name), some_items)


def _refuse_token_counts(project: Project, options: BenchOptions, job: Job) -> None:
    """Say why a model cannot be timed by numbers of tokens, unless they are its own dimensions."""
    own_dims = free_dims(project.model.inputs)
    if any(name in options.dims and name not in own_dims for name in (PROMPT_TOKENS, NEW_TOKENS)):
        # Opening it as a language model raises the error with the reason.
        LanguageModel(project, job)


def timed_inputs(project: Project, options: BenchOptions, job: Job) -> _TimedInputs:
    if times_task_workload(project, options):
        return _TimedInputs(_task_workloads(project, options, job))
    _refuse_token_counts(project, options, job)
    if data := _data_to_sample(project, options):
        return _sampled_inputs(project, replace(options.sample, data=data), job)
    shapes = _swept_inputs(project, options, job)
    [first, *others] = shapes
    if others or isinstance(first, FailedShape):
        return _TimedInputs(shapes)
    return _TimedInputs(shapes, first.describe_audio())


def _step_items(project: Project, options: BenchOptions, evaluator: Evaluator | None) -> list[Item]:
    """Return the file that is timed, or else some of the items that are judged."""
    if not project.config.task or options.dims:
        return []
    if options.input:
        file = project.find_file(options.input.removeprefix("@"))
        is_recording = task_of(project).transcribes and holds_audio(project, file)
        return [file] * STEP_ITEMS if is_recording or holds_image(project, file) else []
    return evaluator.some_items() if evaluator else []


def benchmark(
    project: Project,
    options: BenchOptions,
    job: Job,
    on_update: Callable[[Result], None] | None = None,
) -> Result:
    """Run a benchmark. If the model changes meanwhile, return what was measured until then."""
    pace = pace_of(project, options)
    goal = goal_named(pace.goal)
    named = [
        Competitor(text.strip(), project, typed_target(project, text)) for text in options.targets
    ]
    guard = ModelGuard(project.model)  # It starts before sizes are tried, which may take a while.
    timed = timed_inputs(project, options, job)
    competitors = named or default_competitors(project, options.trust, job)
    if not named:
        competitors += _with_settings_for(goal, competitors)

    # Inputs whose tensors cannot be compared leave only the evaluator to judge the answers.
    needs_evaluator = any(isinstance(shape, Inputs) and not shape.judged for shape in timed.shapes)
    evaluator = configured_evaluator(project, job, needs_evaluator, options.made_by)
    race = Race(
        project,
        competitors,
        pace,
        job,
        on_update,
        guard,
        measures_power=pace.budget >= _MIN_BUDGET_FOR_POWER,
        evaluator=evaluator,
        step_items=timed.items or _step_items(project, options, evaluator),
    )
    race.result.sample = timed.sample_text
    race.result.invocation = invocation_of("bench", project, options.as_flags())
    if not named and _omits_own_target(project, competitors):
        warn_of_own_target(race.result, project.target)
    try:
        return race.run(timed.shapes)
    except ModelChanged:
        if not any(row.runs for row in race.result.targets):
            raise
        return race.result
