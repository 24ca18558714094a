"""The predictor that is serving, and its replacement when the project changes."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from starlette.exceptions import HTTPException
from starlette.requests import Request

from gpux_tui.base.errors import Cancelled, GpuxError, explain
from gpux_tui.base.files import stamps
from gpux_tui.base.jobs import Job, first_lines
from gpux_tui.base.text import parse_size
from gpux_tui.project.location import Location
from gpux_tui.project.project import Project
from gpux_tui.project.trust import NotTrusted, following, trusting
from gpux_tui.project.watcher import Watcher
from gpux_tui.serve.events import TOKEN_VARIABLE, ServerEvent
from gpux_tui.serve.inference.held_files import files_to_watch
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.metrics import Metrics
from gpux_tui.serve.redaction import Redactor
from gpux_tui.serve.request_log import RequestLog
from gpux_tui.serve.uploads import Uploads

_KEYS_READ_AT_START = ("host", "port", "require_token")
_WATCHER_STOP_SECONDS = 2


@dataclass(frozen=True)
class Overrides:
    """The settings from the command line or from Ray, which take precedence over the config."""

    host: str | None = None
    port: int | None = None
    provider: str | None = None
    workers: int | None = None
    cores: float | None = None  # The workers share this many, unless the config sets threads.
    replays_cases: bool = False  # If so, a model that fails a test case is never served.
    trust: bool = False  # If so, the task file may run, and so may each later save of it.


@dataclass
class CountedRequest:
    """A request in progress, with the predictor that it began on."""

    predictor: Predictor
    started: float
    status: int = 500


def _within_cores(project: Project, cores: float | None) -> Project:
    """Return the project with the cores divided among its workers, unless it sets threads."""
    config = project.config
    if not cores or config.runtime.gpu.threads:
        return project
    threads = max(int(cores) // config.serving.max_workers, 1)
    gpu = config.runtime.gpu.model_copy(update={"threads": threads})
    runtime = config.runtime.model_copy(update={"gpu": gpu})
    return replace(project, config=config.model_copy(update={"runtime": runtime}))


def _files_of(predictor: Predictor) -> list[Path]:
    """Return a file in each folder that a message about this predictor may name."""
    project = predictor.project
    files = [project.location.config_path, project.model.path, *files_to_watch(project)]
    if project.task_code:
        files.append(project.task_code.file)
    for runner in predictor.runners:
        files += runner.loader.guard.stamps
    return files


class Service:
    """The state of a server. Call `load`, and then answer requests within `serving`."""

    current: Predictor
    redactor: Redactor

    def __init__(
        self,
        location: Location,
        overrides: Overrides,
        on_event: Callable[[ServerEvent], None],
        watch: bool = True,
    ) -> None:
        """`on_event` must not raise, since recovery and reloading call it midway."""
        self._overrides = overrides
        self._on_event = on_event
        self._watches = watch
        self._watcher = Watcher(location)
        self.job = Job(on_warning=self._warn, on_output=first_lines(self._log_output))
        self.project = self._watcher.read().project(self.job)
        if overrides.trust:
            self.project = trusting(self.project, self.job)
        self.host = overrides.host or self.project.config.serving.host
        self.metrics = Metrics(lambda: self.current.queue_depth)
        self.uploads = Uploads()
        self.log = RequestLog()

    def _warn(self, message: str) -> None:
        self._on_event(ServerEvent(event="warning", message=message))

    def _log_output(self, line: str) -> None:
        self._on_event(ServerEvent(event="output", message=line))

    def token(self) -> str | None:
        token = os.environ.get(TOKEN_VARIABLE)
        if self.project.config.serving.require_token and not token:
            cause = "serving.require_token is set, but there is no token."
            raise GpuxError(cause, f"Set {TOKEN_VARIABLE}.")
        return token

    def describe(self) -> str:
        predictor = self.current
        plan = predictor.runners[0].plan
        # A server turns spinning off by itself, so that setting is not shown.
        plan = replace(plan, target=replace(plan.target, spin=None))
        description = f"{predictor.project.name} on {plan.description}"
        if predictor.batching.max_rows > 1:
            description += f", batches of up to {predictor.batching.max_rows}"
        return description

    # Requests

    @contextmanager
    def request(self) -> Iterator[CountedRequest]:
        """Keep the current predictor from retiring during a request, and count the request."""
        counted = CountedRequest(self.current, time.monotonic())
        counted.predictor.open_requests += 1
        try:
            yield counted
        except HTTPException as refusal:
            counted.status = refusal.status_code
            raise
        finally:
            counted.predictor.open_requests -= 1
            self.metrics.count_request(counted.status, time.monotonic() - counted.started)

    async def read_body(self, predictor: Predictor, request: Request, deadline: float) -> bytes:
        # An early refusal saves the client its upload.
        predictor.require_room()
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await self.uploads.read(request, self._max_body_bytes, predictor.capacity)
        except TimeoutError:
            raise predictor.timeout_error() from None

    async def store_upload(self, request: Request, content: bytes) -> IO[bytes]:
        return await self.uploads.store(request, content, self._max_body_bytes)

    # Loading and reloading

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

    def load(self) -> None:
        self.current = self._load(self.project)
        if not self._watches:
            # Nothing reloads a file that is touched or restored, so it must count as unchanged.
            for runner in self.current.runners:
                runner.loader.guard.remember_content()

    def _activate(self, predictor: Predictor) -> None:
        predictor.start(self.metrics.count_batch)
        self.redactor = Redactor(_files_of(predictor))
        self._max_body_bytes = parse_size(predictor.serving.max_body)
        self.current = predictor

    async def _swap(self, new: Predictor) -> None:
        old = self.current
        self._activate(new)
        self._on_event(ServerEvent(event="reloaded", message=f"Reloaded: {self.describe()}."))
        needs_restart = any(
            getattr(old.serving, key) != getattr(new.serving, key) for key in _KEYS_READ_AT_START
        )
        if needs_restart:
            self.job.warn("serving.host, port and require_token take effect at the next start.")
        await old.retire()

    def _reload_on_changes(self, loop: asyncio.AbstractEventLoop) -> None:
        """Load each new state of the project on this thread, and swap it in on the event loop."""
        for snapshot in self._watcher.snapshots(self.job.stop_event):
            try:
                project = snapshot.project(self.job)
                if self._overrides.trust:
                    project = following(self.current.project, project, self.job)
                predictor = self._load(project, self.current)
            except Cancelled:
                return
            except Exception as error:
                state = "The last good model keeps serving."
                if self.current.failure:
                    state = "No model is serving."
                reason = explain(error)
                if isinstance(error, NotTrusted):
                    reason = f"{error.cause} To follow its edits, start with: gpux serve --trust"
                self.job.warn(f"{state} {reason}")
            else:
                asyncio.run_coroutine_threadsafe(self._swap(predictor), loop)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Take requests and reload during the block, and finish the open requests after it."""
        self._activate(self.current)
        loop = asyncio.get_running_loop()
        reloader = threading.Thread(target=self._reload_on_changes, args=[loop], daemon=True)
        if self._watches:
            reloader.start()
        try:
            yield
        finally:
            self.job.cancel()
            await self.current.retire()
            if self._watches:
                await asyncio.to_thread(reloader.join, _WATCHER_STOP_SECONDS)
