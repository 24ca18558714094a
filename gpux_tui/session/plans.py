"""A target bound to a host, with everything that must be decided before it is loaded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import cache_key, content_hash
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import parse_size
from gpux_tui.config.values import PROFILES
from gpux_tui.engine.machine.gpus import compute_capabilities
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.engine.spec import Decoder, SessionSpec
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.project.project import Project
from gpux_tui.providers.dialects import FIRST_WITH_TF32, TF32_SWITCH
from gpux_tui.providers.probe import ProviderState, probe_environment
from gpux_tui.providers.targets import PRECISION_STEPS
from gpux_tui.providers.translation import session_spec
from gpux_tui.session.resolve import Resolved
from gpux_tui.session.shape_ranges import served_shapes
from gpux_tui.workers.environments import Environment
from gpux_tui.workers.session import Channel, Session

_BUILD_SECONDS = 1800  # A run that builds an engine may take this long.
_PROFILE_SEPARATORS = ":,"
_OPTIONS_THAT_NAME_INPUTS = ("reshape_input", "layout")  # These are OpenVINO's.


@dataclass(frozen=True)
class Plan(Resolved):
    """A target that is ready to load. Its artifact is the variant, if the target has one."""

    environment: Environment
    state: ProviderState
    spec: SessionSpec
    unsigned: bool = False  # Its signed 8-bit weights would saturate here, and were replaced.
    halved: bool = False  # It became float16, since the provider's attention needs that.
    attention_on_cpu: bool = False  # A `Runner` learns this in the first run.
    parts: Mapping[str, "Plan"] = field(default_factory=dict, kw_only=True)

    def load(self, job: Job, channel: Channel | None = None) -> Session:
        job.say(f"Loading on {self.target}")
        return Session(self.environment, self.spec, job, channel=channel)

    def require_decoder(self) -> Decoder:
        """Return how to run the model as a decoder, or raise if this target cannot generate."""
        if self.spec.captures_graph or self.target.has_step("fixed"):
            cause = "In text generation, the shapes change with each token."
            raise GpuxError(cause, 'Leave out cuda_graph and the "fixed" variant.')
        return self.spec.decoder or read_decoder(self.model)

    @property
    def _precision(self) -> str | None:
        if self.target.precision:
            return self.target.precision
        for step in PRECISION_STEPS:
            if self.target.has_step(step):
                return step
        return self.arithmetic

    @property
    def summary(self) -> str:
        """Name the provider, with any remote machine and any precision but float32."""
        text = self.target.provider
        if self.environment.ssh:
            text += f"@{self.environment.name}"
        if precision := self._precision:
            text += f" {precision}"
        if self.unsigned:
            text += ", unsigned"
        return text

    @property
    def description(self) -> str:
        """Name the target, and the form in which its model really runs."""
        text = str(self.target)
        if self.halved:
            text += " in fp16"
        if self.unsigned:
            text += " with unsigned weights"
        if self.attention_on_cpu:
            text += " (attention on CPU)"
        return text

    @cached_property
    def hardware(self) -> Hardware:
        return self.environment.host.hardware()

    @property
    def files(self) -> list[Path]:
        """Return the files that are loaded: the artifact, or a build or a copy of it."""
        return [Path(file) for file in (self.spec.model, *self.spec.data_files)]

    @property
    def pieces(self) -> list["Plan"]:
        """Return a plan for each graph that is loaded: those of the parts, or else this one."""
        return [self]

    def with_each_piece(self, change: Callable[["Plan"], "Plan"]) -> "Plan":
        return change(self)

    @property
    def uncached_options(self) -> dict[str, str]:
        """Return the provider's options, without those that say where engines are kept."""
        options = self.spec.options
        return {name: value for name, value in options.items() if "cache" not in name.lower()}

    @property
    def is_on_nvidia(self) -> bool:
        device = self.spec.options.get("device", "")
        return self.provider.vendor == "NVIDIA" or device.startswith("cuda")

    @property
    def _tf32_switch(self) -> str | None:
        """Return the value of the environment variable that turns TF32 on or off, if it is set."""
        if not self.is_on_nvidia:
            return None
        variables = {**self.environment.process_variables(), **self.spec.variables}
        return variables.get(TF32_SWITCH)

    @property
    def _hardware_has_tf32(self) -> bool:
        # CUDA and NVML number cards differently, so the newest card speaks for all.
        newest = max(compute_capabilities(self.hardware.gpus), default=FIRST_WITH_TF32)
        return newest >= FIRST_WITH_TF32

    @property
    def arithmetic(self) -> str | None:
        """Return "tf32" or "fp16" if float32 is computed in that although nobody asked for it."""
        if self.target.precision or self.target.has_step(*PRECISION_STEPS):
            return None
        if self.halved:
            return "fp16"
        if self.provider.arithmetic is None or self._tf32_switch == "0":
            return None
        arithmetic = self.provider.arithmetic(self.spec.options)
        if arithmetic == "tf32" and not self._hardware_has_tf32:
            return None
        return arithmetic

    @property
    def builds_for_each_shape(self) -> bool:
        """Return whether the first run of a shape may build or tune kernels, which is slow."""
        options = self.spec.options
        if "compile" in options:
            return True
        return self.provider.builds_for_each_shape and options.get("device_type") != "CPU"

    def first_run_timeout(self, timeout: float | None) -> float | None:
        """Return the timeout for the first run of a shape, with time to build if it is needed."""
        if timeout and self.builds_for_each_shape:
            return max(timeout, _BUILD_SECONDS)
        return timeout

    def with_spec(self, **changes: Any) -> "Plan":
        return replace(self, spec=replace(self.spec, **changes))

    def with_files(self, files: Sequence[Path], **changes: Any) -> "Plan":
        model, *data_files = [str(file) for file in files]
        return self.with_spec(model=model, data_files=data_files, **changes)

    def spec_for(self, files: Sequence[Path]) -> SessionSpec:
        """Return how to load another model in the same way, without what suits only this one."""
        profile_names = [name for key in PROFILES for name in self.provider.keys.get(key, ())]
        options = self.uncached_options
        for name in (*profile_names, *_OPTIONS_THAT_NAME_INPUTS):
            options.pop(name, None)
        return self.with_files(files, options=options, decoder=None, half_ports=[]).spec

    def with_shape_range(self, project: Project, max_rows: int, job: Job) -> "Plan":
        """Return a plan with one engine for all the shapes that a server expects.

        The plan is unchanged if its provider has no profiles, or if the user has set them.
        """
        option_names = [name for key in PROFILES for name in self.provider.keys.get(key, ())]
        has_profiles = any(name in self.spec.options for name in option_names)
        if not option_names or has_profiles or self.spec.captures_graph:
            return self
        if any(piece.spec.decoder for piece in self.pieces):
            return self
        shapes = served_shapes(project, self.model.inputs, max_rows)
        if shapes is None or not all(_fits_in_profile(name) for name in shapes.maximum):
            return self
        profile_texts = [_profile_text(profile) for profile in shapes]
        profiles = dict(zip(PROFILES, profile_texts, strict=True))
        options = with_engine(project, self, job, profiles).spec.options
        shape_range = {
            name: [list(shapes.minimum[name]), list(shapes.maximum[name])]
            for name in shapes.maximum
        }
        return self.with_spec(options=options, shape_range=shape_range, range_options=option_names)

    def content_key(self, job: Job) -> str:
        """Return a key that changes with anything that could make a compiled model stale."""
        spec = self.spec
        parts: list[object] = [
            content_hash(self.artifact),
            spec.provider,
            self.uncached_options,
            {name: value for name, value in spec.entries.items() if "spinning" not in name},
            [spec.optimize, spec.libraries, spec.device],
            probe_environment(self.environment, job).installation.packages,
            [self.hardware.cpu.model, self.hardware.cpu.features],
            [(gpu.name, gpu.driver) for gpu in self.hardware.gpus],
        ]
        if self._tf32_switch:  # An engine must run as it was built.
            parts.append(self._tf32_switch)
        return cache_key(*parts)


# The settings of compiled engines


def _fits_in_profile(input_name: str) -> bool:
    """Return False for a name such as "input:0", which a profile has no way to write."""
    return not any(separator in input_name for separator in _PROFILE_SEPARATORS)


def _profile_text(shapes: Mapping[str, Sequence[int]]) -> str | None:
    """Write shapes as TensorRT reads them, such as "ids:1x128,mask:1x128"."""
    entries = []
    for name, shape in shapes.items():
        sizes = "x".join(str(size) for size in shape)
        entries.append(f"{name}:{sizes}")
    return ",".join(entries) or None


def engine_settings(project: Project) -> dict[str, object]:
    section = project.config.runtime.tensorrt
    settings: dict[str, object] = {
        "workspace": parse_size(section.workspace) if section.workspace else None,
        "dla_core": section.dla_core,
    }
    for profile in PROFILES:
        settings[profile] = _profile_text(getattr(section, profile))
    return settings


def _engine_folder(plan: Plan, building: bool, job: Job) -> str | None:
    """Return where the provider keeps what it compiles, if that is to be kept."""
    # Compiling for the processor is quick, so it is worth the disk only after `build`.
    may_create = building or plan.spec.options.get("device_type") != "CPU"
    host = plan.environment.host
    if not may_create and not host.engine_folder("", make=False):
        return None  # No engine is kept at all, so the model need not be hashed.
    return host.engine_folder(plan.content_key(job), may_create)


def _translated(plan: Plan, settings: Mapping[str, object]) -> Plan:
    """Return the plan with its target and these engine settings in the provider's own options."""
    spec = session_spec(plan.target, plan.environment, plan.artifact, settings)
    input_names = [port.name for port in plan.model.inputs]
    output_names = [port.name for port in plan.model.outputs]
    spec = spec.with_names(plan.artifact[0].name, input_names, output_names)
    spec = replace(spec, decoder=plan.spec.decoder, half_ports=plan.spec.half_ports)
    return replace(plan, spec=spec)


def with_engine(
    project: Project,
    plan: Plan,
    job: Job,
    changes: Mapping[str, object] | None = None,
    building: bool = False,
) -> Plan:
    """Return the plan with the project's engine settings, and the cache folder for them."""
    settings = {**engine_settings(project), **(changes or {})}
    plan = _translated(plan, settings)
    if not project.config.runtime.cache or "cache" not in plan.provider.keys:
        return plan
    folder = _engine_folder(plan, building, job)
    if not folder:
        return plan
    return _translated(plan, {**settings, "cache": folder})
