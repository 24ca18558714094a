"""One target in a race: its workers, one after another, and the row that they fill."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpux_tui.accuracy.evaluator import LoadedTarget
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import content_hash
from gpux_tui.base.jobs import Job
from gpux_tui.bench.meters import DeviceMeter
from gpux_tui.bench.results import ProcessTimings, RaceRow, Slice
from gpux_tui.engine.spec import CPU
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.guard import ModelChanged, ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.explanations import explain_failure, label_node
from gpux_tui.session.placement import is_attention_on_cpu
from gpux_tui.session.plans import Plan, make_plan
from gpux_tui.session.runner import refuse_misread_inputs
from gpux_tui.workers.descriptions import summarise_hardware
from gpux_tui.workers.environments import host_name
from gpux_tui.workers.failures import NodeError
from gpux_tui.workers.session import Outputs, Session, Timed

SLICE_SECONDS = 0.025
_MOST_RUNS_IN_SLICE = 400  # keeps the results of a microsecond model small
_MOST_METERED_RUNS = 10**6
_SLOW_SECONDS = 0.1  # from here on, waking up is too small a part of a run to need a lead-in
_SETTLED_WITHIN = 0.05


@dataclass(frozen=True)
class Competitor:
    label: str
    project: Project  # as it was before a reload, for one
    target: Target


class Trial:
    def __init__(
        self,
        competitor: Competitor,
        inputs: Inputs,
        goal: str,
        guard: ModelGuard,
        job: Job,
        resident: bool = False,
    ) -> None:
        """A `resident` trial keeps its worker from one race to the next, until it is unloaded."""
        self.row = RaceRow(target=competitor.label, dims=inputs.dims)
        self.resident = resident
        self.run_seconds = 0.0  # as last seen
        self.session: Session | None = None
        self._project, self._target = competitor.project, competitor.target
        self._inputs, self._guard, self._job = inputs, guard, job
        self._timeout = self._project.config.runtime.timeout
        self._rotation = 1 + len(inputs.others)  # a turn takes each input equally often
        self._streams = self._target.streams or 1
        # A rate counts only if a server reaches it, so it is measured with the server's settings.
        self._as_served = inputs.is_served_in_batches and (
            goal == "throughput" or self._streams > 1
        )
        self._plan: Plan | None = None
        self._meter = DeviceMeter()

    @property
    def running(self) -> bool:
        return self.row.status == "running"

    @property
    def slice_seconds(self) -> float:
        """About how long a turn takes."""
        if self.run_seconds > _SLOW_SECONDS:
            return self._rotation * self.run_seconds
        return max(SLICE_SECONDS, max(2, self._rotation) * self.run_seconds) + self.run_seconds

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Whatever goes wrong in the block costs this row and no other, but a changed model."""
        try:
            yield
        except ModelChanged:
            raise
        except GpuxError as error:
            self._guard.check()
            self.unload()
            kept = self.row.model_dump(include={"target", "dims", "env", "host", "runtime"})
            self.row = RaceRow(**kept, status="failed", log=getattr(error, "log", ""))
            self.row.error = explain_failure(error, self._project.model, self._inputs)
            if isinstance(error, NodeError):
                labelled = label_node(error, self._project.model, self._inputs.feeds)
                self.row.error_node = labelled.node or None

    def prepare(self) -> Plan:
        target = self._target.served() if self._as_served else self._target
        self.row.host = host_name(target.env)
        plan = make_plan(self._project, target, self._job, self._inputs.dims, self._guard)
        self._plan = plan
        self._guard.add(plan.artifact, by_content=True)
        refuse_misread_inputs(plan, self._inputs.feeds)
        self._inputs.workload(plan)  # This refuses a plan that cannot do the work.
        self.row.env, self.row.runtime = plan.environment.name, plan.state.runtime
        if self.row.host:
            self.row.machine = plan.environment.host.machine
            self.row.hardware = summarise_hardware(plan.hardware)
        self.row.options = {**plan.spec.options, **plan.spec.entries, "threads": plan.spec.threads}
        self.row.model_hash = content_hash(plan.artifact)
        return plan

    def load(self, round_number: int, judge: Judge) -> None:
        """Start a fresh worker and run it once. The first one's answers are judged."""
        if self.session:
            self.row.processes[-1].slices = []  # those of its last race
            return
        plan = self._plan or self.prepare()
        if judge.error and self._target == CPU_TARGET:
            raise judge.error  # it need not fail all over again, which can take minutes
        job, feeds = self._job, self._inputs.feeds
        session = self.session = plan.load(job)
        session.stores_inputs = True
        timeout = plan.first_run_timeout(self._timeout)
        first_outputs, first_ms, extra_timeout = self._inputs.first_run(session, timeout, job)
        self._timeout = self._project.config.runtime.timeout + extra_timeout
        unjudged = [first_outputs] if first_outputs else []
        self._guard.check()
        self.run_seconds = first_ms / 1000

        def answer(given: Feeds) -> Outputs:
            if unjudged and given is feeds:
                return unjudged.pop()
            refuse_misread_inputs(plan, given)
            return session.run(given, timeout, job)[0]

        if self.row.parity is None:
            self.row.parity = judge.check(self._target, LoadedTarget(plan, session, answer), job)
            self._note_placement(session)
        session.stage(self._inputs.workload(plan), job)
        self.row.processes.append(
            ProcessTimings(round=round_number, load_ms=session.load_ms, first_run_ms=first_ms)
        )
        if plan.is_on_nvidia:
            self._meter.session = session

    def _note_placement(self, session: Session) -> None:
        provider = self.row.provider = session.spec.provider
        if self._plan and not self._plan.provider.runs_onnx:
            self.row.ran_on = (session.device or {}).get("name")
        if nodes := session.placement(self._job):
            self.row.placement = dict(Counter(node.provider for node in nodes))
            self.row.node_share = self.row.placement.get(provider, 0) / len(nodes)
            self.row.cpu_nodes = [(n.name, n.op) for n in nodes if n.provider == CPU != provider]
            self.row.attention_on_cpu = is_attention_on_cpu(session.spec, nodes)

    @contextlib.contextmanager
    def _awake(self) -> Iterator[Session]:
        assert self.session is not None
        self.session.pause(False)
        yield self.session
        self.session.pause(True)

    def _time(
        self, session: Session, seconds: float, least: int, most: int, lead_in: bool = False
    ) -> Timed:
        least, most = (-(-runs // self._rotation) * self._rotation for runs in (least, most))
        timed = session.time(self._job, self._timeout, seconds, least, most, lead_in)
        self._guard.check()
        self.run_seconds = session.run_seconds
        return timed

    def warm_up(self, cap_seconds: float, runs: int | None) -> None:
        """Run until two windows in a row agree, or exactly `runs` times."""
        process = self.row.processes[-1]
        deadline, previous = time.monotonic() + cap_seconds, math.inf
        with self._awake() as session:
            if runs:
                process.warmup_ns = self._time(session, 0, runs, runs)[0]
            while (
                runs is None
                and abs(self.run_seconds - previous) > _SETTLED_WITHIN * self.run_seconds
            ):
                if time.monotonic() > deadline:
                    process.settled = False
                    break
                previous = self.run_seconds
                least = 1 if previous > _SLOW_SECONDS else 3
                window = self._time(session, 2 * SLICE_SECONDS, least, _MOST_RUNS_IN_SLICE)
                process.warmup_ns += window[0]

    def take_turn(self, turn: int, at_s: float, runs: int | None) -> None:
        slow = self.run_seconds > _SLOW_SECONDS
        # With few runs, the streams would hardly overlap.
        least = runs or (1 if slow else 2 if self._streams == 1 else 4)
        with self._awake() as session:
            most = runs or _MOST_RUNS_IN_SLICE
            samples, elapsed, tokens = self._time(
                session, SLICE_SECONDS, least, most, lead_in=not slow
            )
            self._meter.read()
        piece = Slice(
            turn=turn, at_s=at_s, elapsed_ns=elapsed, samples_ns=samples, tokens_ns=tokens
        )
        self.row.processes[-1].slices.append(piece)

    @property
    def has_meter(self) -> bool:
        return bool(self.session and self._meter.use)

    def measure_power(self) -> None:
        """One long turn, which is not among the samples."""
        with self._awake() as session:
            self._meter.measure_power(
                lambda seconds: len(self._time(session, seconds, 1, _MOST_METERED_RUNS)[0])
            )

    def note_memory(self) -> None:
        if session := self.session:
            peaks = (session.host.peak_memory(session.pid), self.row.peak_memory_bytes)
            self.row.peak_memory_bytes = max(filter(None, peaks), default=None)
            self.row.device = self._meter.use

    def unload(self) -> None:
        if self.session:
            self.session.close()
            self.session = None
