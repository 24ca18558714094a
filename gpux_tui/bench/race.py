"""A race: from a request to a result, with a schedule of turns for each shape."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.opening import configured_evaluator
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.bench.conditions import read_conditions
from gpux_tui.bench.defaults import default_targets, lacks_own_target, runs_original
from gpux_tui.bench.meters import LoadMeter
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.scheduler import Pace, Scheduler
from gpux_tui.bench.statistics import check_goal, judge_rows, summarise_row
from gpux_tui.bench.trial import Competitor, Trial
from gpux_tui.bench.warnings import (
    warn_of_machine,
    warn_of_own_target,
    warn_of_plan,
    warn_of_row,
    warn_of_schedule,
)
from gpux_tui.compare.parity import Parity
from gpux_tui.config.resolve import stored_sweeps
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.guard import ModelChanged, ModelGuard
from gpux_tui.model.shapes.dimensions import canonical_dims, sweep
from gpux_tui.predict.sampling import SAMPLED_ROWS, sample_inputs
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import parse_target
from gpux_tui.session.resolve import stored_targets, typed_target
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of

_UPDATE_SECONDS = 0.5
_LEAST_BUDGET_FOR_POWER = 1.0  # under it, the user wants a quick answer


@dataclass(frozen=True)
class BenchOptions:
    """Whatever is left unset comes from the config's `benchmark` section."""

    targets: Sequence[str] = ()
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input: str | None = None
    budget: float | None = None
    runs: int | None = None
    warmup: int | None = None
    goal: str | None = None
    sample: DataRequest = field(default_factory=DataRequest)  # of the data to time
    trust: bool = False  # whether the config's targets may load files that can run code


class Race:
    def __init__(
        self,
        project: Project,
        competitors: Sequence[Competitor],
        pace: Pace,
        job: Job,
        on_update: Callable[[Result], None] | None = None,
        guard: ModelGuard | None = None,
        measures_power: bool = False,
        evaluator: Evaluator | None = None,
    ) -> None:
        """`guard` may hold files from earlier work that this race must agree with."""
        self._measures_power, self._guard = measures_power, guard or ModelGuard(project.model)
        self._project, self._competitors, self._pace = project, competitors, pace
        self._job, self._on_update, self._evaluator = job, on_update, evaluator
        self._loads: dict[str | None, LoadMeter] = {}
        self._finished_rows: list[RaceRow] = []
        self._began = self._updated = time.monotonic()
        now = datetime.now().astimezone()
        self.result = Result(
            id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
            created=now.isoformat(timespec="milliseconds"),
            project=project.name,
            model=str(project.model.path),
        )

    def run(self, input_sets: Sequence[Inputs | RaceRow]) -> Result:
        """A Row in place of a sample says why that shape could not be made.

        After ModelChanged, `result` holds what was measured before the change.
        """
        try:
            return self._run(input_sets)
        except ModelChanged as change:
            self.result.stop(str(change))
            self.result.winners = dict.fromkeys(self.result.winners)
            raise

    def _run(self, input_sets: Sequence[Inputs | RaceRow]) -> Result:
        result = self.result
        made = [inputs for inputs in input_sets if isinstance(inputs, Inputs)]
        result.conditions = read_conditions(self._project, made) | asdict(self._pace)
        for index, inputs in enumerate(input_sets):
            if isinstance(inputs, RaceRow):
                rows = [inputs.model_copy(update={"target": e.label}) for e in self._competitors]
            else:
                rows = self._race_shape(inputs, index, len(input_sets))
            result.winners[format_dims(inputs.dims)] = judge_rows(rows, self._pace.goal)
            for row in rows:
                if row.status == "ok":
                    warn_of_row(result, row)
            self._finished_rows += rows
            self._publish([])
        winners = set(result.winners.values())
        result.winner = winners.pop() if len(winners) == 1 else None
        for load in self._loads.values():
            warn_of_machine(result, load)
        return result

    def _race_shape(self, inputs: Inputs, index: int, shapes: int) -> list[RaceRow]:
        goal = self._pace.goal
        trials = [Trial(each, inputs, goal, self._guard, self._job) for each in self._competitors]

        def summarised() -> list[RaceRow]:
            for trial in trials:
                summarise_row(trial.row, self._batch(inputs))
            return [trial.row for trial in trials]

        def report(text: str, done: float) -> None:
            self._job.say(text, (index + done) / shapes)
            if self._on_update and time.monotonic() - self._updated > _UPDATE_SECONDS:
                judge_rows(rows := summarised(), self._pace.goal)
                self._publish(rows)

        self._publish(summarised())
        try:
            self._measure(trials, inputs, report)
        except ModelChanged:
            self._publish(summarised())
            raise
        for trial in trials:
            if trial.running:
                trial.row.status = "ok"
        return summarised()

    def _measure(
        self, trials: list[Trial], inputs: Inputs, report: Callable[[str, float], None]
    ) -> None:
        for trial in trials:
            with trial.failing_alone():
                warn_of_plan(self.result, trial.row.target, trial.prepare())
        if any(trial.running for trial in trials):
            judge = Judge.on_cpu(self._project, inputs.judged, self._job, False, self._evaluator)
            scheduler = Scheduler(
                trials, judge, self._pace, report, self._loads, self._began, self._measures_power
            )
            scheduler.run()
            if judge.error and not self._evaluator:
                self._require_original_as_reference(trials)
            warn_of_schedule(self.result, scheduler)

    def _require_original_as_reference(self, trials: list[Trial]) -> None:
        """The first target stands in for CPU, but agreeing with an altered model proves nothing."""
        pairs = zip(self._competitors, trials, strict=True)
        checked = [(each, trial.row) for each, trial in pairs if trial.row.parity]
        if not checked or runs_original(checked[0][0].target):
            return
        reason = f"CPU failed, and {checked[0][0].label} is not the original model"
        for _, row in checked:
            if row.parity and not row.parity.is_broken:
                row.parity = Parity(status="match", compared=False, reason=reason)

    def _publish(self, unfinished: Sequence[RaceRow]) -> None:
        self.result.targets = [*self._finished_rows, *unfinished]
        if self._on_update:
            self._on_update(self.result.snapshot())
        self._updated = time.monotonic()

    def _batch(self, inputs: Inputs) -> int:
        for port in self._project.model.inputs[:1]:
            if port.type.shape and not isinstance(port.type.shape[0], int):
                return inputs.dims.get(port.type.shape[0] or f"{port.name}.0", 1)
        return 1


def default_competitors(project: Project, trusted: bool, job: Job) -> list[Competitor]:
    stored = project.config.benchmark.targets
    listed = zip(stored, stored_targets(project, trusted), strict=True)
    competitors = [Competitor(text, project, target) for text, target in listed]
    if competitors and not lacks_own_target(project, [each.target for each in competitors]):
        return competitors  # with no need for a probe
    others = default_targets(project, probe_machine(job))[len(stored) :]
    return competitors + [Competitor(text, project, parse_target(text)) for text in others]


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
    if has_task_sizes or asks_for_single_runs:
        return has_task_sizes
    stored = project.config.benchmark
    return not (stored.input or stored.data or stored_sweeps(project.config))


def _task_workloads(project: Project, options: BenchOptions, job: Job) -> list[Inputs | RaceRow]:
    task = task_of(project)
    all_sizes = {**project.config.benchmark.dims, **options.dims}
    swept = {name: all_sizes[name] for name in task.entry.workload_sizes if name in all_sizes}
    workloads = [task.workload(sizes, job) for sizes in sweep(swept)]
    return [inputs for inputs in workloads if inputs]


def _input_sets(project: Project, options: BenchOptions, job: Job) -> list[Inputs | RaceRow]:
    def by_model_name(dims: Mapping[str, Sequence[int]]) -> dict[str, Sequence[int]]:
        inputs = project.model.inputs
        return {
            known: sizes
            for name, sizes in dims.items()
            for known in canonical_dims(inputs, {name: sizes[0]})
        }

    has_input = options.input or project.config.benchmark.input
    stored = {} if has_input else by_model_name(stored_sweeps(project.config))
    shapes = sweep({**stored, **by_model_name(options.dims)})
    input_sets: list[Inputs | RaceRow] = []
    for dims in shapes:
        try:
            input_sets.append(working_inputs(project, dims, job, options.input))
        except InputError as error:
            if len(shapes) == 1:
                raise
            input_sets.append(
                RaceRow(target="", dims=project.dims(dims), status="failed", error=str(error))
            )
    return input_sets


def _sample(project: Project, options: BenchOptions, job: Job) -> tuple[Inputs, str] | None:
    """Inputs from the data that is to be timed, and what they are in words."""
    request, stored = options.sample, project.config.benchmark.data
    if request.data and (options.input or options.dims):
        raise InputError(
            "The data gives the inputs and their sizes.", "Leave out --input and --dim."
        )
    if stored and not (request.data or options.input or options.dims):
        request = replace(request, data=str(project.path(stored)))
    if not request.data:
        return None
    task = task_of(project)
    dataset = task.open_data(replace(request, limit=request.limit or SAMPLED_ROWS), job)
    inputs = sample_inputs(task, dataset.rows(), job)
    return inputs, inputs.describe(project, dataset.path.name)


def benchmark(
    project: Project,
    options: BenchOptions,
    job: Job,
    on_update: Callable[[Result], None] | None = None,
) -> Result:
    stored = project.config.benchmark
    check_goal(options.goal or stored.goal)
    named = [Competitor(t.strip(), project, typed_target(project, t)) for t in options.targets]
    guard = ModelGuard(project.model)  # before sizes are tried, which may take a while
    sample = None
    input_sets: Sequence[Inputs | RaceRow]
    if times_task_workload(project, options):
        input_sets = _task_workloads(project, options, job)
    elif sample := _sample(project, options, job):
        input_sets = [sample[0]]
    else:
        input_sets = _input_sets(project, options, job)
    competitors = named or default_competitors(project, options.trust, job)
    pace = Pace(
        budget=options.budget or stored.budget,
        runs=options.runs or (None if options.budget else stored.runs),
        warmup=stored.warmup if options.warmup is None else options.warmup,
        goal=options.goal or stored.goal,
    )
    measures_power = pace.budget >= _LEAST_BUDGET_FOR_POWER
    compares_tensors = all(isinstance(inputs, RaceRow) or inputs.judged for inputs in input_sets)
    evaluator = configured_evaluator(project, job, required=not compares_tensors)
    race = Race(project, competitors, pace, job, on_update, guard, measures_power, evaluator)
    race.result.sample = sample and sample[1]
    if not named and lacks_own_target(project, [each.target for each in competitors]):
        warn_of_own_target(race.result, project.target)
    try:
        return race.run(input_sets)
    except ModelChanged:
        if not any(row.runs for row in race.result.targets):
            raise
        return race.result
