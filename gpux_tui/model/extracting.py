"""Saving the part of a model between tensors, as a model that runs."""

from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto, ValueInfoProto, helper

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.text import did_you_mean
from gpux_tui.model.graph import Node, Value, values_read
from gpux_tui.model.protos import all_tensors
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.model.types import UNKNOWN_TYPE, element_type

_ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
_LEAST_EXTERNAL_BYTES = 1024


def save_proto(proto: ModelProto, source: Source, path: Path, most_bytes: int) -> None:
    """Write a skeleton with its weights. Past `most_bytes` they go beside it, one at a time."""
    tensors = [Tensor(tensor, source) for tensor in all_tensors(proto)]
    split = sum(tensor.size_bytes for tensor in tensors) > most_bytes
    data = f"{path.name}.data"
    with staging(path) as folder:
        with (folder / data).open("wb") as file:
            for tensor in tensors:
                if split and tensor.size_bytes >= _LEAST_EXTERNAL_BYTES:
                    tensor.move_to(file, data)
                else:
                    tensor.load_into_proto()
        (folder / path.name).write_bytes(proto.SerializeToString())
        for name in (data, path.name) if split else (path.name,):
            (folder / name).replace(path.with_name(name))


def _declare(model: Model, value: Value) -> ValueInfoProto:
    for info in (*model.skeleton.graph.input, *model.skeleton.graph.output):
        if info.name == value.name:
            return info
    if value.dtype == UNKNOWN_TYPE or value.type.container:
        raise GpuxError(f'"{value.name}" has no known tensor type.', "Cut at another tensor.")
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), value.shape)


def _upstream(ends: Sequence[Value], cuts: set[Value]) -> tuple[list[Node], set[Value]]:
    nodes: set[Node] = set()
    reached = set(ends)
    pending = list(ends)
    while pending:
        value = pending.pop()
        if value not in cuts and value.producer and value.producer not in nodes:
            nodes.add(value.producer)
            pending += values_read(value.producer)
            reached.update(values_read(value.producer))
    return sorted(nodes, key=lambda node: node.index), reached


def extract(model: Model, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> Model:
    """Save the part between tensors. It keeps those of the model's inputs that it still needs."""
    model.require_whole()
    graph = Model(model.skeleton, model.source, {}).graph  # dynamic dimensions stay dynamic
    for name in (*inputs, *outputs):
        if name not in graph.values:
            remedy = did_you_mean(name, graph.values) or "The Model pane lists a node's tensors."
            raise GpuxError(f'The model has no tensor "{name}".', remedy)
    cuts = [graph.values[name] for name in dict.fromkeys(inputs)]
    ends = [graph.values[name] for name in dict.fromkeys(outputs)] or graph.outputs
    nodes, reached = _upstream(ends, set(cuts))
    kept = set(nodes)
    for cut in cuts:
        if cut not in reached or cut in ends or cut.producer in kept:
            raise GpuxError(
                f'Cutting at "{cut.name}" does not separate the chosen outputs from the earlier '
                "part of the graph.",
                "Choose a tensor that comes before those outputs, and also cut at the other "
                "outputs of its node.",
            )
    starts = dict.fromkeys([*cuts, *(value for value in graph.inputs if value in reached)])
    weights = {value.name for value in reached if value not in starts}
    source = model.skeleton.graph
    part = helper.make_graph(
        [source.node[node.index] for node in nodes],
        f"{graph.name} (part)",
        [_declare(model, value) for value in starts],
        [_declare(model, value) for value in ends],
        [weight for weight in source.initializer if weight.name in weights],
        sparse_initializer=[s for s in source.sparse_initializer if s.values.name in weights],
    )
    proto = ModelProto(
        ir_version=max(model.ir_version, 4),
        opset_import=model.skeleton.opset_import,
        functions=model.skeleton.functions,
        producer_name="gpux-tui",
        graph=part,
    )
    save_proto(proto, model.source, path, _ONE_FILE_BYTES)
    return read_model(path)
