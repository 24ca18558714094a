"""A target bound to a host: everything that must be settled before it is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import cache_key, content_hash
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import parse_size
from gpux_tui.config.values import PROFILES
from gpux_tui.engine.machine.gpus import compute_capabilities
from gpux_tui.engine.machine.hardware import Hardware, Processor, read_processor
from gpux_tui.engine.spec import Decoder, SessionSpec
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.guard import ModelGuard
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import find_decoder, read_decoder
from gpux_tui.model.signature.half_cache import halved_cache_ports
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.dialects import FIRST_WITH_TF32, TF32_SWITCH
from gpux_tui.providers.machine import choose_environment, probe_named
from gpux_tui.providers.probe import ProviderState, probe_environment
from gpux_tui.providers.targets import AUTO, PRECISION_STEPS, Target
from gpux_tui.providers.translation import halves_blocks, session_spec, variant_of
from gpux_tui.session.attention import needs_half, refuse_ignored_attention
from gpux_tui.session.resolve import Resolved, resolve
from gpux_tui.session.saturation import safe_on
from gpux_tui.session.shape_ranges import served_shapes
from gpux_tui.variants.recipes import Ranking
from gpux_tui.variants.store import Variant, half_variant
from gpux_tui.workers.environments import Environment
from gpux_tui.workers.session import Channel, Session

_BUILD_SECONDS = 1800


@dataclass(frozen=True)
class Plan(Resolved):
    """Its artifact is the variant, where the target has one."""

    environment: Environment
    state: ProviderState
    spec: SessionSpec
    unsigned: bool = False  # whether its signed 8-bit weights, which saturate here, were replaced
    halved: bool = False  # whether it became float16 for the sake of the provider's attention
    attention_on_cpu: bool = False  # which a Runner learns in the first run

    def load(self, job: Job, channel: Channel | None = None) -> Session:
        job.say(f"Loading on {self.target}")
        return Session(self.environment, self.spec, job, channel=channel)

    def require_decoder(self) -> Decoder:
        """Raises if this target cannot generate."""
        if self.spec.captures_graph or self.target.has_step("fixed"):
            cause = "In text generation, the shapes change with each token."
            raise GpuxError(cause, 'Leave out cuda_graph and the "fixed" variant.')
        return self.spec.decoder or read_decoder(self.model)

    @property
    def summary(self) -> str:
        """The provider, with its machine and any precision but float32."""
        steps = (step for step in PRECISION_STEPS if self.target.has_step(step))
        precision = self.target.precision or next(steps, None) or self.arithmetic
        place = f"@{self.environment.name}" if self.environment.ssh else ""
        summary = f"{self.target.provider}{place} {precision or ''}".strip()
        return f"{summary}, unsigned" if self.unsigned else summary

    @property
    def description(self) -> str:
        """The target, and the form in which its model really runs."""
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
        """What is loaded: the artifact, or a build or a copy of it."""
        return [Path(file) for file in (self.spec.model, *self.spec.data_files)]

    @property
    def uncached_options(self) -> dict[str, str]:
        """The provider's options, without those that say where compiled engines are kept."""
        options = self.spec.options
        return {name: value for name, value in options.items() if "cache" not in name.lower()}

    @property
    def is_on_nvidia(self) -> bool:
        device = self.spec.options.get("device", "")
        return self.provider.vendor == "NVIDIA" or device.startswith("cuda")

    @property
    def _tf32_switch(self) -> str | None:
        variables = {**self.environment.process_variables(), **self.spec.variables}
        return variables.get(TF32_SWITCH) if self.is_on_nvidia else None

    @property
    def arithmetic(self) -> str | None:
        """What float32 is computed in, "tf32" or "fp16", where nobody asked for a precision."""
        asked = self.target.precision or self.target.has_step(*PRECISION_STEPS)
        if self.halved and not asked:
            return "fp16"
        if asked or self.provider.arithmetic is None or self._tf32_switch == "0":
            return None
        found = self.provider.arithmetic(self.spec.options)
        # CUDA and NVML number cards differently, so the newest card speaks for all.
        newest = max(compute_capabilities(self.hardware.gpus), default=FIRST_WITH_TF32)
        return None if found == "tf32" and newest < FIRST_WITH_TF32 else found

    @property
    def builds_for_each_shape(self) -> bool:
        """Whether the first run of a shape may build or tune kernels, and so take minutes."""
        options = self.spec.options
        builds = self.provider.builds_for_each_shape and options.get("device_type") != "CPU"
        return builds or "compile" in options

    def with_spec(self, **changes: Any) -> "Plan":
        return replace(self, spec=replace(self.spec, **changes))

    def with_files(self, files: Sequence[Path], **changes: Any) -> "Plan":
        return self.with_spec(model=str(files[0]), data_files=list(map(str, files[1:])), **changes)

    def with_shape_range(self, project: Project, most_rows: int, job: Job) -> "Plan":
        """With one engine for the shapes that a server expects, unless profiles are written."""
        names = [option for key in PROFILES for option in self.provider.keys.get(key, ())]
        is_settled = self.spec.captures_graph or self.spec.options.keys() & names
        if not names or is_settled or self.spec.decoder:
            return self
        shapes = served_shapes(project, self.model.inputs, most_rows)
        # A profile has no way to write a name such as "input:0".
        if shapes is None or any(mark in name for name in shapes.most for mark in ":,"):
            return self
        profiles = dict(zip(PROFILES, map(_written_profile, shapes), strict=True))
        options = with_engine(project, self, job, profiles).spec.options
        ends = {name: [list(shapes.least[name]), list(most)] for name, most in shapes.most.items()}
        return self.with_spec(options=options, shape_range=ends, range_options=names)

    def first_run_timeout(self, timeout: float | None) -> float | None:
        return timeout and max(timeout, _BUILD_SECONDS) if self.builds_for_each_shape else timeout

    def content_key(self, job: Job) -> str:
        """Changes with anything that could make a stored, compiled form of the model stale."""
        spec = self.spec
        return cache_key(
            content_hash(self.artifact),
            spec.provider,
            self.uncached_options,
            {name: value for name, value in spec.entries.items() if "spinning" not in name},
            [spec.optimize, spec.libraries, spec.device],
            probe_environment(self.environment, job).installation.packages,
            [self.hardware.cpu.model, self.hardware.cpu.features],
            [(gpu.name, gpu.driver) for gpu in self.hardware.gpus],
            *filter(None, [self._tf32_switch]),  # an engine must run as it was built
        )


def _written_profile(shapes: Mapping[str, Sequence[int]]) -> str | None:
    written = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())
    return ",".join(written) or None


def engine_settings(project: Project) -> dict[str, object]:
    section = project.config.runtime.tensorrt
    return {
        "workspace": section.workspace and parse_size(section.workspace),
        "dla_core": section.dla_core,
        **{profile: _written_profile(getattr(section, profile)) for profile in PROFILES},
    }


def _engine_folder(plan: Plan, building: bool, job: Job) -> str | None:
    """Where the provider keeps what it compiles, if that is to be kept."""
    # Compiling for the processor is quick, so it is worth the disk only after `build`.
    keeps = building or plan.spec.options.get("device_type") != "CPU"
    host = plan.environment.host
    if not keeps and not host.engine_folder("", make=False):
        return None  # without hashing the model
    return host.engine_folder(plan.content_key(job), keeps)


def with_engine(
    project: Project,
    plan: Plan,
    job: Job,
    changes: Mapping[str, object] | None = None,
    building: bool = False,
) -> Plan:
    """With the project's engine settings, and the cache folder that belongs to them."""

    def told(settings: Mapping[str, object]) -> Plan:
        spec = session_spec(plan.target, plan.environment, plan.artifact, settings)
        ports = ([port.name for port in side] for side in (plan.model.inputs, plan.model.outputs))
        spec = spec.standing_in(plan.artifact[0].name, *ports)
        kept = replace(spec, decoder=plan.spec.decoder, half_ports=plan.spec.half_ports)
        return replace(plan, spec=kept)

    engine = {**engine_settings(project), **(changes or {})}
    plan = told(engine)
    can_cache = project.config.runtime.cache and "cache" in plan.provider.keys
    folder = _engine_folder(plan, building, job) if can_cache else None
    return told({**engine, "cache": folder}) if folder else plan


def _decoder(project: Project, target: Target, model: Model) -> Decoder | None:
    decoder = find_decoder(model) if project.task_entry.generates else None
    # A provider that compiles the graph has its own attention, which writes a new cache.
    copies = PROVIDERS[target.provider].compiles
    return replace(decoder, in_place=False) if decoder and copies else decoder


def finished_model(
    project: Project,
    resolved: Resolved,
    cpu: Processor,
    job: Job,
    dims: Mapping[str, int] | None = None,
) -> Model:
    """The target's variant, made for this processor, or else its model as it is."""
    if not variant_of(resolved.target):
        return resolved.model
    variant = Variant(project, resolved.model, resolved.target, project.dims(dims), cpu)
    model = variant.model(job)
    return half_variant(model, job) if halves_blocks(resolved.target) else model


def bind(
    project: Project, resolved: Resolved, job: Job, dims: Mapping[str, int] | None = None
) -> Plan:
    """Choose the environment, make the variant, and translate the target for that host."""
    target = resolved.target
    environment, state = choose_environment(target, job)
    refuse_ignored_attention(resolved.model, target)
    finished = resolved.model
    if variant_of(target):
        finished = finished_model(project, resolved, environment.host.hardware().cpu, job, dims)
    halved = needs_half(finished, target)
    if halved:
        finished = half_variant(finished, job)
    model = safe_on(state, finished, target, job)
    artifact = resolved.artifact if model is resolved.model else model.files
    spec = SessionSpec(
        str(artifact[0]),
        decoder=_decoder(project, target, model),
        half_ports=halved_cache_ports(model, project.model),
    )
    unsigned = model is not finished
    plan = Plan(target, artifact, model, environment, state, spec, unsigned=unsigned, halved=halved)
    return with_engine(project, plan, job)


def make_plan(
    project: Project,
    target: Target,
    job: Job,
    dims: Mapping[str, int] | None = None,
    guard: ModelGuard | None = None,
) -> Plan:
    """`guard` takes the target's own files, before anything is made from them."""
    resolved = resolve(project, settled(target, job), job)
    if guard:
        guard.add(resolved.artifact)
    return bind(project, resolved, job, dims)


def rank_layers(
    project: Project, target: Target, inputs: list[Feeds], dims: Mapping[str, int], job: Job
) -> Ranking:
    """By the damage that the target's variant does to each. This is measured here, on CPU."""
    model = resolve(project, target, job).model
    return Variant(project, model, target, project.dims(dims), read_processor()).rank(inputs, job)


def settled(target: Target, job: Job) -> Target:
    return alternatives(target, job)[0] if target.provider == AUTO else target


def alternatives(target: Target, job: Job) -> list[Target]:
    """What `auto` tries, in order."""
    order = probe_named(target.env, job).auto_order(target.env)
    if not order:
        where = f" in the environment {target.env}" if target.env else ""
        raise GpuxError(f"No provider is ready{where}.", "See why with: gpux providers")
    return [replace(target, provider=state.name) for state in order]
