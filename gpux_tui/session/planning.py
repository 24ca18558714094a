"""From a target to a plan: its environment, its variant and its provider's options."""

from collections.abc import Mapping
from dataclasses import replace

from gpux_tui.base.advice import Advice, Command
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Processor, read_processor
from gpux_tui.engine.spec import Decoder, SessionSpec
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.guard import ModelGuard
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import find_decoder, read_decoder_part
from gpux_tui.model.signature.half_cache import halved_cache_ports
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import choose_environment, probe_named
from gpux_tui.providers.targets import AUTO, Target
from gpux_tui.providers.translation import halves_blocks, variant_of
from gpux_tui.session.attention import needs_half, refuse_ignored_attention, refuse_spoiled_decoder
from gpux_tui.session.parts import PartsPlan
from gpux_tui.session.plans import Plan, with_engine
from gpux_tui.session.resolve import Resolved, resolve
from gpux_tui.session.saturation import safe_on
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.recipes import Ranking
from gpux_tui.variants.store import Variant, half_variant


def _run_as(decoder: Decoder | None, target: Target) -> Decoder | None:
    # A provider that compiles the graph has its own attention, which writes a new cache.
    if decoder and PROVIDERS[target.provider].compiles:
        return replace(decoder, in_place=False)
    return decoder


def finished_model(
    project: Project,
    resolved: Resolved,
    cpu: Processor,
    job: Job,
    dims: Mapping[str, int] | None = None,
) -> Model:
    """Return the variant of one graph, made for this processor, or else its model as it is."""
    if not variant_of(resolved.target):
        return resolved.model
    project = project.at_size(resolved.target.size)
    variant = Variant(
        project, resolved.model, resolved.target, project.dims(dims), cpu, resolved.part
    )
    model = variant.model(job)
    return half_variant(model, job) if halves_blocks(resolved.target) else model


def _bind_graph(
    project: Project, resolved: Resolved, job: Job, dims: Mapping[str, int] | None = None
) -> Plan:
    """Choose the environment, make the variant, and translate the target for that host."""
    target = resolved.target
    environment, state = choose_environment(target, job)
    refuse_ignored_attention(resolved.model, target)

    finished = resolved.model
    if variant_of(target):  # Only a variant needs to know the host's processor.
        finished = finished_model(project, resolved, environment.host.hardware().cpu, job, dims)
    halved = needs_half(finished, target)
    if halved:
        finished = half_variant(finished, job)
    model = safe_on(state, finished, target, job)
    unsigned = model is not finished

    artifact = resolved.artifact if model is resolved.model else model.files
    decoder = find_decoder(model) if project.task_entry.generates else None
    spec = SessionSpec(
        str(artifact[0]),
        decoder=_run_as(decoder, target),
        half_ports=halved_cache_ports(model, project.model),
    )
    plan = Plan(target, artifact, model, environment, state, spec, unsigned=unsigned, halved=halved)
    return with_engine(project, replace(plan, part=resolved.part), job)


def _bind_parts(
    project: Project, resolved: Resolved, job: Job, dims: Mapping[str, int] | None
) -> Plan:
    special = task_of(project).decoder_tokens()
    refuse_spoiled_decoder(resolved.model, resolved.target)
    parts = {name: _bind_graph(project, part, job, dims) for name, part in resolved.parts.items()}
    roles = read_decoder_part(parts["decoder"].model, parts["encoder"].model)
    parts["decoder"] = parts["decoder"].with_spec(decoder=_run_as(roles, resolved.target))
    return PartsPlan.of(resolved.target, parts, special)


def make_plan(
    project: Project,
    target: Target,
    job: Job,
    dims: Mapping[str, int] | None = None,
    guard: ModelGuard | None = None,
) -> Plan:
    """Resolve and bind a target. A guard is given its files before anything is made from them."""
    resolved = resolve(project, settled(target, job), job)
    if guard:
        guard.add(resolved.artifact)
    if resolved.parts:
        return _bind_parts(project, resolved, job, dims)
    return _bind_graph(project, resolved, job, dims)


def rank_layers(
    project: Project,
    target: Target,
    inputs: list[Feeds],
    dims: Mapping[str, int],
    job: Job,
    part: str | None = None,
) -> Ranking:
    """Rank the layers of the model or of a part by the error that its variant causes in each."""
    resolved = resolve(project, target, job)
    if part:
        resolved = resolved.parts[part]
    cpu = read_processor()
    variant = Variant(project, resolved.model, resolved.target, project.dims(dims), cpu, part)
    return variant.rank(inputs, job)


def settled(target: Target, job: Job) -> Target:
    """Return the target, with the first ready provider in place of `auto`."""
    return alternatives(target, job)[0] if target.provider == AUTO else target


def alternatives(target: Target, job: Job) -> list[Target]:
    """Return the targets that `auto` tries, in order."""
    ready = probe_named(target.env, job).auto_order(target.env)
    if not ready:
        where = f" in the environment {target.env}" if target.env else ""
        remedy = Advice("See why with: ", Command.LIST_PROVIDERS)
        raise GpuxError(f"No provider is ready{where}.", remedy)
    return [replace(target, provider=state.name) for state in ready]
