"""The model that the workbench keeps loaded, and the log of what each change did to it."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpux_tui.accuracy.evaluator import EvaluatorOptions
from gpux_tui.accuracy.opening import open_evaluator
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms, listing, shorten
from gpux_tui.bench.race import Race
from gpux_tui.bench.report import verdict_text
from gpux_tui.bench.scheduler import Pace
from gpux_tui.bench.trial import Competitor
from gpux_tui.config.resolve import describe_changes
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.inputs.workloads import Inputs, make_inputs
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import AUTO, Target
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.ui.background import MEASURE, RELOAD, BackgroundJobs
from gpux_tui.ui.state import Reload, State
from gpux_tui.workers.environments import DEFAULT, list_environments

_QUICK = Pace(budget=1.0, rounds=2)
_QUICK_PASSAGES = 2
_MOST_ENTRIES = 100


def _same_session(old: Project, new: Project) -> bool:
    """Whether what changed leaves the loaded model as it is."""
    settings = [
        each.config.runtime.model_dump(exclude={"timeout", "batch_size"}) for each in (old, new)
    ]
    return (
        old.model is new.model
        and settings[0] == settings[1]
        and old.task_entry.generates == new.task_entry.generates
    )


def _choice(machine: Machine, target: Target) -> ProviderState | None:
    """The provider and environment that a target is tried on first, if any is ready."""
    if target.provider == AUTO:
        return next(iter(machine.auto_order(target.env)), None)
    state = machine.state_of(target.provider, target.env)
    return state if state.status == "ready" else None


def _fingerprint(machine: Machine, env: str) -> str | None:
    return next((report.fingerprint for report in machine.reports if report.env == env), None)


def _describe_move(target: Target, before: Machine, after: Machine) -> str | None:
    """What a new probe changes about where a target runs, if anything."""
    if any(each.is_unknown(target.provider, target.env) for each in (before, after)):
        return None
    old = _choice(before, target)
    new = _choice(after, target)
    if new is None:
        return f"{target.provider} is no longer ready" if old else None
    if old and (old.name, old.env) == (new.name, new.env):
        if new.env == DEFAULT or _fingerprint(before, new.env) == _fingerprint(after, new.env):
            return None
        return f"the environment {new.env} changed"
    where = "" if new.env in (DEFAULT, new.name) else f" in the environment {new.env}"
    if target.provider == AUTO:
        return f"auto now picks {new.name}{where}"
    return f"{new.name} is now ready{where}"


def _running_inputs(runner: Runner, job: Job) -> Inputs:
    inputs = make_inputs(runner.project, {})
    return run_inputs(runner, inputs, job)[0] if inputs.guessed else inputs


def _plain_median_ms(runner: Runner, job: Job) -> float | None:
    with contextlib.suppress(GpuxError):
        return float(np.median(runner.time(_running_inputs(runner, job).feeds, job, 0.5, 1, 30)))
    return None


def _race(old: Runner, new: Runner, job: Job) -> str:
    pair = [
        Competitor(str(each.plan.target), each.project, each.plan.target) for each in (old, new)
    ]
    project, evaluator = new.project, None
    try:
        inputs = None
        if project.config.task == old.project.config.task:
            inputs = task_of(project).workload({}, job, quick=True)
        inputs = inputs or _running_inputs(new, job)
        if not inputs.judged:
            options = EvaluatorOptions(DataRequest(limit=_QUICK_PASSAGES))
            evaluator = open_evaluator(project, options, job)
        before, after = Race(project, pair, _QUICK, job, evaluator=evaluator).run([inputs]).targets
    except GpuxError as error:
        return f"not measured: {error.cause}"
    if after.error:
        return f"not measured: {after.error}"
    differs = ", but the outputs differ" if after.differs else ""
    if differs and project.config.evaluation.data and not evaluator:  # too much for each reload
        differs = "; the outputs changed; press F5 to judge them on the data"
    times = f"{format_ms(before.median_ms)} → {format_ms(after.median_ms)}"
    return f"{times}, {verdict_text(after)}{differs}"


class Reloader:
    def __init__(
        self,
        tasks: BackgroundJobs,
        on_change: Callable[[], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._tasks, self._on_change, self._on_error = tasks, on_change, on_error
        self._runner: Runner | None = None
        self._loading = threading.Lock()
        self._stale = False  # the model's files have changed since it was loaded
        self._moved = False  # an environment has changed where it would be loaded
        self.log: tuple[Reload, ...] = ()
        self._status: tuple[str, str] | None = ("", "primary")  # None once the model is loaded
        self.measures = True

    @property
    def status(self) -> tuple[str, str]:
        """For the status line, with its tone. A first run may still fall back."""
        if self._status or self._runner is None:
            return self._status or ("", "primary")
        if fallback := self._runner.fallback:
            return f"! {fallback}", "warning"
        return f"✓ {self._runner.plan.summary}", "success"

    def close(self) -> None:
        self._tasks.cancel(RELOAD)
        if self._runner:
            self._runner.close()

    def runner(self, project: Project, job: Job) -> Runner:
        """The loaded model. The old one is let go only once the new one has loaded."""
        with self._loading:
            old = self._runner
            if old is None or self._stale or self._moved or not _same_session(old.project, project):
                self._runner = Runner(project, job, hold=True)
                self._stale = self._moved = False
                if old:
                    old.close()
            assert self._runner is not None
            self._tasks.post(job, self._set_status, None)
            return self._runner

    def _set_status(self, status: tuple[str, str] | None) -> None:
        self._status = status
        self._on_change()

    def _add(self, entry: Reload) -> None:
        self.log = (entry, *self.log[: _MOST_ENTRIES - 1])
        self._on_change()

    def note(self, before: Project | None, state: State, changed: Sequence[Path]) -> None:
        """Log a change on disk, and load the model again if the change calls for it."""
        if state.problem or (after := state.project) is None:
            kept = "The last good model keeps running." if before else ""
            self._add(Reload(state.problem or "", kept, "error"))
            return
        files = [f"{file.name} changed" for file in changed if file != after.location.config_path]
        keys = describe_changes(before.config, after.config) if before else ["opened"]
        change = listing([shorten(each, 70) for each in (*keys, *files)], 4)
        self._stale |= bool(files)
        reloads = before is None or self._stale or not _same_session(before, after)
        stays = "The model stays loaded." if keys and not reloads else ""
        self._add(Reload(change or "read again, with the same settings", stays))
        if reloads:
            self._reload(after, compare=before is not None)

    def note_machine(self, before: Machine, after: Machine, project: Project) -> None:
        """Load the model again if it belongs elsewhere now, so that no later edit is blamed."""
        if change := _describe_move(project.target, before, after):
            self._moved = True
            self._add(Reload(change))
            self._reload(project, compare=True)

    def _reload(self, project: Project, compare: bool) -> None:
        tasks, entry = self._tasks, self.log[0]

        def report(effect: str, level: str = "") -> None:
            nonlocal entry
            old, entry = entry, replace(entry, effect=effect, level=level)
            self.log = tuple(entry if each is old else each for each in self.log)
            self._on_change()

        def failed(error: Exception) -> None:
            report(explain(error), "error")
            self._set_status(("✗ does not load", "error"))
            if compare:
                self._on_error(error)

        if MEASURE in tasks.running:
            report("It loads when it is next needed, since a measurement is running.")
            return
        measures = compare and self.measures and project.config.benchmark.on_reload
        loaded = "Loading"

        def work(job: Job) -> str:
            nonlocal loaded
            old = self._runner
            changed = "model file"
            can_race = old is not None and old.project.model is project.model and not self._stale
            if old and self._moved and old.plan.environment not in list_environments():
                changed = "environment"
                can_race = False
            before_ms = _plain_median_ms(old, job) if measures and old and not can_race else None
            new = self.runner(project, job)
            loaded = f"{new.plan.target.provider}, loaded in {format_ms(new.session.load_ms)}"
            if not measures:
                return loaded
            tasks.post(job, report, f"{loaded}; measuring…")
            if old and can_race:
                return f"{loaded}; {_race(old, new, job)}"
            after_ms = _plain_median_ms(new, job)
            times = f"{format_ms(before_ms)} → {format_ms(after_ms)}"
            return f"{loaded}; {times} (no verdict, since the {changed} changed)"

        tasks.start(
            RELOAD,
            work,
            report,
            failed,
            on_cancel=lambda: report(f"{loaded}; stopped for newer work"),
        )
        report("Loading…")
        self._set_status(("loading…", "primary"))
