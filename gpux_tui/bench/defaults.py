"""The targets of a race for which the user names none."""

from dataclasses import replace
from operator import attrgetter

from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import AUTO, CPU_TARGET, Target, parse_target

_form = attrgetter("variant", "precision", "model")


def runs_original(target: Target) -> bool:
    return target.precision in (None, "fp32") and not target.variant and not target.model


def lacks_own_target(project: Project, targets: list[Target]) -> bool:
    """Whether gpux.yml runs another form of the model than all of these, as after tuning."""
    own = project.target
    return not runs_original(own) and _form(own) not in map(_form, targets)


def _ready_here(target: Target, machine: Machine) -> Target | None:
    if target.provider == AUTO:
        order = machine.auto_order(target.env)
        return replace(target, provider=order[0].name) if order else None
    is_ready = machine.state_of(target.provider, target.env).status == "ready"
    return target if is_ready and PROVIDERS[target.provider].runs_onnx else None


def default_targets(project: Project, machine: Machine) -> list[str]:
    """The config's list, or else every ready provider. Then comes the one that gpux.yml runs.

    Without that one, a slower winner could be saved over a tuned config.
    """
    texts = list(project.config.benchmark.targets)
    if not texts:
        texts = [str(target) for target in machine.ready_targets() or [CPU_TARGET]]
    own = _ready_here(project.target, machine)
    if own and lacks_own_target(project, [parse_target(text) for text in texts]):
        texts.append(str(own))
    return texts
