"""Which machine this is, and what is installed on it."""

import hashlib
import os
import platform
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

from .gpus import read_gpus
from .system_files import read_words

_LOADER_VARIABLES = ("LD_", "DYLD_", "CUDA_", "HIP_", "ROCR_", "VK_", "ORT_", "PYTHONPATH")


def machine_id() -> str:
    """Return an id that is the same for all who share a running kernel, and so share its cores.

    A container has the id of its host.
    """
    boot_id = read_words(Path("/proc/sys/kernel/random/boot_id"))
    identity = boot_id or (platform.node(), uuid.getnode())
    return hashlib.sha256(str(identity).encode()).hexdigest()[:12]


def stamp(path: Path) -> tuple[int, int, int, int] | None:
    """Return numbers that change whenever a file does, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def fingerprint(files: Sequence[str], package_folders: Sequence[str]) -> list[object]:
    """Return a value that changes with anything that decides whether a provider works.

    That is these files, the packages in these folders, the drivers, and the libraries that the
    dynamic loader would find.
    """
    return [
        [stamp(Path(file)) for file in (*files, "/etc/ld.so.cache")],
        [_installed_packages(Path(folder)) for folder in package_folders],
        _loader_variables(),
        os.environ.get("PATH") if sys.platform == "win32" else None,  # Windows finds DLLs there.
        platform.release(),
        [(gpu.name, gpu.driver) for gpu in read_gpus()],
    ]


def _installed_packages(folder: Path) -> list[str]:
    return sorted(metadata.name for metadata in folder.glob("*-info"))


def _loader_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_LOADER_VARIABLES) and name != "ORT_DISABLE_TELEMETRY"
    }
