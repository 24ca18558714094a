"""Which of the model's own nodes each kernel of a profile stands for.

ONNX Runtime gives no such map. A kernel that kept its node's name and operator is certain; any
other is matched through tensor names in the optimized graph, and is marked as a guess.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpux_tui.base.text import plural
from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.graph import Graph, Node
from gpux_tui.workers.session import Placed

_ADDED_BY_RUNTIME = ("Reorder", "Memcpy")
_LAYOUT_SUFFIX = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")


@dataclass
class Kernel:
    name: str
    op: str
    provider: str
    time_ms: float = 0.0  # for one run, without the kernels of its bodies
    members: list[Node] = field(default_factory=list)
    guess: bool = False
    partition: bool = False
    placed_nodes: int = 0  # in a partition; more than its members if ONNX Runtime made some

    @property
    def label(self) -> str:
        """The model's own name for it where there is one. A question mark marks a guess."""
        if self.partition:
            size = f" of {plural(self.placed_nodes, 'node')}" if self.placed_nodes else ""
            return f"a partition{size}"
        more = f" +{len(self.members) - 1} fused" if len(self.members) > 1 else ""
        return f"{self.owner.label}{more}{'?' * self.guess}" if self.owner else self.name

    @property
    def owner(self) -> Node | None:
        """The member that is charged with the time. A partition's cannot be told apart."""
        if self.partition or not self.members:
            return None
        return next((node for node in self.members if node.op_type in COUNTERS), self.members[0])


def _by_profile_name(graph: Graph) -> dict[str, Node]:
    """ONNX Runtime numbers unnamed nodes after it has turned Constants into weights."""
    names: dict[str, Node] = {}
    inner: dict[str, Node] = {}
    for index, node in enumerate(node for node in graph.nodes if node.op_type != "Constant"):
        names[node.name or f"{node.op_type}_{index}"] = node
        for body in node.bodies.values():
            inner |= _by_profile_name(body)
    return inner | names


def _computed_from_data(graph: Graph) -> set[Node]:
    """The nodes that constant folding cannot have removed."""
    live: set[Node] = set()
    for node in graph.walk():
        computed = (value for value in node.inputs if value and not value.tensor)
        if any(value.producer is None or value.producer in live for value in computed):
            live.add(node)
    return live


def _anchor(
    kernel: Kernel,
    named: Mapping[str, Node],
    made: Mapping[str, Node],
    optimized: Mapping[str, Node],
) -> Node | None:
    """The last of the original nodes that a kernel computes."""
    twin = optimized.get(kernel.name)
    for value in twin.outputs if twin else ():
        if value.name in made:
            return made[value.name]
    stem = _LAYOUT_SUFFIX.sub("", kernel.name)
    return (
        named.get(kernel.name)
        or made.get(stem)
        or named.get(stem.removeprefix("fused ").rpartition("/")[0])
    )


def _attribute_partitions(
    compiled: Sequence[Kernel], placed: Sequence[Placed], named: Mapping[str, Node]
) -> None:
    """Partitions are taken to run in the order in which they are listed."""
    parts: dict[int, list[str]] = {}
    for each in placed:
        parts.setdefault(each.partition, []).append(each.name)
    for kernel in compiled:
        kernel.partition = True
    for kernel, names in zip(compiled, parts.values(), strict=False):
        kernel.members = [named[name] for name in names if name in named]
        kernel.placed_nodes, kernel.guess = len(names), len(compiled) > 1


def _absorb_producers(kernel: Kernel, unclaimed: set[Node]) -> None:
    """A node that feeds a changed kernel and has none of its own was fused into it."""
    for node in kernel.members:  # it grows as it is walked
        fused = [producer for producer in node.producers if producer in unclaimed]
        kernel.members += fused
        unclaimed.difference_update(fused)


def attribute(
    kernels: Sequence[Kernel],
    graph: Graph,
    optimized: Graph | None,
    placement: Sequence[Placed],
    compiler: str | None,
) -> None:
    """`compiler` is the provider that runs whole partitions, if the target's does."""
    named = _by_profile_name(graph)
    made = {value.name: node for node in graph.walk() for value in node.outputs}
    twins = _by_profile_name(optimized) if optimized else {}
    computing = [kernel for kernel in kernels if not kernel.op.startswith(_ADDED_BY_RUNTIME)]
    compiled = [kernel for kernel in computing if kernel.provider == compiler]
    plain = [kernel for kernel in computing if kernel.provider != compiler]
    _attribute_partitions(compiled, [p for p in placement if p.provider == compiler], named)

    claimed = {node for kernel in compiled for node in kernel.members}
    for kernel in plain:
        namesake = named.get(kernel.name)
        same = namesake if namesake and namesake.op_type == kernel.op else None
        found = dict.fromkeys([same, _anchor(kernel, named, made, twins)])
        kernel.members = [node for node in found if node and node not in claimed]
        kernel.guess = bool(kernel.members) and kernel.members != [same]
        claimed.update(kernel.members)
    unclaimed = _computed_from_data(graph) - claimed
    for kernel in plain:
        if kernel.guess:
            _absorb_producers(kernel, unclaimed)
