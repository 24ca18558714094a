"""The machine that a worker runs on. Process ids and paths mean something only to their host."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import Child, Process
from gpux_tui.engine import boot
from gpux_tui.engine.machine import gpus, identity, processes
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.engine.machine.hardware import Hardware, read_hardware, throttle_count


class Host(ABC):
    """Its meters never raise. A host that is lost shows at a worker's next request."""

    name: str | None = None  # None for this machine

    @property
    @abstractmethod
    def machine(self) -> str | None:
        """The same for hosts that share their cores, and None for those that share ours."""

    @property
    @abstractmethod
    def platform(self) -> str:
        """As `sys.platform`."""

    @abstractmethod
    def start(self, python: str, variables: Mapping[str, str]) -> Process:
        """A process whose streams are those of a worker under that Python."""

    @abstractmethod
    def give(self, files: Sequence[Path], job: Job) -> str:
        """Make files readable there, as they lie beside one another. Gives the first one's path."""

    @abstractmethod
    def give_tensors(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        """Inputs in a form that is cheap to send again."""

    @abstractmethod
    def place_for(self, path: str) -> str:
        """Where a worker can write a file that is meant for this local path."""

    @abstractmethod
    def take(self, there: str, folder: Path, job: Job) -> Path:
        """Bring such a file into its local folder, if it was written."""

    @abstractmethod
    def engine_folder(self, key: str, make: bool) -> str | None:
        """Where a provider keeps what it compiles. Without `make`, only one that exists."""

    @abstractmethod
    def fingerprint(self, files: Sequence[str], package_folders: Sequence[str], job: Job) -> object:
        """As `engine.machine.identity.fingerprint`."""

    @abstractmethod
    def hardware(self) -> Hardware: ...

    @abstractmethod
    def driver_cuda_major(self) -> int | None: ...

    @abstractmethod
    def pause(self, pid: int, paused: bool) -> None: ...

    @abstractmethod
    def peak_memory(self, pid: int) -> int | None: ...

    @abstractmethod
    def gpu_of(self, pid: int) -> tuple[Gpu, int | None] | None:
        """The GPU that a worker uses, and its memory there."""

    @abstractmethod
    def busy_seconds(self, besides: Iterable[int]) -> float:
        """A clock of the processor time that is spent neither by us nor by these workers."""

    @abstractmethod
    def throttle_count(self) -> int: ...

    def check(self) -> None:  # noqa: B027
        """Raises HostLost if it no longer answers."""

    def close(self) -> None:  # noqa: B027
        """Let go of it, until it is next needed."""


class LocalHost(Host):
    machine, platform = None, sys.platform

    def start(self, python: str, variables: Mapping[str, str]) -> Process:
        return Child([python, boot.__file__], variables)

    def give(self, files: Sequence[Path], job: Job) -> str:
        return str(files[0])

    def give_tensors(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        return feeds

    def place_for(self, path: str) -> str:
        return path

    def take(self, there: str, folder: Path, job: Job) -> Path:
        return Path(there)

    def engine_folder(self, key: str, make: bool) -> str | None:
        folder = cache_path("engines", key)
        if make:
            folder.mkdir(parents=True, exist_ok=True)
        return str(folder) if folder.is_dir() else None

    def fingerprint(self, files: Sequence[str], package_folders: Sequence[str], job: Job) -> object:
        return identity.fingerprint(files, package_folders)

    hardware = staticmethod(read_hardware)
    driver_cuda_major = staticmethod(gpus.driver_cuda_major)
    gpu_of = staticmethod(gpus.gpu_of_process)
    throttle_count = staticmethod(throttle_count)
    pause = staticmethod(processes.pause)
    peak_memory = staticmethod(processes.peak_memory)
    busy_seconds = staticmethod(processes.busy_seconds)


LOCAL = LocalHost()
