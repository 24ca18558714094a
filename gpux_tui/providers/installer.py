"""Making environments with uv, or taking in ones that exist."""

import contextlib
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.files import require_file
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import child_variables, run_step
from gpux_tui.base.text import suggest
from gpux_tui.engine.machine.gpus import compute_capabilities
from gpux_tui.providers.catalogue import PROVIDERS, Provider, lookup
from gpux_tui.providers.probe import Report, probe_environment
from gpux_tui.providers.remote_python import build_python_there, choose_root
from gpux_tui.workers.environments import (
    Environment,
    Remote,
    check_name,
    delete_files,
    list_environments,
    register,
)
from gpux_tui.workers.hosts import LOCAL, Host
from gpux_tui.workers.ssh.host import SshHost

# onnxruntime-gpu moved from CUDA 12 to 13 at 1.27. Its extras date from 1.21.
_GPU_WHEEL_VERSIONS = {12: ">=1.21,<1.27", 13: ">=1.27"}
# CUDA 13 and cuDNN 9.11 dropped the GPUs before this one, though their drivers still report 13.
_TURING = 7.5
_CUDNN_BEFORE_TURING = "nvidia-cudnn-cu12<9.11"
TORCH_SIZE_NOTE = (
    "On Linux, PyTorch is a CUDA build of several GB; UV_TORCH_BACKEND=cpu selects a small CPU "
    "build."
)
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
    provider: str | None = None  # whose packages to install, if the name is not its own
    ssh: str | None = None  # the machine's destination
    remote_folder: str | None = None
    install: bool = False  # there, in place of using its Python as it is

    @property
    def builds(self) -> bool:
        asked = bool(self.packages or self.provider or self.install)
        return asked if self.ssh else not self.python


class NoRuntime(GpuxError):
    """Another machine's Python has none, though an environment could be built there."""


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
        job.warn(f"There are no wheels for this Python, so the environment uses Python {older}.")
        shutil.rmtree(folder)
        folder.mkdir()
        _install(folder, older, packages, job)
    return python_in(folder)


def _require_new_enough(provider: Provider, capabilities: list[float]) -> None:
    newest = max(capabilities, default=None)
    if newest and newest < provider.least_capability:
        raise GpuxError(
            f"{provider.title} needs a GPU of compute capability {provider.least_capability} or "
            f"more, and this one has {newest}.",
            "Use CUDA: gpux env add cuda",
        )


def has_gpu_before_turing(host: Host = LOCAL) -> bool:
    return min(compute_capabilities(host.hardware().gpus), default=_TURING) < _TURING


def cuda_packages(provider: Provider, cuda: int, for_old_gpus: bool) -> list[str]:
    wheel, *libraries = (package.format(cuda=cuda) for package in provider.packages)
    if for_old_gpus and cuda == 12:
        libraries.append(_CUDNN_BEFORE_TURING)
    return [wheel + _GPU_WHEEL_VERSIONS[cuda], *libraries]


def packages_for(name: str, cuda: int | None, job: Job, host: Host = LOCAL) -> list[str]:
    provider = lookup(name)
    if provider is None:
        raise GpuxError(
            f'"{name}" is not a provider, so there is nothing to install for it.',
            f"{suggest(name, PROVIDERS)} For another environment, give --python or --package.",
        )
    if host.platform not in provider.platforms:
        raise GpuxError(
            f"{provider.title} is not available for this system.", "See: gpux providers"
        )
    if not provider.runs_onnx and host.platform == "linux":
        job.warn(TORCH_SIZE_NOTE)
    capabilities = compute_capabilities(host.hardware().gpus)
    if cuda is None:  # with --cuda, the environment may be meant for another machine
        _require_new_enough(provider, capabilities)
    if "cuda" not in provider.preload:
        return list(provider.packages)
    has_old_gpu = has_gpu_before_turing(host)
    if cuda is None and (cuda := host.driver_cuda_major()) and has_old_gpu:
        cuda = min(cuda, 12)
    if cuda is None:
        job.warn(
            "There is no NVIDIA driver here, so the gigabytes of CUDA libraries are left out. To "
            "install them anyway, add --cuda 12 or --cuda 13."
        )
        return ["onnxruntime-gpu"]
    if cuda < min(_GPU_WHEEL_VERSIONS):
        raise GpuxError(f"CUDA {cuda} is too old for ONNX Runtime.", "Update the NVIDIA driver.")
    return cuda_packages(provider, min(cuda, max(_GPU_WHEEL_VERSIONS)), has_old_gpu)


def _packages(new: NewEnvironment, job: Job, host: Host = LOCAL) -> list[str]:
    """The user's packages, after the provider's unless they name a runtime themselves."""
    name = new.provider or new.name
    has_runtime = any(
        each.startswith(("onnxruntime", "torch", "executorch")) for each in new.packages
    )
    if new.packages and (has_runtime or not (new.provider or lookup(name))):
        return list(new.packages)
    name = "cpu" if new.ssh and not (new.provider or lookup(name)) else name
    return [*packages_for(name, new.cuda, job, host), *new.packages]


def _read_variables(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise GpuxError(f'Cannot read the variable "{pair}".', "Write it as NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


@contextlib.contextmanager
def _made_here(new: NewEnvironment, job: Job) -> Iterator[Environment]:
    libraries = [Path(library).expanduser().absolute() for library in new.libraries]
    for library in libraries:
        require_file(library)
    folder = None
    try:
        if new.python:
            python = find_python(new.python)
        else:
            packages = _packages(new, job)
            data_path("envs").mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=f"{new.name}-", dir=data_path("envs")))
            python = build_python(folder, packages, job)
        yield Environment(
            name=new.name,
            python=str(python),
            libraries=[str(library) for library in libraries],
            folder=str(folder) if folder else None,
        )
    except BaseException:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        raise


@contextlib.contextmanager
def _made_there(new: NewEnvironment, destination: str, job: Job) -> Iterator[Environment]:
    """If it is built, --python names the Python to build it from."""
    host = SshHost(destination, choose_root(destination, new.remote_folder), new.python)
    with contextlib.closing(host):
        host.connect(job)
        folder = f"{host.root}/envs/{new.name}-{secrets.token_hex(4)}" if new.builds else None
        environment = Environment(
            name=new.name,
            python=f"{folder}/bin/python" if folder else host.facts["python"],
            libraries=list(new.libraries),
            folder=folder,
            ssh=Remote(destination=destination, root=str(host.root)),
        )
        try:
            if folder:
                build_python_there(host, folder, _packages(new, job, host), job)
            yield environment
        except BaseException:
            delete_files(environment, Job(on_warning=job.warn))
            raise


def _require_runtime(environment: Environment, report: Report) -> None:
    if report.installation.has_runtime:
        return
    where = f" on {environment.ssh.destination}" if environment.ssh else ""
    cause = f"{environment.python}{where} cannot run ONNX Runtime: {report.installation.error}"
    if environment.ssh and not environment.folder:
        raise NoRuntime(
            cause, "Add --install to have an environment built there, or name one with --python."
        )
    raise GpuxError(
        cause, "It needs Python 3.10 or newer, NumPy, and onnxruntime, torch or executorch."
    )


def add_environment(new: NewEnvironment, job: Job) -> Report:
    """Build or take in an environment, probe it, and only then register it."""
    check_name(new.name)
    if not new.replace and any(known.name == new.name for known in list_environments()):
        raise GpuxError(
            f'The environment "{new.name}" already exists.', "To replace it, add --force."
        )
    if new.python and not new.ssh and (new.packages or new.provider or new.install):
        raise GpuxError(
            "gpux-tui never installs packages into your own Python.", "Leave out --python."
        )
    if new.remote_folder and new.ssh is None:
        raise GpuxError(
            "--remote-dir is a folder on another machine.", "Name that machine with --ssh."
        )
    variables = _read_variables(new.variables)
    made = _made_here(new, job) if new.ssh is None else _made_there(new, new.ssh, job)
    with made as environment:
        environment.variables = variables
        report = probe_environment(environment, job, refresh=True, others=PROVIDERS)
        _require_runtime(environment, report)
        register(environment, job)
    return report
