"""Saving the part of a model between tensors, as a model that runs."""

from collections.abc import Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.text import did_you_mean
from gpux_tui.model.graph import Graph, Node, Value, values_read
from gpux_tui.model.protos import all_tensors
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.model.types import UNKNOWN_TYPE, as_text, element_type

_ONE_FILE_BYTES = 2**31 - 2**26  # This is protobuf's limit, less some room for the graph.
_MIN_EXTERNAL_BYTES = 1024
_MIN_IR_VERSION = 4  # Before it, weights had to be listed as inputs too.


def save_proto(proto: ModelProto, source: Source, path: Path, max_inline_bytes: int) -> None:
    """Write a skeleton with its weights.

    If they take more than `max_inline_bytes`, they go to a file beside it, one at a time.
    """
    tensors = [Tensor(tensor, source) for tensor in all_tensors(proto)]
    needs_data_file = sum(tensor.size_bytes for tensor in tensors) > max_inline_bytes
    data_name = f"{path.name}.data"
    with staging(path) as folder:
        with (folder / data_name).open("wb") as file:
            for tensor in tensors:
                if needs_data_file and tensor.size_bytes >= _MIN_EXTERNAL_BYTES:
                    tensor.move_to(file, data_name)
                else:
                    tensor.load_into_proto()
        (folder / path.name).write_bytes(proto.SerializeToString())
        if needs_data_file:
            (folder / data_name).replace(path.with_name(data_name))
        (folder / path.name).replace(path)


def extract(model: Model, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> Model:
    """Save the part between tensors. It keeps those of the model's inputs that it still needs."""
    model.require_whole()
    # No sizes are given, so that dynamic dimensions stay dynamic.
    graph = Model(model.skeleton, model.source, {}).graph
    cuts = _find_values(graph, inputs)
    ends = _find_values(graph, outputs) or graph.outputs
    _save_graph(model, _graph_between(model, graph, cuts, ends), path)
    return read_model(path)


def save_nodes(
    model: Model,
    nodes: Sequence[Node],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[Value],
    path: Path,
) -> None:
    """Save nodes of the main graph as a model. The runtime works out the types of its outputs."""
    untyped = [helper.make_empty_tensor_value_info(value.name) for value in outputs]
    _save_graph(model, _graph_of(model, nodes, inputs, untyped), path)


def _save_graph(model: Model, graph: GraphProto, path: Path) -> None:
    proto = ModelProto(
        ir_version=max(model.ir_version, _MIN_IR_VERSION),
        opset_import=model.skeleton.opset_import,
        functions=model.skeleton.functions,
        producer_name="gpux-tui",
        graph=graph,
    )
    save_proto(proto, model.source, path, _ONE_FILE_BYTES)


def _find_values(graph: Graph, names: Sequence[str]) -> list[Value]:
    for name in names:
        if name not in graph.values:
            remedy = did_you_mean(name, graph.values) or "The Model pane lists a node's tensors."
            raise GpuxError(f'The model has no tensor "{name}".', remedy)
    return [graph.values[name] for name in dict.fromkeys(names)]


def _graph_between(model: Model, graph: Graph, cuts: list[Value], ends: list[Value]) -> GraphProto:
    nodes, needed = _upstream(ends, set(cuts))
    for cut in cuts:
        if cut not in needed or cut in ends or cut.producer in nodes:
            raise GpuxError(
                f'Cutting at "{cut.name}" does not separate the chosen outputs from the earlier '
                "part of the graph.",
                "Choose a tensor that comes before those outputs, and also cut at the other "
                "outputs of its node.",
            )
    needed_inputs = [value for value in graph.inputs if value in needed]
    starts = dict.fromkeys(cuts + needed_inputs)
    inputs = [_declare(model, value) for value in starts]
    outputs = [_declare(model, value) for value in ends]
    return _graph_of(model, sorted(nodes, key=lambda node: node.index), inputs, outputs)


def _graph_of(
    model: Model,
    nodes: Sequence[Node],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
) -> GraphProto:
    """Return a graph of these nodes, with the weights that it needs."""
    inner_names = {value.name for node in nodes for value in values_read(node)}
    inner_names.update(info.name for info in outputs)
    inner_names.difference_update(info.name for info in inputs)
    original = model.skeleton.graph
    return helper.make_graph(
        nodes=[original.node[node.index] for node in nodes],
        name=f"{as_text(original.name)} (part)",
        inputs=inputs,
        outputs=outputs,
        initializer=[weight for weight in original.initializer if weight.name in inner_names],
        sparse_initializer=[
            weight for weight in original.sparse_initializer if weight.values.name in inner_names
        ],
    )


def _upstream(ends: Sequence[Value], cuts: set[Value]) -> tuple[set[Node], set[Value]]:
    """Return the nodes and values that `ends` are computed from, going no further than `cuts`."""
    nodes: set[Node] = set()
    values = set(ends)
    pending = list(ends)
    while pending:
        value = pending.pop()
        if value not in cuts and value.producer and value.producer not in nodes:
            nodes.add(value.producer)
            inputs = values_read(value.producer)
            values.update(inputs)
            pending += inputs
    return nodes, values


def _declare(model: Model, value: Value) -> ValueInfoProto:
    """Return the declaration that makes a value an input or an output."""
    for info in (*model.skeleton.graph.input, *model.skeleton.graph.output):
        if info.name == value.name:
            return info
    if value.dtype == UNKNOWN_TYPE or value.type.container:
        raise GpuxError(f'"{value.name}" has no known tensor type.', "Cut at another tensor.")
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), value.shape)
