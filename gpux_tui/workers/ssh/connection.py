"""One ssh process, with the agent at its other end. All of a host's workers share it."""

import hashlib
import io
import itertools
import json
import os
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from gpux_tui.base.errors import HostLost, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child, decode_line
from gpux_tui.engine.remote import bootstrap
from gpux_tui.engine.remote.link import CHUNK_BYTES, SILENCE_SECONDS, Header, Link
from gpux_tui.workers.ssh import command
from gpux_tui.workers.ssh.bundle import engine_bundle

_LOGIN_SECONDS = 2 * SILENCE_SECONDS
_CALL_SECONDS = 1800  # a slow disk may take minutes to hash a large model


class Silent(HostLost):
    """It took a timeout to find out."""


class AgentError(RunError):
    def __init__(self, reason: str, number: int | None) -> None:
        super().__init__(reason)
        self.number = number


class _Stdin(io.RawIOBase):
    def __init__(self, connection: "Connection", channel: int) -> None:
        self._connection, self._channel = connection, channel

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data[:CHUNK_BYTES])
        self._connection.tell("feed", chunk, channel=self._channel)
        return len(chunk)


class RemoteProcess:
    def __init__(self, connection: "Connection", channel: int) -> None:
        self._connection, self._channel = connection, channel
        self.stdin = cast(IO[bytes], io.BufferedWriter(_Stdin(connection, channel)))
        pipes = {name: os.pipe() for name in ("stdout", "stderr")}
        self.stdout, self.stderr = (cast(IO[bytes], os.fdopen(r, "rb")) for r, _ in pipes.values())
        self._outlets = {name: os.fdopen(end, "wb") for name, (_, end) in pipes.items()}
        self._status: Future[int] = Future()
        self._ending = threading.Lock()

    def deliver(self, stream: str, chunk: bytes) -> None:
        with suppress(OSError, ValueError):  # it has ended, or nobody reads
            self._outlets[stream].write(chunk)
            self._outlets[stream].flush()

    def end(self, how: int | HostLost) -> None:
        with self._ending:
            if self._status.done():
                return
            self._status.set_result(how) if isinstance(how, int) else self._status.set_exception(
                how
            )
        for outlet in self._outlets.values():
            with suppress(OSError):
                outlet.close()

    def wait(self) -> int:
        return self._status.result()

    def kill(self) -> None:
        if not self._status.done():
            self.end(-9)
            self._connection.tell_later("kill", channel=self._channel)


class Connection:
    """Safe to use from many threads. Once it is lost, every call raises why."""

    def __init__(self, destination: str, root: str, python: str | None, job: Job) -> None:
        self._destination = destination
        self.lost: HostLost | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._processes: dict[int, RemoteProcess] = {}
        self._log: deque[str] = deque(maxlen=40)
        source = Path(bootstrap.__file__).read_bytes()
        ssh = command.ssh_command(destination, python, len(source))
        self._ssh = Child(ssh, command.ssh_variables())
        self._logging = threading.Thread(target=self._read_log, daemon=True, name="gpux-ssh")
        self._logging.start()
        try:
            self.facts = self._log_in(source, root, python, job)
        except BaseException:
            self._ssh.kill()
            self._ssh.stdout.close()
            raise
        self._link = Link(self._ssh.stdout, self._ssh.stdin, self._fall_silent)
        threading.Thread(target=self._read, daemon=True, name="gpux-ssh").start()

    def _read_log(self) -> None:
        with self._ssh.stderr as stream:
            self._log.extend(line[:2000] for line in map(decode_line, stream) if line)

    def _whole_log(self) -> str:
        self._logging.join(1)
        return "\n".join(self._log.copy())

    def _fall_silent(self, seconds: float = SILENCE_SECONDS) -> None:
        self.lost = self.lost or Silent(
            f"The connection to {self._destination} froze: nothing was received for {seconds:.0f} "
            "s.",
            "Check the network and that machine, then try again.",
        )
        self._ssh.kill()

    def _write(self, content: bytes) -> None:
        with suppress(OSError, ValueError):  # its log says why it has ended
            self._ssh.stdin.write(content)
            self._ssh.stdin.flush()

    def _log_in(self, source: bytes, root: str, python: str | None, job: Job) -> dict[str, Any]:
        engine = engine_bundle()
        order = {"root": root, "digest": hashlib.sha256(engine).hexdigest(), "size": len(engine)}
        timer = threading.Timer(_LOGIN_SECONDS, self._fall_silent, [_LOGIN_SECONDS])
        timer.daemon = True
        timer.start()
        try:
            with job.stopping(self._ssh.kill):
                job.say(f"Connecting to {self._destination}")
                self._write(source + json.dumps(order).encode() + b"\n")
                for line in map(decode_line, self._ssh.stdout):  # a shell's profile may print too
                    if not line.startswith(bootstrap.MARK):
                        continue
                    words: dict[str, Any] = json.loads(line.removeprefix(bootstrap.MARK))
                    if "error" in words:
                        problem = words["root"], words["errno"], words["error"]
                        raise command.file_error(self._destination, *problem)
                    if "needs_engine" not in words:
                        return words
                    job.say(f"Copying the engine to {self._destination}")
                    self._write(engine)
        finally:
            timer.cancel()
        job.check()
        error = self.lost or command.connection_error(self._destination, python, self._whole_log())
        raise Silent(error.cause, error.remedy, error.log) if "timed out" in error.log else error

    def _deliver(self, message: Header, payload: bytes) -> None:
        if "id" in message:
            reply = self._waiting.pop(message["id"], Future())
            if "error" in message:
                reply.set_exception(AgentError(message["error"], message["errno"]))
            else:
                reply.set_result(message.get("result", payload))
        elif "status" in message:
            self._processes.pop(message["channel"]).end(message["status"])
        else:
            with suppress(KeyError):
                self._processes[message["channel"]].deliver(message["stream"], payload)

    def _read(self) -> None:
        with self._ssh.stdout:
            for message, payload in self._link.frames():
                self._deliver(message, payload)
        log = self._whole_log()
        self.lost = self.lost or HostLost(
            f"The connection to {self._destination} was dropped.{command.last_words(log)}",
            "Check the network and that machine, then try again.",
            log,
        )
        self._ssh.kill()
        for process in list(self._processes.values()):
            process.end(self.lost)

    def tell(self, operation: str, payload: bytes = b"", **arguments: Any) -> None:
        """A request without an answer. It is done before any that follows."""
        self._link.send({"operation": operation, "arguments": arguments}, payload)

    def tell_later(self, operation: str, **arguments: Any) -> None:
        """For stopping something, which must not wait for a frozen link."""
        threading.Thread(target=self.tell, args=[operation], kwargs=arguments, daemon=True).start()

    def require_alive(self) -> None:
        if lost := self.lost:
            raise type(lost)(lost.cause, lost.remedy, lost.log)

    def call(self, operation: str, job: Job, **arguments: Any) -> Any:
        number, reply = next(self._numbers), Future[Any]()
        self._waiting[number] = reply
        try:
            self._link.send({"id": number, "operation": operation, "arguments": arguments})
            for _ in range(10 * _CALL_SECONDS):
                with suppress(TimeoutError):
                    return reply.result(0.1)
                job.check()
                self.require_alive()
        finally:
            self._waiting.pop(number, None)
        raise RunError(
            f"{self._destination} gave no answer in {_CALL_SECONDS} s.", "Check its disk."
        )

    def start(
        self, arguments: Sequence[str], variables: Mapping[str, str], merged: bool = False
    ) -> RemoteProcess:
        channel = next(self._numbers)
        process = self._processes[channel] = RemoteProcess(self, channel)
        settings = {"command": list(arguments), "variables": dict(variables), "merged": merged}
        try:
            self.call("start", Job(), channel=channel, **settings)
        except RunError as error:
            self._processes.pop(channel, process).end(127)
            for stream in (process.stdout, process.stderr):
                stream.close()
            if not isinstance(error, AgentError):
                raise
            cause = f"Cannot start {arguments[0]} on {self._destination}: {error.cause}."
            raise RunError(cause, "Check that it is an executable program.") from error
        if merged:
            process.stderr.close()
        return process

    def close(self) -> None:
        """The agent gets a moment to end its workers, and would otherwise do so by itself."""
        self.lost = self.lost or HostLost(f"The connection to {self._destination} was closed.")
        self.tell_later("quit")
        with suppress(subprocess.TimeoutExpired):
            self._ssh.process.wait(1)
        self._ssh.kill()
