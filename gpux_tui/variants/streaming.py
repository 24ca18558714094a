"""Showing many of a model's inner values, of which only a few are in memory at a time.

A session holds all of its outputs at once, which for a detector is gigabytes. So the graph runs as
a row of pieces, each of which hands on only what the later ones read.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from gpux_tui.model.protos import names_used
from gpux_tui.model.tensors import Source
from gpux_tui.variants.bodies import BodyEditor
from gpux_tui.variants.probing import open_session, read_inputs
from gpux_tui.variants.rewiring import clear_shape, nodes_leading_to

_VALUES_PER_PIECE = 8


def _cut_into_pieces(graph: GraphProto, names: Collection[str]) -> Iterator[GraphProto]:
    """Yield graphs whose outputs are the named values, and what later graphs read."""
    nodes = nodes_leading_to(graph, names)
    last_readers = {name: index for index, node in enumerate(nodes) for name in names_used(node)}
    infos = (*graph.value_info, *graph.output)
    typed = {info.name for info in infos if info.type.tensor_type.elem_type}
    piece: list[NodeProto] = []
    for index, node in enumerate(nodes):
        piece.append(node)
        written = [name for member in piece for name in member.output if name]
        shown = [name for name in written if name in names]
        handed_on = [name for name in written if last_readers.get(name, 0) > index]
        # Only a tensor of a known type can be the input of the next piece.
        is_full = len(shown) >= _VALUES_PER_PIECE and typed.issuperset(handed_on)
        if is_full or index == len(nodes) - 1:
            outputs = [ValueInfoProto(name=name) for name in dict.fromkeys(shown + handed_on)]
            yield GraphProto(name="piece", node=piece, output=outputs)
            piece = []


def _open_pieces(proto: ModelProto, source: Source, names: Collection[str]) -> list[Any]:
    editor = BodyEditor(proto, source)
    sessions = []
    for piece in _cut_into_pieces(proto.graph, names):
        piece.sparse_initializer.extend(proto.graph.sparse_initializer)
        model = editor.extract(piece)
        for info in model.graph.input:
            clear_shape(info)
        sessions.append(open_session(model, source, is_one_of_many=True))
    return sessions


def _names_of(ports: Sequence[Any]) -> list[str]:
    return [port.name for port in ports]


def stream_values(
    proto: ModelProto, source: Source, names: Collection[str], inputs: Sequence[Path]
) -> Iterator[tuple[str, np.ndarray]]:
    """For each input in turn, yield each of the named values with its name."""
    sessions = _open_pieces(proto, source, names)
    last_readers = {
        name: session for session in sessions for name in _names_of(session.get_inputs())
    }
    weight_names = {weight.name for weight in proto.graph.initializer}
    input_names = [name for name in _names_of(proto.graph.input) if name not in weight_names]

    for values in read_inputs(inputs, input_names):
        for name in input_names:
            if name in names:
                yield name, values[name]
        for session in sessions:
            feeds = {name: values[name] for name in _names_of(session.get_inputs())}
            for name in feeds:
                if last_readers[name] is session:
                    del values[name]
            output_names = _names_of(session.get_outputs())
            for name, value in zip(output_names, session.run(None, feeds), strict=True):
                if name in last_readers:
                    values[name] = value
                if name in names:
                    yield name, value
