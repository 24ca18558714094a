"""Which providers work, found by running a small model on each and checking the answer."""

import contextlib
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.errors import GpuxError, HostFiles, HostLost, RunError
from gpux_tui.base.files import cache_key
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.base.version import VERSION
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.providers import saturation
from gpux_tui.providers.catalogue import CATALOGUE, OTHER_RUNTIMES, PROVIDERS, Provider
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.client import Worker
from gpux_tui.workers.environments import DEFAULT, Environment
from gpux_tui.workers.failures import missing_library
from gpux_tui.workers.hosts import LOCAL, Host
from gpux_tui.workers.session import Outputs, Session

ProviderStatus = Literal["ready", "broken", "missing", "unsupported"]
_TIMEOUT_SECONDS = 120
_MAX_NAME_LENGTH = 40  # This is the longest name that an environment can have.
# Each of these wheels owns the onnxruntime folder, and is installed for the provider beside it.
_WHEELS = {
    "onnxruntime": "cpu",
    "onnxruntime-gpu": "cuda",
    "onnxruntime-openvino": "openvino",
    "onnxruntime-directml": "directml",
    "onnxruntime-migraphx": "rocm",
}
# Even fp16 holds these, and their product, exactly.
_WEIGHT = (np.arange(256, dtype=np.float32).reshape(16, 16) % 7 - 3) / 4
_SAMPLE = np.arange(16, dtype=np.float32).reshape(1, 16) / 8
_TOLERANCE = 0.02


class Installation(BaseModel):
    """What a worker finds in its Python, before it runs any model."""

    python: str | None = None
    runtime: str | None = None
    error: str | None = None
    paths: list[str] = []
    packages: dict[str, str] = {}
    plugins: list[str] = []
    built_in: list[str] = []

    @property
    def wheels(self) -> list[str]:
        return [name for name in _WHEELS if name in self.packages]

    @property
    def other_runtimes(self) -> list[str]:
        return [name for name in OTHER_RUNTIMES if name in self.packages]

    @property
    def has_runtime(self) -> bool:
        return bool(self.wheels or self.runtime or self.other_runtimes)


class ProviderState(BaseModel):
    """Whether one provider works in one environment, and why."""

    name: str
    env: str
    status: ProviderStatus
    reason: str
    fix: str | None = None
    runtime: str | None = None
    host: str | None = None  # It is None for this machine.
    software_adapter: bool = False
    lacks_hardware: bool = False  # If so, no command would make it ready.
    saturating_weights: list[str] = []  # Products of these 8-bit types were measured to be wrong.
    log: str = ""


class ProbeReport(Record):
    """The result of probing one environment. It is valid until the fingerprint changes."""

    env: str
    fingerprint: str
    installation: Installation
    states: list[ProviderState]
    host: str | None = None
    hardware: Hardware | None = None  # This is that host's, when it was probed.

    @property
    def untried(self) -> list[str]:
        """List the other runtimes that are installed but were not probed yet.

        Each takes many seconds to probe, so it waits until it is wanted.
        """
        tried = {state.name for state in self.states}
        return [name for name in self.installation.other_runtimes if name not in tried]


def _fingerprint(environment: Environment, paths: list[str], job: Job) -> str:
    files = [environment.python, *environment.libraries]
    installed = environment.host.fingerprint(files, paths, job)
    # The processor counts too, since a home folder may be shared, or be part of an image.
    cpu = environment.host.hardware().cpu
    return cache_key(VERSION, environment.model_dump(), installed, cpu.model, cpu.features)


def _report_path(environment: Environment) -> Path:
    if environment.ssh:
        key = cache_key(environment.python, environment.ssh)
    else:
        key = cache_key(environment.python)
    return cache_path("probes", f"{environment.name}-{key}.json")


def stored_report(environment: Environment) -> ProbeReport | None:
    """Return an environment's last probe, which may be out of date."""
    with contextlib.suppress(GpuxError):
        return read_record(_report_path(environment), ProbeReport)
    return None


def _current_report(environment: Environment, job: Job) -> ProbeReport | None:
    """Return an environment's last probe, unless something has changed since."""
    report = stored_report(environment)
    if report and report.fingerprint == _fingerprint(environment, report.installation.paths, job):
        return report
    return None


def probe_environment(
    environment: Environment, job: Job, refresh: bool = False, other_runtimes: Collection[str] = ()
) -> ProbeReport:
    """Find which providers work in an environment. Raise if its host is unusable.

    `other_runtimes` names those to try besides ONNX Runtime.
    """
    current = None if refresh else _current_report(environment, job)
    report = current or _new_report(environment, job)
    wanted = [PROVIDERS[name] for name in report.untried if name in other_runtimes]
    for provider in wanted:
        report.states.append(_try_provider(provider, environment, report.installation, job))
    has_changed = current is None or bool(wanted)
    if has_changed and report.installation.paths:
        with contextlib.suppress(GpuxError):  # A full disk only costs another probe.
            write_record(_report_path(environment), report)
    return report


def _new_report(environment: Environment, job: Job) -> ProbeReport:
    host = environment.host
    # This raises if the host cannot be reached, which is no fault of a runtime.
    _fingerprint(environment, [], job)
    job.say(f"Probing the environment {environment.name}")
    installation = _describe_installation(environment, job)
    states = _try_onnx_providers(environment, installation, job)
    return ProbeReport(
        env=environment.name,
        fingerprint=_fingerprint(environment, installation.paths, job),
        installation=installation,
        states=states,
        host=host.name,
        hardware=host.hardware() if host.name else None,
    )


def _describe_installation(environment: Environment, job: Job) -> Installation:
    plugins = [provider.plugin for provider in CATALOGUE if provider.plugin]
    try:
        with Worker(environment) as worker:
            return Installation(**worker.call("describe", job, _TIMEOUT_SECONDS, plugins=plugins))
    except HostLost:
        raise
    except GpuxError as error:
        return Installation(error=error.cause)


def _try_onnx_providers(
    environment: Environment, installation: Installation, job: Job
) -> list[ProviderState]:
    if installation.error:
        if installation.other_runtimes and not installation.wheels:
            return []  # The environment was never meant to have ONNX Runtime.
        return [_unusable_state(environment, installation)]
    states = [
        _try_provider(provider, environment, installation, job)
        for provider in CATALOGUE
        if provider.runtime_name in installation.built_in or provider.plugin in installation.plugins
    ]
    _share_cpu_saturation(states)
    return states


def _share_cpu_saturation(states: list[ProviderState]) -> None:
    """Add CPU's saturating types to every state, since CPU runs the nodes that others cannot."""
    on_cpu: set[str] = set()
    for state in states:
        if state.name == "cpu":
            on_cpu.update(state.saturating_weights)
    for state in states:
        state.saturating_weights = sorted(on_cpu.union(state.saturating_weights))


def _reinstall_command(
    environment: Environment, installation: Installation, provider: Provider
) -> str:
    if environment.ssh:
        name = f"{provider.name}-{environment.name}"[:_MAX_NAME_LENGTH]
        return f"gpux env add {name} --ssh {environment.ssh.destination} --for {provider.name}"
    wheels = installation.wheels
    if len(wheels) > 1 and not environment.folder and provider.runs_onnx:
        python = f'"{environment.python}"'
        removal = f"uv pip uninstall --python {python} {' '.join(wheels)}"
        return f"{removal} && uv pip install --python {python} {wheels[-1]}"
    if environment.name == DEFAULT:
        return f"gpux env add {provider.name}"
    return f"gpux env add {provider.name} --force"


def _conflict_note(installation: Installation) -> str:
    if len(installation.wheels) < 2:
        return ""
    return f"{' and '.join(installation.wheels)} overwrite each other; keep only one."


def _runtime_title(provider: Provider) -> str:
    return "ONNX Runtime" if provider.runs_onnx else provider.title


def _unusable_state(environment: Environment, installation: Installation) -> ProviderState:
    """Return the state of the provider that an environment is for, when its runtime fails."""
    name = _WHEELS[installation.wheels[-1]] if installation.wheels else environment.name
    provider = PROVIDERS.get(name, PROVIDERS["cpu"])
    library = missing_library(installation.error or "")
    cause = f"the library {library} is missing." if library else installation.error
    conflict = _conflict_note(installation)
    return ProviderState(
        name=provider.name,
        env=environment.name,
        host=environment.host.name,
        status="broken",
        reason=f"{_runtime_title(provider)} does not start: {cause} {conflict}".strip(),
        fix=_reinstall_command(environment, installation, provider),
    )


def _onnx_probe_model() -> bytes:
    """Build a model of one dense layer with a ReLU."""
    from onnx import TensorProto, helper, numpy_helper

    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, _SAMPLE.shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, _SAMPLE.shape)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    graph = helper.make_graph(nodes, "probe", [x], [y], [numpy_helper.from_array(_WEIGHT, "w")])
    # The versions are pinned, since the newest onnx writes ones that the newest runtime refuses.
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def _probe_model(provider: Provider, environment: Environment, job: Job) -> bytes:
    """Return the test model in the provider's own format."""
    if provider.runs_onnx:
        return _onnx_probe_model()
    with Worker(environment) as worker:
        model = worker.call(
            "probe_model", job, _TIMEOUT_SECONDS, backend=provider.backend, weight=_WEIGHT
        )
        return bytes(model)


def _run_once(
    provider: Provider, environment: Environment, model: bytes, sample: np.ndarray, job: Job
) -> tuple[Session, Outputs]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"probe{provider.suffix}")
        path.write_bytes(model)
        spec = session_spec(Target(provider.name), environment, [path])
        spec = spec.with_names("a test model", ["x"], ["y"])
        with Session(environment, spec, job, _TIMEOUT_SECONDS) as session:
            outputs, _ = session.run({"x": sample}, _TIMEOUT_SECONDS, job)
    return session, outputs


def _measure_saturation(provider: Provider, environment: Environment, job: Job) -> list[str]:
    """Return the 8-bit types of weight whose products this provider gets wrong."""
    model = saturation.probe_model()
    try:
        _, outputs = _run_once(provider, environment, model, saturation.SAMPLE, job)
    except (HostLost, HostFiles):
        raise
    except RunError:
        return ["int8"]  # Signed weights are trusted only where they were seen to be right.
    return saturation.saturating_types(outputs)


def _run_probe(provider: Provider, environment: Environment, job: Job) -> Session:
    """Run the test model, and raise unless it gives the right answer."""
    model = _probe_model(provider, environment, job)
    session, outputs = _run_once(provider, environment, model, _SAMPLE, job)
    expected = np.maximum(_SAMPLE @ _WEIGHT, 0)
    if not np.allclose(outputs["y"], expected, atol=_TOLERANCE):
        raise RunError("It ran a test model and gave the wrong answer.")
    return session


def _try_provider(
    provider: Provider, environment: Environment, installation: Installation, job: Job
) -> ProviderState:
    job.say(f"Probing {provider.title} in {environment.name}")
    version = installation.runtime if provider.runs_onnx else installation.packages[provider.name]
    conflict = _conflict_note(installation) if provider.runs_onnx else ""
    state = ProviderState(
        name=provider.name,
        env=environment.name,
        host=environment.host.name,
        status="ready",
        reason=f"Ran a test model on {_runtime_title(provider)} {version}. {conflict}".strip(),
        runtime=version,
    )
    try:
        session = _run_probe(provider, environment, job)
    except (HostLost, HostFiles):
        raise
    except RunError as error:
        state.status = "broken"
        state.reason = f"{error.cause} {conflict}".strip()
        state.fix = _reinstall_command(environment, installation, provider)
        state.log = error.log
        _add_driver_advice(state, provider, environment.host)
        return state

    if provider.runs_onnx and provider.device_memory == "cpu":
        state.saturating_weights = _measure_saturation(provider, environment, job)
    device = session.device or {}
    if provider.name == "webgpu" and device.get("kind", "GPU") != "GPU":
        state.software_adapter = True
        state.reason += " It uses a software adapter, not a GPU."
    return state


def _add_driver_advice(state: ProviderState, provider: Provider, host: Host) -> None:
    """Point a broken provider's fix at its driver, where that is the likelier cause."""
    if provider.name in ("webgpu", "qnn"):
        state.fix = "Install the device's driver, then: gpux providers --refresh"
        return
    if hardware_note := describe_absent_hardware(provider, host):
        state.reason += f" {hardware_note}"
        state.lacks_hardware = True
        state.fix = f"Install the {provider.vendor} driver, then: {state.fix}"


def describe_absent_hardware(provider: Provider, host: Host = LOCAL) -> str:
    """Say which hardware the provider needs and the host lacks, or return "" if none is known."""
    if provider.vendor == "Qualcomm":
        is_arm = host.hardware().cpu.architecture.lower() in ("arm64", "aarch64")
        return "" if is_arm else "No Qualcomm processor was found."
    if provider.vendor not in ("NVIDIA", "AMD"):
        return ""
    has_gpu = any(gpu.driver and gpu.vendor == provider.vendor for gpu in host.hardware().gpus)
    return "" if has_gpu else f"No {provider.vendor} GPU with a driver was found."
