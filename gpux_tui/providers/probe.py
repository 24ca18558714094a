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
from gpux_tui.providers.catalogue import CATALOGUE, PROVIDERS, Provider
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.client import Worker
from gpux_tui.workers.environments import DEFAULT, Environment
from gpux_tui.workers.failures import missing_library
from gpux_tui.workers.hosts import LOCAL, Host
from gpux_tui.workers.session import Outputs, Session

ProviderStatus = Literal["ready", "broken", "missing", "unsupported"]
_PATIENCE_SECONDS = 120
# Wheels that own the onnxruntime folder, with the provider that each is installed for.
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


class Installation(BaseModel):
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
        return [p.name for p in CATALOGUE if not p.runs_onnx and p.name in self.packages]

    @property
    def has_runtime(self) -> bool:
        return bool(self.wheels or self.runtime or self.other_runtimes)


class ProviderState(BaseModel):
    name: str
    env: str
    status: ProviderStatus
    reason: str
    fix: str | None = None
    runtime: str | None = None
    host: str | None = None  # unless it is this machine
    software_adapter: bool = False
    lacks_hardware: bool = False  # so no command would make it ready
    saturating_weights: list[str] = []  # the 8-bit types whose products were measured to be wrong
    log: str = ""


class Report(Record):
    """One environment's probe. It holds for as long as its fingerprint does."""

    env: str
    fingerprint: str
    installation: Installation
    states: list[ProviderState]
    host: str | None = None
    hardware: Hardware | None = None  # of that host, when it was probed

    @property
    def untried(self) -> list[str]:
        """The other runtimes take many seconds to probe, so each waits until it is wanted."""
        tried = {state.name for state in self.states}
        return [name for name in self.installation.other_runtimes if name not in tried]


def _fingerprint(environment: Environment, paths: list[str], job: Job) -> str:
    files = [environment.python, *environment.libraries]
    found = environment.host.fingerprint(files, paths, job)
    cpu = environment.host.hardware().cpu  # a home folder may be shared, or be part of an image
    return cache_key(VERSION, environment.model_dump(), found, cpu.model, cpu.features)


def _report_path(environment: Environment) -> Path:
    key = cache_key(environment.python, *filter(None, [environment.ssh]))
    return cache_path("probes", f"{environment.name}-{key}.json")


def stored_report(environment: Environment) -> Report | None:
    """Its last probe, which may be out of date."""
    with contextlib.suppress(GpuxError):
        return read_record(_report_path(environment), Report)
    return None


def _share_saturation(states: list[ProviderState]) -> None:
    """Every provider leaves to CPU the nodes that it cannot run."""
    on_cpu = {dtype for each in states if each.name == "cpu" for dtype in each.saturating_weights}
    for state in states:
        state.saturating_weights = sorted(on_cpu.union(state.saturating_weights))


def _new_report(environment: Environment, job: Job) -> Report:
    host = environment.host
    _fingerprint(environment, [], job)  # a host that cannot be reached is no fault of a runtime
    job.say(f"Probing the environment {environment.name}")
    try:
        with Worker(environment) as worker:
            plugins = [provider.plugin for provider in CATALOGUE if provider.plugin]
            found = Installation(**worker.call("describe", job, _PATIENCE_SECONDS, plugins=plugins))
    except HostLost:
        raise
    except GpuxError as error:
        found = Installation(error=error.cause)
    if found.error:
        is_for_others = found.other_runtimes and not found.wheels
        states = [] if is_for_others else [_unusable(environment, found)]
    else:
        states = [
            _try_provider(provider, environment, found, job)
            for provider in CATALOGUE
            if provider.runtime_name in found.built_in or provider.plugin in found.plugins
        ]
        _share_saturation(states)
    return Report(
        env=environment.name,
        fingerprint=_fingerprint(environment, found.paths, job),
        installation=found,
        states=states,
        host=host.name,
        hardware=host.hardware() if host.name else None,
    )


def probe_environment(
    environment: Environment, job: Job, refresh: bool = False, others: Collection[str] = ()
) -> Report:
    """`others` names the runtimes to try besides ONNX Runtime. Raises if its host is unusable."""
    report = None if refresh else stored_report(environment)
    paths = report.installation.paths if report else []
    is_current = report and report.fingerprint == _fingerprint(environment, paths, job)
    report = report if report and is_current else _new_report(environment, job)
    wanted = [PROVIDERS[name] for name in report.untried if name in others]
    report.states += [_try_provider(p, environment, report.installation, job) for p in wanted]
    if report.installation.paths and (wanted or not is_current):
        with contextlib.suppress(GpuxError):  # a full disk only costs the next probe
            write_record(_report_path(environment), report)
    return report


def _reinstall(environment: Environment, found: Installation, provider: Provider) -> str:
    if environment.ssh:
        new = f"{provider.name}-{environment.name}"[:40]
        return f"gpux env add {new} --ssh {environment.ssh.destination} --for {provider.name}"
    if len(found.wheels) > 1 and not environment.folder and provider.runs_onnx:
        python = f'--python "{environment.python}"'
        removal = f"uv pip uninstall {python} {' '.join(found.wheels)}"
        return f"{removal} && uv pip install {python} {found.wheels[-1]}"
    return f"gpux env add {provider.name}" + (" --force" if environment.name != DEFAULT else "")


def conflict(found: Installation) -> str:
    wheels = " and ".join(found.wheels)
    return f"{wheels} overwrite each other; keep only one." if len(found.wheels) > 1 else ""


def _runtime_title(provider: Provider) -> str:
    return "ONNX Runtime" if provider.runs_onnx else provider.title


def _unusable(environment: Environment, found: Installation) -> ProviderState:
    name = _WHEELS[found.wheels[-1]] if found.wheels else environment.name
    provider = PROVIDERS.get(name, PROVIDERS["cpu"])
    library = missing_library(found.error or "")
    cause = f"the library {library} is missing." if library else found.error
    return ProviderState(
        name=provider.name,
        env=environment.name,
        host=environment.host.name,
        status="broken",
        reason=f"{_runtime_title(provider)} does not start: {cause} {conflict(found)}".strip(),
        fix=_reinstall(environment, found, provider),
    )


def _onnx_probe() -> bytes:
    """A dense layer with a ReLU."""
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 16]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    graph = helper.make_graph(nodes, "probe", [x], [y], [numpy_helper.from_array(_WEIGHT, "w")])
    # Pinned, since the newest onnx writes versions that the newest runtime refuses.
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def _probe_model(provider: Provider, environment: Environment, job: Job) -> bytes:
    if provider.runs_onnx:
        return _onnx_probe()
    with Worker(environment) as worker:
        order = {"backend": provider.backend, "weight": _WEIGHT}
        return bytes(worker.call("probe_model", job, _PATIENCE_SECONDS, **order))


def _run_once(
    provider: Provider, environment: Environment, content: bytes, sample: np.ndarray, job: Job
) -> tuple[Session, Outputs]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, f"probe{provider.suffix}")
        model.write_bytes(content)
        spec = session_spec(Target(provider.name), environment, [model])
        spec = spec.standing_in("a test model", ["x"], ["y"])
        with Session(environment, spec, job, _PATIENCE_SECONDS) as session:
            outputs, _ = session.run({"x": sample}, _PATIENCE_SECONDS, job)
    return session, outputs


def _saturating_weights(provider: Provider, environment: Environment, job: Job) -> list[str]:
    model = saturation.probe_model()
    try:
        _, outputs = _run_once(provider, environment, model, saturation.SAMPLE, job)
    except (HostLost, HostFiles):
        raise
    except RunError:
        return ["int8"]  # signed weights are trusted only where they were seen to be right
    return saturation.saturating_types(outputs)


def _run_probe(provider: Provider, environment: Environment, job: Job) -> Session:
    """Raises unless it gives the right answer."""
    model = _probe_model(provider, environment, job)
    session, outputs = _run_once(provider, environment, model, _SAMPLE, job)
    if not np.allclose(outputs["y"], np.maximum(_SAMPLE @ _WEIGHT, 0), atol=0.02):
        raise RunError("It ran a test model and gave the wrong answer.")
    return session


def _try_provider(
    provider: Provider, environment: Environment, found: Installation, job: Job
) -> ProviderState:
    job.say(f"Probing {provider.title} in {environment.name}")
    version = found.runtime if provider.runs_onnx else found.packages[provider.name]
    clash = conflict(found) if provider.runs_onnx else ""
    state = ProviderState(
        name=provider.name,
        env=environment.name,
        host=environment.host.name,
        status="ready",
        reason=f"Ran a test model on {_runtime_title(provider)} {version}. {clash}".strip(),
        runtime=version,
    )
    try:
        session = _run_probe(provider, environment, job)
    except (HostLost, HostFiles):
        raise
    except RunError as error:
        state.status, state.log = "broken", error.log
        state.reason = f"{error.cause} {clash}".strip()
        state.fix = _reinstall(environment, found, provider)
        if provider.name != "qnn" and (lacking := absent_hardware(provider, environment.host)):
            state.reason, state.lacks_hardware = f"{state.reason} {lacking}", True
            state.fix = f"Install the {provider.vendor} driver, then: {state.fix}"
        elif provider.name in ("webgpu", "qnn"):
            state.fix = "Install the device's driver, then: gpux providers --refresh"
        return state
    if provider.runs_onnx and provider.device_memory == "cpu":
        state.saturating_weights = _saturating_weights(provider, environment, job)
    if provider.name == "webgpu" and (session.device or {}).get("kind", "GPU") != "GPU":
        state.software_adapter = True
        state.reason += " It uses a software adapter, not a GPU."
    return state


def absent_hardware(provider: Provider, host: Host = LOCAL) -> str:
    if provider.vendor == "Qualcomm":
        is_arm = host.hardware().cpu.architecture.lower() in ("arm64", "aarch64")
        return "" if is_arm else "No Qualcomm processor was found."
    if provider.vendor not in ("NVIDIA", "AMD"):
        return ""
    has_one = any(gpu.driver and gpu.vendor == provider.vendor for gpu in host.hardware().gpus)
    return "" if has_one else f"No {provider.vendor} GPU with a driver was found."
