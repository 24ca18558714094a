"""A model in words, the same in the pane and in `inspect`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from gpux_tui.base.text import format_count, format_dims, format_shape, format_size, listing, plural
from gpux_tui.model.analysis.cost import Cost, ModelCost
from gpux_tui.model.graph import Node, Value
from gpux_tui.model.reading import Model, Sidecar
from gpux_tui.model.shapes.inference import contradicts
from gpux_tui.model.signature.decoders import cache_bytes_per_token, find_decoder, is_merged
from gpux_tui.model.tensors import NOT_NUMERIC, Tensor, WeightStatistics

_MAX_STALE_OUTPUTS = 3
_MAX_SIDECARS = 8
_MIN_PORTS_TO_GROUP = 4


def macs_text(cost: Cost) -> str:
    return _total_text(cost.macs, cost.macs_left_out, format_count)


def activations_text(cost: Cost) -> str:
    return _total_text(cost.activation_bytes, cost.activations_left_out, format_size)


def _total_text(total: int, nodes_left_out: int, format_total: Callable[[int], str]) -> str:
    """Format a total, and mark it as a lower bound if it leaves nodes out."""
    if nodes_left_out:
        return f"≥{format_total(total)}" if total else "?"
    return format_total(total) if total else ""


def describe_model(model: Model, cost: ModelCost) -> list[str]:
    """Return the lines that sum up a model."""
    producer = model.producer or "an unknown producer"
    lines = [
        f"{format_size(model.size_bytes)}, opset {model.opset}, IR {model.ir_version}, "
        f"by {producer}",
        f"{plural(model.node_count, 'node')}, {plural(cost.total.parameters, 'parameter')}",
        _describe_macs(model, cost.total),
    ]
    if cost.peak_node:
        peak = f"{format_size(cost.peak_bytes)} at {cost.peak_node.label}"
        left_out = _left_out_note(cost.total.activations_left_out)
        lines.append(f"Peak of live activations: {peak}{left_out}")
    if decoder := find_decoder(model):
        size = cache_bytes_per_token(decoder)
        lines.append(f"Key-value cache: {size:,} bytes for each token")
    lines += islice(_describe_stale_outputs(model), _MAX_STALE_OUTPUTS)
    if model.optional_inputs:
        names = [port.name for port in model.optional_inputs]
        lines.append(f"Optional inputs, which have defaults: {listing(names)}")
    lines += [_describe_sidecar(sidecar) for sidecar in model.sidecars[:_MAX_SIDECARS]]
    if model.custom_ops:
        lines.append(f"Needs a custom-operator library for {listing(model.custom_ops)}")
    return lines


def describe_whole(model: Model) -> str:
    """Sum up a model that has parts."""
    nodes = plural(model.node_count, "node")
    parameters = plural(model.parameters, "parameter")
    return f"An encoder and a decoder: {format_size(model.size_bytes)}, {nodes}, {parameters}"


def _left_out_note(node_count: int) -> str:
    return f" (without {plural(node_count, 'node')} of unknown shape)" if node_count else ""


def _describe_macs(model: Model, total: Cost) -> str:
    text = f"{total.macs:,} multiply-accumulates{_left_out_note(total.macs_left_out)}"
    if model.dims:
        text += f" at {format_dims(model.dims)}"
    if is_merged(model):
        text += ", in the branch for the first token and that for later ones together"
    return text


def _describe_stale_outputs(model: Model) -> Iterator[str]:
    for port, value in zip(model.outputs, model.graph.outputs, strict=True):
        if contradicts(port.type.shape, value.shape):
            declared = format_shape(port.type.shape)
            inferred = format_shape(value.shape)
            yield f"The output {port.name} is declared as {declared}, but works out as {inferred}"


def _describe_sidecar(sidecar: Sidecar) -> str:
    if problem := sidecar.problem:
        return str(problem)
    return f"External data: {sidecar.path.name}, {format_size(sidecar.size_bytes)}"


def describe_ports(model: Model) -> Iterator[tuple[str, str, str, str]]:
    """Yield the side, name, type and shape of each input and output.

    Many that differ only by a number, as a decoder's cache tensors do, share one row.
    """
    for side, ports in (("in", model.inputs), ("out", model.outputs)):
        groups: dict[tuple[str, str, str], list[str]] = {}
        for port in ports:
            shape = "" if port.type.container else format_shape(port.type.shape)
            pattern = re.sub(r"\d+", "#", port.name)
            groups.setdefault((pattern, port.type.name, shape), []).append(port.name)
        for (pattern, dtype, shape), names in groups.items():
            if len(names) >= _MIN_PORTS_TO_GROUP:
                yield side, f"{pattern} ×{len(names)}", dtype, shape
                continue
            for name in names:
                yield side, name, dtype, shape


def cost_cells(cost: Cost) -> list[str]:
    """Return the cells for parameters, MACs and activations, each blank where there are none."""
    parameters = format_count(cost.parameters) if cost.parameters else ""
    return [parameters, macs_text(cost), activations_text(cost)]


def ranked_ops(cost: ModelCost) -> list[str]:
    """Return the operators with the most MACs first, and then those with the most nodes."""
    return sorted(cost.by_op, key=lambda op: (-cost.by_op[op].macs, -cost.by_op[op].nodes))


def op_rows(cost: ModelCost) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for op_type in ranked_ops(cost):
        op_cost = cost.by_op[op_type]
        rows.append((op_type, f"{op_cost.nodes:,}", *cost_cells(op_cost)))
    return rows


def compact_shape(value: Value) -> str:
    return format_shape(value.shape).replace(", ", "×").strip("[]")


def value_text(value: Value) -> str:
    shape = "" if value.type.container else format_shape(value.shape)
    return f"{value.type.name} {shape}".strip()


def _value_record(value: Value | None) -> dict[str, Any] | None:
    if value is None:
        return None
    shape = None if value.shape is None else list(value.shape)
    return {"name": value.name, "type": value.type.name, "shape": shape}


def node_record(node: Node, cost: ModelCost) -> dict[str, Any]:
    return {
        "name": node.label,
        "op": node.op_type,
        "inputs": [_value_record(value) for value in node.inputs],
        "outputs": [_value_record(value) for value in node.outputs],
        "cost": cost.by_node[node],
    }


def weight_statistics(
    nodes: Iterable[Node], bins: int = 24
) -> list[tuple[Tensor, WeightStatistics]]:
    """Compute the statistics of each numeric weight that these nodes read or hold, once."""
    tensors = []
    for node in nodes:
        for value in (*node.inputs, *node.outputs):
            if value and value.tensor and not value.tensor.dtype.startswith(NOT_NUMERIC):
                tensors.append(value.tensor)
    return [(tensor, tensor.statistics(bins)) for tensor in dict.fromkeys(tensors)]


def describe_weight(statistics: WeightStatistics) -> str:
    parts = []
    if statistics.counts:
        parts.append(f"{statistics.minimum:.4g} to {statistics.maximum:.4g}")
        parts.append(f"mean {statistics.mean:.4g}")
    parts.append(f"{statistics.zero_share:.1%} zeros")
    parts.append(f"{statistics.nan_count} NaN")
    parts.append(f"{statistics.inf_count} Inf")
    return ", ".join(parts)


def weight_record(tensor: Tensor, statistics: WeightStatistics) -> dict[str, Any]:
    return {"name": tensor.name, "type": tensor.dtype, "shape": tensor.shape, **asdict(statistics)}
