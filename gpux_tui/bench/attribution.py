"""Which of the model's own nodes each kernel of a profile stands for.

ONNX Runtime gives no such map. A kernel that kept its node's name and operator is certain; any
other is matched through tensor names in the optimized graph, and is marked as a guess.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.macs import COUNTERS
from gpux_tui.providers.client import Placed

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

    @property
    def label(self) -> str:
        """The model's own name for it where there is one. A question mark marks a guess."""
        if self.partition:
            return f"a partition of {len(self.members)} nodes"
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
    for index, node in enumerate(node for node in graph.nodes if node.op_type != "Constant"):
        names[node.name or f"{node.op_type}_{index}"] = node
        for body in node.bodies.values():
            names = _by_profile_name(body) | names
    return names


def _computed_from_data(graph: Graph) -> set[Node]:
    """The nodes that constant folding cannot have removed."""
    live: set[Node] = set()
    for node in graph.walk():
        if any(
            v and not v.tensor and (v.producer is None or v.producer in live) for v in node.inputs
        ):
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
    parts: dict[int, list[Node]] = {}
    for placed in placement:
        if placed.provider == compiler:
            parts.setdefault(placed.partition, []).extend(filter(None, [named.get(placed.name)]))
    compiled = [
        kernel
        for kernel in kernels
        if kernel.provider == compiler and not kernel.op.startswith(_ADDED_BY_RUNTIME)
    ]
    for kernel, members in zip(compiled, parts.values(), strict=False):
        kernel.members, kernel.guess = members, len(compiled) > 1
    for kernel in compiled:
        kernel.partition = True

    claimed = {node for kernel in compiled for node in kernel.members}
    plain = [k for k in kernels if not k.partition and not k.op.startswith(_ADDED_BY_RUNTIME)]
    for kernel in plain:
        same = named.get(kernel.name)
        found = [
            same if same and same.op_type == kernel.op else None,
            _anchor(kernel, named, made, twins),
        ]
        kernel.members = [node for node in dict.fromkeys(found) if node and node not in claimed]
        claimed.update(kernel.members)
    live = _computed_from_data(graph)
    for kernel in plain:
        unchanged = [(node.label, node.op_type) for node in kernel.members] == [
            (kernel.name, kernel.op)
        ]
        kernel.guess = bool(kernel.members) and not unchanged
        for node in kernel.members if kernel.guess else ():  # it grows as it is walked
            fused = [p for p in node.producers if p in live and p not in claimed]
            kernel.members += fused
            claimed.update(fused)
