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
from typing import Any

from gpux_tui.base.errors import HostLost, RunError, RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import decode_line
from gpux_tui.engine import wire
from gpux_tui.workers.environments import Environment
from gpux_tui.workers.failures import runtime_error


def _arrives(reply: Future[Any], deadline: Callable[[], float]) -> bool:
    """Wait in short steps, since on Windows Ctrl+C does not interrupt a wait."""
    while not reply.done() and (left := deadline() - time.monotonic()) > 0:
        with contextlib.suppress(TimeoutError):
            reply.exception(min(left, 0.25))
    return reply.done()


class Worker(contextlib.AbstractContextManager["Worker"]):
    """A process that runs `engine` under an environment's Python. Safe to use from many threads."""

    def __init__(self, environment: Environment) -> None:
        self._host = environment.host
        self._child = self._host.start(environment.python, environment.process_variables())
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._listeners: dict[int, Callable[[Any], object]] = {}
        self._last_part = 0.0  # when it came, for any request
        self._unsent: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        self._log: deque[str] = deque(maxlen=200)
        self._log_marks = threading.Semaphore(0)
        self._ending: RunError | None = None
        self.alive = True
        for loop in (self._send_requests, self._read_log, self._read_replies):
            threading.Thread(target=loop, daemon=True, name="gpux-worker").start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._ending = self._ending or WorkerDied("The worker was stopped.", "Try again.")
        self._kill()

    def _kill(self) -> None:
        self.alive = False
        self._child.kill()
        self._unsent.put(None)

    def call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any:
        """A worker that takes longer than `patience` to read a request and answer it is killed."""
        number, began = next(self._numbers), time.monotonic()
        deadline = math.inf if patience is None else began + patience
        request = {"id": number, "operation": operation, "arguments": arguments}
        return self._ask(request, job, self.close, lambda: deadline, patience)

    def stream(
        self,
        operation: str,
        job: Job,
        patience: float | None,
        on_part: Callable[[Any], object],
        **arguments: Any,
    ) -> None:
        """Cancelling stops only this request. `patience` is for one part, of any request.

        `on_part` is called on the thread that reads the replies, and returns True to stop.
        """
        number, began = next(self._numbers), time.monotonic()

        def stop() -> None:
            self._listeners.pop(number, None)

        def deadline() -> float:
            return max(began, self._last_part) + (patience or math.inf)

        self._listeners[number] = on_part
        try:
            request = {"id": number, "operation": operation, "arguments": arguments}
            self._ask(request, job, stop, deadline, patience)
        finally:
            stop()

    def _ask(
        self,
        request: dict[str, Any],
        job: Job,
        stop: Callable[[], None],
        deadline: Callable[[], float],
        patience: float | None,
    ) -> Any:
        reply: Future[Any] = Future()
        with job.stopping(stop):
            self._waiting[request["id"]] = reply
            self._unsent.put(request)
            if not self.alive:
                self._fail(request["id"], self._death())
            if not _arrives(reply, deadline):
                self.close()
                self._host.check()  # the silence may be the connection's, and not the model's
                raise RunTimeout(
                    f"The worker gave no answer in {patience:.3g} s, and was stopped.",
                    "If the model needs that long, raise runtime.timeout in gpux.yml.",
                )
        job.check()
        return reply.result()

    def _fail(self, number: int, error: Exception) -> None:
        if reply := self._waiting.pop(number, None):  # else another thread has answered it
            reply.set_exception(error)

    def _send_requests(self) -> None:
        """On a thread of its own, since a write to a worker that has stopped reading never ends."""
        while request := self._unsent.get():
            try:
                wire.send(self._child.stdin, request)
            except (OSError, ValueError):
                self._fail(request["id"], self._death())
            except Exception as error:
                self._fail(request["id"], error)
            del request  # its tensors may be large

    def _read_log(self) -> None:
        with self._child.stderr as stream:
            for line in stream:
                if line.startswith(wire.LOG_MARK.encode()):
                    self._log_marks.release()
                elif text := decode_line(line.replace(b"\0", b"")):  # Windows logs in UTF-16
                    self._log.append(text[:2000])
        self._log_marks.release(1000)

    def _take_log(self) -> str:
        self._log_marks.acquire(timeout=1)
        return "\n".join(self._log.copy())

    def _read_replies(self) -> None:
        with self._child.stdout as stream, contextlib.suppress(EOFError, ValueError):
            if wire.GREETING in stream:
                while True:
                    self._deliver(wire.receive(stream))
        death = self._death()
        for number in list(self._waiting):
            self._fail(number, death)

    def _deliver(self, message: dict[str, Any]) -> None:
        if "part" in message:
            self._last_part = time.monotonic()
            listener = self._listeners.get(message["id"])
            if not listener or listener(message["part"]):
                self._listeners.pop(message["id"], None)
                self._unsent.put({"id": message["id"]})  # which cancels it
            return
        reply = self._waiting.pop(message["id"])
        if "result" in message:
            reply.set_result(message["result"])
        else:
            reply.set_exception(runtime_error(message["kind"], message["error"], self._take_log()))
            self._log.clear()

    def _death(self) -> RunError:
        """Why the worker is gone. Every request that follows gets the same answer."""
        self._ending = self._ending or self._crash()
        return type(self._ending)(self._ending.cause, self._ending.remedy, self._ending.log)

    def _crash(self) -> RunError:
        log = self._take_log()
        self._kill()
        try:
            status = self._child.wait()
        except HostLost as lost:
            return lost
        if status == -9 and not log.startswith("Traceback"):
            cause = "The worker was killed, perhaps for lack of memory."
            return WorkerDied(cause, "Try smaller dimensions, or close other programs.", log)
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = f": {log.splitlines()[-1]}" if log else ""
        cause = f"The worker crashed ({how}){last_words}."
        return WorkerDied(cause, "Check its environment with: gpux providers --refresh", log)
