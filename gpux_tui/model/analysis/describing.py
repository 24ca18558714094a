"""A model in words, the same in the pane and in `inspect`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from gpux_tui.base.text import format_count, format_dims, format_shape, format_size, listing, plural
from gpux_tui.model.analysis.cost import Cost, ModelCost
from gpux_tui.model.graph import Node, Value
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.inference import contradicts
from gpux_tui.model.signature.decoders import cache_bytes_per_token, find_decoder
from gpux_tui.model.tensors import NOT_NUMERIC, Tensor, WeightStatistics


def macs_text(cost: Cost) -> str:
    """A total that leaves nodes out is marked as a lower bound."""
    if cost.macs_left_out:
        return f"≥{format_count(cost.macs)}" if cost.macs else "?"
    return format_count(cost.macs) if cost.macs else ""


def activations_text(cost: Cost) -> str:
    if cost.activations_left_out:
        return f"≥{format_size(cost.activation_bytes)}" if cost.activation_bytes else "?"
    return format_size(cost.activation_bytes) if cost.activation_bytes else ""


def _stale_outputs(model: Model) -> Iterator[str]:
    for port, value in zip(model.outputs, model.graph.outputs, strict=True):
        if contradicts(port.type.shape, value.shape):
            declared, found = format_shape(port.type.shape), format_shape(value.shape)
            yield f"The output {port.name} is declared as {declared}, but works out as {found}"


def describe_model(model: Model, cost: ModelCost) -> list[str]:
    def leaving_out(count: int) -> str:
        return f" (without {plural(count, 'node')} of unknown shape)" if count else ""

    total = cost.total
    producer = model.producer or "an unknown producer"
    lines = [
        f"{format_size(model.size_bytes)}, opset {model.opset}, IR {model.ir_version}, "
        f"by {producer}",
        f"{plural(model.node_count, 'node')}, {plural(total.parameters, 'parameter')}",
        f"{total.macs:,} multiply-accumulates{leaving_out(total.macs_left_out)}"
        + (f" at {format_dims(model.dims)}" if model.dims else ""),
    ]
    if cost.peak_node:
        peak = f"{format_size(cost.peak_bytes)} at {cost.peak_node.label}"
        lines.append(f"Peak of live activations: {peak}{leaving_out(total.activations_left_out)}")
    if decoder := find_decoder(model):
        size = cache_bytes_per_token(decoder)
        lines.append(f"Key-value cache: {size:,} bytes for each token")
    lines += islice(_stale_outputs(model), 3)
    if optional := [port.name for port in model.optional_inputs]:
        lines.append(f"Optional inputs, which have defaults: {listing(optional)}")
    lines += [
        str(s.problem or f"External data: {s.path.name}, {format_size(s.size_bytes)}")
        for s in model.sidecars[:8]
    ]
    if model.custom_ops:
        lines.append(f"Needs a custom-operator library for {listing(model.custom_ops)}")
    return lines


def describe_ports(model: Model) -> Iterator[tuple[str, str, str, str]]:
    """Side, name, type and shape. A decoder's dozens of cache tensors are grouped."""
    for side, ports in (("in", model.inputs), ("out", model.outputs)):
        groups: dict[tuple[str, str, str], list[str]] = {}
        for port in ports:
            shape = "" if port.type.container else format_shape(port.type.shape)
            pattern = re.sub(r"\d+", "#", port.name)
            groups.setdefault((pattern, port.type.name, shape), []).append(port.name)
        for (pattern, dtype, shape), names in groups.items():
            for name in names if len(names) < 4 else [f"{pattern} ×{len(names)}"]:
                yield side, name, dtype, shape


def cost_cells(cost: Cost) -> list[str]:
    """Parameters, MACs and activations for a table, each blank where there are none."""
    parameters = format_count(cost.parameters) if cost.parameters else ""
    return [parameters, macs_text(cost), activations_text(cost)]


def ranked_ops(cost: ModelCost) -> list[str]:
    return sorted(cost.by_op, key=lambda op: (-cost.by_op[op].macs, -cost.by_op[op].nodes))


def op_rows(cost: ModelCost) -> list[tuple[str, ...]]:
    return [
        (op, f"{cost.by_op[op].nodes:,}", *cost_cells(cost.by_op[op])) for op in ranked_ops(cost)
    ]


def compact_shape(value: Value) -> str:
    return format_shape(value.shape).replace(", ", "×").strip("[]")


def value_text(value: Value) -> str:
    shape = "" if value.type.container else format_shape(value.shape)
    return f"{value.type.name} {shape}".strip()


def node_record(node: Node, cost: ModelCost) -> dict[str, Any]:
    def record(value: Value | None) -> dict[str, Any] | None:
        if value is None:
            return None
        shape = None if value.shape is None else list(value.shape)
        return {"name": value.name, "type": value.type.name, "shape": shape}

    return {
        "name": node.label,
        "op": node.op_type,
        "inputs": list(map(record, node.inputs)),
        "outputs": list(map(record, node.outputs)),
        "cost": cost.by_node[node],
    }


def weight_statistics(
    nodes: Iterable[Node], bins: int = 24
) -> list[tuple[Tensor, WeightStatistics]]:
    """Of each numeric weight that these nodes read or hold, once."""
    values = (value for node in nodes for value in (*node.inputs, *node.outputs) if value)
    tensors = [value.tensor for value in dict.fromkeys(values) if value.tensor]
    numeric = (each for each in tensors if not each.dtype.startswith(NOT_NUMERIC))
    return [(tensor, tensor.statistics(bins)) for tensor in numeric]


def describe_weight(figures: WeightStatistics) -> str:
    spread = (
        f"{figures.minimum:.4g} to {figures.maximum:.4g}, mean {figures.mean:.4g}, "
        if figures.counts
        else ""
    )
    odd = f"{figures.nan_count} NaN, {figures.inf_count} Inf"
    return f"{spread}{figures.zero_share:.1%} zeros, {odd}"


def weight_record(tensor: Tensor, figures: WeightStatistics) -> dict[str, Any]:
    return {"name": tensor.name, "type": tensor.dtype, "shape": tensor.shape, **asdict(figures)}
