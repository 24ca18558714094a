"""What a new probe of the machine changes about where a target runs."""

from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import AUTO, Target
from gpux_tui.workers.environments import DEFAULT


def _first_choice(machine: Machine, target: Target) -> ProviderState | None:
    """Return the provider and environment that a target is tried on first, if any is ready."""
    if target.provider == AUTO:
        order = machine.auto_order(target.env)
        return order[0] if order else None
    state = machine.state_of(target.provider, target.env)
    return state if state.status == "ready" else None


def _fingerprint(machine: Machine, env: str) -> str | None:
    for report in machine.reports:
        if report.env == env:
            return report.fingerprint
    return None


def describe_provider_change(target: Target, before: Machine, after: Machine) -> str | None:
    """Say why the target's model must be loaded again, or return None if it need not be."""
    if any(machine.is_unknown(target.provider, target.env) for machine in (before, after)):
        return None
    old = _first_choice(before, target)
    new = _first_choice(after, target)
    if new is None:
        return f"{target.provider} is no longer ready" if old else None
    if old and old.name == new.name and old.env == new.env:
        if new.env == DEFAULT or _fingerprint(before, new.env) == _fingerprint(after, new.env):
            return None
        return f"the environment {new.env} changed"
    where = "" if new.env in (DEFAULT, new.name) else f" in the environment {new.env}"
    if target.provider == AUTO:
        return f"auto now picks {new.name}{where}"
    return f"{new.name} is now ready{where}"
