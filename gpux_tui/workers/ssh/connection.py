"""One ssh process, with the agent at its other end. All of a host's workers share it."""

import hashlib
import itertools
import json
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import HostLost, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child, decode_line
from gpux_tui.engine.remote import bootstrap
from gpux_tui.engine.remote.link import SILENCE_SECONDS, Header, Link
from gpux_tui.workers.ssh.bundle import engine_bundle
from gpux_tui.workers.ssh.command import ssh_command, ssh_variables
from gpux_tui.workers.ssh.errors import (
    AgentError,
    HostSilent,
    connection_error,
    file_error,
    quote_last_line,
)
from gpux_tui.workers.ssh.process import RemoteProcess

_LOGIN_SECONDS = 2 * SILENCE_SECONDS
_CALL_SECONDS = 1800  # A slow disk may take minutes to hash a large model.
_POLLS_PER_SECOND = 10
_EXIT_SECONDS = 1
_MAX_LOG_LINES = 40
_MAX_LOG_LINE_LENGTH = 2000
_NOT_STARTED_STATUS = 127
_CHECK_THE_NETWORK = "Check the network and that machine, then try again."


class Connection:
    """A connection that many threads can share. Once it is lost, every call raises the reason."""

    def __init__(self, destination: str, root: str, python: str | None, job: Job) -> None:
        self._destination = destination
        self.lost: HostLost | None = None
        self._ids = itertools.count()  # Requests and channels share these numbers.
        self._pending_replies: dict[int, Future[Any]] = {}
        self._processes: dict[int, RemoteProcess] = {}  # The keys are channels.
        self._log: deque[str] = deque(maxlen=_MAX_LOG_LINES)
        source = Path(bootstrap.__file__).read_bytes()
        self._ssh = Child(ssh_command(destination, python, len(source)), ssh_variables())
        self._log_reader = threading.Thread(target=self._read_log, daemon=True, name="gpux-ssh")
        self._log_reader.start()
        try:
            self.facts = self._log_in(source, root, python, job)
        except BaseException:
            self._ssh.kill()
            self._ssh.stdout.close()
            raise
        self._link = Link(self._ssh.stdout, self._ssh.stdin, self._on_silence)
        threading.Thread(target=self._read_frames, daemon=True, name="gpux-ssh").start()

    def call(self, operation: str, job: Job, **arguments: Any) -> Any:
        """Send a request to the agent, and return its result."""
        request_id = next(self._ids)
        reply: Future[Any] = Future()
        self._pending_replies[request_id] = reply
        try:
            self._link.send({"id": request_id, "operation": operation, "arguments": arguments})
            for _ in range(_CALL_SECONDS * _POLLS_PER_SECOND):
                with suppress(TimeoutError):
                    return reply.result(timeout=1 / _POLLS_PER_SECOND)
                job.check()
                self.require_alive()
        finally:
            self._pending_replies.pop(request_id, None)
        cause = f"{self._destination} gave no answer in {_CALL_SECONDS} s."
        raise RunError(cause, "Check its disk.")

    def tell(self, operation: str, payload: bytes = b"", **arguments: Any) -> None:
        """Send a request that gets no answer. The agent carries it out before any later one."""
        self._link.send({"operation": operation, "arguments": arguments}, payload)

    def _tell_in_background(self, operation: str, **arguments: Any) -> None:
        """Send a request from another thread, so that a frozen link cannot block this one."""
        threading.Thread(target=self.tell, args=[operation], kwargs=arguments, daemon=True).start()

    def require_alive(self) -> None:
        if error := self.lost:
            raise type(error)(error.cause, error.remedy, error.log)

    def start(
        self, command: Sequence[str], variables: Mapping[str, str], merged: bool = False
    ) -> RemoteProcess:
        """Start a process on the host. With `merged`, its stderr goes to its stdout."""
        channel = next(self._ids)
        process = RemoteProcess(
            send_input=partial(self.tell, "feed", channel=channel),
            send_kill=partial(self._tell_in_background, "kill", channel=channel),
        )
        self._processes[channel] = process
        settings = {"command": list(command), "variables": dict(variables), "merged": merged}
        try:
            self.call("start", Job(), channel=channel, **settings)
        except RunError as error:
            self._processes.pop(channel, None)
            process.end(_NOT_STARTED_STATUS)
            process.stdout.close()
            process.stderr.close()
            if not isinstance(error, AgentError):
                raise
            cause = f"Cannot start {command[0]} on {self._destination}: {error.cause}."
            raise RunError(cause, "Check that it is an executable program.") from error
        if merged:
            process.stderr.close()
        return process

    def close(self) -> None:
        self._mark_lost(HostLost(f"The connection to {self._destination} was closed."))
        # The agent gets a moment to end its workers. Otherwise it does so when the link ends.
        self._tell_in_background("quit")
        with suppress(subprocess.TimeoutExpired):
            self._ssh.process.wait(_EXIT_SECONDS)
        self._ssh.kill()

    def _mark_lost(self, reason: HostLost) -> HostLost:
        """Record why the connection ended, and return the first reason that was recorded."""
        if self.lost is None:
            self.lost = reason
        return self.lost

    def _on_silence(self, seconds: float = SILENCE_SECONDS) -> None:
        cause = (
            f"The connection to {self._destination} froze: "
            f"nothing was received for {seconds:.0f} s."
        )
        self._mark_lost(HostSilent(cause, _CHECK_THE_NETWORK))
        self._ssh.kill()

    def _log_in(self, source: bytes, root: str, python: str | None, job: Job) -> dict[str, Any]:
        """Start the agent, and return what it says about its machine."""
        timer = threading.Timer(_LOGIN_SECONDS, self._on_silence, [_LOGIN_SECONDS])
        timer.daemon = True
        timer.start()
        try:
            with job.stopping(self._ssh.kill):
                job.say(f"Connecting to {self._destination}")
                facts = self._run_bootstrap(source, root, job)
        finally:
            timer.cancel()
        if facts is not None:
            return facts
        job.check()
        error = self.lost or connection_error(self._destination, python, self._wait_for_log())
        if "timed out" in error.log:
            raise HostSilent(error.cause, error.remedy, error.log)
        raise error

    def _run_bootstrap(self, source: bytes, root: str, job: Job) -> dict[str, Any] | None:
        """Send the bootstrap, and the engine if it asks for that. Return None if ssh ends first."""
        engine = engine_bundle()
        request = {"root": root, "digest": hashlib.sha256(engine).hexdigest(), "size": len(engine)}
        self._write(source + json.dumps(request).encode() + b"\n")
        for raw_line in self._ssh.stdout:
            line = decode_line(raw_line)
            if not line.startswith(bootstrap.MARK):  # A shell's profile may print too.
                continue
            report: dict[str, Any] = json.loads(line.removeprefix(bootstrap.MARK))
            if "error" in report:
                raise file_error(
                    self._destination, report["root"], report["errno"], report["error"]
                )
            if "needs_engine" not in report:
                return report
            job.say(f"Copying the engine to {self._destination}")
            self._write(engine)
        return None

    def _write(self, content: bytes) -> None:
        with suppress(OSError, ValueError):  # If ssh has ended, its log says why.
            self._ssh.stdin.write(content)
            self._ssh.stdin.flush()

    def _read_log(self) -> None:
        with self._ssh.stderr as stream:
            for raw_line in stream:
                if line := decode_line(raw_line):
                    self._log.append(line[:_MAX_LOG_LINE_LENGTH])

    def _wait_for_log(self) -> str:
        self._log_reader.join(_EXIT_SECONDS)
        return "\n".join(self._log.copy())

    def _read_frames(self) -> None:
        with self._ssh.stdout:
            for message, payload in self._link.frames():
                self._deliver(message, payload)
        log = self._wait_for_log()
        cause = f"The connection to {self._destination} was dropped.{quote_last_line(log)}"
        reason = self._mark_lost(HostLost(cause, _CHECK_THE_NETWORK, log))
        self._ssh.kill()
        for process in list(self._processes.values()):
            process.end(reason)

    def _deliver(self, message: Header, payload: bytes) -> None:
        if "id" in message:
            self._deliver_reply(message, payload)
        elif "status" in message:
            process = self._processes.pop(message["channel"])
            process.end(message["status"])
        else:
            with suppress(KeyError):  # Output can still arrive after its process has ended.
                self._processes[message["channel"]].deliver(message["stream"], payload)

    def _deliver_reply(self, message: Header, payload: bytes) -> None:
        reply = self._pending_replies.pop(message["id"], None)
        if reply is None:  # Its caller has stopped waiting.
            return
        if "error" in message:
            reply.set_exception(AgentError(message["error"], message["errno"]))
        elif "result" in message:
            reply.set_result(message["result"])
        else:
            reply.set_result(payload)
