"""The targets of a race for which the user names none."""

from dataclasses import replace

from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import AUTO, CPU_TARGET, Target, parse_target


def runs_original(target: Target) -> bool:
    if target.variant or target.model or target.size or target.part_settings:
        return False
    return target.precision in (None, "fp32")


def _run_same_model(first: Target, second: Target) -> bool:
    return (
        first.variant == second.variant
        and first.precision == second.precision
        and first.model == second.model
        and first.size == second.size
        and first.parts == second.parts
    )


def lacks_own_target(project: Project, targets: list[Target]) -> bool:
    """Return whether gpux.yml runs an altered model, as after tuning, that no target here runs."""
    if runs_original(project.target):
        return False
    return not any(_run_same_model(project.target, target) for target in targets)


def _on_ready_provider(target: Target, machine: Machine) -> Target | None:
    """Return the target with `auto` resolved, or None if no ready ONNX provider can run it."""
    if target.provider == AUTO:
        ready = machine.auto_order(target.env)
        return replace(target, provider=ready[0].name) if ready else None
    is_ready = machine.state_of(target.provider, target.env).status == "ready"
    return target if is_ready and PROVIDERS[target.provider].runs_onnx else None


def default_targets(project: Project, machine: Machine) -> list[str]:
    """Return the config's list, or else every ready provider, and then what gpux.yml runs.

    Without that last target, a slower winner could be saved over a tuned config.
    """
    texts = list(project.config.benchmark.targets)
    if not texts:
        ready = machine.ready_targets() or [CPU_TARGET]
        texts = [str(target) for target in ready]
    own_target = _on_ready_provider(project.target, machine)
    if own_target and lacks_own_target(project, [parse_target(text) for text in texts]):
        texts.append(str(own_target))
    return texts
