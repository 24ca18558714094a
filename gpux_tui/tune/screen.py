"""A first look at a candidate: its answers to every input, and a short race with the original."""

from collections.abc import Sequence

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.scheduler import Pace, Scheduler
from gpux_tui.bench.statistics import compare_rows, summarise_row
from gpux_tui.bench.trial import Competitor, Trial
from gpux_tui.data.sources import Inputs
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.running.exam import Exam
from gpux_tui.running.explanations import explained
from gpux_tui.running.judge import Judge
from gpux_tui.tune.result import Candidate

_SECONDS = 0.25  # of measuring, for each side


class Screen:
    """Keeps the original model loaded on default CPU, for one short race after another."""

    def __init__(
        self,
        project: Project,
        timed: Inputs,
        judged: Sequence[Inputs],
        goal: str,
        guard: ModelGuard,
        job: Job,
        exam: Exam | None = None,
    ) -> None:
        self._project, self._timed, self._guard = project, timed, guard
        self._pace = Pace(_SECONDS, goal=goal, rounds=1)
        with guard.unchanged(), explained(project.model, judged[0]):
            self.judge = Judge.on_cpu(project, [inputs.feeds for inputs in judged], job, exam=exam)
        self._original = self._trial(CPU_TARGET, job)

    def _trial(self, target: Target, job: Job) -> Trial:
        competitor, goal = Competitor(str(target), self._project, target), self._pace.goal
        return Trial(competitor, self._timed, goal, self._guard, job, target == CPU_TARGET)

    def close(self) -> None:
        self._original.unload()

    def look_at(self, target: Target, job: Job) -> Candidate:
        original, found = self._original, Candidate(target=str(target), status="rejected")
        trial = original if target == CPU_TARGET else self._trial(target, job)
        with trial.failing_alone():
            if emulated := emulated_precision(target, trial.prepare().hardware.cpu):
                raise GpuxError(emulated)
        if trial.running:
            trials = list(dict.fromkeys([original, trial]))
            Scheduler(trials, self.judge, self._pace, lambda text, _: job.say(text)).run()
        if not original.running:
            raise GpuxError(f"The original model failed. {original.row.error}")
        row = trial.row
        if (parity := row.parity) is None:
            found.reason = row.error
            return found
        summarise_row(row, 1)
        gain = compare_rows(original.row, row, self._pace.goal)
        found.speedup, found.median_ms = gain.speedup if gain else None, row.median_ms
        found.cosine, found.max_abs_error = parity.cosine, parity.max_abs_error
        is_proven = parity.compared and parity.status != "nondeterministic"
        if row.differs or parity.is_broken:
            found.reason = parity.reason
        elif not is_proven and (target.variant or target.precision):
            found.reason = f"its accuracy cannot be judged, since {parity.reason}"
        else:
            found.status = "accepted"
            if is_proven and found.cosine is None:
                found.cosine = 1.0  # labels or single values, which were held to the bounds
        return found
