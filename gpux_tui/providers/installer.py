"""Adding environments: building them with uv, or registering Pythons that exist."""

import contextlib
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.advice import Advice, Command, CommandLineHint, Setting
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import child_variables, run_step
from gpux_tui.base.text import suggest
from gpux_tui.engine.machine.gpus import compute_capabilities
from gpux_tui.providers.build_folders import build_folder, delete_abandoned_builds
from gpux_tui.providers.catalogue import PROVIDERS, Provider, lookup
from gpux_tui.providers.probe import ProbeReport, probe_environment
from gpux_tui.providers.remote_python import build_remote_python, choose_root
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
_FIRST_CUDA_13_WHEEL = (1, 27)
_GPU_WHEEL_VERSIONS = {12: ">=1.21,<1.27", 13: ">=1.27"}
# CUDA 13 and cuDNN 9.11 dropped the GPUs before this one, though their drivers still report 13.
_TURING_CAPABILITY = 7.5
_CUDNN_BEFORE_TURING = "nvidia-cudnn-cu12<9.11"
TORCH_SIZE_NOTE = (
    "On Linux, PyTorch is a CUDA build of several GB; UV_TORCH_BACKEND=cpu selects a small CPU "
    "build."
)
_OLDEST_PYTHON_MINOR = 10
_RUNTIME_PACKAGES = ("onnxruntime", "torch", "executorch")


@dataclass(frozen=True)
class NewEnvironment:
    """What a user asks for when adding an environment."""

    name: str
    python: str | None = None
    packages: Sequence[str] = ()
    variables: Sequence[str] = ()  # Each is written NAME=VALUE.
    libraries: Sequence[str] = ()
    cuda: int | None = None
    replace: bool = False
    provider: str | None = None  # Its packages are installed. By default, `name` is the provider.
    ssh: str | None = None  # This is another machine, as ssh takes it.
    remote_folder: str | None = None
    install: bool = False  # This builds on the other machine, rather than use its Python as it is.

    @property
    def asks_to_install(self) -> bool:
        return bool(self.packages or self.provider or self.install)

    @property
    def builds(self) -> bool:
        """Tell whether an environment will be built, rather than an existing Python registered."""
        return self.asks_to_install if self.ssh else not self.python


class NoRuntime(GpuxError):
    """Another machine's Python has no runtime, though an environment could be built there."""


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def find_python(name_or_path: str) -> Path:
    """Find an interpreter by its path, its environment's folder or its name, keeping any link."""
    path = Path(name_or_path).expanduser()
    if path.is_dir():
        path = python_in(path)
    elif not path.exists():
        path = Path(shutil.which(name_or_path) or path)
    require_file(path)
    return path.absolute()


def _run_uv(title: str, folder: Path, arguments: Sequence[str], job: Job, remedy: str = "") -> None:
    from uv import find_uv_bin

    # uv runs elsewhere, so that a uv.toml in the current project cannot choose what is installed.
    command = [find_uv_bin(), "--directory", str(folder), *arguments]
    run_step(title, command, job, child_variables(own_python=False), remedy)


def _install(folder: Path, python: str, packages: Sequence[str], job: Job) -> None:
    make = ["venv", "--no-project", "--python", python, str(folder)]
    remedy = f"Install Python {python}, then try again." if python != sys.executable else ""
    _run_uv("Making the environment", folder, make, job, remedy)

    install = ["pip", "install", "--compile-bytecode", "--python", str(python_in(folder))]
    _run_uv("Installing", folder, [*install, "--", *packages], job, _install_remedy(packages))


def _install_remedy(packages: Sequence[str]) -> str:
    if any(package.startswith("tensorrt") for package in packages):
        return (
            "TensorRT's package downloads its libraries from NVIDIA's own index, which a mirror "
            "does not serve. Allow access to it, or do without TensorRT: gpux env add cuda"
        )
    return "Check the package names and the network, then try again."


def _older_python_with_wheels(folder: Path, packages: Sequence[str], job: Job) -> str | None:
    """Return the newest version of Python before ours for which the packages exist."""
    dry_run = ["pip", "install", "--dry-run", "--python", str(python_in(folder))]
    for minor in reversed(range(_OLDEST_PYTHON_MINOR, sys.version_info.minor)):
        version = f"3.{minor}"
        arguments = [*dry_run, "--python-version", version, "--", *packages]
        with contextlib.suppress(RunError):
            _run_uv(f"Trying Python {version}", folder, arguments, job)
            return version
    return None


def build_python(folder: Path, packages: Sequence[str], job: Job) -> Path:
    """Build an environment in an empty folder, and return its Python.

    It has our own version, or an older one if only that has wheels. uv finds or downloads that.
    """
    try:
        _install(folder, sys.executable, packages, job)
    except RunError as error:
        if "No solution found" not in error.log:
            raise
        older = _older_python_with_wheels(folder, packages, job)
        if older is None:
            raise
        job.warn(f"There are no wheels for this Python, so the environment uses Python {older}.")
        shutil.rmtree(folder)
        folder.mkdir()
        _install(folder, older, packages, job)
    return python_in(folder)


def cuda_major_of(gpu_wheel: str | None) -> int:
    """Return the CUDA that a version of onnxruntime-gpu is built for, or the newest if unknown."""
    numbers = [int(number) for number in re.findall(r"\d+", gpu_wheel or "")]
    version = tuple(numbers[:2])
    return 12 if version and version < _FIRST_CUDA_13_WHEEL else 13


def has_gpu_before_turing(host: Host = LOCAL) -> bool:
    capabilities = compute_capabilities(host.hardware().gpus)
    return any(capability < _TURING_CAPABILITY for capability in capabilities)


def _require_new_enough_gpu(provider: Provider, host: Host) -> None:
    newest = max(compute_capabilities(host.hardware().gpus), default=None)
    if newest and newest < provider.min_compute_capability:
        raise GpuxError(
            f"{provider.title} needs a GPU of compute capability "
            f"{provider.min_compute_capability} or more, and this one has {newest}.",
            "Use CUDA: gpux env add cuda",
        )


def _newest_usable_cuda(host: Host) -> int | None:
    """Return the newest CUDA that the driver and all GPUs support, or None without a driver."""
    cuda = host.driver_cuda_major()
    if cuda and has_gpu_before_turing(host):
        return min(cuda, 12)
    return cuda


def cuda_packages(provider: Provider, cuda: int, for_old_gpus: bool) -> list[str]:
    wheel, *libraries = [package.format(cuda=cuda) for package in provider.packages]
    if for_old_gpus and cuda == 12:
        libraries.append(_CUDNN_BEFORE_TURING)
    return [wheel + _GPU_WHEEL_VERSIONS[cuda], *libraries]


def _installable_provider(name: str, host: Host) -> Provider:
    provider = lookup(name)
    if provider is None:
        advice = Advice("For another environment, give ", Setting.PYTHON, " or ", Setting.PACKAGE)
        raise GpuxError(
            f'"{name}" is not a provider, so there is nothing to install for it.',
            Advice(suggest(name, PROVIDERS), " ", advice, "."),
        )
    if host.platform not in provider.platforms:
        raise GpuxError(
            f"{provider.title} is not available for this system.",
            Advice("See: ", Command.LIST_PROVIDERS),
        )
    return provider


def packages_for(name: str, cuda: int | None, job: Job, host: Host = LOCAL) -> list[str]:
    """Return the packages that a provider needs on a host. `cuda` overrides its CUDA version."""
    provider = _installable_provider(name, host)
    if not provider.runs_onnx and host.platform == "linux":
        job.warn(TORCH_SIZE_NOTE)
    if cuda is None:  # With a chosen version, the environment may be meant for another machine.
        _require_new_enough_gpu(provider, host)
    if "cuda" not in provider.preload:
        return list(provider.packages)

    if cuda is None:
        cuda = _newest_usable_cuda(host)
    if cuda is None:
        job.warn(
            "There is no NVIDIA driver here, so the gigabytes of CUDA libraries are left out. To "
            "install them anyway, add --cuda 12 or --cuda 13."
        )
        return ["onnxruntime-gpu"]
    if cuda < min(_GPU_WHEEL_VERSIONS):
        raise GpuxError(f"CUDA {cuda} is too old for ONNX Runtime.", "Update the NVIDIA driver.")
    newest_cuda = max(_GPU_WHEEL_VERSIONS)
    return cuda_packages(provider, min(cuda, newest_cuda), has_gpu_before_turing(host))


def _packages_to_install(new: NewEnvironment, job: Job, host: Host = LOCAL) -> list[str]:
    """Return the provider's packages and then the user's, unless the user's name a runtime."""
    provider_name = new.provider or new.name
    names_provider = bool(new.provider or lookup(new.name))
    names_runtime = any(package.startswith(_RUNTIME_PACKAGES) for package in new.packages)
    if new.packages and (names_runtime or not names_provider):
        return list(new.packages)
    if new.ssh and not names_provider:
        provider_name = "cpu"
    return [*packages_for(provider_name, new.cuda, job, host), *new.packages]


def _read_variables(assignments: Sequence[str]) -> dict[str, str]:
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not name or not equals:
            raise GpuxError(f'Cannot read the variable "{assignment}".', "Write it as NAME=VALUE.")
        variables[name] = value
    return variables


@contextlib.contextmanager
def _local_environment(new: NewEnvironment, job: Job) -> Iterator[Environment]:
    """Find or build an environment here, and delete what was built if the block fails."""
    libraries = []
    for library in new.libraries:
        path = Path(library).expanduser().absolute()
        require_file(path)
        libraries.append(str(path))
    if new.python:
        yield Environment(name=new.name, python=str(find_python(new.python)), libraries=libraries)
        return
    packages = _packages_to_install(new, job)
    with build_folder(new.name) as folder:
        python = build_python(folder, packages, job)
        yield Environment(
            name=new.name, python=str(python), libraries=libraries, folder=str(folder)
        )


@contextlib.contextmanager
def _remote_environment(new: NewEnvironment, destination: str, job: Job) -> Iterator[Environment]:
    """Find or build an environment on another machine, and delete our files if the block fails.

    If it is built, `new.python` names the Python to build it from.
    """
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
                build_remote_python(host, folder, _packages_to_install(new, job, host), job)
            yield environment
        except BaseException:
            # This takes a new job, since the one that failed may have been cancelled.
            delete_files(environment, Job(on_warning=job.warn))
            raise


def _require_runtime(environment: Environment, report: ProbeReport) -> None:
    if report.installation.has_runtime:
        return
    where = f" on {environment.ssh.destination}" if environment.ssh else ""
    cause = f"{environment.python}{where} cannot run ONNX Runtime: {report.installation.error}"
    if environment.ssh and not environment.folder:
        remedy = Advice("Have an environment built there with ", Setting.INSTALL, ", ")
        remedy += Advice("or name one with ", Setting.PYTHON, ".")
        raise NoRuntime(cause, remedy)
    raise GpuxError(
        cause, "It needs Python 3.10 or newer, NumPy, and onnxruntime, torch or executorch."
    )


def _check_request(new: NewEnvironment) -> None:
    check_name(new.name)
    if not new.replace and any(known.name == new.name for known in list_environments()):
        raise GpuxError(
            f'The environment "{new.name}" already exists.',
            Advice("Choose another name", CommandLineHint(", or replace it with --force"), "."),
        )
    if new.python and not new.ssh and new.asks_to_install:
        raise GpuxError(
            "gpux-tui never installs packages into your own Python.",
            Advice("Leave out ", Setting.PYTHON, "."),
        )
    if new.remote_folder and new.ssh is None:
        raise GpuxError(
            "--remote-dir is a folder on another machine.", "Name that machine with --ssh."
        )


def add_environment(new: NewEnvironment, job: Job) -> ProbeReport:
    """Build or find an environment, probe it, and only then register it."""
    _check_request(new)
    variables = _read_variables(new.variables)
    delete_abandoned_builds()
    if new.ssh is None:
        unregistered = _local_environment(new, job)
    else:
        unregistered = _remote_environment(new, new.ssh, job)
    with unregistered as environment:
        environment.variables = variables
        report = probe_environment(environment, job, refresh=True, other_runtimes=PROVIDERS)
        _require_runtime(environment, report)
        register(environment, job)
    return report
