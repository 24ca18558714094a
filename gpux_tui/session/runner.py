"""A project's model, loaded where its config says, with the fallbacks that the config allows."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpux_tui.base.errors import GpuxError, HostLost, InputError, RunTimeout, WorkerDied, explain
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
from gpux_tui.session.placement import attention_warning, is_attention_on_cpu
from gpux_tui.session.plans import Plan, alternatives
from gpux_tui.session.resolve import chosen_target, moved_to, named_target
from gpux_tui.workers.session import Outputs, Session

T = TypeVar("T")
_MOST_SHAPES = 10_000  # that a session remembers having run


def _candidates(target: Target, strict: bool, job: Job) -> list[Target]:
    try:
        tried = alternatives(target, job) if target.provider == AUTO else [target]
    except GpuxError as error:
        if strict or not target.env:
            raise
        why = f" {error.cause}" if isinstance(error, HostLost) else ""
        job.warn(f"The environment {target.env} has no ready provider; running on CPU.{why}")
        tried = []
    plain = moved_to("cpu", target)
    return tried if strict or plain in tried else [*tried, plain]


def may_misread_inputs(plan: Plan) -> bool:
    """Whether `refuse_misread_inputs` has anything to check."""
    return plan.provider.cuts_int64 or (plan.provider.compiles and bool(plan.model.optional_inputs))


def refuse_misread_inputs(plan: Plan, feeds: Feeds) -> None:
    """Those that the provider would change or ignore in silence."""
    for port in plan.model.optional_inputs if plan.provider.compiles else ():
        if port.name in feeds:
            cause = (
                f'{plan.provider.title} may ignore a value for "{port.name}", which has a default.'
            )
            raise InputError(cause, "Leave that input out, or run this model on cpu.")
    for name, tensor in feeds.items() if plan.provider.cuts_int64 else ():
        if getattr(tensor, "dtype", None) == np.int64 and (tensor != tensor.astype(np.int32)).any():
            cause = f'{plan.provider.title} would truncate the values of "{name}" to 32 bits.'
            raise InputError(cause, "Run this model on cpu.")


def _shapes(plan: Plan, feeds: Feeds) -> int:
    """The same number for two runs if the first leaves nothing to build for the second."""
    if not plan.builds_for_each_shape:
        return 0
    return hash(frozenset((name, getattr(value, "shape", None)) for name, value in feeds.items()))


class Runner(AbstractContextManager["Runner"]):
    """Safe to use from many threads. A worker that dies is replaced at the next run.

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
        self.timeout: float | None = project.config.runtime.timeout  # of one run
        self.loader = Loader(project, prepare, load, hold)
        target = target or project.target
        self._untried = _candidates(target, strict, job)
        self._wanted = self._untried[0] if target.provider == AUTO and not target.env else target
        self._lock = threading.Lock()
        self.proven = False  # until one run has worked, a failure may be the provider's
        self._first_runs: set[int] = set()  # the threads that run a new shape
        self._timing = threading.Lock()
        self._closed = False
        self._move_on(job, [], lambda opened: None)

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
        """What runs, and what was to run in its place, if that is another."""
        wanted, plan = self._wanted, self.plan
        if emulated_precision(plan.target, read_processor()) and not plan.environment.ssh:
            return f"{plan.target.provider} cannot use {wanted.precision} here"
        if plan.attention_on_cpu:
            return f"{plan.summary}, attention on CPU"
        is_moved = (
            wanted.provider not in (AUTO, plan.target.provider) or wanted.env != plan.target.env
        )
        lost = [str(Target(wanted.provider, wanted.env))] * is_moved
        lost += [wanted.precision] if wanted.precision and not plan.target.precision else []
        return f"{plan.summary}, not {' '.join(lost)}" if lost else None

    @property
    def maps_weights(self) -> bool:
        """Whether its session reads files that others may overwrite."""
        return bool(self._opened.files.mapped)

    @property
    def building(self) -> bool:
        """Whether the provider may be building an engine in a run."""
        return bool(self._first_runs)

    @property
    def usable(self) -> bool:
        return self.session.alive and not self._opened.files.overwritten

    def close(self) -> None:
        self._closed = True
        self.session.close()
        if not self.session.alive:  # one in this process reads the copy until it is collected
            self._opened.files.copy = None

    def _adopt(self, opened: Opened) -> None:
        self._shapes_run: set[int] = set()
        self._opened: Opened = opened
        if self._closed:  # by another thread, during the load
            self.close()

    def _move_on(
        self, job: Job, failures: list[tuple[Target, GpuxError]], trial: Callable[[Opened], Any]
    ) -> Any:
        """Adopt the next target that loads and passes `trial`.

        If none does, the input may be at fault, so all of them stay in reserve.
        """
        for index, target in enumerate(self._untried):
            opened = None
            try:
                opened = self.loader.open(target, job)
                result = trial(opened)
            except BaseException as error:
                if opened:
                    opened.session.close()
                if not isinstance(error, GpuxError):
                    raise
                failures.append((target, error))
                continue
            for failed, why in failures:
                job.warn(f"Running on {target}, not on {failed}: {why}")
            self._adopt(opened)
            self._untried = self._untried[index + 1 :]
            return result
        raise failures[-1][1]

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
                raise WorkerDied(f"The model is no longer loaded. {explain(error)}") from error

    def run(self, feeds: Feeds, job: Job, timeout: float | None = None) -> tuple[Outputs, float]:
        """The outputs by name, and the milliseconds that the session took."""
        timeout = timeout or self.timeout
        if not self.usable:
            self.revive(job)
        if not self.proven:
            first = partial(self._run_on, feeds=feeds, job=job, timeout=timeout, is_first=True)
            answer = self._prove(first, job)
            self._shapes_run.add(_shapes(self.plan, feeds))
            return answer
        opened, shapes_run = self._opened, self._shapes_run
        shapes = _shapes(opened.plan, feeds)
        answer = self._run_on(opened, feeds, job, timeout, shapes not in shapes_run)
        if len(shapes_run) >= _MOST_SHAPES:
            shapes_run.clear()
        shapes_run.add(shapes)
        return answer

    def time(self, feeds: Feeds, job: Job, seconds: float, least: int, most: int) -> np.ndarray:
        """The milliseconds of each run, from the loop that races use. A first run is not timed."""
        self.run(feeds, job)
        with self._timing:
            self.session.stage(RepeatedRuns(feeds), job)
            samples_ns = self.session.time(job, self.timeout, seconds, least, most).samples
        return np.array([sample / 1e6 for sample in samples_ns])

    def _run_on(
        self, opened: Opened, feeds: Feeds, job: Job, timeout: float | None, is_first: bool
    ) -> tuple[Outputs, float]:
        plan = opened.plan
        refuse_misread_inputs(plan, feeds)
        if is_first and plan.builds_for_each_shape:
            self._first_runs.add(threading.get_ident())
        try:
            answer = opened.session.run(
                feeds, plan.first_run_timeout(timeout) if is_first else timeout, job
            )
        finally:
            self._first_runs.discard(threading.get_ident())
        if file := opened.files.overwritten:
            raise WorkerDied(f"{file.name} changed during the run.", "Load the model again.")
        return answer

    @property
    def step_timeout(self) -> float | None:
        """Of one run in a generation, each of which has a new shape."""
        return self.plan.first_run_timeout(self.timeout)

    def generator(self, job: Job) -> Session:
        """Its session, which has generated before."""

        def first_run(opened: Opened) -> None:
            opened.plan.require_decoder()
            timeout = opened.plan.first_run_timeout(self.timeout)
            opened.session.generate(Generation([0, 0], 2), 0, lambda *_: None, timeout, job)

        if not self.usable:
            self.revive(job)
        if not self.proven:
            self._prove(first_run, job)
        return self.session

    def _prove(self, first_run: Callable[[Opened], T], job: Job) -> T:
        with self._lock:
            try:
                answer = first_run(self._opened)
            except RunTimeout:
                raise
            except GpuxError as error:
                failed, failures = self._opened, [(self.plan.target, error)]
                if discard_after_run(failed.plan, error):
                    job.warn(f"The cached engine of {failed.plan.target} is being rebuilt. {error}")
                    self._untried, failures = [failed.plan.target, *self._untried], []
                answer = self._move_on(job, failures, first_run)
                failed.session.close()
            self._note_attention(job)
            self.proven = True
        return answer

    def _note_attention(self, job: Job) -> None:
        """Call it after a run, since older runtimes tell only then where the nodes went."""
        plan = self.plan
        if plan.spec.provider == CPU or plan.attention_on_cpu:
            return
        if is_attention_on_cpu(plan.spec, self.session.placement(job) or []):
            self._opened = replace(self._opened, plan=replace(plan, attention_on_cpu=True))
            job.warn(attention_warning(str(plan.target)))


def open_runner(
    project: Project, target: str | None, job: Job, prepare: Prepare = use_build
) -> Runner:
    """A target that is named here must work; the config's may give way to CPU."""
    return Runner(project, job, named_target(project, target), bool(target), prepare)


def open_on_provider(
    project: Project, provider: str | None, job: Job, prepare: Prepare = use_build
) -> Runner:
    """Run the config's target, on the provider that `--provider` names, which must then work."""
    return Runner(project, job, chosen_target(project, provider), bool(provider), prepare)


def settled_target(project: Project, inputs: Inputs, job: Job) -> Target:
    """The target that the config ends up on for this model, after any fallback."""
    with Runner(project, job) as runner:
        inputs.try_on(runner, job)
    return runner.plan.target
