"""The nodes of a language model that float16 would spoil, and that therefore stay in float32."""

from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from gpux_tui.engine.cache import Cache
from gpux_tui.engine.spec import Decoder
from gpux_tui.model.protos import all_graphs, names_used
from gpux_tui.model.reading import Model
from gpux_tui.variants.probing import open_session

# A few tokens stand for all texts, so a value must leave room to grow.
_MAX_MAGNITUDE = float(np.finfo(np.float16).max) / 4
_PROBE_TOKENS = 16


def _float_values(graph: GraphProto) -> set[str]:
    infos = (*graph.value_info, *graph.output)
    return {info.name for info in infos if info.type.tensor_type.elem_type == TensorProto.FLOAT}


def _activations(graph: GraphProto) -> list[str]:
    """Return the float32 values that depend on an input. The nodes must be in order."""
    varying = {info.name for info in graph.input}
    for node in graph.node:
        if not varying.isdisjoint(names_used(node)):
            varying.update(name for name in node.output if name)
    return sorted(varying & _float_values(graph))


def _probe_tokens(model: Model, decoder: Decoder) -> list[int]:
    """Return token ids that are spread evenly over the vocabulary."""
    output_shapes = {port.name: port.type.shape for port in model.outputs}
    logits_shape = output_shapes[decoder.logits]
    vocabulary_size = _PROBE_TOKENS
    if logits_shape and isinstance(logits_shape[-1], int):
        vocabulary_size = logits_shape[-1]
    return [index * vocabulary_size // _PROBE_TOKENS for index in range(_PROBE_TOKENS)]


def _large_values(proto: ModelProto, model: Model, decoder: Decoder) -> set[str]:
    """Run the model on a few tokens, and return the activations that come near float16's limit."""
    probe = ModelProto()
    probe.CopyFrom(proto)
    peaks = {name: f"{name}_peak" for name in _activations(probe.graph)}
    for name, peak in peaks.items():
        probe.graph.node.append(helper.make_node("Abs", [name], [f"{peak}_abs"]))
        probe.graph.node.append(helper.make_node("ReduceMax", [f"{peak}_abs"], [peak], keepdims=0))
        probe.graph.output.append(ValueInfoProto(name=peak))
    session = open_session(probe, model.source)
    output_names = [port.name for port in session.get_outputs()]
    large: set[str] = set()

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        outputs = dict(zip(output_names, session.run(None, feeds), strict=True))
        large.update(name for name, peak in peaks.items() if outputs[peak] > _MAX_MAGNITUDE)
        return outputs

    cache = Cache(decoder, run)
    cache.rewind(0, _PROBE_TOKENS)
    for _ in cache.read(_probe_tokens(model, decoder)):
        pass  # Only the peaks that `run` notes are wanted.
    return large


def _angle_nodes(graph: GraphProto) -> list[NodeProto]:
    """Return the nodes that compute rotary angles. float16 cannot count past position 2,048."""
    floats = _float_values(graph)
    needed: set[str] = set()
    nodes = []
    for node in reversed(graph.node):
        if node.op_type in ("Cos", "Sin") or not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(floats.intersection(node.input))
    return nodes


def float32_nodes(proto: ModelProto, model: Model, decoder: Decoder) -> list[NodeProto]:
    """Return the nodes to leave as they are. `proto` is the model's typed skeleton."""
    large = _large_values(proto, model, decoder)
    nodes = []
    for node in proto.graph.node:
        if large.intersection(node.input) or large.intersection(node.output):
            nodes.append(node)
    for graph in all_graphs(proto.graph):
        nodes += _angle_nodes(graph)
    # A body that stayed in float32 would read float16 values from around it.
    return [node for node in nodes if node.op_type not in ("If", "Loop", "Scan")]
