"""Racing two targets with those between them, which gives each change its own time."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.results import RaceRow, Verdict
from gpux_tui.bench.statistics import compare_rows
from gpux_tui.causes.changes import Change, Route, changes_between
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import choose_environment
from gpux_tui.providers.targets import Target


@dataclass(frozen=True)
class Stage:
    """A target on the way, with its row in the race."""

    target: Target
    row: RaceRow


@dataclass(frozen=True)
class Step:
    """The difference between two stages. It has several changes if a target between them failed."""

    before: Stage
    after: Stage
    changes: Sequence[Change]
    before_ms: float
    after_ms: float  # This follows from the paired speed-up, in which drift cancels.
    verdict: Verdict | None

    @property
    def delta_ms(self) -> float:
        return self.after_ms - self.before_ms

    @property
    def is_real(self) -> bool:
        return self.verdict in ("faster", "slower")

    @property
    def name(self) -> str:
        return " with ".join(change.name for change in self.changes)


def _runs_in(provider: str, environment: str, job: Job) -> bool:
    try:
        choose_environment(Target(provider, environment), job)
    except GpuxError:
        return False
    return True


def _route(reference: Target, target: Target, environments: tuple[str, str], job: Job) -> Route:
    reference_env, target_env = environments
    if reference_env == target_env:
        return "same environment"
    # Another runtime does not depend on the version of ONNX Runtime beside it.
    if not all(PROVIDERS[each.provider].runs_onnx for each in (reference, target)):
        return "together"
    if _runs_in(reference.provider, target_env, job):
        return "environment first"
    if _runs_in(target.provider, reference_env, job):
        return "provider first"
    return "together"


def plan_changes(reference: Target, target: Target, job: Job) -> list[Change]:
    """Return the changes to race. Raise if either target's provider is ready nowhere."""
    reference_env, _ = choose_environment(reference, job)
    target_env, _ = choose_environment(target, job)
    environments = (reference_env.name, target_env.name)
    route = _route(reference, target, environments, job)
    return changes_between(reference, target, route, environments)


def step_between(before: Stage, after: Stage, changes: Sequence[Change], goal: str) -> Step:
    before_ms = before.row.cost(goal)
    after_ms = after.row.cost(goal)
    assert before_ms is not None
    assert after_ms is not None
    speedup = compare_rows(before.row, after.row, goal)
    if speedup is None:
        return Step(before, after, changes, before_ms, after_ms, None)
    return Step(before, after, changes, before_ms, before_ms / speedup.speedup, speedup.verdict)


def steps_of(stages: Sequence[Stage], changes: Sequence[Change], goal: str) -> list[Step]:
    """Return the steps between the stages that ran. The first stage is the reference."""
    steps = []
    before, *later = stages
    pending: list[Change] = []
    for change, after in zip(changes, later, strict=False):
        pending.append(change)
        if after.row.status == "ok":
            steps.append(step_between(before, after, pending, goal))
            before = after
            pending = []
    return steps
