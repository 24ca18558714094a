"""The predictor that is serving, and its replacement when the project changes."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from gpux_tui.base.errors import Cancelled, GpuxError, explain
from gpux_tui.base.files import stamps
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import parse_size
from gpux_tui.project.location import Location
from gpux_tui.project.project import Project
from gpux_tui.project.watcher import Watcher
from gpux_tui.serve.events import TOKEN_VARIABLE, ServerEvent
from gpux_tui.serve.inference.held_files import files_to_watch
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.metrics import Metrics
from gpux_tui.serve.redaction import Redactor
from gpux_tui.serve.request_log import RequestLog
from gpux_tui.serve.uploads import Uploads
from gpux_tui.tasks.catalogue import TaskEntry

T = TypeVar("T")


@dataclass(frozen=True)
class Overrides:
    """What the command line or Ray says, over the config."""

    host: str | None = None
    port: int | None = None
    provider: str | None = None
    workers: int | None = None
    cores: float | None = None  # that it may use, for a config that sets no threads
    replays_cases: bool = False  # so that a model with other answers is never served


def _within_cores(project: Project, cores: float | None) -> Project:
    config, gpu = project.config, project.config.runtime.gpu
    if not cores or gpu.threads:
        return project
    threads = max(int(cores) // config.serving.max_workers, 1)
    runtime = config.runtime.model_copy(update={"gpu": gpu.model_copy(update={"threads": threads})})
    return replace(project, config=config.model_copy(update={"runtime": runtime}))


@dataclass
class Counted:
    """A request, with the predictor that it began on."""

    predictor: Predictor
    started: float
    status: int = 500


def _files_of(predictor: Predictor) -> list[Path]:
    """Return a file in each folder that a message about this predictor may name."""
    project = predictor.project
    files = [project.location.config_path, project.model.path, *files_to_watch(project)]
    for runner in predictor.runners:
        files += runner.loader.guard.stamps
    return files


def require_task(predictor: Predictor, entry: TaskEntry) -> None:
    served = predictor.task.entry
    if served is not entry:
        has = f"has the task {served.name}" if served.name else "has no task"
        cause = f"This route is for {entry.name}, and {predictor.project.name} {has}."
        raise HTTPException(404, f"{cause} Use {predictor.route}.")


async def while_connected(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """Stops the work, and raises ClientDisconnect, if the client leaves. The body has been read."""

    async def until_it_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.create_task(work), asyncio.create_task(until_it_leaves())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


class Service:
    def __init__(
        self,
        location: Location,
        overrides: Overrides,
        tell: Callable[[ServerEvent], None],
        watch: bool = True,
    ) -> None:
        """`tell` must not raise, since recovery and reloading call it midway."""
        self._overrides, self._tell, self._watches = overrides, tell, watch
        self.job = Job(on_warning=lambda text: tell(ServerEvent(event="warning", message=text)))
        self._watcher = Watcher(location)
        self.project = self._watcher.read().project(self.job)
        self.host = overrides.host or self.project.config.serving.host
        self.metrics = Metrics(lambda: self.current.queue_depth)
        self.uploads, self.log = Uploads(), RequestLog()
        self.current: Predictor

    def _load(self, project: Project, replaces: Predictor | None = None) -> Predictor:
        self._watcher.follow(stamps(files_to_watch(project)))
        overrides = self._overrides
        project = _within_cores(project, overrides.cores)
        predictor = Predictor(project, self.job, overrides.provider, overrides.workers, replaces)
        if overrides.replays_cases or project.is_export:
            predictor.check_cases(self.job)
        # The target may run another file than the project's, with external data of its own.
        self._watcher.follow(predictor.runners[0].loader.guard.stamps)
        return predictor

    def token(self) -> str | None:
        token = os.environ.get(TOKEN_VARIABLE)
        if self.project.config.serving.require_token and not token:
            cause = "serving.require_token is set, but there is no token."
            raise GpuxError(cause, f"Set {TOKEN_VARIABLE}.")
        return token

    def load(self) -> None:
        self.current = self._load(self.project)
        for runner in () if self._watches else self.current.runners:
            runner.loader.guard.remember_content()  # since no reload will follow a file's return

    @contextmanager
    def request(self) -> Iterator[Counted]:
        """The predictor does not retire during the block, and the request is counted after it."""
        counted = Counted(self.current, time.monotonic())
        counted.predictor.users += 1
        try:
            yield counted
        except HTTPException as refusal:
            counted.status = refusal.status_code
            raise
        finally:
            counted.predictor.users -= 1
            self.metrics.count_request(counted.status, time.monotonic() - counted.started)

    async def read_body(self, predictor: Predictor, request: Request, deadline: float) -> bytes:
        predictor.require_room()  # which saves the client its upload
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await self.uploads.read(request, self.max_body, predictor.capacity)
        except TimeoutError:
            raise predictor.too_late() from None

    def describe(self) -> str:
        predictor = self.current
        rows = predictor.batching.max_rows
        batching = f", batches of up to {rows}" if rows > 1 else ""
        plan = predictor.runners[0].plan
        plan = replace(plan, target=replace(plan.target, spin=None))
        return f"{predictor.project.name} on {plan.description}{batching}"

    def _activate(self, predictor: Predictor) -> None:
        predictor.start(self.metrics.count_batch)
        self.redactor = Redactor(_files_of(predictor))
        self.current, self.max_body = predictor, parse_size(predictor.serving.max_body)

    async def _swap(self, predictor: Predictor) -> None:
        old = self.current
        self._activate(predictor)
        self._tell(ServerEvent(event="reloaded", message=f"Reloaded: {self.describe()}."))
        fixed = ("host", "port", "require_token")
        if any(getattr(old.serving, name) != getattr(predictor.serving, name) for name in fixed):
            self.job.warn("serving.host, port and require_token take effect at the next start.")
        await old.retire()

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        for snapshot in self._watcher.snapshots(self.job.stop_event):
            try:
                predictor = self._load(snapshot.project(self.job), self.current)
            except Cancelled:
                return
            except Exception as error:
                state = "The last good model keeps serving."
                if self.current.failure:
                    state = "No model is serving."
                self.job.warn(f"{state} {explain(error)}")
            else:
                asyncio.run_coroutine_threadsafe(self._swap(predictor), loop)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._activate(self.current)
        watcher = threading.Thread(
            target=self._watch, args=[asyncio.get_running_loop()], daemon=True
        )
        if self._watches:
            watcher.start()
        try:
            yield
        finally:
            self.job.cancel()
            await self.current.retire()
            if self._watches:
                await asyncio.to_thread(watcher.join, 2)
