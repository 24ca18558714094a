"""Joining 8-bit values without rounding them a second time.

A Concat normally converts each input to the scale of its result. Where only one convolution reads
that result, it can copy the bytes as they are. The convolution's weights and bias then make up for
each input's own scale and zero point.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, helper

from gpux_tui.variants.calibrating import Ranges
from gpux_tui.variants.clipping import step_and_zero_point
from gpux_tui.variants.layers import attributes_of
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


def copy_bytes(graph: GraphProto, results: Collection[str]) -> None:
    """In a quantized graph, have the Concat nodes with these results read bytes in their scale."""
    producers = {name: node for node in graph.node for name in node.output}
    quantizers = {node.input[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    for result in results:
        concat = producers[result]
        quantizer = quantizers[result]
        for index, name in enumerate(concat.input):
            inputs = [producers[name].input[0], *quantizer.input[1:]]
            copy = f"{result}/bytes{index}"
            graph.node.append(helper.make_node("DequantizeLinear", inputs, [copy], copy))
            concat.input[index] = copy
        # The result is no longer the original's value of that name, so no tool may compare them.
        concat.output[0] = f"{result}/bytes"
        quantizer.input[0] = concat.output[0]
