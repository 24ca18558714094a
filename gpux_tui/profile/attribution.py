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
from gpux_tui.workers.session import PlacedNode

_ADDED_BY_RUNTIME = ("Reorder", "Memcpy")
# ONNX Runtime names a kernel for its blocked layout after the original's output, plus this.
_LAYOUT_SUFFIX = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")


@dataclass
class Kernel:
    """One step that a provider runs. Its fields are the keys of a node in a profile's JSON."""

    name: str
    op: str
    provider: str
    time_ms: float = 0.0  # This is the time of one run, without the kernels of its bodies.
    members: list[Node] = field(default_factory=list)  # It computes these nodes of the model.
    guess: bool = False  # It is true if the members are uncertain.
    partition: bool = False  # It is true for a compiled part of the graph.
    # A partition has this many nodes: more than its members, if ONNX Runtime made some.
    placed_nodes: int = 0
    # These are set if the limit was found. The bound is compute, memory or overhead.
    bound: str | None = None
    macs: int | None = None
    moved_bytes: int | None = None

    @property
    def label(self) -> str:
        """Return the model's own name for the kernel, if any, with a question mark for a guess."""
        if self.partition and self.placed_nodes:
            return f"a partition of {plural(self.placed_nodes, 'node')}"
        if self.partition:
            return "a partition"
        if self.owner is None:
            return self.name
        label = self.owner.label
        if len(self.members) > 1:
            label += f" +{len(self.members) - 1} fused"
        if self.guess:
            label += "?"
        return label

    @property
    def owner(self) -> Node | None:
        """Return the member that is charged with the time: the first that multiplies, if any.

        A partition has none, since the times of its members cannot be told apart.
        """
        if self.partition or not self.members:
            return None
        for node in self.members:
            if node.op_type in COUNTERS:
                return node
        return self.members[0]


def nodes_by_profile_name(graph: Graph) -> dict[str, Node]:
    """Return the nodes by the names that a profile gives them. The outer graph's names win."""
    # ONNX Runtime numbers unnamed nodes after it has turned Constants into weights.
    nodes = [node for node in graph.nodes if node.op_type != "Constant"]
    outer: dict[str, Node] = {}
    inner: dict[str, Node] = {}
    for index, node in enumerate(nodes):
        outer[node.name or f"{node.op_type}_{index}"] = node
        for body in node.bodies.values():
            inner |= nodes_by_profile_name(body)
    return inner | outer


def _nodes_computed_from_data(graph: Graph) -> set[Node]:
    """Return the nodes that depend on an input, which constant folding cannot have removed."""
    nodes: set[Node] = set()
    for node in graph.walk():
        computed_inputs = [value for value in node.inputs if value and not value.tensor]
        if any(value.producer is None or value.producer in nodes for value in computed_inputs):
            nodes.add(node)
    return nodes


class _NodeFinder:
    """Finds the original node behind a kernel, from the names in both graphs."""

    def __init__(self, graph: Graph, optimized: Graph | None) -> None:
        self.by_name = nodes_by_profile_name(graph)
        self._by_output = {value.name: node for node in graph.walk() for value in node.outputs}
        self._optimized_by_name = nodes_by_profile_name(optimized) if optimized else {}

    def unchanged_node(self, kernel: Kernel) -> Node | None:
        """Return the node with the kernel's name and operator, if there is one."""
        node = self.by_name.get(kernel.name)
        if node is not None and node.op_type == kernel.op:
            return node
        return None

    def last_node(self, kernel: Kernel) -> Node | None:
        """Return the last of the original nodes that a kernel computes, if it can be found."""
        if optimized_node := self._optimized_by_name.get(kernel.name):
            for value in optimized_node.outputs:
                if value.name in self._by_output:
                    return self._by_output[value.name]
        if kernel.name in self.by_name:
            return self.by_name[kernel.name]
        stem = _LAYOUT_SUFFIX.sub("", kernel.name)
        if stem in self._by_output:
            return self._by_output[stem]
        # A fusion may add a last part to the name of a node that it replaces.
        node_name, _, _ = stem.removeprefix("fused ").rpartition("/")
        return self.by_name.get(node_name)


def _attribute_partitions(
    kernels: Sequence[Kernel], placement: Sequence[PlacedNode], nodes_by_name: Mapping[str, Node]
) -> None:
    """Give each compiled kernel the nodes of one partition, taking them to run in listed order."""
    names_by_partition: dict[int, list[str]] = {}
    for placed in placement:
        names_by_partition.setdefault(placed.partition, []).append(placed.name)
    for kernel in kernels:
        kernel.partition = True
    for kernel, names in zip(kernels, names_by_partition.values(), strict=False):
        kernel.members = [nodes_by_name[name] for name in names if name in nodes_by_name]
        kernel.placed_nodes = len(names)
        kernel.guess = len(kernels) > 1


def _claim_nodes(kernel: Kernel, finder: _NodeFinder, claimed: set[Node]) -> None:
    """Give a kernel the nodes that its names lead to, unless another kernel has them."""
    unchanged = finder.unchanged_node(kernel)
    # A node in a body may write under the name of its If's output, and has a kernel of its own.
    last = None if unchanged and unchanged.bodies else finder.last_node(kernel)
    kernel.members = []
    for node in (unchanged, last):
        if node is not None and node not in claimed:
            kernel.members.append(node)
            claimed.add(node)
    kernel.guess = any(node is not unchanged for node in kernel.members)


def _absorb_producers(kernel: Kernel, unclaimed: set[Node]) -> None:
    """Add the nodes that feed a changed kernel and have none of their own, as fused into it."""
    for node in kernel.members:  # The list grows as it is walked.
        fused = [producer for producer in node.producers if producer in unclaimed]
        kernel.members += fused
        unclaimed.difference_update(fused)


def attribute(
    kernels: Sequence[Kernel],
    graph: Graph,
    optimized: Graph | None,
    placement: Sequence[PlacedNode],
    compiler: str | None,
) -> None:
    """Fill in the nodes of the graph that each kernel computes.

    `compiler` is the target's provider if it runs whole partitions, and None otherwise.
    """
    finder = _NodeFinder(graph, optimized)
    model_kernels = [kernel for kernel in kernels if not kernel.op.startswith(_ADDED_BY_RUNTIME)]
    compiled = [kernel for kernel in model_kernels if kernel.provider == compiler]
    ordinary = [kernel for kernel in model_kernels if kernel.provider != compiler]

    compiled_placement = [placed for placed in placement if placed.provider == compiler]
    _attribute_partitions(compiled, compiled_placement, finder.by_name)
    claimed = {node for kernel in compiled for node in kernel.members}
    for kernel in ordinary:
        _claim_nodes(kernel, finder, claimed)
    unclaimed = _nodes_computed_from_data(graph) - claimed
    for kernel in ordinary:
        if kernel.guess:
            _absorb_producers(kernel, unclaimed)
