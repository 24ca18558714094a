"""A project's model, loaded where its config says, with the fallbacks that the config allows."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from gpux_tui.base.errors import GpuxError, HostLost, RunTimeout, WorkerDied, explain
from gpux_tui.base.jobs import Job
from gpux_tui.engine.generation import Generation
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.engine.spec import CPU
from gpux_tui.engine.workload import RepeatedRuns
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import AUTO, Target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.session.build_store import use_build
from gpux_tui.session.damaged_caches import discard_after_run
from gpux_tui.session.loader import Load, Loader, Opened, Prepare
from gpux_tui.session.misread_inputs import refuse_misread_inputs
from gpux_tui.session.placement import attention_warning, is_attention_on_cpu
from gpux_tui.session.planning import alternatives
from gpux_tui.session.plans import Plan
from gpux_tui.session.resolve import chosen_target, moved_to, named_target
from gpux_tui.workers.session import Outputs, Session

T = TypeVar("T")
_Failure = tuple[Target, GpuxError]
_MAX_REMEMBERED_SHAPES = 10_000
# This is the shortest generation that both reads a prompt and uses the cache.
_FIRST_GENERATION = Generation(prompt=[0, 0], new_tokens=2)


def _preferred_targets(target: Target, strict: bool, job: Job) -> list[Target]:
    """Return the target, or those that `auto` stands for. An environment may have none."""
    if target.provider != AUTO:
        return [target]
    try:
        return alternatives(target, job)
    except GpuxError as error:
        if strict or not target.env:
            raise
        warning = f"The environment {target.env} has no ready provider; running on CPU."
        if isinstance(error, HostLost):
            warning += " " + error.cause
        job.warn(warning)
        return []


def _targets_to_try(target: Target, strict: bool, job: Job) -> list[Target]:
    targets = _preferred_targets(target, strict, job)
    on_cpu = moved_to("cpu", target)
    if not strict and on_cpu not in targets:
        targets.append(on_cpu)
    return targets


def _shapes_key(plan: Plan, feeds: Feeds) -> int:
    """Return a key that two runs share if the first leaves nothing to build for the second."""
    if not plan.builds_for_each_shape:
        return 0
    shapes = frozenset((name, getattr(value, "shape", None)) for name, value in feeds.items())
    return hash(shapes)


class Runner(AbstractContextManager["Runner"]):
    """A loaded model that many threads may run. A worker that dies is replaced at the next run.

    Unless it is `strict`, it falls back to CPU if its target fails to load or in its first run.
    With `hold`, for a runner that lives long, external weights are loaded from a private copy.
    Without it, a run fails once they have been overwritten.
    """

    def __init__(
        self,
        project: Project,
        job: Job,
        target: Target | None = None,
        strict: bool = False,
        prepare: Prepare = use_build,
        load: Load = Plan.load,
        hold: bool = False,
    ) -> None:
        self.project = project
        self.timeout: float | None = project.config.runtime.timeout  # This is for one run.
        self.loader = Loader(project, prepare, load, hold)
        self.proven = False  # Until one run has worked, a failure may be the provider's.
        target = target or project.target
        self._untried = _targets_to_try(target, strict, job)
        self._wanted = target
        if target.provider == AUTO and not target.env:
            self._wanted = self._untried[0]
        self._lock = threading.Lock()
        self._first_run_lock = threading.Lock()
        self._timing_lock = threading.Lock()
        self._building_threads: set[int] = set()  # These threads are running a new shape.
        self._closed = False
        self._load_next_target(job, [], first_run=lambda opened: None)

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def plan(self) -> Plan:
        return self._opened.plan

    @property
    def session(self) -> Session:
        return self._opened.session

    @property
    def fallback(self) -> str | None:
        """Describe how what runs falls short of the wanted target, or return None if it doesn't."""
        wanted = self._wanted
        plan = self.plan
        if emulated_precision(plan.target, read_processor()) and not plan.environment.ssh:
            return f"{plan.target.provider} cannot use {wanted.precision} here"
        if plan.attention_on_cpu:
            return f"{plan.summary}, attention on CPU"
        missing = []
        has_other_provider = wanted.provider not in (AUTO, plan.target.provider)
        if has_other_provider or wanted.env != plan.target.env:
            missing.append(str(Target(wanted.provider, wanted.env)))
        if wanted.precision and not plan.target.precision:
            missing.append(wanted.precision)
        if not missing:
            return None
        return f"{plan.summary}, not {' '.join(missing)}"

    @property
    def maps_weights(self) -> bool:
        """Return whether the session reads files that others may overwrite."""
        return bool(self._opened.files.mapped)

    @property
    def building(self) -> bool:
        """Return whether the provider may be building an engine in a run."""
        return bool(self._building_threads)

    @property
    def usable(self) -> bool:
        return self.session.alive and not self._opened.files.overwritten

    @property
    def step_timeout(self) -> float | None:
        """Return the timeout of one step of a generation, each of which has a new shape."""
        return self.plan.first_run_timeout(self.timeout)

    def close(self) -> None:
        self._closed = True
        self.session.close()
        # A session in this process stays alive, and reads the copy until it is collected.
        if not self.session.alive:
            self._opened.files.copy = None

    # Running

    def _run_first(self, feeds: Feeds, job: Job, timeout: float | None) -> tuple[Outputs, float]:
        first_run = partial(self._run_on, feeds=feeds, job=job, timeout=timeout, is_first=True)
        answer = self._prove(first_run, job)
        self._seen_shapes.add(_shapes_key(self.plan, feeds))
        return answer

    def run(self, feeds: Feeds, job: Job, timeout: float | None = None) -> tuple[Outputs, float]:
        """Return the outputs by name, and the milliseconds that the session took."""
        timeout = timeout or self.timeout
        if not self.usable:
            self.revive(job)
        if not self.proven:
            # The runs that wait here for the first one need not wait for each other afterwards.
            with self._first_run_lock:
                if not self.proven:
                    return self._run_first(feeds, job, timeout)
        # Another thread may replace both of these during the run.
        opened = self._opened
        seen_shapes = self._seen_shapes
        key = _shapes_key(opened.plan, feeds)
        answer = self._run_on(opened, feeds, job, timeout, is_first=key not in seen_shapes)
        if len(seen_shapes) >= _MAX_REMEMBERED_SHAPES:
            seen_shapes.clear()
        seen_shapes.add(key)
        return answer

    def _run_on(
        self, opened: Opened, feeds: Feeds, job: Job, timeout: float | None, is_first: bool
    ) -> tuple[Outputs, float]:
        """Run one session. `is_first` says that it has not run these shapes before."""
        plan = opened.plan
        refuse_misread_inputs(plan, feeds)
        if is_first and plan.builds_for_each_shape:
            timeout = plan.first_run_timeout(timeout)
            self._building_threads.add(threading.get_ident())
        try:
            answer = opened.session.run(feeds, timeout, job)
        finally:
            self._building_threads.discard(threading.get_ident())
        if file := opened.files.overwritten:
            raise WorkerDied(f"{file.name} changed during the run.", "Load the model again.")
        return answer

    def time(
        self, feeds: Feeds, job: Job, seconds: float, min_runs: int, max_runs: int
    ) -> np.ndarray:
        """Return the milliseconds of each run, from the loop that races use, after one untimed."""
        self.run(feeds, job)
        with self._timing_lock:
            self.session.stage(RepeatedRuns(feeds), job)
            timings = self.session.time(job, self.timeout, seconds, min_runs, max_runs)
        return np.array([sample / 1e6 for sample in timings.samples_ns])

    def generator(self, job: Job) -> Session:
        """Return the session, once it has shown that it can generate text."""

        def first_run(opened: Opened) -> None:
            opened.plan.require_decoder()
            timeout = opened.plan.first_run_timeout(self.timeout)
            opened.session.generate(_FIRST_GENERATION, 0, lambda *_: None, timeout, job)

        if not self.usable:
            self.revive(job)
        if not self.proven:
            self._prove(first_run, job)
        return self.session

    # Loading, falling back and recovering

    def revive(self, job: Job) -> None:
        """Replace a worker that is gone, but never with one of another model."""
        with self._lock:
            if self.usable:
                return
            if self._closed:
                raise WorkerDied("The model is no longer loaded.", "Load it again.")
            self.session.close()
            try:
                self._adopt(self.loader.reopen(self.plan, self._opened.files, job))
            except (GpuxError, OSError) as error:
                raise WorkerDied("The model is no longer loaded. " + explain(error)) from error

    def _adopt(self, opened: Opened) -> None:
        self._seen_shapes: set[int] = set()
        self._opened: Opened = opened
        if self._closed:  # Another thread closed the runner during the load.
            self.close()

    def _try_target(
        self, target: Target, first_run: Callable[[Opened], T], job: Job
    ) -> tuple[Opened, T]:
        opened = self.loader.open(target, job)
        try:
            return opened, first_run(opened)
        except BaseException:
            opened.session.close()
            raise

    def _load_next_target(
        self, job: Job, failures: list[_Failure], first_run: Callable[[Opened], T]
    ) -> T:
        """Adopt the next target that loads and gets through `first_run`, and return its answer.

        If none does, the input may be at fault, so all of them can be tried again later.
        """
        for index, target in enumerate(self._untried):
            try:
                opened, answer = self._try_target(target, first_run, job)
            except GpuxError as error:
                failures.append((target, error))
                continue
            for failed_target, cause in failures:
                job.warn(f"Running on {target}, not on {failed_target}: " + str(cause))
            self._adopt(opened)
            self._untried = self._untried[index + 1 :]
            return answer
        _, last_error = failures[-1]
        raise last_error

    def _prove(self, first_run: Callable[[Opened], T], job: Job) -> T:
        """Make the first run, on another target if this one fails it."""
        with self._lock:
            try:
                answer = first_run(self._opened)
            except RunTimeout:
                raise
            except GpuxError as error:
                answer = self._recover_from(error, first_run, job)
            self._record_attention(job)
            self.proven = True
        return answer

    def _recover_from(self, error: GpuxError, first_run: Callable[[Opened], T], job: Job) -> T:
        """Load the same target again if its cached engine was damaged, or else the next one."""
        failed = self._opened
        target = failed.plan.target
        failures: list[_Failure] = []
        if discard_after_run(failed.plan, error):
            job.warn(f"The cached engine of {target} is being rebuilt. " + str(error))
            self._untried = [target, *self._untried]
        else:
            failures.append((target, error))
        answer = self._load_next_target(job, failures, first_run)
        failed.session.close()
        return answer

    def _record_attention(self, job: Job) -> None:
        """Warn if attention runs on CPU. Older runtimes tell where nodes went only after a run."""
        plan = self.plan
        if plan.spec.provider == CPU or plan.attention_on_cpu:
            return
        if is_attention_on_cpu(plan.spec, self.session.placement(job) or []):
            self._opened = replace(self._opened, plan=replace(plan, attention_on_cpu=True))
            job.warn(attention_warning(str(plan.target)))


def open_runner(
    project: Project, target: str | None, job: Job, prepare: Prepare = use_build
) -> Runner:
    """Load the named target, which must work, or else the config's, which may fall back to CPU."""
    return Runner(project, job, named_target(project, target), strict=bool(target), prepare=prepare)


def open_on_provider(
    project: Project, provider: str | None, job: Job, prepare: Prepare = use_build
) -> Runner:
    """Load the config's target. If a provider is named, it runs there and must work."""
    target = chosen_target(project, provider)
    return Runner(project, job, target, strict=bool(provider), prepare=prepare)


def settled_target(project: Project, inputs: Inputs, job: Job) -> Target:
    """Return the target that the config ends up on for this model, after any fallback."""
    with Runner(project, job) as runner:
        inputs.try_on(runner, job)
    return runner.plan.target
