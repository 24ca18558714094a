"""The search: screen many candidates, then measure the few finalists afresh.

Whoever leads a noisy screening was partly lucky, so only the final race's figures are reported.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.files import digest
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.base.text import plural
from gpux_tui.bench.race import Race
from gpux_tui.bench.results import Row
from gpux_tui.bench.scheduler import Pace
from gpux_tui.bench.statistics import check_goal, compare_rows
from gpux_tui.bench.trial import Competitor
from gpux_tui.config.schema import Tolerance
from gpux_tui.data.sources import files_in, resize_inputs
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import CALIBRATED, CPU_TARGET, DYNAMIC_INT8, Target
from gpux_tui.running.batch_check import why_unbatchable
from gpux_tui.running.exam import Exam
from gpux_tui.running.inputs import working_inputs
from gpux_tui.running.runner import Runner, settled_target
from gpux_tui.tune.candidates import model_candidates, setting_candidates
from gpux_tui.tune.result import Candidate, TuneResult
from gpux_tui.tune.screen import Screen
from gpux_tui.variants.samples import calibration_files

_OUT_OF_TIME = "the time budget ran out"
_FINALISTS = 3
_MOST_INPUTS = 32
_MEASURING_SHARE = 0.4  # of the final race; the rest goes on loading and warm-up
_PASSED_ON = ("busy", "throttled", "too-little")  # of its warnings
# Shares of the budget by which each stage must be over.
_MODELS_UNTIL, _SETTINGS_UNTIL = 0.6, 0.72


@dataclass(frozen=True)
class TuneOptions:
    dims: Mapping[str, int] = field(default_factory=dict)
    min_cosine: float | None = None
    inputs: str | None = None
    calibration: str | None = None
    budget: float | None = None
    goal: str = "latency"
    fixed: bool = False


def _apply(project: Project, options: TuneOptions) -> Project:
    config = project.config
    if options.min_cosine is not None:
        config = config.model_copy(update={"tolerance": Tolerance(min_cosine=options.min_cosine)})
    if options.calibration:
        folder = path_from(project.folder, project.find_file(options.calibration))
        runtime = config.runtime.model_copy(update={"calibration": folder})
        config = config.model_copy(update={"runtime": runtime})
    return replace(project, config=config)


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
            "Every input is also used for calibration.", "Keep some apart to judge accuracy on."
        )
    return files[:: -(-len(files) // _MOST_INPUTS)]


class _Search:
    def __init__(
        self,
        project: Project,
        options: TuneOptions,
        job: Job,
        on_update: Callable[[list[Candidate]], None],
    ) -> None:
        self._began = time.monotonic()
        self._project = project = _apply(project, options)
        self._options, self._job, self._on_update = options, job, on_update
        self._budget = options.budget or project.config.tuning.budget
        self._seen: dict[str, Candidate] = {}
        self._targets: dict[str, Target] = {}
        self._guard = ModelGuard(project.model)
        files = _real_files(project, options)
        if files:
            self._input_sets = [working_inputs(project, {}, job, f"@{file}") for file in files]
            note = f"Accuracy was judged on {plural(len(files), 'real input')}."
        else:
            first = working_inputs(project, options.dims, job)
            self._input_sets = [resize_inputs(project, first, {}, seed) for seed in range(3)]
            note = "Accuracy was judged on generated inputs only. Give real ones with --inputs."
        # A cosine or inputs that are asked for now outrank the config's data.
        self._exam = (
            None if options.inputs or options.min_cosine is not None else Exam.of(project, job)
        )
        if exam := self._exam:
            rows = f"{plural(len(exam.rows), 'row')} of {exam.dataset.path.name}"
            note = f"Accuracy was judged on {rows}, where a candidate needs {exam.limits}."
        self._real, self._notes = bool(files or exam), [note]
        resized = files and options.dims
        self._timed = working_inputs(project, options.dims, job) if resized else self._input_sets[0]

    def _spent(self) -> float:
        return (time.monotonic() - self._began) / self._budget

    def _look_at(self, screen: Screen, target: Target, until: float | None) -> Candidate:
        """Past the share `until` of the budget, no look begins."""

        def report(text: str, _: float | None) -> None:
            self._job.say(f"{target}: {text}", min(self._spent(), 1))

        if until is None or self._spent() < until:
            left = None if until is None else (_SETTINGS_UNTIL - self._spent()) * self._budget
            with contextlib.suppress(Cancelled), self._job.part(left, report) as part:
                return screen.look_at(target, part)
        self._job.check()
        return Candidate(target=str(target), status="dropped", reason=_OUT_OF_TIME)

    def _screen(self, screen: Screen, targets: Iterable[Target], until: float | None) -> None:
        for target in targets:
            if (name := str(target)) not in self._seen:
                self._seen[name] = self._look_at(screen, target, until)
                self._targets[name] = target
                self._publish()

    def _publish(self) -> None:
        self._on_update([candidate.model_copy() for candidate in self._seen.values()])

    def _leaders(self, count: int) -> list[Target]:
        accepted = [each for each in self._seen.values() if each.status == "accepted"]
        accepted.sort(key=lambda each: -(each.speedup or 0))
        return [self._targets[each.target] for each in accepted[:count]]

    def run(self) -> TuneResult:
        project, options, job = self._project, self._options, self._job
        screen = Screen(
            project, self._timed, self._input_sets, options.goal, self._guard, job, self._exam
        )
        with contextlib.closing(screen):
            present = replace(settled_target(project, self._timed.feeds, job), memory=None)
            self._screen(screen, [CPU_TARGET, present], None)
            itself = screen.judge.compare(screen.judge.expected)
            if not (itself.compared or self._exam):
                self._notes.append(
                    f"No value was compared, since {itself.reason}. "
                    "So no answer is known to be right."
                )
            if (original := self._seen["cpu"]).status == "rejected":
                raise GpuxError(
                    f"The original model does not match itself: {original.reason}.",
                    "Try real inputs with --inputs.",
                )
            forms = model_candidates(project, probe_machine(job), options.fixed)
            self._screen(screen, forms, _MODELS_UNTIL)
            leaders = self._leaders(2)
            for leader in leaders:
                settings = setting_candidates(leader, options.goal, options.fixed)
                self._screen(screen, settings, _SETTINGS_UNTIL)
        # On a busy machine fewer threads can look best, so the best plain form always stays in.
        if untried := sum(each.reason == _OUT_OF_TIME for each in self._seen.values()):
            count = plural(untried, "candidate")
            self._notes.append(f"There was no time to try {count}; raise --budget.")
        best, over_present = self._final(present, [*self._leaders(_FINALISTS), leaders[0]])
        return self._result(best, present, over_present)

    def _choose_finalists(self, targets: Iterable[Target]) -> list[str]:
        names = list(dict.fromkeys(map(str, targets)))
        for name, candidate in self._seen.items():
            if name in names:
                candidate.status = "finalist"
            elif candidate.status == "accepted":
                candidate.status, candidate.reason = "dropped", "slower than the finalists"
        self._publish()
        return names

    def _race(self, names: list[str]) -> dict[str, Row]:
        """The rows of the finalists that ran, with the right answer."""
        seconds_left = (1 - self._spent()) * self._budget
        each = min(3.0, max(0.5, _MEASURING_SHARE * seconds_left / len(names)))
        entries = [Competitor(name, self._project, self._targets[name]) for name in names]
        pace = Pace(each, goal=self._options.goal)
        race = Race(self._project, entries, pace, self._job, guard=self._guard, exam=self._exam)
        result = race.run([self._timed])
        self._notes += [notice.message for notice in result.warnings if notice.code in _PASSED_ON]
        standing = {}
        for row in result.targets:
            candidate = self._seen[row.target]
            for figure in ("speedup", "interval", "verdict", "median_ms"):
                setattr(candidate, figure, getattr(row, figure))
            if row.error or row.differs:
                candidate.status = "rejected"
                candidate.reason = row.parity.reason if row.parity else row.error
            else:
                standing[row.target] = row
        return standing

    def _final(self, present: Target, leaders: list[Target]) -> tuple[Candidate, float | None]:
        """The best, which must clearly beat the present config, and its speed-up over that."""
        holder = present if self._seen[str(present)].status == "accepted" else CPU_TARGET
        standing = self._race(self._choose_finalists([CPU_TARGET, holder, *leaders]))
        if "cpu" not in standing:
            raise GpuxError(
                f"The original model failed in the final race: {self._seen['cpu'].reason}"
            )
        held = standing.get(str(holder), standing["cpu"])
        gains = {
            name: compare_rows(held, row, self._options.goal) for name, row in standing.items()
        }
        better = {
            name: gain.speedup for name, gain in gains.items() if gain and gain.verdict == "faster"
        }
        best = self._seen[max(better, key=better.__getitem__, default=held.target)]
        best.status = "best"
        self._publish()
        return best, better.get(best.target, 1.0) if held.target == str(present) else None

    def _settings(self, target: Target) -> dict[str, Any]:
        config = self._project.config
        settings: dict[str, Any] = {}
        if self._options.min_cosine is not None and (target.variant or target.precision):
            # The whole tolerance that it was judged by: an older rtol would fail it again.
            for name, bound in config.tolerance.model_dump().items():
                settings[f"tolerance.{name}"] = bound
        if target.has_step(*CALIBRATED):
            settings["runtime.calibration"] = config.runtime.calibration
        if self._options.goal == "throughput" and config.serving.max_workers > 1:
            settings["serving.max_workers"] = 1
            self._notes.append(
                f"These figures are for one session, and serving.max_workers is "
                f"{config.serving.max_workers}. Saving a winner sets it to 1."
            )
        if target.has_step("fixed"):
            settings["runtime.fixed_dims"] = self._timed.dims
        return settings

    def _why_unbatchable(self, target: Target) -> str | None:
        if target.has_step("fixed"):
            return "it takes this one shape"
        with Runner(self._project, self._job, target, strict=True) as runner:
            return why_unbatchable(runner, self._job, self._timed.chosen, self._exam)

    def _result(self, best: Candidate, present: Target, over_present: float | None) -> TuneResult:
        project, target = self._project, self._targets[best.target]
        if why := self._why_unbatchable(target):
            self._notes.append(f"{best.target} cannot be batched: {why}.")
        elif target.has_step(*DYNAMIC_INT8):
            self._notes.append(
                "With dynamic int8 an answer depends a little on its batch, within the tolerance."
            )
        if not project.config.runtime.calibration:
            self._notes.append("Static int8 was not tried; it needs --calibration.")
        if (now := self._seen[str(present)]).status == "rejected":
            self._notes.append(f"Your present config, {present}, is rejected: {now.reason}.")
        settings = self._settings(target)
        return TuneResult(
            best=best,
            present=str(present),
            keeps_present=target == present,
            speedup_over_present=over_present,
            batchable=why is None,
            dims=self._timed.dims,
            goal=self._options.goal,
            inputs="real" if self._real else "generated",
            seconds=self._spent() * self._budget,
            notes=self._notes,
            settings=settings,
            candidates=list(self._seen.values()),
        )


def search(
    project: Project,
    options: TuneOptions,
    job: Job,
    on_update: Callable[[list[Candidate]], None] = lambda _: None,
) -> TuneResult:
    check_goal(options.goal)
    return _Search(project, options, job, on_update).run()
