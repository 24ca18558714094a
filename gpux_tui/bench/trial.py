"""One target in a race: its workers, one after another, and the row that they fill."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpux_tui.accuracy.evaluator import LoadedTarget
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import content_hash
from gpux_tui.base.jobs import Job
from gpux_tui.bench.meters import DeviceMeter
from gpux_tui.bench.results import MemoryGrowth, ProcessTimings, RaceRow, Slice
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.workloads import FirstRun, Inputs
from gpux_tui.model.guard import ModelChanged, ModelGuard
from gpux_tui.predict.sized_inputs import inputs_at_size
from gpux_tui.predict.step_times import measure_steps
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.explanations import explain_failure, label_node
from gpux_tui.session.misread_inputs import refuse_misread_inputs
from gpux_tui.session.placement import is_attention_on_cpu, left_on_cpu
from gpux_tui.session.planning import make_plan
from gpux_tui.session.plans import Plan
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.client import Worker
from gpux_tui.workers.descriptions import summarise_hardware
from gpux_tui.workers.environments import host_name
from gpux_tui.workers.failures import NodeError
from gpux_tui.workers.session import Outputs, Session, Timings

_SLICE_SECONDS = 0.015
# Streams need time to overlap, and a system counts processor time in ticks of up to 16 ms.
_LONGER_SLICE_SECONDS = {"throughput": 0.025, "cpu": 0.06}
_IDLE_SECONDS = 0.02
_MIN_RUNS_IN_SLICE = 2
_MIN_RUNS_WITH_STREAMS = 4  # With fewer runs, the streams would hardly overlap.
_MAX_RUNS_IN_SLICE = 400  # This keeps the results of a microsecond model small.
_MAX_METERED_RUNS = 10**6
# In a run that takes longer than this, waking up is too small a part to need a lead-in.
_SLOW_RUN_SECONDS = 0.1
_WARMUP_WINDOW_SECONDS = 2 * _SLICE_SECONDS
_MIN_RUNS_IN_WINDOW = 3
_SETTLED_TOLERANCE = 0.05  # Two windows agree if their medians are within this share.
_KEPT_ON_FAILURE = {"target", "dims", "env", "host", "runtime", "audio_seconds"}


@dataclass(frozen=True)
class Competitor:
    """A target to race, with its name in the results."""

    label: str
    project: Project  # This may be the project as it was before a reload.
    target: Target


class Trial:
    """One competitor at one shape.

    A `resident` trial keeps its worker from one race to the next, until it is unloaded.
    The steps around the model are timed on `step_items`.
    """

    def __init__(
        self,
        competitor: Competitor,
        inputs: Inputs,
        goal: str,
        guard: ModelGuard,
        job: Job,
        resident: bool = False,
        step_items: Sequence[Item] = (),
    ) -> None:
        self.row = RaceRow(target=competitor.label, dims=inputs.dims)
        self.row.audio_seconds = inputs.audio_seconds
        self.resident = resident
        self.run_seconds = 0.0  # This is the latest estimate of one run's time.
        self.start_seconds = 0.0  # Starting, loading and warming up took this long.
        self.session: Session | None = None
        self._spare_worker: Worker | None = None
        self._goal = goal
        self._min_slice_seconds = _LONGER_SLICE_SECONDS.get(goal, _SLICE_SECONDS)
        # The evaluator runs other rows, in batches, which raise the peak of its process.
        self._has_evaluated_here = False
        self._peaks: list[int] = []
        self._project = competitor.project
        self._target = competitor.target
        self._inputs = inputs
        self._step_items = step_items
        self._guard = guard
        self._job = job
        self._timeout = self._project.config.runtime.timeout
        self._input_count = 1 + len(inputs.others)
        self._has_streams = (self._target.streams or 1) > 1
        # A rate counts only if a server reaches it, so it is measured with the server's settings.
        measures_rate = goal == "throughput" or self._has_streams
        self._as_served = measures_rate and task_of(self._project).shares_cores
        self._plan: Plan | None = None
        self._meter = DeviceMeter()

    @property
    def running(self) -> bool:
        return self.row.status == "running"

    @property
    def _is_slow(self) -> bool:
        return self.run_seconds > _SLOW_RUN_SECONDS

    @property
    def slice_seconds(self) -> float:
        """Return about how long one turn takes."""
        if self._is_slow:
            return self._input_count * self.run_seconds
        min_runs = max(_MIN_RUNS_IN_SLICE, self._input_count)
        lead_in_seconds = self.run_seconds
        return max(self._min_slice_seconds, min_runs * self.run_seconds) + lead_in_seconds

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Record an error in the block as this row's failure. Only a changed model is raised."""
        try:
            yield
        except ModelChanged:
            raise
        except GpuxError as error:
            self._guard.check()
            self.unload()
            self.row = self._failed_row(error)

    def _failed_row(self, error: GpuxError) -> RaceRow:
        model = self._project.model
        kept = self.row.model_dump(include=_KEPT_ON_FAILURE)
        row = RaceRow(**kept, status="failed", log=getattr(error, "log", ""))
        row.error = explain_failure(error, model, self._inputs)
        if isinstance(error, NodeError):
            row.error_node = label_node(error, model, self._inputs.feeds).node or None
        return row

    # Loading

    def prepare(self) -> Plan:
        """Make the target's plan and any variant, and record them in the row."""
        target = self._target.served() if self._as_served else self._target
        self.row.host = host_name(target.env)
        self._inputs = inputs_at_size(self._project, self._inputs, target.size, self._job)
        plan = make_plan(self._project, target, self._job, self._inputs.dims, self._guard)
        self._plan = plan
        self._guard.add(plan.artifact, by_content=True)
        refuse_misread_inputs(plan, self._inputs.feeds)
        self._inputs.workload(plan)  # This refuses a plan that cannot do the work.
        self._record_plan(plan)
        return plan

    def _record_plan(self, plan: Plan) -> None:
        self.row.env = plan.environment.name
        self.row.runtime = plan.state.runtime
        if self.row.host:
            self.row.machine = plan.environment.host.machine
            self.row.hardware = summarise_hardware(plan.hardware)
        self.row.options = {**plan.spec.options, **plan.spec.entries, "threads": plan.spec.threads}
        self.row.model_hash = content_hash(plan.artifact)

    def start_worker(self) -> None:
        """Start the next worker now, so that those of a round start side by side."""
        if self._plan and not self.session:
            self._spare_worker = Worker(self._plan.environment)

    def _open_session(self, plan: Plan) -> tuple[Session, FirstRun]:
        started = time.monotonic()
        session = plan.load(self._job, self._spare_worker)
        self._spare_worker = None
        session.stores_inputs = True
        self.session = session
        first_run = self._inputs.first_run(session, self._first_run_timeout(plan), self._job)
        self._timeout = self._project.config.runtime.timeout + first_run.extra_timeout
        self._guard.check()
        self.run_seconds = first_run.milliseconds / 1000
        self.start_seconds = time.monotonic() - started
        self._has_evaluated_here = False
        return session, first_run

    def _first_run_timeout(self, plan: Plan) -> float | None:
        return plan.first_run_timeout(self._timeout)

    def load(self, round_number: int, judge: Judge) -> None:
        """Start a fresh worker and run it once. The first worker's answers are judged."""
        if self.session:
            # A resident trial is loaded already, and only forgets the slices of its last race.
            self.row.processes[-1].slices = []
            return
        plan = self._plan or self.prepare()
        if judge.error and self._target == CPU_TARGET:
            raise judge.error  # It need not fail all over again, which can take minutes.
        session, first_run = self._open_session(plan)
        if self.row.parity is None:
            self._check_answers(plan, session, first_run, judge)
        if self._has_evaluated_here and self._goal == "memory":
            self.unload()
            session, first_run = self._open_session(plan)
        needs_growth = self.row.growth is None or self._goal == "memory"
        if self._inputs.sequence and needs_growth and not self._has_evaluated_here:
            self.row.growth = self._run_sequence(plan, session)
        session.stage(self._inputs.workload(plan), self._job)
        timings = ProcessTimings(
            round=round_number, load_ms=session.load_ms, first_run_ms=first_run.milliseconds
        )
        self.row.processes.append(timings)
        if plan.is_on_nvidia:
            self._meter.session = session

    def _check_answers(
        self, plan: Plan, session: Session, first_run: FirstRun, judge: Judge
    ) -> None:
        self._has_evaluated_here = judge.would_evaluate(self._target)
        timeout = self._first_run_timeout(plan)
        loaded = self._as_loaded_target(plan, session, first_run.outputs, timeout)
        self.row.parity = judge.check(self._target, loaded, self._job)
        self._record_placement(plan, session)
        if self._step_items:
            task = task_of(self._project).at_size(self._target.size)
            self.row.steps_ms = measure_steps(task, self._step_items, loaded.run, self._job) or None

    def _run_sequence(self, plan: Plan, session: Session) -> MemoryGrowth | None:
        """Run the data's shapes in their order, which decides how far an arena grows."""
        before = session.host.resident_memory(session.pid)
        for feeds in self._inputs.sequence:
            session.run(feeds, self._first_run_timeout(plan), self._job)
        after = session.host.resident_memory(session.pid)
        if not (before and after):
            return None
        return MemoryGrowth(runs=len(self._inputs.sequence), before_bytes=before, after_bytes=after)

    def _as_loaded_target(
        self, plan: Plan, session: Session, first_outputs: Outputs | None, timeout: float | None
    ) -> LoadedTarget:
        """Offer the session to the judge. The first run's outputs are used once, to save a run."""
        unused = [first_outputs] if first_outputs else []

        def run(feeds: Feeds) -> Outputs:
            if unused and feeds is self._inputs.feeds:
                return unused.pop()
            refuse_misread_inputs(plan, feeds)
            outputs, _ = session.run(feeds, timeout, self._job)
            return outputs

        return LoadedTarget(plan, session, run)

    def _record_placement(self, plan: Plan, session: Session) -> None:
        provider = session.spec.provider
        self.row.provider = provider
        if not plan.provider.runs_onnx and session.device:
            self.row.ran_on = session.device.get("name")
        nodes = session.placement(self._job)
        if not nodes:
            return
        node_counts = Counter(node.provider for node in nodes)
        self.row.placement = dict(node_counts)
        self.row.node_share = node_counts[provider] / len(nodes)
        self.row.cpu_nodes = [(node.name, node.op) for node in left_on_cpu(session.spec, nodes)]
        self.row.attention_on_cpu = is_attention_on_cpu(session.spec, nodes)

    def unload(self) -> None:
        if self._spare_worker:
            self._spare_worker.close()
            self._spare_worker = None
        if self.session:
            self.session.close()
            self.session = None

    # Measuring

    @contextlib.contextmanager
    def _resumed(self) -> Iterator[None]:
        """Let the worker run for the block, and pause it afterwards."""
        assert self.session is not None
        self.session.pause(False)
        yield
        self.session.pause(True)

    def _round_up(self, runs: int) -> int:
        """Round a number of runs up, so that each input is taken equally often."""
        return math.ceil(runs / self._input_count) * self._input_count

    def _time(self, seconds: float, min_runs: int, max_runs: int, lead_in: bool = False) -> Timings:
        assert self.session is not None
        min_runs = self._round_up(min_runs)
        max_runs = self._round_up(max_runs)
        timings = self.session.time(self._job, self._timeout, seconds, min_runs, max_runs, lead_in)
        self._guard.check()
        self.run_seconds = self.session.run_seconds
        return timings

    def warm_up(self, max_seconds: float, runs: int | None) -> None:
        """Run exactly `runs` times, or else until the times settle."""
        process = self.row.processes[-1]
        started = time.monotonic()
        with self._resumed():
            if runs is None:
                self._warm_up_until_settled(process, max_seconds)
            elif runs > 0:
                process.warmup_ns = self._time(0, runs, runs).samples_ns
        self.start_seconds += time.monotonic() - started

    def _warm_up_until_settled(self, process: ProcessTimings, max_seconds: float) -> None:
        """Run short windows until two in a row agree, or the time is up."""
        deadline = time.monotonic() + max_seconds
        previous_seconds = math.inf
        while abs(self.run_seconds - previous_seconds) > _SETTLED_TOLERANCE * self.run_seconds:
            if time.monotonic() > deadline:
                process.settled = False
                return
            previous_seconds = self.run_seconds
            min_runs = 1 if self._is_slow else _MIN_RUNS_IN_WINDOW
            window = self._time(_WARMUP_WINDOW_SECONDS, min_runs, _MAX_RUNS_IN_SLICE)
            process.warmup_ns += window.samples_ns

    def _min_runs_in_slice(self) -> int:
        if self._is_slow:
            return 1
        return _MIN_RUNS_WITH_STREAMS if self._has_streams else _MIN_RUNS_IN_SLICE

    def _take_part_times(self) -> dict[str, int]:
        assert self.session is not None
        return self.session.take_part_times(self._job) if self._project.model.parts else {}

    def take_turn(self, turn: int, at_s: float, runs: int | None) -> None:
        """Time one slice, which has exactly `runs` runs if that is given."""
        min_runs = runs or self._min_runs_in_slice()
        max_runs = runs or _MAX_RUNS_IN_SLICE
        with self._resumed():
            self._take_part_times()  # Those of the judge and of the warm-up do not count.
            timings = self._time(
                self._min_slice_seconds, min_runs, max_runs, lead_in=not self._is_slow
            )
            self._meter.read()
            parts_ns = self._take_part_times()
        piece = Slice(
            turn=turn,
            at_s=at_s,
            elapsed_ns=timings.elapsed_ns,
            samples_ns=timings.samples_ns,
            cpu_ns=timings.cpu_ns,
            tokens_ns=timings.tokens_ns,
            is_mixed=len(self._inputs.seconds) > 1,
            parts_ns=parts_ns,
        )
        self.row.processes[-1].slices.append(piece)

    @property
    def has_meter(self) -> bool:
        return self._meter.use is not None

    def measure_power(self) -> None:
        """Read the GPU's power over one long turn, whose runs are not among the samples."""

        def run_for(seconds: float) -> int:
            return len(self._time(seconds, 1, _MAX_METERED_RUNS).samples_ns)

        with self._resumed():
            self._meter.measure_power(run_for)
        self.row.device = self._meter.use

    def end_round(self) -> None:
        """Read what the worker has used, before it is unloaded."""
        if self.session is None:
            return
        if self.row.idle_cores is None and not self._is_slow:
            with self._resumed():
                self._time(0, 1, 1)
                self.row.idle_cores = self.session.idle_cores(_IDLE_SECONDS, self._job)
        self.row.device = self._meter.use
        peak = self.session.host.peak_memory(self.session.pid)
        if peak is None:
            return
        if not self._has_evaluated_here:
            self._peaks.append(peak)
        self.row.peak_memory_bytes = max(self._peaks, default=peak)
        on_device = self.row.device.peak_memory_bytes if self.row.device else None
        self.row.processes[-1].peak_bytes = peak + (on_device or 0)
