"""The step `fixed`, which gives a model's inputs fixed shapes."""

from collections.abc import Mapping

from onnx import ModelProto, helper

from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.inference import contradicts, infer_shapes
from gpux_tui.model.types import read_type
from gpux_tui.variants.preparing import plain_skeleton


def fix_shapes(model: Model, input_shapes: Mapping[str, tuple[int, ...]]) -> ModelProto:
    proto = plain_skeleton(model)
    for info in proto.graph.input:
        if info.name in input_shapes:
            element_type = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element_type, input_shapes[info.name]))

    # A declared shape may date from the sizes used in the export, and be at odds with the new ones.
    inferred = infer_shapes(proto, {}).graph
    inferred_types = {info.name: info.type for info in (*inferred.value_info, *inferred.output)}
    for info in (*proto.graph.value_info, *proto.graph.output):
        inferred_type = inferred_types[info.name]
        if contradicts(read_type(info.type).shape, read_type(inferred_type).shape):
            info.type.CopyFrom(inferred_type)
    return proto
