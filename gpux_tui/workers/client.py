"""The parent's side of a worker."""

import contextlib
import itertools
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import IO, Any

from gpux_tui.base.advice import Advice, Command
from gpux_tui.base.errors import HostLost, RunError, RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Process, decode_line
from gpux_tui.engine import wire
from gpux_tui.workers.environments import Environment
from gpux_tui.workers.failures import runtime_error

_POLL_SECONDS = 0.25
_MAX_LOG_LINES = 200
_MAX_LOG_LINE_LENGTH = 2000
_MAX_READ_BYTES = 2**16
_LOG_WAIT_SECONDS = 1
_KILLED_STATUS = -9  # SIGKILL, which Windows has no name for


def _wait_for_reply(reply: Future[Any], deadline: Callable[[], float]) -> bool:
    """Return whether the reply came before the deadline, which may move during the wait."""
    while not reply.done():
        remaining_seconds = deadline() - time.monotonic()
        if remaining_seconds <= 0:
            break
        # Wait in short steps, since on Windows Ctrl+C does not interrupt a wait.
        with contextlib.suppress(TimeoutError):
            reply.exception(timeout=min(remaining_seconds, _POLL_SECONDS))
    return reply.done()


def _wait_for_greeting(stream: IO[bytes]) -> None:
    """Skip whatever the interpreter printed while starting. Raise EOFError if it ended instead."""
    for line in stream:
        if line == wire.GREETING:
            return
    raise EOFError


def _explain_exit(status: int, log: str) -> WorkerDied:
    if status == _KILLED_STATUS and not log.startswith("Traceback"):
        cause = "The worker was killed, perhaps for lack of memory."
        return WorkerDied(cause, "Try smaller dimensions, or close other programs.", log)
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_line = f": {log.splitlines()[-1]}" if log else ""
    cause = f"The worker crashed ({how}){last_line}."
    return WorkerDied(cause, Advice("Check its environment with: ", Command.PROBE_PROVIDERS), log)


class Worker(contextlib.AbstractContextManager["Worker"]):
    """A process that runs `engine` under an environment's Python. Many threads can share it."""

    def __init__(self, environment: Environment, child: Process | None = None) -> None:
        """`child` is a process that was started for other work than running models."""
        self._host = environment.host
        self._child = child or self._host.start(environment.python, environment.process_variables())
        self._request_ids = itertools.count()
        self._pending_replies: dict[int, Future[Any]] = {}
        self._part_listeners: dict[int, Callable[[Any], object]] = {}
        self._last_part_time = 0.0
        self._outbox: SimpleQueue[dict[str, Any] | None] = SimpleQueue()  # None ends the sending.
        self._log: deque[str] = deque(maxlen=_MAX_LOG_LINES)
        self._log_marks = threading.Semaphore(0)
        self._cause_of_death: RunError | None = None
        self.alive = True
        for loop in (self._send_requests, self._read_log, self._read_replies):
            threading.Thread(target=loop, daemon=True, name="gpux-worker").start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._cause_of_death is None:
            self._cause_of_death = WorkerDied("The worker was stopped.", "Try again.")
        self._kill()

    def _kill(self) -> None:
        self.alive = False
        self._child.kill()
        self._outbox.put(None)

    def call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any:
        """Send a request and return its result.

        The worker is killed if the job is cancelled, or after `patience` seconds with no answer.
        """
        request = {"id": next(self._request_ids), "operation": operation, "arguments": arguments}
        deadline = math.inf if patience is None else time.monotonic() + patience
        return self._send_and_wait(request, job, self.close, lambda: deadline, patience)

    def stream(
        self,
        operation: str,
        job: Job,
        patience: float | None,
        on_part: Callable[[Any], object],
        **arguments: Any,
    ) -> None:
        """Send a request that is answered in parts, and pass each part to `on_part`.

        `on_part` is called on the thread that reads the replies, and returns True to stop.
        Cancelling the job stops only this request. The worker is killed if `patience` seconds go
        by with no part for any request.
        """
        request_id = next(self._request_ids)
        request = {"id": request_id, "operation": operation, "arguments": arguments}
        started = time.monotonic()

        def stop_listening() -> None:
            self._part_listeners.pop(request_id, None)

        def deadline() -> float:
            return max(started, self._last_part_time) + (patience or math.inf)

        self._part_listeners[request_id] = on_part
        try:
            self._send_and_wait(request, job, stop_listening, deadline, patience)
        finally:
            stop_listening()

    def _send_and_wait(
        self,
        request: dict[str, Any],
        job: Job,
        on_cancel: Callable[[], None],
        deadline: Callable[[], float],
        patience: float | None,
    ) -> Any:
        reply: Future[Any] = Future()
        with job.stopping(on_cancel):
            self._pending_replies[request["id"]] = reply
            self._outbox.put(request)
            if not self.alive:
                self._fail(request["id"], self._death_error())
            if not _wait_for_reply(reply, deadline):
                self.close()
                self._host.check()  # The silence may be the connection's, and not the model's.
                raise RunTimeout(
                    f"The worker gave no answer in {patience:.3g} s, and was stopped.",
                    "If the model needs that long, raise runtime.timeout in gpux.yml.",
                )
        job.check()
        return reply.result()

    def _fail(self, request_id: int, error: Exception) -> None:
        """Answer a request with an error, unless another thread has answered it already."""
        if reply := self._pending_replies.pop(request_id, None):
            reply.set_exception(error)

    def _send_requests(self) -> None:
        # This has its own thread, since a write to a worker that has stopped reading never ends.
        while request := self._outbox.get():
            try:
                wire.send(self._child.stdin, request)
            except (OSError, ValueError):
                self._fail(request["id"], self._death_error())
            except Exception as error:
                self._fail(request["id"], error)
            del request  # Its tensors may be large.

    def _read_log(self) -> None:
        with self._child.stderr as stream:
            # A line that never ends is read in pieces.
            while line := stream.readline(_MAX_READ_BYTES):
                if line.startswith(wire.LOG_MARK.encode()):
                    self._log_marks.release()
                    continue
                text = decode_line(line.replace(b"\0", b""))  # Windows logs in UTF-16.
                if text:
                    self._log.append(text[:_MAX_LOG_LINE_LENGTH])
        self._log_marks.release(1000)  # The log has ended, so nobody needs to wait for a mark.

    def _wait_for_log(self) -> str:
        """Return the log, once it has been read up to the latest failure."""
        self._log_marks.acquire(timeout=_LOG_WAIT_SECONDS)
        return "\n".join(self._log.copy())

    def take_log(self) -> list[str]:
        """Return and forget the lines of the log, for a worker that marks it before each reply."""
        lines = self._wait_for_log().splitlines()
        self._log.clear()
        return lines

    def _read_replies(self) -> None:
        with self._child.stdout as stream, contextlib.suppress(EOFError, ValueError):
            _wait_for_greeting(stream)
            while True:
                self._deliver(wire.receive(stream))
        error = self._death_error()
        for request_id in list(self._pending_replies):
            self._fail(request_id, error)

    def _deliver(self, message: dict[str, Any]) -> None:
        if "part" in message:
            self._deliver_part(message["id"], message["part"])
            return
        reply = self._pending_replies.pop(message["id"])
        if "result" in message:
            reply.set_result(message["result"])
        else:
            log = self._wait_for_log()
            reply.set_exception(runtime_error(message["kind"], message["error"], log))
            self._log.clear()

    def _deliver_part(self, request_id: int, part: Any) -> None:
        self._last_part_time = time.monotonic()
        listener = self._part_listeners.get(request_id)
        should_stop = listener is None or listener(part)
        if should_stop:
            self._part_listeners.pop(request_id, None)
            self._outbox.put({"id": request_id})  # An id with no operation cancels the request.

    def _death_error(self) -> RunError:
        """Return a new error that says why the worker is gone. The reason never changes."""
        if self._cause_of_death is None:
            self._cause_of_death = self._diagnose_crash()
        error = self._cause_of_death
        return type(error)(error.cause, error.remedy, error.log)

    def _diagnose_crash(self) -> RunError:
        log = self._wait_for_log()
        self._kill()
        try:
            status = self._child.wait()
        except HostLost as error:
            return error
        return _explain_exit(status, log)
