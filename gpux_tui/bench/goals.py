"""What a race can compare, and the words for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import UNKNOWN, format_count, format_ms, format_size
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import Target


def _format_runs_a_second(cost_ms: float | None) -> str:
    return f"{format_count(1000 / cost_ms)}/s" if cost_ms else UNKNOWN


def _format_bytes(cost: float | None) -> str:
    return format_size(None if cost is None else int(cost))


@dataclass(frozen=True)
class Goal:
    """A cost of which less is better. `RaceRow.cost` gives a row's."""

    name: str
    format: Callable[[float | None], str]
    is_a_saving: bool = False  # Its cost is not the time that passes.
    better: str = "faster"
    worse: str = "slower"
    best: str = "the fastest"
    column: str | None = None  # This column has the cost, and is shown on any screen.
    settings: tuple[Mapping[str, Any], ...] = ()  # These settings often lower the cost.

    @property
    def ratio(self) -> str:
        """Name the baseline's cost divided by a row's."""
        return "saving" if self.is_a_saving else "speed-up"

    @property
    def speed(self) -> str:
        """Name the goal by which speed is compared in a race for this one."""
        return "latency" if self.is_a_saving else self.name

    def variations_of(self, target: Target) -> list[Target]:
        """Return the target with each of the settings that can matter to it."""
        provider = PROVIDERS.get(target.provider)
        # Such a provider has its own memory and threads, of which only the number can be set.
        runs_itself = provider is not None and (provider.compiles or not provider.runs_onnx)
        variations = []
        for settings in self.settings:
            has_nothing_to_spin = "spin" in settings and target.threads == 1
            if "threads" in settings or not (runs_itself or has_nothing_to_spin):
                variations.append(replace(target, **settings))
        return variations

    def word_for(self, verdict: str) -> str:
        return {"faster": self.better, "slower": self.worse}.get(verdict, verdict)


LATENCY = Goal("latency", format_ms)
THROUGHPUT = Goal("throughput", _format_runs_a_second)
CPU = Goal(
    "cpu",
    format_ms,
    is_a_saving=True,
    better="less CPU",
    worse="more CPU",
    best="the lightest on the processor",
    column="CPU time",
    settings=({"threads": 1}, {"spin": False}),
)
MEMORY = Goal(
    "memory",
    _format_bytes,
    is_a_saving=True,
    better="less memory",
    worse="more memory",
    best="the lightest on memory",
    column="memory",
    settings=({"arena": False}, {"threads": 1}),
)
GOALS = {goal.name: goal for goal in (LATENCY, THROUGHPUT, CPU, MEMORY)}


def goal_or_latency(name: str | None) -> Goal:
    """Latency stands in for a goal that no race compares, such as size, or that is missing."""
    return GOALS.get(name or "", LATENCY)


def goal_named(name: str) -> Goal:
    if name not in GOALS:
        raise GpuxError(f'Unknown goal "{name}".', "Choose latency, throughput, cpu or memory.")
    return GOALS[name]
