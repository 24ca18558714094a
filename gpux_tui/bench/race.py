"""A race: given competitors on given inputs, measured shape by shape into one result."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.bench.conditions import read_conditions
from gpux_tui.bench.defaults import runs_original
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.scheduler import Scheduler
from gpux_tui.bench.statistics import judge_rows, summarise_row
from gpux_tui.bench.trial import Competitor, Trial
from gpux_tui.bench.warnings import warn_of_machine, warn_of_plan, warn_of_row, warn_of_schedule
from gpux_tui.compare.parity import Parity
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.guard import ModelChanged, ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.workers.load_meter import LoadMeter

_UPDATE_SECONDS = 0.5


@dataclass(frozen=True)
class FailedShape:
    """A shape of a sweep for which no inputs could be made."""

    dims: dict[str, int]
    error: str

    def row_for(self, competitor: Competitor) -> RaceRow:
        return RaceRow(target=competitor.label, dims=self.dims, status="failed", error=self.error)


def _empty_result(project: Project) -> Result:
    now = datetime.now().astimezone()
    return Result(
        id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        created=now.isoformat(timespec="milliseconds"),
        project=project.name,
        model=str(project.model.path),
    )


def _batch_size(project: Project, inputs: Inputs) -> int:
    """Return the size of the first input's first axis if that is dynamic, or else 1."""
    if not project.model.inputs:
        return 1
    port = project.model.inputs[0]
    shape = port.type.shape
    if not shape or isinstance(shape[0], int):
        return 1
    return inputs.dims.get(shape[0] or f"{port.name}.0", 1)


class Race:
    """Measures competitors against each other, and passes snapshots to `on_update` as it goes.

    A `guard` may hold files from earlier work, which must then stay the same during this race.
    A `judge` that has the answers for the race's one shape spares running the reference again.
    The steps around the model are timed on `step_items`.
    """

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
        judge: Judge | None = None,
        step_items: Sequence[Item] = (),
    ) -> None:
        self._project = project
        self._competitors = competitors
        self._pace = pace
        self._job = job
        self._on_update = on_update
        self._guard = guard or ModelGuard(project.model)
        self._measures_power = measures_power
        self._evaluator = evaluator
        self._judge = judge
        self._step_items = step_items
        self._load_meters: dict[str | None, LoadMeter] = {}
        self._finished_rows: list[RaceRow] = []
        self._started = time.monotonic()
        self._last_update = self._started
        self.result = _empty_result(project)

    def run(self, shapes: Sequence[Inputs | FailedShape]) -> Result:
        """Race on each shape. After ModelChanged, `result` holds what was measured before it."""
        try:
            self._race_shapes(shapes)
        except ModelChanged as change:
            self.result.stop(str(change))
            self.result.winners = dict.fromkeys(self.result.winners)
            raise
        return self.result

    def _race_shapes(self, shapes: Sequence[Inputs | FailedShape]) -> None:
        result = self.result
        input_sets = [shape for shape in shapes if isinstance(shape, Inputs)]
        result.conditions = read_conditions(self._project, input_sets) | asdict(self._pace)
        for index, shape in enumerate(shapes):
            if isinstance(shape, FailedShape):
                rows = [shape.row_for(competitor) for competitor in self._competitors]
            else:
                rows = self._race_shape(shape, index, len(shapes))
            result.winners[format_dims(shape.dims)] = judge_rows(rows, self._pace.goal)
            for row in rows:
                if row.status == "ok":
                    warn_of_row(result, row)
            self._finished_rows += rows
            self._publish([])

        # The race has a winner only if the same target won at every shape.
        winners = set(result.winners.values())
        result.winner = winners.pop() if len(winners) == 1 else None
        for meter in self._load_meters.values():
            warn_of_machine(result, meter)

    def _race_shape(self, inputs: Inputs, shapes_done: int, shape_count: int) -> list[RaceRow]:
        goal = self._pace.goal
        batch_size = _batch_size(self._project, inputs)
        trials = [
            Trial(competitor, inputs, goal, self._guard, self._job, step_items=self._step_items)
            for competitor in self._competitors
        ]

        def summarised_rows() -> list[RaceRow]:
            for trial in trials:
                summarise_row(trial.row, batch_size)
            return [trial.row for trial in trials]

        def report(text: str, share_done: float) -> None:
            self._job.say(text, (shapes_done + share_done) / shape_count)
            if self._on_update and time.monotonic() - self._last_update > _UPDATE_SECONDS:
                rows = summarised_rows()
                judge_rows(rows, goal)
                self._publish(rows)

        self._publish(summarised_rows())
        try:
            self._measure(trials, inputs, report)
        except ModelChanged:
            self._publish(summarised_rows())
            raise
        for trial in trials:
            if trial.running:
                trial.row.status = "ok"
        return summarised_rows()

    def _measure(
        self, trials: list[Trial], inputs: Inputs, report: Callable[[str, float], None]
    ) -> None:
        for trial in trials:
            with trial.failing_alone():
                plan = trial.prepare()
                warn_of_plan(self.result, trial.row.target, plan)
        if not any(trial.running for trial in trials):
            return
        judge = self._judge or Judge.on_cpu(
            self._project, inputs.judged, self._job, required=False, evaluator=self._evaluator
        )
        scheduler = Scheduler(
            trials,
            judge,
            self._pace,
            report,
            load_meters=self._load_meters,
            race_started=self._started,
            measures_power=self._measures_power,
        )
        scheduler.run()
        if judge.error and not self._evaluator:
            self._discard_checks_against_altered_model(trials)
        warn_of_schedule(self.result, scheduler)

    def _first_checked(self, trials: list[Trial]) -> Competitor | None:
        for competitor, trial in zip(self._competitors, trials, strict=True):
            if trial.row.parity:
                return competitor
        return None

    def _discard_checks_against_altered_model(self, trials: list[Trial]) -> None:
        """Mark the rows as unchecked unless the target that stood in for CPU is the original.

        Agreeing with an altered model proves nothing.
        """
        reference = self._first_checked(trials)
        if reference is None or runs_original(reference.target):
            return
        reason = f"CPU failed, and {reference.label} is not the original model"
        for trial in trials:
            if trial.row.parity and not trial.row.parity.is_broken:
                trial.row.parity = Parity(status="match", compared=False, reason=reason)

    def _publish(self, unfinished_rows: Sequence[RaceRow]) -> None:
        self.result.targets = [*self._finished_rows, *unfinished_rows]
        if self._on_update:
            self._on_update(self.result.snapshot())
        self._last_update = time.monotonic()
