"""Adding up the work of one run: from the kernels that ran, or from a graph that was compiled."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod

from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.graph import Graph, Node, Value, input_at
from gpux_tui.model.types import byte_size
from gpux_tui.profile.calls import match_inputs, types_read, types_written
from gpux_tui.profile.dataflow import foldable_nodes, running_order
from gpux_tui.profile.events import KernelKey, ProfilerEvent, kernel_key
from gpux_tui.profile.limit.work import VIEWS, Work, bytes_read, node_work

_BLOCKED_DOMAIN = "com.microsoft.nchwc"


def _viewed(value: Value) -> Value:
    """Return the value whose memory this one shares."""
    while value.producer and value.producer.op_type in VIEWS and value.producer.inputs[0]:
        value = value.producer.inputs[0]
    return value


@dataclass
class RunWork:
    """The work of a run, with the memory traffic that remains however well its nodes are fused."""

    graph: Graph
    total: Work = field(default_factory=Work)
    # The weights and inputs are each read once, as far as any one node reads them.
    reads: dict[Value, int] = field(default_factory=dict)

    def note_read(self, value: Value, size_bytes: int) -> None:
        self.reads[value] = max(size_bytes, self.reads.get(value, 0))

    def needed_bytes(self, halves_weights: bool) -> int:
        """Add up the weights, inputs and outputs. A provider may keep float32 weights in half."""
        total = 0
        for value, size_bytes in self.reads.items():
            is_halved = halves_weights and value.dtype == "float32"
            if is_halved and value not in self.graph.inputs:
                total += size_bytes // 2
            else:
                total += size_bytes
        outputs = {_viewed(value) for value in self.graph.outputs}
        return total + sum(value.type.size_bytes or 0 for value in outputs if value.producer)


# From the profiler's events, which have the real shapes, branches and passes of loops


def work_from_event(call: ProfilerEvent) -> Work:
    """Count what a call with no known node writes, and reads of as many elements."""
    written = types_written(call)
    work = Work(elements=sum(prod(each.sizes) for each in written if each.sizes is not None))
    work.moved_bytes = sum(each.size_bytes or 0 for each in written)
    for each in types_read(call):
        if each.sizes is not None:
            work.moved_bytes += byte_size(each.dtype, min(prod(each.sizes), work.elements)) or 0
    if call["args"]["op_name"] in COUNTERS:
        work.left_out = 1
    return work


def _set_types(node: Node, call: ProfilerEvent) -> bool:
    """Give a node's tensors their types in a call, unless that is the call of another node."""
    types = match_inputs(node, call)
    if types is None:
        return False
    types.update(zip(node.outputs, types_written(call), strict=False))
    for value, value_type in types.items():
        value.type = value_type
    return True


def _unpadded_work(node: Node, original: Node | None) -> Work:
    """Count a call without the channels of zeros that ONNX Runtime's blocked layout adds."""
    work = node_work(node)
    if node.domain != _BLOCKED_DOMAIN or original is None or original.op_type != node.op_type:
        return work
    padded = input_at(node, 1)
    weight = input_at(original, 1)
    if padded and padded.tensor and weight and weight.tensor:
        for kind, macs in work.macs.items():
            work.macs[kind] = min(macs * weight.tensor.size // padded.tensor.size, macs)
    return work


def count_calls(
    optimized: Graph, calls: Iterable[ProfilerEvent], originals: Mapping[KernelKey, Node]
) -> tuple[RunWork, dict[KernelKey, Work]]:
    """Count the calls of one run, in all and by kernel. This sets the types in the graph."""
    run = RunWork(optimized)
    nodes = {node.name: node for node in optimized.walk()}
    inputs = set(optimized.inputs)
    by_kernel: dict[KernelKey, Work] = defaultdict(Work)
    for call in calls:
        key = kernel_key(call)
        node = nodes.get(key.name)
        if node is None or node.op_type != key.op or not _set_types(node, call):
            by_kernel[key].add(work_from_event(call))
            continue
        by_kernel[key].add(_unpadded_work(node, originals.get(key)))
        for value, size_bytes in bytes_read(node).items():
            source = _viewed(value)
            if source.tensor or source in inputs:
                run.note_read(source, size_bytes)
    for work in by_kernel.values():
        work.left_out = min(work.left_out, 1)  # A kernel in a loop is still one node.
        run.total.add(work)
    return run, dict(by_kernel)


# From a graph with inferred shapes


def _is_true(value: Value) -> bool:
    return value.tensor is not None and bool(value.tensor.numpy().all())


def _loop_passes(loop: Node) -> int | None:
    count = input_at(loop, 0)
    if count is None or count.tensor is None:
        return None
    if condition := input_at(loop, 1):
        body = loop.bodies["body"]
        next_condition = _viewed(body.outputs[0])
        never_stops = next_condition is body.inputs[1] or _is_true(next_condition)
        if not (_is_true(condition) and never_stops):
            return None
    return max(int(count.tensor.numpy().item()), 0)


def _passes(node: Node) -> int | None:
    """Return how often a node runs its body, or None if that depends on the data."""
    if node.op_type == "Loop":
        return _loop_passes(node)
    scanned = node.inputs[-1].type.sizes if node.op_type == "Scan" and node.inputs[-1] else None
    if not scanned:
        return None
    return int(scanned[node.attributes.get("scan_input_axes", [0])[-1]])


class _GraphCounter:
    """Counts a graph as a compiler leaves it: without dead, folded and repeated nodes."""

    def __init__(self, run: RunWork) -> None:
        self._run = run
        self._inputs = set(run.graph.inputs)
        self._foldable: set[Node] = set()
        self._stored_bytes: dict[Value, int] = {}  # A folded value may stay in this small a form.
        self._originals: dict[Value | None, Value] = {}
        self._first_nodes: dict[object, Node] = {}

    def count(self, graph: Graph, is_certain: bool) -> dict[Node, Work]:
        """Count each node. `is_certain` says that the graph runs whatever the data."""
        order = running_order(graph)
        self._foldable |= foldable_nodes(order, self._foldable)
        by_node = {}
        for node in order:
            if node in self._foldable:
                self._fold(node)
            elif node.bodies:
                by_node[node] = self._count_bodies(node, is_certain)
            elif not self._is_repeat(node):
                by_node[node] = node_work(node)
                if is_certain:
                    self._note_reads(node)
        return by_node

    def _smallest_bytes(self, value: Value) -> int:
        if value.tensor:
            return value.tensor.size_bytes
        return self._stored_bytes.get(value, 0)

    def _fold(self, node: Node) -> None:
        source_bytes = sum(self._smallest_bytes(value) for value in node.inputs if value)
        for value in node.outputs:
            self._stored_bytes[value] = min(value.type.size_bytes or 0, source_bytes)

    def _note_reads(self, node: Node) -> None:
        for value, size_bytes in bytes_read(node).items():
            source = _viewed(value)
            if source in self._inputs:
                self._run.note_read(source, size_bytes)
            elif stored_bytes := self._smallest_bytes(source):
                self._run.note_read(source, min(size_bytes, stored_bytes))

    def _is_repeat(self, node: Node) -> bool:
        inputs = tuple(self._originals.get(value, value) for value in node.inputs)
        key = (node.graph, node.op_type, inputs, repr(node.attributes))
        first = self._first_nodes.setdefault(key, node)
        self._originals.update(zip(node.outputs, first.outputs, strict=False))
        return first is not node

    def _count_bodies(self, node: Node, is_certain: bool) -> Work:
        """Count the lighter branch of an If, and a loop's body if its passes are known."""
        passes = _passes(node)
        bodies = []
        for body in node.bodies.values():
            by_node = self.count(body, is_certain and bool(passes))
            bodies.append(added_up(by_node.values()))
        lightest = min(bodies, key=lambda body: body.total_macs)
        work = Work()
        if node.op_type == "If":
            work.add(lightest)
        elif passes:
            work.add(lightest, passes)
        if passes is None and any(body.total_macs > work.total_macs for body in bodies):
            work.left_out += 1
        return work


def added_up(works: Iterable[Work]) -> Work:
    total = Work()
    for work in works:
        total.add(work)
    return total


def count_graph(graph: Graph) -> tuple[RunWork, dict[Node, Work]]:
    """Count a graph whose shapes are inferred, in all and by node."""
    run = RunWork(graph)
    by_node = _GraphCounter(run).count(graph, is_certain=True)
    run.total = added_up(by_node.values())
    return run, by_node
