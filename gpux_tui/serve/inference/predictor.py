"""One state of a project, loaded and warm, that answers requests from any transport."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from gpux_tui.base.errors import (
    GpuxError,
    InputError,
    RunError,
    RunTimeout,
    Unavailable,
    WorkerDied,
)
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import value_count
from gpux_tui.batching.queue import BatchQueue
from gpux_tui.build.cases import replay_cases, require_same_answers
from gpux_tui.generation.conversations import Conversations
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.workloads import Inputs, make_inputs
from gpux_tui.model.analysis.cost import measure_cost
from gpux_tui.model.shapes.dimensions import Dims
from gpux_tui.predict.window import Batch
from gpux_tui.project.info import inspection, model_info
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import AUTO
from gpux_tui.serve.inference.executor import CoalescingExecutor
from gpux_tui.serve.inference.held_files import with_tokenizer, with_usable_input
from gpux_tui.serve.inference.item_lists import ItemList
from gpux_tui.serve.inference.replica import Replica
from gpux_tui.session.batch_trial import allowed_batching
from gpux_tui.session.explanations import label_node
from gpux_tui.session.plans import Plan
from gpux_tui.session.resolve import chosen_target
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.failures import NodeError, OutOfMemory
from gpux_tui.workers.session import Outputs

# One row with outputs this small is postprocessed sooner than a thread could be woken for it.
_MAX_VALUES_ON_LOOP = 2**16
_EXPORT_AGAIN = (
    "Tune the original project for this machine, and export it again. If you changed the export "
    "on purpose, record its cases again."
)


def _file_sizes(project: Project) -> dict[str, Any]:
    """The parts of `info` that are read from disk."""
    external = [asdict(s) | {"size_bytes": s.size_bytes} for s in project.model.sidecars]
    return model_info(project).to_dict() | {"external_data": external}


def _is_on_processor(plan: Plan) -> bool:
    is_cpu = plan.target.provider == "cpu" or plan.spec.options.get("device_type") == "CPU"
    return is_cpu or plan.state.software_adapter


async def _all_or_none(work: Sequence[Coroutine[Any, Any, None]]) -> None:
    """The first error cancels the rest."""
    if len(work) == 1:
        return await work[0]
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


class Predictor:
    """Make it on any thread, then `start` it and `predict` on one event loop."""

    queue: BatchQueue

    def __init__(
        self,
        project: Project,
        job: Job,
        provider: str | None = None,
        workers: int | None = None,
        replaces: "Predictor | None" = None,
    ) -> None:
        """`provider` and `workers` override the config."""
        project = with_tokenizer(project, job, replaces.project.tokenizer if replaces else None)
        self.project: Project = with_usable_input(project, job)
        # The rest of `info` waits until it is asked for, by when the files may have changed.
        self._as_loaded = _file_sizes(project)
        self.serving = project.config.serving
        self.runners: list[Replica] = []
        self.users = 0  # who keep it from retiring
        self.warm = True
        self.conversations: Conversations | None = None
        self.task = task_of(self.project)
        self._in_flight, self._executor = 0, CoalescingExecutor()
        self._inputs: Inputs | None = None  # These ran in the warm-up.
        try:
            self._load(provider, workers, job, must_run=replaces is not None and replaces.warm)
            if self.task.entry.generates:
                self.conversations = Conversations(LanguageModel(project, job), self.runners)
            elif project.config.task:
                self.task.require_predictions()
            self.route = self.task.route()
            dims: Dims = self._inputs.chosen if self._inputs else {}
            self.batching = allowed_batching(self.runners[0], dims, job)
            self.available = [PROVIDERS[s.name].runtime_name for s in probe_machine(job).ready]
        except BaseException:
            self.close()
            raise
        self._lanes = [each for each in self.runners for _ in range(self.streams)]
        self.capacity = self.serving.max_queue + len(self._lanes) * self.batching.max_rows

    def _load(self, provider: str | None, workers: int | None, job: Job, must_run: bool) -> None:
        target = chosen_target(self.project, provider)
        if self.task.shares_cores:
            target = target.served()
        devices: Sequence[str | None] = self.serving.devices
        for device in devices or [None]:
            for _ in range(workers or self.serving.max_workers):
                placed = target if device is None else replace(target, device=device)
                runner = Replica(self.project, job, placed, strict=bool(provider or self.runners))
                self.runners.append(runner)
                self._warm_up(runner, job, must_run)
                target = runner.plan.target  # every replica is on the provider of the first
            if target.device is None:
                break  # it fell back to CPU

    def _warm_up(self, runner: Replica, job: Job, must_run: bool) -> None:
        workload = self.task.workload({}, job.without_warnings(), quick=True)
        try:
            inputs = workload or self._inputs or make_inputs(self.project, {})
        except InputError as error:
            self.warm = False
            job.warn(
                f"Serving without a warm-up. {error.cause} Set benchmark.input to a real input."
            )
            return
        try:
            if workload:
                workload.try_on(runner, job)
            else:
                self._inputs = run_inputs(runner, inputs, job)[0]
        except RunError as error:
            is_real_input = not (workload or inputs.generated)
            if must_run or is_real_input or isinstance(error, WorkerDied):
                raise
            self.warm = False
            job.warn("Serving without a warm-up. " + str(error))

    def check_cases(self, job: Job) -> None:
        """Closes it and raises, if a session fails one of the project's test cases."""
        remedy = _EXPORT_AGAIN if self.project.is_export else ""
        try:
            for runner in self.runners:
                require_same_answers(runner.plan.target, replay_cases(runner, job), remedy)
        except BaseException:
            self.close()
            raise

    def require_gpu(self) -> None:
        """Close it and raise, if a session runs on the processor."""
        if not any(_is_on_processor(runner.plan) for runner in self.runners):
            return
        self.close()
        wanted = self.project.target.provider
        provider = "cuda" if wanted in (AUTO, "cpu") else wanted
        raise GpuxError(
            f"A GPU is reserved for {self.project.name}, but it would run on the processor.",
            f"Install the GPU's runtime on this machine, as with gpux env add {provider}, or set "
            "num_gpus to 0 in serve.yaml.",
        )

    @property
    def streams(self) -> int:
        """On CPU, several batches of text at once keep the cores busy between runs."""
        target = self.runners[0].plan.target
        return target.streams or (3 if self.batching.tokens and target.provider == "cpu" else 1)

    def start(self, on_batch: Callable[[int], None] = lambda rows: None) -> None:
        wait = self.serving.max_wait_ms / 1000
        self.queue = BatchQueue(
            self._lanes, self.batching, wait, on_batch, lambda: not self.failure
        )
        for runner in self.runners:
            runner.keep_alive()

    @property
    def ready(self) -> bool:
        return any(runner.ready for runner in self.runners)

    @property
    def failure(self) -> str | None:
        """Why no worker can be started, once that has been tried for each."""
        failures = [runner.failure for runner in self.runners]
        return failures[0] if all(failures) else None

    @property
    def problem(self) -> str | None:
        """Why it is not ready."""
        return None if self.ready else self.failure or "A new worker is starting."

    @property
    def building(self) -> bool:
        return any(runner.building for runner in self.runners)

    @property
    def queue_depth(self) -> int:
        return self.queue.depth + (self.conversations.waiting if self.conversations else 0)

    def require_room(self) -> None:
        if failure := self.failure:
            raise Unavailable(failure)
        if self._in_flight >= self.capacity:
            raise Unavailable("The queue is full (serving.max_queue).", "Try again soon.")

    def too_late(self) -> GpuxError:
        """Why a request's time ran out."""
        if problem := self.problem:
            return Unavailable(problem)
        going_on = "The provider is still building for a new input shape; try again later."
        late = f"No answer within {self.serving.timeout:g} s (serving.timeout)."
        return RunTimeout(late, going_on if self.building else "")

    @asynccontextmanager
    async def _admitted(self, deadline: float) -> AsyncIterator[asyncio.Timeout]:
        """Raises Unavailable or RunTimeout, or else an error that is the request's own."""
        self.require_room()
        self._in_flight += 1
        try:
            async with asyncio.timeout(deadline - time.monotonic()) as limit:
                yield limit
        except TimeoutError as error:
            if isinstance(error, RunTimeout) and self.ready and not self.building:
                raise
            raise self.too_late() from None
        except GpuxError as error:
            # A replica has checked that it still answers other values.
            is_ours = isinstance(error, WorkerDied | OutOfMemory)
            if is_ours or not isinstance(error, InputError | RunError):
                raise Unavailable(error.cause, error.remedy) from error
            raise
        finally:
            self._in_flight -= 1

    async def _run(self, feeds: Feeds, deadline: float) -> Outputs:
        try:
            return await self.queue.submit(feeds, deadline)
        except NodeError as error:
            raise await asyncio.to_thread(label_node, error, self.project.model, feeds) from None

    async def predict(
        self, inputs: Feeds | Callable[[], Awaitable[Feeds]], deadline: float | None = None
    ) -> Outputs:
        """A function in place of the inputs decodes them, once there is room in the queue."""
        deadline = deadline or time.monotonic() + self.serving.timeout
        async with self._admitted(deadline):
            return await self._run(await inputs() if callable(inputs) else inputs, deadline)

    async def answer(
        self,
        read: Callable[[], Awaitable[tuple[AnyTask, Sequence[Item]]]],
        deadline: float,
        job: Job,
    ) -> ItemList:
        """Answer the items that `read` gives, by the task that it gives with them.

        A list has only one batch in the queue for each stream, so other clients get their turn.
        Its time starts again with each batch that is answered.
        """

        finishing = asyncio.Lock()  # Two batches may hold parts of one item.

        async def run_each(batches: list[Batch], is_one_row: bool) -> None:
            nonlocal deadline
            while batches:
                batch = batches.pop()
                outputs = await self._run(batch.feeds(), deadline)
                if is_one_row and value_count(outputs) <= _MAX_VALUES_ON_LOOP:
                    items.finish(batch, outputs)
                else:
                    async with finishing:
                        await asyncio.to_thread(items.finish, batch, outputs)
                if (batches or items.has_more) and not limit.expired():
                    deadline = time.monotonic() + self.serving.timeout
                    limit.reschedule(asyncio.get_running_loop().time() + self.serving.timeout)

        async with self._admitted(deadline) as limit:
            task, given = await read()
            items = ItemList(task, given, self.batching, job)
            off_loop = self._executor.run if items.is_short else asyncio.to_thread
            while items.has_more:
                batches = await off_loop(items.open_window)
                lane_count = min(len(self._lanes), len(batches))
                is_one_row = len(batches) == len(batches[0]) == 1
                await _all_or_none([run_each(batches, is_one_row) for _ in range(lane_count)])
                items.close_window()
        return items

    @cached_property
    def info(self) -> dict[str, Any]:
        shaped = self.project.model.with_dims(self.project.dims())
        return inspection(self.project, shaped, measure_cost(shaped)) | self._as_loaded

    def close(self) -> None:
        for runner in self.runners:
            runner.close()

    async def retire(self) -> None:
        """Close once the requests that began here are answered."""
        try:
            while self.users or self._in_flight:
                await asyncio.sleep(0.05)
        finally:
            self.queue.close()
            self.close()
