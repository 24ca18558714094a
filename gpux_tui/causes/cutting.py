"""Cutting a graph into pieces of one kind of work each, such as a product or a normalization."""

from collections.abc import Collection, Hashable

from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.analysis.scopes import scope_path
from gpux_tui.model.graph import Graph, Node, Value, values_read
from gpux_tui.profile.dataflow import foldable_nodes, running_order
from gpux_tui.profile.pieces import Piece, find_inputs

# Providers fuse these into the product before them, so they must not be cut off.
_FUSED_INTO_PRODUCTS = ("Add", "Mul", "Cast", "BatchNormalization", "Relu", "Clip")
_STAND_ALONE = ("DynamicQuantizeLinear", "Cast")
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_QUANTIZE = "QuantizeLinear"
_MAX_NAMED_OPS = 3


def _starts_piece(node: Node) -> bool:
    return node.op_type in COUNTERS or node.op_type in _STAND_ALONE or bool(node.bodies)


def _may_join(node: Node, piece: Piece, unmatched: Collection[Node]) -> bool:
    first = piece.nodes[0]
    if node.op_type == _QUANTIZE:
        return True
    if first.op_type in COUNTERS:
        has_one_user = len(piece.nodes[-1].users) == 1
        is_fused = node.op_type in _FUSED_INTO_PRODUCTS and node in piece.nodes[-1].users
        return has_one_user and is_fused
    if _starts_piece(node) or _starts_piece(first):
        return False
    if (node in unmatched) != (first in unmatched):
        return False
    return node.op_type in _RESHAPES or scope_path(node) == scope_path(first)


def cut_by_work(
    graph: Graph, left_out: Collection[Node], unmatched: Collection[Node]
) -> list[tuple[Piece, list[Node]]]:
    """Return the pieces, each with the nodes that it is timed for.

    A piece also has copies of the nodes that a provider folds. The `unmatched` nodes, which the
    other target lacks, get pieces of their own where a provider would not fuse them anyway.
    """
    order = running_order(graph)
    positions = {node: position for position, node in enumerate(order)}
    copied = foldable_nodes(order)
    copied.update(node for node in order if node.op_type == "DequantizeLinear")
    copied.difference_update(value.producer for value in graph.outputs)

    pieces: list[Piece] = []
    piece_of: dict[Node, Piece] = {}
    for node in order:
        if node in copied or node in left_out:
            continue
        producers = sorted(filter(piece_of.__contains__, node.producers), key=positions.__getitem__)
        if producers and _may_join(node, piece_of[producers[-1]], unmatched):
            piece = piece_of[producers[-1]]
        else:
            piece = Piece(node.label)
            pieces.append(piece)
        piece.nodes.append(node)
        piece_of[node] = piece

    wanted: set[Value] = set(graph.outputs)
    for node in order:
        for value in values_read(node):
            if value.producer in piece_of and piece_of[value.producer] is not piece_of.get(node):
                wanted.add(value)
    cut = []
    for piece in pieces:
        members = list(piece.nodes)
        piece.outputs = [value for node in members for value in node.outputs if value in wanted]
        find_inputs(piece, copied)
        piece.nodes.sort(key=positions.__getitem__)
        cut.append((piece, members))
    return cut


def work_name(members: list[Node]) -> str:
    """Return the operator of a piece's product, or else its first few operators."""
    if _starts_piece(members[0]):
        return members[0].op_type
    ops = [node.op_type for node in members if node.op_type not in _RESHAPES]
    distinct = list(dict.fromkeys(ops or [members[0].op_type]))
    name = "+".join(distinct[:_MAX_NAMED_OPS])
    return name + "+…" if len(distinct) > _MAX_NAMED_OPS else name


def signature(piece: Piece, shaped: Graph) -> Hashable:
    """Return a value that is equal for pieces with the same work, so that one is timed for all.

    `shaped` is the piece's graph with the shapes of this run.
    """
    parts: list[Hashable] = []
    for node in piece.nodes:
        if node.op_type == "Constant":
            continue
        numbers = {
            name: value
            for name, value in node.attributes.items()
            if isinstance(value, int | float | str | list)
        }
        parts.append((node.op_type, repr(numbers)))
        if node.bodies:
            parts.append(node.label)
        for value in (*values_read(node), *node.outputs):
            typed = shaped.values.get(value.name, value)
            is_known = typed.shape is not None and all(isinstance(n, int) for n in typed.shape)
            parts.append((typed.dtype, typed.shape) if is_known else value.name)
    return tuple(parts)
