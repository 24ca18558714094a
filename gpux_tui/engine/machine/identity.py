"""Which machine this is, and what is installed on it."""

import hashlib
import os
import platform
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .gpus import read_gpus
from .hardware import system_words

_LOADER_VARIABLES = ("LD_", "DYLD_", "CUDA_", "HIP_", "ROCR_", "VK_", "ORT_", "PYTHONPATH")


def machine_id() -> str:
    """The same for all that share a running kernel, and so its cores, as containers do."""
    boot = system_words(Path("/proc/sys/kernel/random/boot_id"))
    text = str(boot or (platform.node(), uuid.getnode()))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def stamp(path: Path) -> tuple[int, int, int, int] | None:
    """What changes when a file does, without reading it. None when there is no file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return None


def fingerprint(files: Sequence[str], package_folders: Sequence[str]) -> list[object]:
    """Changes with these files and packages, with a driver, or with what the loader would find."""
    loader = {k: v for k, v in os.environ.items() if k.startswith(_LOADER_VARIABLES)}
    loader.pop("ORT_DISABLE_TELEMETRY", None)
    return [
        [stamp(Path(file)) for file in (*files, "/etc/ld.so.cache")],
        [sorted(each.name for each in Path(folder).glob("*-info")) for folder in package_folders],
        loader,
        os.environ.get("PATH") if sys.platform == "win32" else None,
        platform.release(),
        [(gpu.name, gpu.driver) for gpu in read_gpus()],
    ]
