"""Making environments with uv, or taking in ones that exist."""

import contextlib
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.files import require_file
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import child_variables, run_step
from gpux_tui.base.text import suggest
from gpux_tui.providers.catalogue import PROVIDERS, Provider, lookup
from gpux_tui.providers.probe import Report, probe_environment
from gpux_tui.workers.environments import Environment, check_name, list_environments, register
from gpux_tui.workers.gpus import compute_capabilities, driver_cuda_major, read_gpus

# onnxruntime-gpu moved from CUDA 12 to 13 at 1.27. Its extras date from 1.21.
_GPU_WHEEL_VERSIONS = {12: ">=1.21,<1.27", 13: ">=1.27"}
# CUDA 13 and cuDNN 9.11 dropped the GPUs before this one, though their drivers still report 13.
_TURING = 7.5
_CUDNN_BEFORE_TURING = "nvidia-cudnn-cu12<9.11"
_OLDEST_PYTHON = 10  # its minor version


@dataclass(frozen=True)
class NewEnvironment:
    name: str
    python: str | None = None
    packages: Sequence[str] = ()
    variables: Sequence[str] = ()  # NAME=VALUE
    libraries: Sequence[str] = ()
    cuda: int | None = None
    replace: bool = False


def cuda_major_of(gpu_wheel: str | None) -> int:
    """That a version of onnxruntime-gpu is built for; the newest, if it is not known."""
    numbers = tuple(map(int, re.findall(r"\d+", gpu_wheel or "")[:2]))
    return 12 if numbers and numbers < (1, 27) else 13


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def find_python(given: str) -> Path:
    """An interpreter by path, by its environment's folder or by name. Links are not followed."""
    path = Path(given).expanduser()
    if path.is_dir():
        path = python_in(path)
    elif not path.exists() and (on_path := shutil.which(given)):
        path = Path(on_path)
    require_file(path)
    return path.absolute()


def _uv(title: str, folder: Path, arguments: Sequence[str], job: Job, remedy: str = "") -> None:
    from uv import find_uv_bin

    # Run elsewhere, so that a uv.toml in the current project cannot choose what is installed.
    command = [find_uv_bin(), "--directory", str(folder), *arguments]
    run_step(title, command, job, child_variables(own_python=False), remedy)


def _install(folder: Path, python: str, packages: Sequence[str], job: Job) -> None:
    make = ["venv", "--no-project", "--python", python, str(folder)]
    remedy = f"Install Python {python}, then try again." if python != sys.executable else ""
    _uv("Making the environment", folder, make, job, remedy)
    remedy = "Check the package names and the network, then try again."
    if any(package.startswith("tensorrt") for package in packages):
        remedy = (
            "TensorRT's package downloads its libraries from NVIDIA's own index, which a mirror "
            "does not serve. Allow access to it, or do without TensorRT: gpux env add cuda"
        )
    install = ["pip", "install", "--compile-bytecode", "--python", str(python_in(folder))]
    _uv("Installing", folder, [*install, "--", *packages], job, remedy)


def _python_with_wheels(folder: Path, packages: Sequence[str], job: Job) -> str | None:
    """The newest Python before ours for which the packages exist."""
    trial = ["pip", "install", "--dry-run", "--python", str(python_in(folder)), "--python-version"]
    for minor in range(sys.version_info.minor - 1, _OLDEST_PYTHON - 1, -1):
        with contextlib.suppress(RunError):
            _uv(f"Trying Python 3.{minor}", folder, [*trial, f"3.{minor}", "--", *packages], job)
            return f"3.{minor}"
    return None


def build_python(folder: Path, packages: Sequence[str], job: Job) -> Path:
    """With our own Python, or an older one if only that has wheels. uv finds or downloads it."""
    try:
        _install(folder, sys.executable, packages, job)
    except RunError as error:
        unresolved = "No solution found" in error.log
        older = _python_with_wheels(folder, packages, job) if unresolved else None
        if older is None:
            raise
        job.warn(f"There are no wheels for this Python, so the environment takes Python {older}.")
        shutil.rmtree(folder)
        folder.mkdir()
        _install(folder, older, packages, job)
    return python_in(folder)


def _require_new_enough(provider: Provider) -> None:
    newest = max(compute_capabilities(read_gpus()), default=None)
    if newest and newest < provider.least_capability:
        raise GpuxError(
            f"{provider.title} needs a GPU of compute capability {provider.least_capability} or "
            f"more, and this one has {newest}.",
            "Use CUDA: gpux env add cuda",
        )


def packages_for(name: str, cuda: int | None, job: Job) -> list[str]:
    provider = lookup(name)
    if provider is None:
        raise GpuxError(
            f'"{name}" is not a provider, so there is nothing to install for it.',
            f"{suggest(name, PROVIDERS)} For another environment, give --python or --package.",
        )
    if sys.platform not in provider.platforms:
        raise GpuxError(f"{provider.title} does not exist for this system.", "See: gpux providers")
    if cuda is None:  # with --cuda, the environment may be meant for another machine
        _require_new_enough(provider)
    if "cuda" not in provider.preload:
        return list(provider.packages)
    has_old_gpu = min(compute_capabilities(read_gpus()), default=_TURING) < _TURING
    if cuda is None and (cuda := driver_cuda_major()) and has_old_gpu:
        cuda = min(cuda, 12)
    if cuda is None:
        job.warn(
            "There is no NVIDIA driver here, so the gigabytes of CUDA libraries are left out. "
            "To install them all the same, give --cuda 12 or --cuda 13."
        )
        return ["onnxruntime-gpu"]
    if cuda < min(_GPU_WHEEL_VERSIONS):
        raise GpuxError(f"CUDA {cuda} is too old for ONNX Runtime.", "Update the NVIDIA driver.")
    cuda = min(cuda, max(_GPU_WHEEL_VERSIONS))
    wheel, *libraries = (package.format(cuda=cuda) for package in provider.packages)
    if has_old_gpu and cuda == 12:
        libraries.append(_CUDNN_BEFORE_TURING)
    return [wheel + _GPU_WHEEL_VERSIONS[cuda], *libraries]


def _packages(new: NewEnvironment, job: Job) -> list[str]:
    """The user's packages, after the provider's unless they name a runtime themselves."""
    has_wheel = any(package.startswith("onnxruntime") for package in new.packages)
    if new.packages and (has_wheel or not lookup(new.name)):
        return list(new.packages)
    return [*packages_for(new.name, new.cuda, job), *new.packages]


def _read_variables(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise GpuxError(f'Cannot read the variable "{pair}".', "Write it as NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def add_environment(new: NewEnvironment, job: Job) -> Report:
    """Build or take in an environment, probe it, and only then register it."""
    check_name(new.name)
    if not new.replace and any(known.name == new.name for known in list_environments()):
        raise GpuxError(f'The environment "{new.name}" exists.', "To replace it, add --force.")
    if new.python and new.packages:
        raise GpuxError("Nothing is installed into your own Python.", "Leave out --package.")
    libraries = [Path(library).expanduser().absolute() for library in new.libraries]
    for library in libraries:
        require_file(library)
    variables = _read_variables(new.variables)

    folder = None
    try:
        if new.python:
            python = find_python(new.python)
        else:
            packages = _packages(new, job)
            data_path("envs").mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=f"{new.name}-", dir=data_path("envs")))
            python = build_python(folder, packages, job)
        environment = Environment(
            name=new.name,
            python=str(python),
            variables=variables,
            libraries=[str(library) for library in libraries],
            folder=str(folder) if folder else None,
        )
        report = probe_environment(environment, job, refresh=True)
        if not report.installation.wheels and not report.installation.runtime:
            raise GpuxError(
                f"{python} cannot run ONNX Runtime: {report.installation.error}",
                "It needs Python 3.10 or newer with one onnxruntime wheel.",
            )
        register(environment)
    except BaseException:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    return report
