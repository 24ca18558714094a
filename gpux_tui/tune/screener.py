"""A candidate's screening: a check of its answers, and a short race with the original."""

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.advice import Advice
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.goals import GOALS
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.scheduler import Scheduler
from gpux_tui.bench.statistics import summarise_row
from gpux_tui.bench.trial import Competitor, Trial
from gpux_tui.compare.parity import Parity
from gpux_tui.compare.scores import Scores
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.session.explanations import explained
from gpux_tui.tune.forms import has_variant_or_precision
from gpux_tui.tune.memory_budget import MemoryBudget
from gpux_tui.tune.result import Candidate, Screening
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.workers.hosts import LOCAL, Host

# Each side of a race is measured for this share of the budget, within these bounds.
_BUDGET_SHARE = 0.004
_MIN_SECONDS = 0.25
_MAX_SECONDS = 1.0
_WORKER_START_SECONDS = 0.4


def _record_parity(candidate: Candidate, target: Target, parity: Parity) -> None:
    """Accept a candidate, or give the reason why its answers will not do."""
    candidate.cosine = parity.cosine
    candidate.max_abs_error = parity.max_abs_error
    candidate.grade = parity.grade
    was_judged = parity.compared and parity.status != "nondeterministic"
    if parity.status == "differ" or parity.is_broken:
        candidate.reason = parity.reason or "its outputs have NaN or infinite values"
    elif not was_judged and has_variant_or_precision(target):
        candidate.reason = Advice("its accuracy cannot be judged, since ", str(parity.reason))
    else:
        candidate.status = "accepted"
        if was_judged and candidate.cosine is None and parity.outputs:
            # Its outputs are labels or single values, which were held to the tolerance's bounds.
            candidate.cosine = 1.0


class Screener:
    """Keeps the original model loaded on default CPU, for one short race after another."""

    def __init__(
        self,
        project: Project,
        data: TuningData,
        goal: str,
        budget_seconds: float,
        guard: ModelGuard,
        job: Job,
        original: Target = CPU_TARGET,
        host: Host = LOCAL,
    ) -> None:
        self._project = project
        self._timed = data.timed
        self._guard = guard
        self._job = job
        self._original = original
        seconds = min(max(_BUDGET_SHARE * budget_seconds, _MIN_SECONDS), _MAX_SECONDS)
        self._pace = Pace(seconds, goal=goal, rounds=1)
        self.memory = MemoryBudget(project.model, host)
        with guard.unchanged(), explained(project.model, data.timed):
            self.judge = Judge.on_cpu(project, data.judged, job, evaluator=data.evaluator)
        self._original_trial = self._new_trial(original, job)

    def _competitor(self, target: Target) -> Competitor:
        return Competitor(str(target), self._project, target)

    def _new_trial(self, target: Target, job: Job) -> Trial:
        competitor = self._competitor(target)
        is_original = target == self._original
        return Trial(
            competitor, self._timed, self._pace.goal, self._guard, job, resident=is_original
        )

    def close(self) -> None:
        """Unload the original. The next screening loads it again."""
        self._original_trial.unload()
        self._original_trial = self._new_trial(self._original, self._job)

    def make_room(self, needed_bytes: float) -> None:
        """Unload the original if this much memory would not fit beside it."""
        if not self.memory.allows(self.memory.bytes_to_run(self._original) + needed_bytes):
            self.close()

    def screen(self, target: Target, job: Job) -> Screening:
        self.make_room(self.memory.bytes_to_make(target))
        candidate = Candidate(target=str(target), status="rejected")
        trial = self._original_trial if target == self._original else self._new_trial(target, job)
        with trial.failing_alone():
            plan = trial.prepare()
            if emulation := emulated_precision(target, plan.hardware.cpu):
                raise GpuxError(emulation)
            candidate.size_bytes = plan.model.size_bytes
        self._race(trial, job)
        row = trial.row
        if row.parity is None:
            candidate.reason = row.error
            return Screening(candidate=candidate)
        summarise_row(row, 1)
        candidate.record_costs(row, self._original_trial.row, GOALS[self._pace.goal])
        _record_parity(candidate, target, row.parity)
        return Screening(
            candidate=candidate,
            load_seconds=row.processes[-1].load_ms / 1000 + _WORKER_START_SECONDS,
            turn_seconds=trial.slice_seconds,
            evaluation_seconds=self._evaluation_seconds(candidate),
        )

    def _race(self, trial: Trial, job: Job) -> None:
        original = self._original_trial
        if trial.running:
            # The candidate goes first, since loading takes more memory than running.
            trials = [trial] if trial is original else [trial, original]
            Scheduler(trials, self.judge, self._pace, lambda text, _: job.say(text)).run()
        if not original.running:
            raise GpuxError(Advice("The original model failed. ", str(original.row.error)))

    def _evaluation_seconds(self, candidate: Candidate) -> float:
        evaluator = self.judge.evaluator
        if evaluator is None:
            return 0
        return evaluator.seconds_to_evaluate(candidate.speedup, candidate.median_ms)

    def evaluate(self, target: Target, evaluator: Evaluator, job: Job) -> Scores:
        """Score a target on other rows than those of the search."""
        self.make_room(self.memory.bytes_to_run(target))
        judge = self.judge.with_evaluator(evaluator)
        trial = Trial(self._competitor(target), self._timed, "latency", self._guard, job)
        try:
            with trial.failing_alone():
                trial.load(0, judge)
        finally:
            trial.unload()
        parity = trial.row.parity
        if parity and parity.grade:
            return parity.grade
        return evaluator.failure(trial.row.error)
