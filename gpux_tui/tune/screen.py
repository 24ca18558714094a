"""A first look at a candidate: its answers, and a short race with the original."""

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.scheduler import Pace, Scheduler
from gpux_tui.bench.statistics import compare_rows, summarise_row
from gpux_tui.bench.trial import Competitor, Trial
from gpux_tui.compare.parity import Parity
from gpux_tui.compare.scores import Scores
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.session.explanations import explained
from gpux_tui.tune.memo import Screening
from gpux_tui.tune.memory_budget import MemoryBudget
from gpux_tui.tune.result import Candidate
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.workers.hosts import LOCAL, Host

_LEAST_SECONDS, _MOST_SECONDS = 0.25, 1.0  # of measuring, for each side
_SHARE = 0.004  # of the budget
_START_SECONDS = 0.4  # of a worker, before it loads


def _judged(found: Candidate, target: Target, parity: Parity) -> None:
    found.cosine, found.max_abs_error = parity.cosine, parity.max_abs_error
    found.grade = parity.grade
    is_proven = parity.compared and parity.status != "nondeterministic"
    if parity.status == "differ" or parity.is_broken:
        found.reason = parity.reason or "its outputs have NaN or infinite values"
    elif not is_proven and (target.variant or target.precision):
        found.reason = f"its accuracy cannot be judged, since {parity.reason}"
    else:
        found.status = "accepted"
        if is_proven and found.cosine is None and parity.outputs:
            found.cosine = 1.0  # labels or single values, which were held to the bounds


class Screen:
    """Keeps the original model loaded on default CPU, for one short race after another."""

    def __init__(
        self,
        project: Project,
        tuning_data: TuningData,
        goal: str,
        budget: float,
        guard: ModelGuard,
        job: Job,
        baseline: Target = CPU_TARGET,
        host: Host = LOCAL,
    ) -> None:
        self._baseline = baseline
        self._project, self._timed, self._guard, self._job = project, tuning_data.timed, guard, job
        seconds = min(max(_SHARE * budget, _LEAST_SECONDS), _MOST_SECONDS)
        self._pace = Pace(seconds, goal=goal, rounds=1)
        self.allowance = MemoryBudget(project.model.size_bytes, host)
        with guard.unchanged(), explained(project.model, tuning_data.timed):
            self.judge = Judge.on_cpu(
                project, tuning_data.judged, job, evaluator=tuning_data.evaluator
            )
        self._original = self._trial(self._baseline, job)

    def _trial(self, target: Target, job: Job) -> Trial:
        competitor, goal = Competitor(str(target), self._project, target), self._pace.goal
        return Trial(competitor, self._timed, goal, self._guard, job, target == self._baseline)

    def close(self) -> None:
        """It loads again for the next look."""
        self._original.unload()
        self._original = self._trial(self._baseline, self._job)

    def make_room(self, needed: float) -> None:
        if not self.allowance.allows(self.allowance.to_run(self._baseline), needed):
            self.close()

    def look_at(self, target: Target, job: Job) -> Screening:
        self.make_room(self.allowance.to_make(target))
        original, found = self._original, Candidate(target=str(target), status="rejected")
        trial = original if target == self._baseline else self._trial(target, job)
        with trial.failing_alone():
            plan = trial.prepare()
            if emulated := emulated_precision(target, plan.hardware.cpu):
                raise GpuxError(emulated)
            found.size_bytes = plan.model.size_bytes
        if trial.running:
            # The candidate first, as loading takes more memory than running.
            trials = list(dict.fromkeys([trial, original]))
            Scheduler(trials, self.judge, self._pace, lambda text, _: job.say(text)).run()
        if not original.running:
            raise GpuxError(f"The original model failed. {original.row.error}")
        row = trial.row
        if row.parity is None:
            found.reason = row.error
            return Screening(candidate=found)
        summarise_row(row, 1)
        gain = compare_rows(original.row, row, self._pace.goal)
        found.speedup, found.median_ms = gain.speedup if gain else None, row.median_ms
        _judged(found, target, row.parity)
        evaluation_seconds = 0.0
        if evaluator := self.judge.evaluator:
            evaluation_seconds = evaluator.seconds_to_evaluate(found.speedup, found.median_ms)
        return Screening(
            candidate=found,
            load_seconds=row.processes[-1].load_ms / 1000 + _START_SECONDS,
            turn_seconds=trial.slice_seconds,
            evaluation_seconds=evaluation_seconds,
        )

    def grade(self, target: Target, evaluator: Evaluator, job: Job) -> Scores:
        """On other rows than those of the search."""
        self.make_room(self.allowance.to_run(target))
        judge = Judge(self._project, self.judge.inputs, self.judge.expected)
        judge.evaluator, trial = evaluator, self._trial(target, job)
        try:
            with trial.failing_alone():
                trial.load(0, judge)
        finally:
            trial.unload()
        if trial.row.parity and trial.row.parity.grade:
            return trial.row.parity.grade
        return evaluator.failure(trial.row.error)
