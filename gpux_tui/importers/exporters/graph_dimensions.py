"""Replacing an exporter's names for dimensions, such as s31 and unk__6, in an ONNX graph."""

from collections.abc import Mapping, Sequence

import onnx

from .default_names import plain_axis_name
from .naming import IDENTIFIER, rewrite
from .source_model import Shape, SizeCase


def _declare_shape(value: onnx.ValueInfoProto, shape: Shape) -> None:
    element_type = value.type.tensor_type.elem_type
    value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, shape))


def _output_size(output: onnx.ValueInfoProto, axis: int, cases: Sequence[SizeCase]) -> int | str:
    """Return the size or the name to declare for an axis, which must agree with the cases."""
    dim = output.type.tensor_type.shape.dim[axis]
    observed = [case.outputs[output.name].shape[axis] for case in cases]
    if dim.HasField("dim_value") and set(observed) == {dim.dim_value}:
        return int(dim.dim_value)
    input_dimensions = cases[0].sizes
    operands = IDENTIFIER.findall(dim.dim_param)
    if dim.dim_param and all(name in input_dimensions for name in operands):
        return str(dim.dim_param)
    # An axis that varies with exactly one dimension of the inputs takes that one's name.
    matching = []
    for name in input_dimensions:
        if observed == [case.sizes[name] for case in cases]:
            matching.append(name)
    if len(matching) == 1 and len(set(observed)) > 1:
        return matching[0]
    return plain_axis_name(output.name, axis)


def name_dimensions(
    graph: onnx.GraphProto,
    input_shapes: Mapping[str, Shape],
    symbols: Mapping[str, str],
    cases: Sequence[SizeCase],
) -> None:
    """Name the graph's dimensions as `input_shapes` does. `symbols` has any known renamings."""
    names = dict(symbols)
    for value in graph.input:
        if value.name not in input_shapes:
            continue
        shape = input_shapes[value.name]
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            if isinstance(size, str) and dim.dim_param.isidentifier():
                names[dim.dim_param] = size
        _declare_shape(value, shape)

    for value in (*graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = rewrite(dim.dim_param, names)

    for value in graph.output:
        rank = len(value.type.tensor_type.shape.dim)
        observed = {case.outputs[value.name].ndim for case in cases if value.name in case.outputs}
        if rank > 0 and observed == {rank}:
            _declare_shape(value, [_output_size(value, axis, cases) for axis in range(rank)])
