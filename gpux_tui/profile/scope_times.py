"""The time of each scope, from the kernels in it or from running it as a piece of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.graph import Graph
from gpux_tui.profile.attribution import Kernel, nodes_by_profile_name
from gpux_tui.profile.pieces import cut_into_pieces, time_pieces
from gpux_tui.profile.scoping import Scoping
from gpux_tui.session.plans import Plan
from gpux_tui.workers.session import Session

RUNTIME = "(runtime)"
WHOLE = "(whole model)"


@dataclass(frozen=True)
class ScopeTimes:
    """Every node is in one of these scopes, so their times can be added up."""

    method: Literal["kernels", "pieces", "whole"]
    times_ms: dict[str, float]  # They are in running order.
    whole_ms: float | None = None  # This is the whole model's time, beside that of its pieces.
    problem: str | None = None  # This says why the model could only be timed whole.

    @property
    def sum_ms(self) -> float:
        return sum(self.times_ms.values())

    def time_within(self, path: str) -> float:
        """Add up the scope with this path and those inside it."""
        prefix = f"{path}/"
        return sum(time for name, time in self.times_ms.items() if f"{name}/".startswith(prefix))

    def to_json(self) -> dict[str, Any]:
        return {
            "scopes": [{"name": name, "time_ms": time} for name, time in self.times_ms.items()],
            "scope_timing": {
                "method": self.method,
                "sum_ms": self.sum_ms,
                "whole_ms": self.whole_ms,
                "problem": self.problem,
            },
        }


def times_from_kernels(
    kernels: Sequence[Kernel], scoping: Scoping, graph: Graph, optimized: Graph | None
) -> ScopeTimes:
    """Add up kernels that are in running order. One with no node goes with its neighbours."""
    scopes = scoping.assign(graph)
    optimized_nodes = {}
    if optimized:
        scopes |= scoping.assign(optimized)
        optimized_nodes = nodes_by_profile_name(optimized)
    times: dict[str, float] = {}
    for kernel in kernels:
        node = kernel.owner or optimized_nodes.get(kernel.name)
        name = scopes[node] if node else RUNTIME
        times[name] = times.get(name, 0) + kernel.time_ms
    return ScopeTimes("kernels", times)


def times_from_pieces(
    plan: Plan,
    whole: Session,
    scoping: Scoping,
    feeds: Feeds,
    timeout: float,
    folder: Path,
    job: Job,
) -> ScopeTimes:
    """Time each scope as a model of its own. If that fails, the rest of the profile still holds."""
    whole_ms = 1000 * whole.run_seconds
    try:
        pieces = cut_into_pieces(plan.model, scoping.assign(plan.model.declared_graph))
        if len(pieces) == 1:
            has_bodies = any(node.bodies for node in pieces[0].nodes)
            problem = "The body of an If or a loop cannot be cut." if has_bodies else None
            return ScopeTimes("whole", {pieces[0].scope: whole_ms}, whole_ms, problem)
        timings = time_pieces(plan, whole, pieces, feeds, timeout, folder, job)
    except GpuxError as error:
        return ScopeTimes("whole", {WHOLE: whole_ms}, whole_ms, problem=error.cause)
    return ScopeTimes("pieces", timings.scope_ms, timings.whole_ms)
