"""Find the operators that make a row's answer depend on the other rows of its batch.

The usual cause is dynamic quantization: one scale is computed from a whole activation, so one
large value, in another row or in the padding, coarsens every row. Reductions over the batch are
reported only where the graph leaves no doubt, so finding nothing does not prove that rows are
independent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from gpux_tui.base.errors import ModelError
from gpux_tui.model.graph import Graph, Node, Value, input_at
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import resolve_dims

# Shapes are inferred at this batch size. It is a large prime, so an axis whose size it divides
# holds the batch, wherever the graph has moved that axis and whatever it has merged into it.
_MARKER_BATCH_SIZE = 65521
_MAX_RANK = 64

_DYNAMIC_QUANTIZERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
# For each operator that a hand-written quantizer ends in, the input that its scale flows into.
_SCALED_INPUT = {"QuantizeLinear": 1, "Round": 0, "MatMulBlockQuantizedFp8Weight": 3}
_RANGE_REDUCTIONS = {"ReduceMax", "ReduceMin"}
_SCALE_ARITHMETIC = {
    *_RANGE_REDUCTIONS,
    "Abs",
    "Add",
    "Clip",
    "Div",
    "Max",
    "Min",
    "Mul",
    "Neg",
    "Reciprocal",
    "Sub",
    "Where",
    "Cast",
    "CastLike",
    "Expand",
    "Identity",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
}

_REDUCTIONS = {
    *_RANGE_REDUCTIONS,
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMean",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
}
_SCANS = {"CumSum", "CumProd"}
# The operators that work along their `axis` attribute, with its default. Those that also work
# along every later axis are judged by this one alone.
_DEFAULT_AXIS = {
    "ArgMax": 0,
    "ArgMin": 0,
    "Hardmax": -1,
    "LayerNormalization": -1,
    "LogSoftmax": -1,
    "LpNormalization": -1,
    "RMSNormalization": -1,
    "SimplifiedLayerNormalization": -1,
    "Softmax": -1,
    "TopK": -1,
}
_AXIS_OPERATORS = {
    *_REDUCTIONS,
    *_SCANS,
    *_DEFAULT_AXIS,
    "BatchNormalization",
    "MeanVarianceNormalization",
}

# These operators take only a shape or a type from their inputs, or from all but the first.
_READS_NO_DATA = {"ConstantOfShape", "EyeLike", "Range", "Shape", "Size"}
_READS_FIRST_INPUT = {"CastLike", "Expand", "Reshape", "Slice", "Tile"}

_Vertex = Node | Value | Graph


def why_rows_mix(model: Model) -> str | None:
    """Say why a row's answer depends on the rest of its batch, or return None if nothing shows it.

    The reason is a clause that completes "Batching is off: ...".
    """
    model = model.inlined
    operators = set(model.ops)
    for function in model.functions.values():
        operators.update(node.op_type for node in function.walk())

    if operators & _DYNAMIC_QUANTIZERS:
        quantizer = _find_dynamic_quantizer(_DataFlow(model.declared_graph))
        if quantizer:
            return _describe_shared_scale(quantizer)
    if not operators & _AXIS_OPERATORS:
        return None

    dims = resolve_dims(model.inputs, {}, batch=_MARKER_BATCH_SIZE)
    flow = _DataFlow(model.with_dims(dims).graph)
    activations = flow.activations()
    if reduction := _find_shared_range(flow, activations):
        return _describe_shared_scale(reduction)
    if reduction := _find_batch_reduction(flow, activations):
        return f"the model computes across the rows of a batch ({_describe_node(reduction)})"
    return None


def _describe_shared_scale(node: Node) -> str:
    cause = "the model quantizes its activations with one scale for the whole batch"
    return f"{cause} ({_describe_node(node)})"


def _describe_node(node: Node) -> str:
    return f'{node.op_type} "{node.label}"'


class _DataFlow:
    """Where numbers flow in a graph and in its bodies and functions. Shapes are not followed."""

    def __init__(self, main: Graph) -> None:
        self.nodes: list[Node] = []
        self._main = main
        self._forward: dict[_Vertex, list[_Vertex]] = defaultdict(list)
        self._backward: dict[_Vertex, list[_Vertex]] = defaultdict(list)
        self._entered: set[Graph] = set()
        self._pending = [main]
        while self._pending:
            for node in self._pending.pop().nodes:
                self._add_node(node)

    def _connect(self, source: _Vertex, target: _Vertex) -> None:
        self._forward[source].append(target)
        self._backward[target].append(source)

    def _add_node(self, node: Node) -> None:
        self.nodes.append(node)
        for value in _data_inputs(node):
            self._connect(value, node)
        for value in node.outputs:
            self._connect(node, value)
        for body in node.bodies.values():
            self._add_inner_graph(node, body)
        if node.function:
            self._add_inner_graph(node, node.function)

    def _add_inner_graph(self, node: Node, graph: Graph) -> None:
        """Take any input of the node to reach any input of the graph, and likewise for outputs."""
        self._connect(node, graph)
        self._connect(graph, node)
        if graph in self._entered:
            return
        self._entered.add(graph)
        self._pending.append(graph)
        for value in graph.inputs:
            self._connect(graph, value)
        for value in graph.outputs:
            self._connect(value, graph)

    def dependent_on_inputs(self) -> set[_Vertex]:
        """Return all that is computed from the numbers in the model's inputs."""
        return _reachable(self._main.inputs, self._forward, lambda _: True)

    def activations(self) -> set[_Vertex]:
        """Return all that is computed from the inputs, except by way of a mask or a condition."""
        inputs = [value for value in self._main.inputs if "mask" not in value.name.lower()]
        return _reachable(inputs, self._forward, _is_not_boolean)

    def feeding_outputs(self) -> set[_Vertex]:
        """Return all that the outputs are computed from, except by way of a condition."""
        return _reachable(self._main.outputs, self._backward, _is_not_boolean)

    def feeding_scales(self) -> set[_Vertex]:
        """Return the arithmetic that leads up to a quantization."""
        scales = []
        for node in self.nodes:
            if node.op_type in _SCALED_INPUT:
                scales.append(input_at(node, _SCALED_INPUT[node.op_type]))
        return _reachable(filter(None, scales), self._backward, _may_compute_scale)


def _reachable(
    starts: Iterable[_Vertex],
    edges: dict[_Vertex, list[_Vertex]],
    may_enter: Callable[[_Vertex], bool],
) -> set[_Vertex]:
    reached: set[_Vertex] = set()
    pending = list(starts)
    while pending:
        vertex = pending.pop()
        if vertex not in reached and may_enter(vertex):
            reached.add(vertex)
            pending += edges.get(vertex, ())
    return reached


def _is_not_boolean(vertex: _Vertex) -> bool:
    return not (isinstance(vertex, Value) and vertex.dtype == "bool")


def _may_compute_scale(vertex: _Vertex) -> bool:
    if isinstance(vertex, Node) and not vertex.function:
        return vertex.op_type in _SCALE_ARITHMETIC
    return _is_not_boolean(vertex)


def _data_inputs(node: Node) -> list[Value]:
    if node.op_type in _READS_NO_DATA:
        return []
    inputs = node.inputs[:1] if node.op_type in _READS_FIRST_INPUT else node.inputs
    return [value for value in inputs if value]


def _find_dynamic_quantizer(flow: _DataFlow) -> Node | None:
    dependent = flow.dependent_on_inputs()
    for node in flow.nodes:
        if node.op_type in _DYNAMIC_QUANTIZERS and node in dependent:
            return node
    return None


def _find_shared_range(flow: _DataFlow, activations: set[_Vertex]) -> Node | None:
    """Find a minimum or maximum over the batch from which a quantization takes its scale."""
    feeding_scales = flow.feeding_scales()
    for node in flow.nodes:
        if node.op_type not in _RANGE_REDUCTIONS or node not in feeding_scales:
            continue
        data = input_at(node, 0)
        if data is None or data not in activations:
            continue
        if _reduces_all_axes(node) or _spans_batch(node, data):
            return node
        first_size = data.shape[0] if data.shape else None
        if not isinstance(first_size, int) and 0 in _axes(node, data):
            return node
    return None


def _find_batch_reduction(flow: _DataFlow, activations: set[_Vertex]) -> Node | None:
    """Find an operator that combines the rows of an activation on its way to an output."""
    feeding_outputs = flow.feeding_outputs()
    for node in flow.nodes:
        if node.op_type not in _AXIS_OPERATORS or node.function or node not in feeding_outputs:
            continue
        data = input_at(node, 0)
        if data is None or data not in activations:
            continue
        if "float" in data.dtype and _spans_batch(node, data):
            return node
    return None


def _spans_batch(node: Node, data: Value) -> bool:
    """Tell whether the node works along an axis of `data` that is known to hold the batch."""
    shape = data.shape or ()
    sizes = [shape[axis] for axis in _axes(node, data) if -len(shape) <= axis < len(shape)]
    return any(isinstance(size, int) and size and size % _MARKER_BATCH_SIZE == 0 for size in sizes)


def _axes(node: Node, data: Value) -> Sequence[int]:
    """Return the axes of `data` along which the node is known to combine values."""
    attributes = node.attributes
    if node.op_type == "BatchNormalization":
        # Before opset 14, asking for the running statistics is what turns training on.
        is_training = attributes.get("training_mode") == 1 or len(node.outputs) > 1
        return [0] if is_training else []
    if node.op_type == "MeanVarianceNormalization":
        return _as_integers(attributes.get("axes", [0, 2, 3]))
    if node.op_type in _DEFAULT_AXIS:
        return _as_integers(attributes.get("axis", _DEFAULT_AXIS[node.op_type]))
    if node.op_type in _REDUCTIONS and _reduces_all_axes(node):
        return range(len(data.shape or ()))
    if "axes" in attributes:
        return _as_integers(attributes["axes"])
    return _constant_integers(input_at(node, 1))


def _reduces_all_axes(node: Node) -> bool:
    attributes = node.attributes
    if attributes.get("axes") or attributes.get("noop_with_empty_axes"):
        return False
    axes = input_at(node, 1)
    return axes is None or axes.shape == (0,)


def _as_integers(attribute: object) -> list[int]:
    items = attribute if isinstance(attribute, list) else [attribute]
    return [item for item in items if isinstance(item, int)]


def _constant_integers(value: Value | None) -> list[int]:
    """Return the integers in a small constant, or none if the value is computed or unreadable."""
    if value is None:
        return []
    if value.tensor and value.tensor.size <= _MAX_RANK:
        try:
            return _as_integers(value.tensor.numpy().ravel().tolist())
        except ModelError:
            return []
    if value.producer and value.producer.op_type == "Constant":
        return _as_integers(value.producer.attributes.get("value_int"))
    return []
