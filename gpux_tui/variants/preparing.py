"""Putting a model into the form that ONNX Runtime's tools expect.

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
from onnx.shape_inference import InferenceError

from gpux_tui.model.extracting import save_proto
from gpux_tui.model.graph import Node, Value
from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model, load_weights
from gpux_tui.model.shapes.inference import infer_shapes
from gpux_tui.model.tensors import Source
from gpux_tui.variants.computing import NOT_COMPUTABLE, compute
from gpux_tui.variants.rewiring import (
    clear_shape,
    make_names_unique,
    name_nodes,
    prune,
    remove_where,
    sort_nodes,
)

_MIN_QUANTIZING_OPSET = 11
_MAX_CONVERTED_BYTES = 2**30  # The converter of opsets holds several copies of a model.
_MIN_IR_VERSION = 4  # Before it, each initializer had to be an input too.
_ONE_FILE_BYTES = 2**28  # Writing or loading one file takes several times its size in memory.


def _constant_tensor(node: NodeProto) -> TensorProto | None:
    """Return the tensor or the floats in a Constant node, and None for anything else."""
    if node.op_type != "Constant" or node.domain:
        return None
    (attribute,) = node.attribute
    if attribute.name == "value":
        return attribute.t
    if attribute.name in ("value_float", "value_floats"):
        return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), np.float32))
    return None


def _replace_with_initializers(graph: GraphProto, tensors: dict[str, TensorProto]) -> None:
    """Put initializers in place of the nodes that give these values."""
    for name, tensor in tensors.items():
        graph.initializer.append(tensor)
        graph.initializer[-1].name = name
    remove_where(graph.node, lambda node: node.output[0] in tensors)


def _turn_constants_into_initializers(graph: GraphProto) -> None:
    output_names = {info.name for info in graph.output}  # These must come from a node.
    tensors = {}
    for node in graph.node:
        tensor = _constant_tensor(node)
        if tensor is not None and node.output[0] not in output_names:
            tensors[node.output[0]] = tensor
    _replace_with_initializers(graph, tensors)


def _declare_head_sizes(proto: ModelProto, model: Model) -> None:
    """Write the head size into each cache input, since the shapes that imply it will be gone."""
    head_sizes = {port.name: port.head_size for port in model.inputs}
    for info in proto.graph.input:
        if head_size := head_sizes.get(info.name):
            info.type.tensor_type.shape.dim[-1].dim_value = head_size


def plain_skeleton(model: Model) -> ModelProto:
    """Return a copy of a model with no functions, unique names, and constants as initializers."""
    proto = ModelProto()
    proto.CopyFrom(model.skeleton)
    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    if proto.ir_version < _MIN_IR_VERSION:
        input_names = {port.name for port in model.inputs}
        remove_where(proto.graph.input, lambda info: info.name not in input_names)
        proto.ir_version = _MIN_IR_VERSION
    _declare_head_sizes(proto, model)
    name_nodes(proto.graph)
    make_names_unique(proto.graph)
    for graph in all_graphs(proto.graph):
        _turn_constants_into_initializers(graph)
    return proto


def _declare_types(proto: ModelProto) -> None:
    """Give each value its type but no shape, since a declared one may be stale."""
    inferred = infer_shapes(proto, {})
    for graph, typed in zip(all_graphs(proto.graph), all_graphs(inferred.graph), strict=True):
        node_outputs = {name for node in graph.node for name in node.output}
        del graph.value_info[:]
        graph.value_info.extend(info for info in typed.value_info if info.name in node_outputs)
        for info in graph.value_info:
            clear_shape(info)


def _weight_inputs(node: Node) -> list[Value]:
    """Return the inputs of a layer that should be stored, if the graph computes them."""
    if node.op_type != "Gather":
        return [value for value in node.inputs[1:3] if value]
    # An embedding table may be the transpose of the last layer's weight.
    table = node.inputs[0]
    if table and table.producer and table.producer.op_type == "Transpose":
        return [table]
    return []


def _fold_weights(proto: ModelProto, model: Model, operators: Collection[str]) -> None:
    """Store the weights that the graph computes, as by transposing or slicing another."""
    computed: dict[str, TensorProto] = {}
    for node in Model(proto, model.source, {}).graph.walk():
        if node.op_type not in operators:
            continue
        for value in _weight_inputs(node):
            if value.producer and value not in value.producer.graph.outputs:
                with contextlib.suppress(*NOT_COMPUTABLE):
                    computed[value.name] = numpy_helper.from_array(compute(value))
    if not computed:
        return
    for graph in all_graphs(proto.graph):
        names = [node.output[0] for node in graph.node if node.output[0] in computed]
        _replace_with_initializers(graph, {name: computed[name] for name in names})


def _at_opset(proto: ModelProto, source: Source, opset: int) -> ModelProto:
    converted = version_converter.convert_version(load_weights(proto, source), opset)
    name_nodes(converted.graph)
    for graph in all_graphs(converted.graph):
        _turn_constants_into_initializers(graph)
    return converted


def _raise_opset(proto: ModelProto, model: Model, wanted_opset: int) -> ModelProto:
    """Return the model at the wanted opset if it converts, else at one that can be quantized."""
    opset = model.opset or 0
    if opset < wanted_opset and model.size_bytes < _MAX_CONVERTED_BYTES:
        with contextlib.suppress(RuntimeError, version_converter.ConvertError, InferenceError):
            return _at_opset(proto, model.source, wanted_opset)
    if opset < _MIN_QUANTIZING_OPSET:
        return _at_opset(proto, model.source, _MIN_QUANTIZING_OPSET)
    return proto


def typed_skeleton(
    model: Model, quantized_operators: Collection[str] = (), wanted_opset: int = 0
) -> ModelProto:
    """Return the plain skeleton with the type of every value declared.

    If operators are to be quantized, it also gets stored weights for them, and a new enough opset.
    """
    proto = plain_skeleton(model)
    sort_nodes(proto.graph)
    if quantized_operators:
        proto = _raise_opset(proto, model, wanted_opset)
    _declare_types(proto)
    if quantized_operators:
        _fold_weights(proto, model, quantized_operators)
        prune(proto.graph)
    return proto


def save(proto: ModelProto, source: Source, path: Path) -> None:
    """Write a model, with its weights in a second file if they are large."""
    save_proto(proto, source, path, _ONE_FILE_BYTES)
