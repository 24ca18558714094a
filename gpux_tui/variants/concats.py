"""Joining 8-bit values without rounding them a second time.

A Concat normally converts each input to the scale of its result. Where only one convolution reads
that result, it can copy the bytes as they are. The convolution's weights and bias then make up for
each input's own scale and zero point.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from gpux_tui.variants.calibrating import Ranges
from gpux_tui.variants.clipping import step_and_zero_point
from gpux_tui.variants.layers import attributes_of, weights_by_name
from gpux_tui.variants.rewiring import only_readers


class ChannelMap(NamedTuple):
    """For each channel of a Concat of bytes, its true value is `gain * apparent + offset`."""

    gains: np.ndarray
    offsets: np.ndarray


def _can_make_up_for_scales(node: NodeProto) -> bool:
    # Padding stands for zero in the result's scale, which is not zero in an input's.
    attributes = attributes_of(node)
    is_padded = any(attributes.get("pads", ())) or attributes.get("auto_pad", b"").startswith(b"S")
    return node.op_type == "Conv" and attributes.get("group", 1) == 1 and not is_padded


def find_concats(graph: GraphProto, ranges: Ranges) -> dict[str, NodeProto]:
    """Return the Concat nodes that may copy bytes, each by the name of its result."""
    readers = only_readers(graph)
    concats: dict[str, NodeProto] = {}
    for node in graph.node:
        if node.op_type != "Concat" or attributes_of(node)["axis"] != 1:
            continue
        result = node.output[0]
        names = [*node.input, result]
        has_ranges = all(name in ranges and ranges[name][0] < ranges[name][1] for name in names)
        has_one_reader = len(readers.get(result, ())) == 1
        if has_ranges and has_one_reader and _can_make_up_for_scales(readers[result][0]):
            concats[result] = node
    return concats


def map_channels(concat: NodeProto, ranges: Ranges, channels: Mapping[str, int]) -> ChannelMap:
    joined_step, joined_zero_point = step_and_zero_point(*ranges[concat.output[0]])
    gains = []
    offsets = []
    for name in concat.input:
        step, zero_point = step_and_zero_point(*ranges[name])
        gains += [step / joined_step] * channels[name]
        offsets += [step * (joined_zero_point - zero_point)] * channels[name]
    return ChannelMap(np.array(gains), np.array(offsets))


def _bytes_in_range(
    graph: GraphProto, dequantizer: NodeProto, value_range: tuple[float, float], name: str
) -> str:
    """Return the name of a value's bytes in this range, which it nearly always has already."""
    step, zero_point = step_and_zero_point(*value_range)
    weights = weights_by_name(graph)
    actual = [numpy_helper.to_array(weights[part]) for part in dequantizer.input[1:]]
    if np.allclose(actual, [step, zero_point], atol=0):
        return str(dequantizer.input[0])
    scale = numpy_helper.from_array(np.array(step, np.float32), f"{name}/scale")
    zero = numpy_helper.from_array(np.array(zero_point, np.uint8), f"{name}/zero_point")
    graph.initializer.extend([scale, zero])
    inputs = [dequantizer.output[0], scale.name, zero.name]
    graph.node.append(helper.make_node("QuantizeLinear", inputs, [name], name))
    return name


def copy_bytes(graph: GraphProto, concats: Sequence[NodeProto], ranges: Ranges) -> None:
    """In a quantized graph, make these Concat nodes of the float graph copy their inputs' bytes."""
    producers = {name: node for node in graph.node for name in node.output}
    quantizers = {node.input[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    for original in concats:
        result = original.output[0]
        concat = producers[result]
        quantizer = quantizers[result]
        for index, name in enumerate(original.input):
            dequantizer = producers[concat.input[index]]
            own = _bytes_in_range(graph, dequantizer, ranges[name], f"{result}/own{index}")
            # Read with the result's scale and zero point, the bytes need no converting.
            inputs = [own, *quantizer.input[1:]]
            apparent = f"{result}/apparent{index}"
            graph.node.append(helper.make_node("DequantizeLinear", inputs, [apparent], apparent))
            concat.input[index] = apparent
        # The result is no longer the original's value of that name, so no tool may compare them.
        concat.output[0] = f"{result}/apparent"
        quantizer.input[0] = concat.output[0]
