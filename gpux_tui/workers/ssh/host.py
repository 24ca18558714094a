"""Another machine as a Host. It connects when it is first needed, and again after a loss."""

import atexit
import hashlib
import io
import itertools
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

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
from gpux_tui.workers.ssh.command import file_error
from gpux_tui.workers.ssh.connection import AgentError, Connection, Silent

_STORED_FROM_BYTES = 2**14  # a smaller tensor is quicker sent than asked about
_FRESH_SECONDS = 1.0  # for a reading of the hardware
_SILENT_SECONDS = 3.0  # in which other rows need not wait for the same timeout
_TAKEN_AT_ONCE = 2**22
_HARDWARE, _GPU_USE = TypeAdapter(Hardware), TypeAdapter[Any](tuple[Gpu, int | None] | None)


class SshHost(Host):
    name: str

    def __init__(self, destination: str, root: str, python: str | None = None) -> None:
        """A relative `root` is in the user's data folder there. Without `python`, any will do."""
        self.name, self._root, self._python = destination, root, python
        self._connection: Connection | None = None
        self._connecting = threading.Lock()
        self._silence: tuple[Silent, float] | None = None
        self._numbers = itertools.count()
        self._readings: dict[str, Any] = {}  # the last of each kind
        self._hardware_read = 0.0

    def connect(self, job: Job) -> Connection:
        while not self._connecting.acquire(timeout=0.05):
            job.check()
        try:
            if self._connection and not self._connection.lost:
                return self._connection
            if self._silence and time.monotonic() - self._silence[1] < _SILENT_SECONDS:
                raise self._silence[0]
            try:
                self._connection = Connection(self.name, self._root, self._python, job)
            except Silent as error:
                self._silence = error, time.monotonic()
                raise
            self._readings["read_hardware"] = self._connection.facts["hardware"]
            self._hardware_read = time.monotonic()
            return self._connection
        finally:
            self._connecting.release()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def check(self) -> None:
        if self._connection:
            self._connection.call("throttle_count", Job())

    @property
    def facts(self) -> dict[str, Any]:
        """What the agent said when it started."""
        return (self._connection or self.connect(Job())).facts

    @property
    def root(self) -> PurePosixPath:
        return PurePosixPath(self.facts["engine"]).parent

    @property
    def machine(self) -> str | None:
        return None if self.facts["machine"] == machine_id() else str(self.facts["machine"])

    @property
    def platform(self) -> str:
        return str(self.facts["platform"])

    def start(self, python: str, variables: Mapping[str, str]) -> Process:
        return self.connect(Job()).start([python, self.facts["engine"]], variables)

    def _call(self, operation: str, job: Job, **arguments: Any) -> Any:
        return self._call_on(self.connect(job), operation, job, **arguments)

    def _call_on(self, connection: Connection, operation: str, job: Job, **arguments: Any) -> Any:
        try:
            return connection.call(operation, job, **arguments)
        except AgentError as error:
            raise file_error(self.name, str(self.root), error.number, error.cause) from error

    def _copy(self, source: IO[bytes], title: str, place: dict[str, str], job: Job) -> None:
        connection, draft = self.connect(job), next(self._numbers)
        if self._call_on(connection, "has", job, **place):
            return
        size = source.seek(0, os.SEEK_END)
        source.seek(0)
        try:
            self._call_on(connection, "begin", job, draft=draft, size=size)
            while chunk := source.read(CHUNK_BYTES):
                sent = f"{format_size(source.tell())} of {format_size(size)}"
                job.say(f"Copying {title} to {self.name}: {sent}", source.tell() / max(size, 1))
                connection.tell("write", chunk, draft=draft)
                connection.require_alive()
            if not self._call_on(connection, "finish", job, draft=draft, **place):
                cause = (
                    f"The copy of {title} on {self.name} does not match the original, and was "
                    "deleted."
                )
                raise RunError(cause, "Try again when nothing is writing to the file.")
        finally:
            connection.tell("discard", draft=draft)

    def give(self, files: Sequence[Path], job: Job) -> str:
        """The first file's own name does not count, so a renamed model is not copied again."""
        first, *others = files
        names = [f"gpux-model{first.suffix}"]
        names += [Path(os.path.relpath(file, first.parent)).as_posix() for file in others]
        digests = list(map(digest, files))
        folder = cache_key(names, digests)
        for file, name, content in zip(files, names, digests, strict=True):
            with file.open("rb") as source:
                self._copy(
                    source, file.name, {"folder": folder, "name": name, "digest": content}, job
                )
        return str(self.root / "files" / folder / names[0])

    def _give_tensor(self, name: str, tensor: Any, job: Job) -> Any:
        is_plain = isinstance(tensor, np.ndarray) and tensor.dtype.kind in "biufc"
        if not is_plain or tensor.nbytes < _STORED_FROM_BYTES:
            return tensor
        np.save(source := io.BytesIO(), np.ascontiguousarray(tensor))
        content = hashlib.sha256(source.getbuffer()).hexdigest()
        place = {"folder": content[:24], "name": "input.npy", "digest": content}
        self._copy(source, f"the input {name}", place, job)
        return StoredTensor(str(self.root / "files" / place["folder"] / place["name"]))

    def give_tensors(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        return {name: self._give_tensor(name, tensor, job) for name, tensor in feeds.items()}

    def place_for(self, path: str) -> str:
        self.connect(Job())
        folder = f"{self.facts['scratch']}/{next(self._numbers)}"
        self._call("make_folder", Job(), name=folder)
        return f"{folder}/{Path(path).name}"

    def take(self, there: str, folder: Path, job: Job) -> Path:
        path = folder / Path(there).name
        if (size := self._call("size_of", job, name=there)) is not None:
            with writing(path) as file:
                for start in range(0, size, _TAKEN_AT_ONCE):
                    job.say(f"Copying {path.name} from {self.name}", start / size)
                    file.write(
                        self._call("read", job, name=there, start=start, count=_TAKEN_AT_ONCE)
                    )
            self.delete(there, job)
        return path

    def delete(self, there: str, job: Job) -> None:
        """Only what is in our own folder, or that folder itself."""
        self._call("delete", job, name=there)

    def engine_folder(self, key: str, make: bool) -> str | None:
        folder = str(self.root / "engines" / key)
        if make:
            self._call("make_folder", Job(), name=folder)
        return folder if make or self._call("size_of", Job(), name=folder) is not None else None

    def fingerprint(self, files: Sequence[str], package_folders: Sequence[str], job: Job) -> object:
        return self._call("fingerprint", job, files=files, package_folders=package_folders)

    def _read(self, meter: str, **arguments: Any) -> Any:
        """None if the machine is gone. A meter is not worth connecting again."""
        with suppress(GpuxError):
            if self._connection and not self._connection.lost:
                return self._connection.call(meter, Job(), **arguments)
        return None

    def _read_or_last(self, meter: str, **arguments: Any) -> Any:
        if (reading := self._read(meter, **arguments)) is not None:
            self._readings[meter] = reading
        return self._readings.get(meter, 0)

    def hardware(self) -> Hardware:
        """It raises only if the machine was never reached."""
        if not self._connection:
            self.connect(Job())
        if time.monotonic() - self._hardware_read > _FRESH_SECONDS:
            self._read_or_last("read_hardware")
            self._hardware_read = time.monotonic()
        return _HARDWARE.validate_python(self._readings["read_hardware"])

    def driver_cuda_major(self) -> int | None:
        return self._call("driver_cuda_major", Job()) or None

    def pause(self, pid: int, paused: bool) -> None:
        if self._connection:
            self._connection.tell("pause", pid=pid, paused=paused)

    def peak_memory(self, pid: int) -> int | None:
        return self._read("peak_memory", pid=pid) or None

    def gpu_of(self, pid: int) -> tuple[Gpu, int | None] | None:
        return _GPU_USE.validate_python(self._read("gpu_of_process", pid=pid)) or None

    def busy_seconds(self, besides: Iterable[int]) -> float:
        return float(self._read_or_last("busy_seconds", besides=list(besides)))

    def throttle_count(self) -> int:
        return int(self._read_or_last("throttle_count"))


@cache
def ssh_host(destination: str, root: str, python: str) -> SshHost:
    """One for each environment, so that its workers share a connection."""
    host = SshHost(destination, root, python)
    atexit.register(host.close)
    return host
