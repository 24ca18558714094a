"""The step `clamped`: constants that stand for infinity, at a size that half precision can hold.

A mask of -3.4e38 is infinite in float16 and bfloat16, and then turns whole rows into NaN.
"""

import numpy as np
from onnx import ModelProto, numpy_helper

from gpux_tui.model.graph import Node
from gpux_tui.model.protos import all_graphs
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.preparing import plain_skeleton

_HALF_MOST = 65504.0
_MASKED = 1e4  # two of these still add up, and its exponential is 0 in every type
_STANDS_FOR_INFINITY = 1e9  # a smaller positive constant, such as a scale, means its own value
_BOUNDS = ("Clip", "Max", "Min")
_MEAN_THEIR_VALUE = ("BatchNormalization", "Conv", "Div", "Gather", "Gemm", "MatMul", "Mod", "Pow")


def _clamp(tensor: Tensor, users: list[Node]) -> np.ndarray | None:
    operators = {node.op_type for node in users}
    if tensor.dtype != "float32" or not operators.isdisjoint(_MEAN_THEIR_VALUE):
        return None
    values = tensor.numpy()
    huge = np.isfinite(values) & ((values < -_HALF_MOST) | (values >= _STANDS_FOR_INFINITY))
    if not huge.any() or not np.all(huge | (values == 0)):
        return None
    most = _HALF_MOST if operators.issubset(_BOUNDS) else _MASKED
    return np.asarray(np.clip(values, -most, most))


def clamped_constants(model: Model) -> dict[str, np.ndarray]:
    """The new content of each such constant, by the name of its value."""
    found = {}
    for node in model.inlined.declared_graph.walk():
        stored = [(value, value.tensor) for value in node.inputs if value]
        if node.op_type == "ConstantOfShape":
            stored = [(node.outputs[0], node.attributes.get("value"))]
        for value, tensor in stored:
            if tensor and (values := _clamp(tensor, value.users)) is not None:
                found[value.name] = values
    return found


def clamp(model: Model) -> ModelProto:
    proto = plain_skeleton(model)
    if not (found := clamped_constants(Model(proto, model.source, {}))):
        raise ValueError("the model has no constant that overflows in half precision")
    for graph in all_graphs(proto.graph):
        tensors = {weight.name: weight for weight in graph.initializer}
        tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.attribute}
        for name in found.keys() & tensors.keys():
            tensors[name].CopyFrom(numpy_helper.from_array(found[name], name))
    return proto
