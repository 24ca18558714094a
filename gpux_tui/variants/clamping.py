"""The step `clamped`, which shrinks constants that stand for infinity to fit half precision.

A mask of -3.4e38 is infinite in float16 and bfloat16, and then turns whole rows into NaN.
"""

from collections.abc import Iterator

import numpy as np
from onnx import ModelProto, numpy_helper

from gpux_tui.model.graph import Node, Value
from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.layers import weights_by_name
from gpux_tui.variants.preparing import plain_skeleton

_MAX_FLOAT16 = 65504.0
_MASK_MAGNITUDE = 1e4  # Two such masks still add up, and the exponential of one is 0 in every type.
_MIN_POSITIVE_INFINITY = 1e9  # A smaller positive constant, such as a scale, means its own value.
_BOUNDING_OPERATORS = ("Clip", "Max", "Min")
# A constant that one of these reads is a real number, however large it is.
_EXACT_OPERATORS = ("BatchNormalization", "Conv", "Div", "Gather", "Gemm", "MatMul", "Mod", "Pow")


def _clamp_tensor(tensor: Tensor, users: list[Node]) -> np.ndarray | None:
    """Return the clamped content of a constant, or None if it does not stand for infinity."""
    operators = {node.op_type for node in users}
    if tensor.dtype != "float32" or not operators.isdisjoint(_EXACT_OPERATORS):
        return None
    values = tensor.numpy()
    is_huge = np.isfinite(values) & ((values < -_MAX_FLOAT16) | (values >= _MIN_POSITIVE_INFINITY))
    if not is_huge.any() or not np.all(is_huge | (values == 0)):
        return None
    limit = _MAX_FLOAT16 if operators.issubset(_BOUNDING_OPERATORS) else _MASK_MAGNITUDE
    return np.asarray(np.clip(values, -limit, limit))


def _constants(model: Model) -> Iterator[tuple[Value, Tensor]]:
    """Yield each stored value that a node reads, and the fill of each ConstantOfShape."""
    for node in model.inlined.declared_graph.walk():
        if node.op_type == "ConstantOfShape":
            if fill := node.attributes.get("value"):
                yield node.outputs[0], fill
            continue
        for value in node.inputs:
            if value and value.tensor:
                yield value, value.tensor


def clamped_constants(model: Model) -> dict[str, np.ndarray]:
    """Return the new content of each constant that stands for infinity, by its value's name."""
    contents = {}
    for value, tensor in _constants(model):
        clamped = _clamp_tensor(tensor, value.users)
        if clamped is not None:
            contents[value.name] = clamped
    return contents


def clamp(model: Model) -> ModelProto:
    proto = plain_skeleton(model)
    contents = clamped_constants(Model(proto, model.source, {}))
    if not contents:
        raise ValueError("the model has no constant that overflows in half precision")
    for graph in all_graphs(proto.graph):
        tensors = weights_by_name(graph)
        for node in graph.node:
            if node.attribute:  # Constant and ConstantOfShape hold their tensor in the only one.
                tensors[node.output[0]] = node.attribute[0].t
        for name in contents.keys() & tensors.keys():
            tensors[name].CopyFrom(numpy_helper.from_array(contents[name], name))
    return proto
