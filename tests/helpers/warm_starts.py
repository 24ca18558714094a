"""Starting the product's children as forks of processes that have already imported their modules.

Imports take most of the life of a test's worker. A fork is still a real child of the tests, with
its own session, pipes, folder and variables. Any other command starts as usual, and so does one
whose variables could change what it imports. This works only on Linux.
"""

import contextlib
import ctypes
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path
from subprocess import PIPE, Popen

import fork_server

from gpux_tui.base.processes import child_variables, own_module
from gpux_tui.engine import boot
from gpux_tui.workers.environments import Environment

_WORKER_MODULES = ["gpux_engine.worker", "gpux_engine.backends.onnx_runtime", "onnxruntime"]
_VARIANT_MODULES = ["gpux_tui.variants.steps", "onnxruntime.quantization", "onnx_ir", "sympy"]
_SERVER_MODULES = [
    "gpux_tui.cli.commands",
    "gpux_tui.cli.serve",
    "gpux_tui.serve.server",
    "pydantic.v1",  # FastAPI imports it for its first route.
    "typer._adapters",
]
# No module reads these as it is imported.
_LATE_VARIABLES = ("GPUX_", "PYTEST_", "HF_", "NO_COLOR", "FORCE_COLOR", "no_proxy")
_PR_SET_CHILD_SUBREAPER = 36

_lock = threading.Lock()
_servers = []


def _read_at_start(variables):
    return {key: value for key, value in variables.items() if not key.startswith(_LATE_VARIABLES)}


@contextlib.contextmanager
def _adopting_orphans():
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


class _ForkServer:
    """Runs the commands that begin with `words`. It starts with the first, and ends when we do."""

    def __init__(self, words, variables, modules):
        self._words = words
        self._variables = _read_at_start(variables)
        self._modules = modules
        self._connection = None
        self.process = None

    def can_run(self, command, variables):
        is_its_program = command[: len(self._words)] == self._words
        return is_its_program and _read_at_start(variables) == self._variables

    def _connect(self):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        python, *words = self._words
        command = [python, "-P", fork_server.__file__, ",".join(self._modules), *words]
        # Python sets its streams up by their kind, so these are pipes, as those of a fork are.
        streams = {"stdin": theirs, "stdout": PIPE, "stderr": PIPE}
        with theirs:
            self.process = Popen(command, env=self._variables, start_new_session=True, **streams)
        assert ours.recv(64) == b"ready", self.process.stderr.read().decode()
        return ours

    def fork(self, command, variables, streams):
        """Start a command on these standard streams, and return its process id."""
        request = {"arguments": command[1:], "variables": variables, "folder": str(Path.cwd())}
        with _lock:
            if self._connection is None:
                self._connection = self._connect()
            with _adopting_orphans():
                socket.send_fds(self._connection, [json.dumps(request).encode()], streams)
                return int(self._connection.recv(64))


class WarmPopen(Popen):
    """A Popen that forks from a server, if one can run its command."""

    def __init__(self, args, *positional, **options):
        self._server = None
        is_products_child = options.get("start_new_session") and options.get("env")
        if is_products_child:
            for server in _servers:
                if server.can_run(args, options["env"]):
                    self._server = server
        super().__init__(args, *positional, **options)

    def _execute_child(self, *arguments):
        if self._server is None:
            super()._execute_child(*arguments)
            return
        variables = arguments[6]
        pipes = arguments[10:16]  # These are the reading and writing ends for each stream.
        self.pid = self._server.fork(self.args, variables, [pipes[0], pipes[3], pipes[5]])
        self._child_created = True
        self._close_pipe_fds(*pipes)


def is_fork_server(pid):
    return any(server.process and server.process.pid == pid for server in _servers)


def warm_workers_of(environment):
    words = [environment.python, boot.__file__]
    _servers.append(_ForkServer(words, environment.process_variables(), _WORKER_MODULES))


def enable():
    """Have the default environment's workers, the steps of variants and servers start warm."""
    warm_workers_of(Environment(name="default", python=sys.executable))
    steps = own_module("gpux_tui.variants.steps")
    _servers.append(_ForkServer(steps, child_variables(), _VARIANT_MODULES))
    serve = [*own_module("gpux_tui"), "serve"]
    _servers.append(_ForkServer(serve, child_variables(), _SERVER_MODULES))
    subprocess.Popen = WarmPopen
