"""A model in the form that ONNX Runtime's tools expect.

They see a weight only in an initializer, and do not look into functions. Weights stay in their
file, since protobuf cannot serialize a model above 2 GB.
"""

import contextlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    inliner,
    numpy_helper,
    version_converter,
)

from gpux_tui.model.extracting import save_proto
from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model, load_weights
from gpux_tui.model.shapes.inference import infer_shapes
from gpux_tui.model.tensors import Source
from gpux_tui.variants.computing import NOT_COMPUTABLE, compute
from gpux_tui.variants.rewiring import (
    make_names_unique,
    name_nodes,
    prune,
    remove_where,
    sort_nodes,
)

_QUANTIZING_OPSET = 11
_ONE_FILE_BYTES = 2**28  # writing or loading one file takes several times its size in memory


def _constant(node: NodeProto) -> TensorProto | None:
    if node.op_type != "Constant" or node.domain:
        return None
    (held,) = node.attribute
    if held.name in ("value_float", "value_floats"):
        return numpy_helper.from_array(np.array(helper.get_attribute_value(held), np.float32))
    return held.t if held.name == "value" else None


def _store(graph: GraphProto, weights: dict[str, TensorProto]) -> None:
    """Put initializers in place of the nodes that give these values."""
    for name, tensor in weights.items():
        graph.initializer.append(tensor)
        graph.initializer[-1].name = name
    remove_where(graph.node, lambda node: node.output[0] in weights)


def _lift_constants(main: GraphProto) -> None:
    for graph in all_graphs(main):
        outputs = {info.name for info in graph.output}  # these must come from a node
        found = {node.output[0]: _constant(node) for node in graph.node}
        _store(graph, {n: tensor for n, tensor in found.items() if tensor and n not in outputs})


def plain_skeleton(model: Model) -> ModelProto:
    proto = ModelProto()
    proto.CopyFrom(model.skeleton)
    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    if proto.ir_version < 4:  # until then, each initializer had to be an input too
        inputs = {port.name for port in model.inputs}
        remove_where(proto.graph.input, lambda info: info.name not in inputs)
        proto.ir_version = 4
    heads = {port.name: port.head_size for port in model.inputs}
    for info in proto.graph.input:
        if size := heads.get(info.name):  # the shapes that imply it will be gone
            info.type.tensor_type.shape.dim[-1].dim_value = size
    name_nodes(proto.graph)
    make_names_unique(proto.graph)
    _lift_constants(proto.graph)
    return proto


def _declare_types(proto: ModelProto) -> None:
    """Give each value its type but no shape, since a declared one may be stale."""
    inferred = infer_shapes(proto, {})
    for graph, typed in zip(all_graphs(proto.graph), all_graphs(inferred.graph), strict=True):
        made = {name for node in graph.node for name in node.output}
        del graph.value_info[:]
        graph.value_info.extend(info for info in typed.value_info if info.name in made)
        for info in graph.value_info:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")


def _fold_weights(proto: ModelProto, model: Model, operators: Collection[str]) -> None:
    """Store the weights that the graph computes, as by transposing or slicing another."""
    computed: dict[str, TensorProto] = {}
    for node in Model(proto, model.source, {}).graph.walk():
        held = node.inputs[1:3] if node.op_type in operators else []
        if held and node.op_type == "Gather":  # a table that is the last layer's weight, turned
            held = [
                v for v in node.inputs[:1] if v and v.producer and v.producer.op_type == "Transpose"
            ]
        for value in held:
            if value and value.producer and value not in value.producer.graph.outputs:
                with contextlib.suppress(*NOT_COMPUTABLE):
                    computed[value.name] = numpy_helper.from_array(compute(value))
    for graph in all_graphs(proto.graph) if computed else ():
        made = (node.output[0] for node in graph.node)
        _store(graph, {name: computed[name] for name in made if name in computed})


def typed_skeleton(model: Model, operators: Collection[str] = ()) -> ModelProto:
    """With every value's type, and with stored weights for the operators to be quantized."""
    proto = plain_skeleton(model)
    sort_nodes(proto.graph)
    if operators and (model.opset or 0) < _QUANTIZING_OPSET:
        proto = version_converter.convert_version(
            load_weights(proto, model.source), _QUANTIZING_OPSET
        )
        name_nodes(proto.graph)
    _declare_types(proto)
    if operators:
        _fold_weights(proto, model, operators)
        prune(proto.graph)
    return proto


def save(proto: ModelProto, source: Source, path: Path) -> Path:
    save_proto(proto, source, path, _ONE_FILE_BYTES)
    return path
