"""One state of a project, loaded and warm, that answers requests from any transport."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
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
from gpux_tui.predict.window import Batch
from gpux_tui.project.info import inspection, model_info
from gpux_tui.project.project import Project
from gpux_tui.project.trust import require_trusted
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import AUTO
from gpux_tui.serve.inference.executor import CoalescingExecutor
from gpux_tui.serve.inference.held_files import with_tokenizer, with_usable_input
from gpux_tui.serve.inference.item_lists import ItemList
from gpux_tui.serve.inference.loading import ReplicaLoader
from gpux_tui.serve.inference.stepped_work import SteppedWork
from gpux_tui.session.batch_trial import allowed_batching
from gpux_tui.session.explanations import label_node
from gpux_tui.session.plans import Plan
from gpux_tui.session.resolve import chosen_target
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.failures import NodeError, OutOfMemory
from gpux_tui.workers.session import Outputs

# One row with outputs this small is postprocessed sooner than a thread could be woken for it.
_MAX_VALUES_ON_LOOP = 2**16
# On CPU, this many batches of text at once keep the cores busy between runs.
_CPU_TEXT_STREAMS = 3
_RETIRE_POLL_SECONDS = 0.05
_EXPORT_AGAIN = (
    "Tune the original project for this machine, and export it again. If you changed the export "
    "on purpose, record its cases again."
)


def _info_from_disk(project: Project) -> dict[str, Any]:
    external_data = [
        asdict(sidecar) | {"size_bytes": sidecar.size_bytes} for sidecar in project.model.sidecars
    ]
    return model_info(project).to_dict() | {"external_data": external_data}


def _with_usual_timeout(project: Project) -> Project:
    serving = project.config.serving
    usual = task_of(project).usual_request_timeout
    if usual is None or "timeout" in serving.model_fields_set:
        return project
    serving = serving.model_copy(update={"timeout": usual})
    return replace(project, config=project.config.model_copy(update={"serving": serving}))


def _is_on_processor(plan: Plan) -> bool:
    is_cpu = plan.target.provider == "cpu" or plan.spec.options.get("device_type") == "CPU"
    return is_cpu or plan.state.software_adapter


async def _run_concurrently(coroutines: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Run the coroutines together. The first error cancels the others, and is raised."""
    if len(coroutines) == 1:
        await coroutines[0]
        return
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


@dataclass
class _Deadline:
    """When a request's time runs out, with the timeout that then cancels it."""

    at: float  # This is in the time of `time.monotonic`.
    timeout: asyncio.Timeout

    def restart(self, seconds: float) -> None:
        if not self.timeout.expired():
            self.at = time.monotonic() + seconds
            self.timeout.reschedule(asyncio.get_running_loop().time() + seconds)


class Predictor:
    """Make it on any thread. Then `start` it, and send it requests, on one event loop."""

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
        last_tokenizer = replaces.project.tokenizer if replaces else None
        project = with_tokenizer(_with_usual_timeout(project), job, last_tokenizer)
        project = project.at_size(chosen_target(project, provider).size)
        require_trusted(project)
        task_of(project).start(job)
        self.project: Project = with_usable_input(project, job)
        self.serving = project.config.serving
        self.task = task_of(self.project)
        self.conversations: Conversations | None = None
        self.open_requests = 0  # It does not retire while there are any.
        self._admitted_count = 0
        self._executor = CoalescingExecutor()
        # The rest of `info` waits until it is asked for, by when the files may have changed.
        self._info_from_disk = _info_from_disk(project)

        # A model that has run is never replaced by one that does not run.
        loader = ReplicaLoader(self.task, job, must_run=bool(replaces and replaces.is_warm))
        self.runners = loader.load(provider, workers)
        self.is_warm: bool = loader.is_warm
        try:
            if self.task.entry.generates:
                self.conversations = Conversations(LanguageModel(project, job), self.runners)
            elif project.config.task:
                self.task.require_predictions()
            self.route = self.task.route()
            self.batching = allowed_batching(self.runners[0], loader.dims, job)
            ready_providers = probe_machine(job).ready
        except BaseException:
            self.close()
            raise
        self.available_providers = [PROVIDERS[state.name].runtime_name for state in ready_providers]
        # A runner has a lane of the queue for each of its streams.
        self._lanes = [runner for runner in self.runners for _ in range(self.streams)]
        self.capacity = self.serving.max_queue + len(self._lanes) * self.batching.max_rows

    # Starting and stopping

    def check_cases(self, job: Job) -> None:
        """Close the predictor and raise an error if a replica fails one of the test cases."""
        remedy = _EXPORT_AGAIN if self.project.is_export else ""
        try:
            for runner in self.runners:
                require_same_answers(runner.plan.target, replay_cases(runner, job), remedy)
        except BaseException:
            self.close()
            raise

    def require_gpu(self) -> None:
        """Close the predictor and raise an error if a replica runs on the processor."""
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

    def start(self, on_batch: Callable[[int], None] = lambda rows: None) -> None:
        self.queue = BatchQueue(
            self._lanes,
            self.batching,
            self.serving.max_wait_ms / 1000,
            on_batch,
            expects_worker=lambda: not self.failure,
        )
        # Each request may hold one for minutes, so none may have to wait for another's.
        self._threads = ThreadPoolExecutor(self.capacity, "gpux-request")
        for runner in self.runners:
            runner.keep_alive()

    def close(self) -> None:
        for runner in self.runners:
            runner.close()
        self.task.close()

    async def retire(self) -> None:
        """Close the predictor once the requests that began on it are answered."""
        try:
            while self.open_requests or self._admitted_count:
                await asyncio.sleep(_RETIRE_POLL_SECONDS)
        finally:
            self.queue.close()
            self._threads.shutdown(wait=False)
            self.close()

    # State

    @property
    def streams(self) -> int:
        """Return how many batches each replica runs at once."""
        target = self.runners[0].plan.target
        if target.streams:
            return target.streams
        if self.batching.tokens and target.provider == "cpu":
            return _CPU_TEXT_STREAMS
        return 1

    @property
    def ready(self) -> bool:
        return any(runner.ready for runner in self.runners)

    @property
    def failure(self) -> str | None:
        """Return why no worker can be started, once every replica has tried to start one."""
        failures = [runner.failure for runner in self.runners]
        return failures[0] if all(failures) else None

    @property
    def problem(self) -> str | None:
        """Return why no replica is ready, or None if one is."""
        if self.ready:
            return None
        return self.failure or "A new worker is starting."

    @property
    def building(self) -> bool:
        return any(runner.building for runner in self.runners)

    @property
    def queue_depth(self) -> int:
        waiting_for_cache = self.conversations.waiting if self.conversations else 0
        return self.queue.depth + waiting_for_cache

    @cached_property
    def info(self) -> dict[str, Any]:
        shaped = self.project.model.with_dims(self.project.dims())
        return inspection(self.project, shaped) | self._info_from_disk

    # Requests

    def require_room(self) -> None:
        if failure := self.failure:
            raise Unavailable(failure)
        if self._admitted_count >= self.capacity:
            raise Unavailable("The queue is full (serving.max_queue).", "Try again soon.")

    def timeout_error(self) -> GpuxError:
        """Return the error that says why a request's time ran out."""
        if problem := self.problem:
            return Unavailable(problem)
        cause = f"No answer within {self.serving.timeout:g} s (serving.timeout)."
        if self.building:
            remedy = "The provider is still building for a new input shape; try again later."
            return RunTimeout(cause, remedy)
        return RunTimeout(cause)

    @asynccontextmanager
    async def _admitted(self, deadline: float) -> AsyncIterator[asyncio.Timeout]:
        """Hold a place in the queue. An error that is not the request's own fault is converted.

        It becomes Unavailable, or RunTimeout if the deadline passed.
        """
        self.require_room()
        self._admitted_count += 1
        try:
            async with asyncio.timeout(deadline - time.monotonic()) as timeout:
                yield timeout
        except TimeoutError as error:
            if isinstance(error, RunTimeout) and self.ready and not self.building:
                raise
            raise self.timeout_error() from None
        except (WorkerDied, OutOfMemory) as error:
            raise Unavailable(error.cause, error.remedy) from error
        except (InputError, RunError):
            # The request is at fault, since the replica has checked that it answers other values.
            raise
        except GpuxError as error:
            raise Unavailable(error.cause, error.remedy) from error
        finally:
            self._admitted_count -= 1

    async def _run(self, feeds: Feeds, deadline: float) -> Outputs:
        try:
            return await self.queue.submit(feeds, deadline)
        except NodeError as error:
            raise await asyncio.to_thread(label_node, error, self.project.model, feeds) from None

    async def predict(
        self, inputs: Feeds | Callable[[], Awaitable[Feeds]], deadline: float | None = None
    ) -> Outputs:
        """Run the model once. A function that gives the inputs is called only if there is room."""
        deadline = deadline or time.monotonic() + self.serving.timeout
        async with self._admitted(deadline):
            feeds = await inputs() if callable(inputs) else inputs
            return await self._run(feeds, deadline)

    async def _run_window(self, items: ItemList, batches: list[Batch], deadline: _Deadline) -> None:
        is_one_row = len(batches) == 1 and len(batches[0]) == 1
        is_quick = is_one_row and not items.has_slow_steps
        finishing = asyncio.Lock()  # Two batches may hold parts of one item.

        async def run_in_one_lane() -> None:
            while batches:
                batch = batches.pop()
                outputs = await self._run(batch.feeds(), deadline.at)
                if is_quick and value_count(outputs) <= _MAX_VALUES_ON_LOOP:
                    items.finish(batch, outputs)
                else:
                    async with finishing:
                        await asyncio.to_thread(items.finish, batch, outputs)
                if batches or items.has_more:
                    deadline.restart(self.serving.timeout)

        lane_count = min(len(self._lanes), len(batches))
        await _run_concurrently([run_in_one_lane() for _ in range(lane_count)])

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
        async with self._admitted(deadline) as timeout:
            moving_deadline = _Deadline(deadline, timeout)
            task, given = await read()
            items = ItemList(task, given, self.batching, job)
            off_loop = self._executor.run if items.is_short else asyncio.to_thread
            while items.has_more:
                batches = await off_loop(items.open_window)
                await self._run_window(items, batches, moving_deadline)
                items.close_window()
        return items

    async def answer_alone(self, task: AnyTask, item: Item, work: SteppedWork) -> Any:
        """Answer an item whose task chooses each run by the one before it.

        It has only one run in the queue, so other clients get their turn. Its time starts again
        whenever it makes progress.
        """
        seconds = self.serving.timeout
        async with self._admitted(time.monotonic() + seconds) as timeout:
            deadline = _Deadline(time.monotonic() + seconds, timeout)

            async def restart() -> None:
                deadline.restart(seconds)

            def run(feeds: Feeds) -> Outputs:
                outputs = work.on_loop(partial(self._run, feeds, deadline.at))
                work.on_loop(restart)
                return outputs

            job = work.job.with_progress(lambda text, fraction: work.on_loop(restart))
            return await work.run(self._threads, partial(task.answer, item, run, job))
