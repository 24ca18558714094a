"""Choosing the first and the last convolutions that stay in float.

These often cause most of the error with little of the arithmetic. And since the values outside
them are floats anyway, leaving them out adds no conversion.
"""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from gpux_tui.model.tensors import Source
from gpux_tui.variants.layers import weight_of, weights_by_name
from gpux_tui.variants.probing import probe_values, spread_inputs
from gpux_tui.variants.rewiring import nodes_leading_to, prune
from gpux_tui.variants.unsigned import make_unsigned

Shapes = Mapping[str, tuple[int, ...]]

_MAX_LAST_SHARE = 0.1  # This holds for their share of the arithmetic, and of the weights.
_MAX_FIRST_SHARE = 0.25
_MAX_FIRST_LAYERS = 4
_MAX_TRIAL_INPUTS = 8
_MAX_TRIAL_BYTES = 30_000_000
# Each 1% of the arithmetic that stays in float has to remove this many percent of squared error.
_ERROR_PER_TIME = 4
_MIN_GAIN = 1.1  # A smaller ratio of two errors may be chance.


def last_layers(graph: GraphProto, layers: Sequence[NodeProto]) -> list[NodeProto]:
    """Return the layers whose results reach no other layer."""
    earlier = nodes_leading_to(graph, [node.input[0] for node in layers])
    earlier_results = {node.output[0] for node in earlier}
    return [node for node in layers if node.output[0] not in earlier_results]


def up_to_last_layers(proto: ModelProto, layers: Sequence[NodeProto]) -> ModelProto:
    """Return a copy that gives the last layers' results, which are not yet sorted or mixed."""
    shortened = copy.deepcopy(proto)
    graph = shortened.graph
    infos = {info.name: info for info in (*proto.graph.value_info, *proto.graph.output)}
    names = [node.output[0] for node in last_layers(graph, layers)]
    del graph.output[:]
    graph.output.extend(infos.get(name) or ValueInfoProto(name=name) for name in names)
    prune(graph)
    return shortened


def _weight_count(graph: GraphProto, layers: Sequence[NodeProto]) -> int:
    weights = weights_by_name(graph)
    return sum(math.prod(weight_of(node, weights).dims) for node in layers)


def _convolution_macs(graph: GraphProto, layers: Sequence[NodeProto], shapes: Shapes) -> int:
    weights = weights_by_name(graph)
    macs = 0
    for node in layers:
        if node.op_type == "Conv":
            filter_size = math.prod(weight_of(node, weights).dims[1:])
            macs += filter_size * math.prod(shapes[node.output[0]])
    return macs


def choose_last_layers(
    graph: GraphProto, layers: Sequence[NodeProto], shapes: Shapes
) -> list[NodeProto]:
    """Return the last convolutions, such as a detector's heads, unless they are a large part."""
    last = [node for node in last_layers(graph, layers) if node.op_type == "Conv"]
    if _weight_count(graph, last) > _MAX_LAST_SHARE * _weight_count(graph, layers):
        return []
    max_macs = _MAX_LAST_SHARE * _convolution_macs(graph, layers, shapes)
    return last if _convolution_macs(graph, last, shapes) <= max_macs else []


def _squared_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """Return the sum of the values' mean squared errors, each relative to its own variance."""
    total = 0.0
    for found, wanted in zip(actual, expected, strict=True):
        if found.shape == wanted.shape and wanted.size:
            error = np.mean(np.square(found - wanted, dtype=np.float64))
            total += error / (np.var(wanted, dtype=np.float64) or 1)
    return total


def choose_first_layers(
    proto: ModelProto,
    source: Source,
    layers: Sequence[NodeProto],
    shapes: Shapes,
    inputs: Sequence[Path],
    convert_without: Callable[[ModelProto, Sequence[NodeProto]], ModelProto],
) -> Sequence[NodeProto]:
    """Try leaving more and more of the first convolutions in float, and return the best trade."""
    graph = proto.graph
    total_macs = max(_convolution_macs(graph, layers, shapes), 1)
    float_shares = [0.0]
    for count, node in enumerate(layers[: min(_MAX_FIRST_LAYERS, len(layers) - 1)], start=1):
        share = _convolution_macs(graph, layers[:count], shapes) / total_macs
        if node.op_type != "Conv" or share > _MAX_FIRST_SHARE:
            break
        float_shares.append(share)
    if len(float_shares) == 1:
        return []

    names = [info.name for info in graph.output]
    inputs = spread_inputs(inputs, _MAX_TRIAL_INPUTS, _MAX_TRIAL_BYTES)
    expected = list(probe_values(proto, source, names, inputs))
    best_count = 0
    min_cost = math.inf
    for count, share in enumerate(float_shares):
        converted = convert_without(copy.deepcopy(proto), layers[:count])
        make_unsigned(converted, source)  # Saturation on this processor must not count as error.
        error = sum(map(_squared_error, probe_values(converted, source, names, inputs), expected))
        cost = error * (1 + share) ** _ERROR_PER_TIME
        if cost * _MIN_GAIN < min_cost:
            best_count = count
            min_cost = cost
    return layers[:best_count]
