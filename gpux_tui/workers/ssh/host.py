"""Another machine as a Host. It connects when it is first needed, and again after a loss."""

import atexit
import hashlib
import io
import itertools
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.files import cache_key, digest, writing
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Process
from gpux_tui.base.text import format_size
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.engine.machine.identity import machine_id
from gpux_tui.engine.remote.link import CHUNK_BYTES
from gpux_tui.engine.wire import StoredTensor
from gpux_tui.workers.hosts import Host
from gpux_tui.workers.ssh.connection import Connection
from gpux_tui.workers.ssh.errors import AgentError, HostSilent, file_error

_MIN_STORED_BYTES = 2**14  # It is quicker to send a smaller tensor than to ask if the host has it.
_DOWNLOAD_CHUNK_BYTES = 2**22
_MAX_HARDWARE_AGE_SECONDS = 1.0
# For this long after a login timed out, other callers fail at once instead of waiting in turn.
_RETRY_DELAY_SECONDS = 3.0
_POLL_SECONDS = 0.05
_HARDWARE_ADAPTER = TypeAdapter(Hardware)
_GPU_USE_ADAPTER = TypeAdapter[Any](tuple[Gpu, int | None] | None)


class RemoteFile(NamedTuple):
    """The place of a file in the agent's store, and the hash that its content must have."""

    folder: str
    name: str
    digest: str


class SshHost(Host):
    name: str

    def __init__(self, destination: str, root: str, python: str | None = None) -> None:
        """Describe the host, without connecting to it.

        A relative `root` is in the user's data folder there. If `python` is None, any will do.
        """
        self.name = destination
        self._root = root
        self._python = python
        self._connection: Connection | None = None
        self._connect_lock = threading.Lock()
        self._login_timeout: HostSilent | None = None
        self._retry_time = 0.0
        self._ids = itertools.count()  # Uploads and scratch folders share these numbers.
        self._last_readings: dict[str, Any] = {}  # by operation
        self._hardware_time = 0.0

    def connect(self, job: Job) -> Connection:
        """Return the live connection, or log in if there is none."""
        while not self._connect_lock.acquire(timeout=_POLL_SECONDS):
            job.check()
        try:
            if self._connection is None or self._connection.lost:
                self._connection = self._log_in(job)
            return self._connection
        finally:
            self._connect_lock.release()

    def _log_in(self, job: Job) -> Connection:
        if self._login_timeout and time.monotonic() < self._retry_time:
            raise self._login_timeout
        try:
            connection = Connection(self.name, self._root, self._python, job)
        except HostSilent as error:
            self._login_timeout = error
            self._retry_time = time.monotonic() + _RETRY_DELAY_SECONDS
            raise
        self._last_readings["read_hardware"] = connection.facts["hardware"]
        self._hardware_time = time.monotonic()
        return connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def check(self) -> None:
        if self._connection:
            self._connection.call("throttle_count", Job())  # Any cheap request would do.

    @property
    def facts(self) -> dict[str, Any]:
        """Return what the agent said about its machine when it started."""
        connection = self._connection or self.connect(Job())
        return connection.facts

    @property
    def root(self) -> PurePosixPath:
        return PurePosixPath(self.facts["engine"]).parent

    @property
    def machine(self) -> str | None:
        remote_id: str = self.facts["machine"]
        return None if remote_id == machine_id() else remote_id

    @property
    def platform(self) -> str:
        return str(self.facts["platform"])

    def start(self, python: str, variables: Mapping[str, str]) -> Process:
        connection = self.connect(Job())
        return connection.start([python, connection.facts["engine"]], variables)

    def _call(self, operation: str, job: Job, **arguments: Any) -> Any:
        return self._call_on(self.connect(job), operation, job, **arguments)

    def _call_on(self, connection: Connection, operation: str, job: Job, **arguments: Any) -> Any:
        try:
            return connection.call(operation, job, **arguments)
        except AgentError as error:
            raise file_error(self.name, str(self.root), error.error_number, error.cause) from error

    def _upload(self, source: IO[bytes], title: str, stored: RemoteFile, job: Job) -> str:
        """Copy a file into the host's store, unless it is there already. Return its path there."""
        connection = self.connect(job)  # A draft lasts only as long as its connection.
        remote_path = str(self.root / "files" / stored.folder / stored.name)
        if self._call_on(connection, "has", job, **stored._asdict()):
            return remote_path
        size = source.seek(0, os.SEEK_END)
        source.seek(0)
        draft = next(self._ids)
        try:
            self._call_on(connection, "begin", job, draft=draft, size=size)
            while chunk := source.read(CHUNK_BYTES):
                progress = f"{format_size(source.tell())} of {format_size(size)}"
                fraction = source.tell() / max(size, 1)
                job.say(f"Copying {title} to {self.name}: {progress}", fraction)
                connection.tell("write", chunk, draft=draft)
                connection.require_alive()
            is_intact = self._call_on(connection, "finish", job, draft=draft, **stored._asdict())
        finally:
            connection.tell("discard", draft=draft)
        if not is_intact:
            raise RunError(
                f"The copy of {title} on {self.name} does not match the original, and was deleted.",
                "Try again when nothing is writing to the file.",
            )
        return remote_path

    def give(self, files: Sequence[Path], job: Job) -> str:
        model, *data_files = files
        # The model is stored under a fixed name, so that renaming it does not cause a new upload.
        names = [f"gpux-model{model.suffix}"]
        for file in data_files:
            names.append(Path(os.path.relpath(file, model.parent)).as_posix())
        digests = [digest(file) for file in files]
        folder = cache_key(names, digests)
        remote_paths = []
        for file, name, file_digest in zip(files, names, digests, strict=True):
            stored = RemoteFile(folder, name, file_digest)
            with file.open("rb") as source:
                remote_paths.append(self._upload(source, file.name, stored, job))
        return remote_paths[0]

    def give_tensors(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        return {name: self._give_tensor(name, tensor, job) for name, tensor in feeds.items()}

    def _give_tensor(self, name: str, tensor: Any, job: Job) -> Any:
        is_numeric = isinstance(tensor, np.ndarray) and tensor.dtype.kind in "biufc"
        if not is_numeric or tensor.nbytes < _MIN_STORED_BYTES:
            return tensor
        source = io.BytesIO()
        np.save(source, np.ascontiguousarray(tensor))
        tensor_digest = hashlib.sha256(source.getbuffer()).hexdigest()
        stored = RemoteFile(folder=tensor_digest[:24], name="input.npy", digest=tensor_digest)
        return StoredTensor(self._upload(source, f"the input {name}", stored, job))

    def place_for(self, path: str) -> str:
        connection = self.connect(Job())
        folder = f"{connection.facts['scratch']}/{next(self._ids)}"
        self._call("make_folder", Job(), name=folder)
        return f"{folder}/{Path(path).name}"

    def take(self, host_path: str, folder: Path, job: Job) -> Path:
        path = folder / Path(host_path).name
        size = self._call("size_of", job, name=host_path)
        if size is None:
            return path
        with writing(path) as file:
            for start in range(0, size, _DOWNLOAD_CHUNK_BYTES):
                job.say(f"Copying {path.name} from {self.name}", start / size)
                chunk = self._call(
                    "read", job, name=host_path, start=start, count=_DOWNLOAD_CHUNK_BYTES
                )
                file.write(chunk)
        self.delete(host_path, job)
        return path

    def delete(self, host_path: str, job: Job) -> None:
        """Delete a file or folder. The agent refuses anything outside our own folder."""
        self._call("delete", job, name=host_path)

    def engine_folder(self, key: str, make: bool) -> str | None:
        folder = str(self.root / "engines" / key)
        if make:
            self._call("make_folder", Job(), name=folder)
        elif self._call("size_of", Job(), name=folder) is None:
            return None
        return folder

    def fingerprint(self, files: Sequence[str], package_folders: Sequence[str], job: Job) -> object:
        return self._call("fingerprint", job, files=files, package_folders=package_folders)

    def _take_reading(self, operation: str, **arguments: Any) -> Any:
        """Return a reading, or None if the host is gone. It is not worth connecting again for."""
        if self._connection is None or self._connection.lost:
            return None
        try:
            return self._connection.call(operation, Job(), **arguments)
        except GpuxError:
            return None

    def _latest_reading(self, operation: str, **arguments: Any) -> Any:
        """Return a new reading. If the host is gone, return the last one, or else 0."""
        reading = self._take_reading(operation, **arguments)
        if reading is not None:
            self._last_readings[operation] = reading
        return self._last_readings.get(operation, 0)

    def hardware(self) -> Hardware:
        """Return a recent reading of the hardware. Raise only if the host was never reached."""
        if self._connection is None:
            self.connect(Job())
        if time.monotonic() - self._hardware_time > _MAX_HARDWARE_AGE_SECONDS:
            self._latest_reading("read_hardware")
            self._hardware_time = time.monotonic()
        return _HARDWARE_ADAPTER.validate_python(self._last_readings["read_hardware"])

    def driver_cuda_major(self) -> int | None:
        major: int | None = self._call("driver_cuda_major", Job())
        return major

    def pause(self, pid: int, paused: bool) -> None:
        if self._connection:
            self._connection.tell("pause", pid=pid, paused=paused)

    def peak_memory(self, pid: int) -> int | None:
        return self._take_reading("peak_memory", pid=pid) or None

    def resident_memory(self, pid: int) -> int | None:
        return self._take_reading("resident_memory", pid=pid) or None

    def gpu_of(self, pid: int) -> tuple[Gpu, int | None] | None:
        reading = self._take_reading("gpu_of_process", pid=pid)
        return _GPU_USE_ADAPTER.validate_python(reading) or None

    def busy_seconds(self, besides: Iterable[int]) -> float:
        return float(self._latest_reading("busy_seconds", besides=list(besides)))

    def throttle_count(self) -> int:
        return int(self._latest_reading("throttle_count"))


@cache
def ssh_host(destination: str, root: str, python: str) -> SshHost:
    """Return the one host of an environment, so that all its workers share a connection."""
    host = SshHost(destination, root, python)
    atexit.register(host.close)
    return host
