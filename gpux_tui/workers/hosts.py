"""The machine that a worker runs on. Process ids and paths mean something only to their host."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpux_tui.base.eviction import evict, lease, max_cache_bytes
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child, Process
from gpux_tui.engine import boot
from gpux_tui.engine.machine import gpus, identity, processes
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.engine.machine.hardware import Hardware, read_hardware, throttle_count

ENGINE_CACHE_VARIABLE = "GPUX_ENGINE_CACHE_SIZE"


class Host(ABC):
    """A machine that can run workers.

    Its readings, such as `peak_memory`, never raise. If it is lost, a worker's next request fails.
    """

    name: str | None = None  # This machine has no name.

    @property
    @abstractmethod
    def machine(self) -> str | None:
        """Return an id that hosts with the same cores share, or None if the cores are ours."""

    @property
    @abstractmethod
    def platform(self) -> str:
        """Return the host's `sys.platform`."""

    @abstractmethod
    def start(self, python: str, variables: Mapping[str, str]) -> Process:
        """Start a worker under that Python."""

    @abstractmethod
    def give(self, files: Sequence[Path], job: Job) -> str:
        """Make files readable on the host, keeping their layout. Return the first one's path."""

    @abstractmethod
    def give_tensors(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        """Return the inputs in a form that is cheap to send to a worker many times."""

    @abstractmethod
    def place_for(self, path: str) -> str:
        """Return a path on the host where a worker can write what is meant for this local path."""

    @abstractmethod
    def take(self, host_path: str, folder: Path, job: Job) -> Path:
        """Move a file from the host to a local folder, if it was written, and return its path."""

    @abstractmethod
    def engine_folder(self, key: str, make: bool) -> str | None:
        """Return the folder where a provider keeps what it compiles.

        If there is none yet, create it if `make` is set, and otherwise return None.
        An empty key stands for the whole cache.
        """

    @abstractmethod
    def fingerprint(self, files: Sequence[str], package_folders: Sequence[str], job: Job) -> object:
        """Call `engine.machine.identity.fingerprint` on the host."""

    @abstractmethod
    def hardware(self) -> Hardware: ...

    @abstractmethod
    def driver_cuda_major(self) -> int | None: ...

    @abstractmethod
    def pause(self, pid: int, paused: bool) -> None: ...

    @abstractmethod
    def peak_memory(self, pid: int) -> int | None: ...

    @abstractmethod
    def resident_memory(self, pid: int) -> int | None: ...

    @abstractmethod
    def gpu_of(self, pid: int) -> tuple[Gpu, int | None] | None:
        """Return the GPU that a worker uses, and the bytes that it has allocated there."""

    @abstractmethod
    def busy_seconds(self, besides: Iterable[int]) -> float:
        """Return the processor time used so far by all processes but ours and these workers."""

    @abstractmethod
    def throttle_count(self) -> int: ...

    def check(self) -> None:  # noqa: B027
        """Raise HostLost if the host no longer answers."""

    def close(self) -> None:  # noqa: B027
        """Disconnect from the host until it is next needed."""


class LocalHost(Host):
    machine = None
    platform = sys.platform

    def __init__(self) -> None:
        self._leased_engines: set[Path] = set()

    def start(self, python: str, variables: Mapping[str, str]) -> Process:
        return Child([python, boot.__file__], variables)

    def give(self, files: Sequence[Path], job: Job) -> str:
        return str(files[0])

    def give_tensors(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        return feeds

    def place_for(self, path: str) -> str:
        return path

    def take(self, host_path: str, folder: Path, job: Job) -> Path:
        return Path(host_path)

    def engine_folder(self, key: str, make: bool) -> str | None:
        cache = cache_path("engines")
        folder = cache / key
        if not make and not folder.is_dir():
            return None
        if key and folder not in self._leased_engines:
            # A provider may write to the folder at any run, so the lease lasts as long as we do.
            lease(folder, owner=self)
            self._leased_engines.add(folder)
            if make:
                evict(cache, max_cache_bytes(ENGINE_CACHE_VARIABLE))
        if make:
            folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    def fingerprint(self, files: Sequence[str], package_folders: Sequence[str], job: Job) -> object:
        return identity.fingerprint(files, package_folders)

    hardware = staticmethod(read_hardware)
    driver_cuda_major = staticmethod(gpus.driver_cuda_major)
    gpu_of = staticmethod(gpus.gpu_of_process)
    throttle_count = staticmethod(throttle_count)
    pause = staticmethod(processes.pause)
    peak_memory = staticmethod(processes.peak_memory)
    resident_memory = staticmethod(processes.resident_memory)
    busy_seconds = staticmethod(processes.busy_seconds)


LOCAL = LocalHost()
