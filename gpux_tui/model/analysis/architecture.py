"""A graph as its author thinks of it: repeated blocks once, and without the shape arithmetic."""

import itertools
import re
from collections.abc import Collection

from gpux_tui.model.analysis.scopes import Scope
from gpux_tui.model.graph import Graph, Node

_OF_SHAPES = {"Constant", "Shape", "Size"}
_NO_ARITHMETIC = {"Cast", "CastLike", "Expand", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_MOST_NUMBERS = 64  # in a constant that gives shapes or indices, and is no weight
_NUMBER = re.compile(r"\d+$")


def _weights(node: Node) -> list[tuple[int, ...]]:
    tensors = (value.tensor for value in node.inputs if value and value.tensor)
    return [tuple(tensor.shape) for tensor in tensors if tensor.size > _MOST_NUMBERS]


def shape_arithmetic(graph: Graph) -> set[Node]:
    """The nodes that compute only from shapes and constants, or only change a shape or a type."""
    from_shapes: set[Node] = set()
    for node in graph.nodes:
        computed = (value for value in node.inputs if value and not value.tensor)
        follows = node.inputs and all(value.producer in from_shapes for value in computed)
        if node.op_type in _OF_SHAPES or (follows and not (node.bodies or _weights(node))):
            from_shapes.add(node)
    found = from_shapes | {node for node in graph.nodes if node.op_type in _NO_ARITHMETIC}
    return found if len(found) < len(graph.nodes) else set()


def _likeness(child: Scope | Node, minor: Collection[Node]) -> object:
    if isinstance(child, Node) or not _NUMBER.search(child.name):
        return child
    work = [(node.op_type, _weights(node)) for node in child.nodes if node not in minor]
    return _NUMBER.sub("", child.name), work


def _group(blocks: list[Scope], parent: Scope) -> Scope:
    last = blocks[-1].name.removeprefix(_NUMBER.sub("", blocks[0].name))
    nodes = [node for block in blocks for node in block.nodes]
    group = Scope(f"{blocks[0].name}–{last}", parent, [*blocks], nodes, repeats=len(blocks))
    for block in blocks:
        block.parent = group
    return group


def group_repeats(root: Scope, minor: Collection[Node]) -> None:
    """Put each run of numbered scopes with the same operators and weights into one scope."""
    for scope in [root, *root.walk()]:
        major = (each for each in scope.children if each not in minor)
        groups: dict[Scope | Node, Scope | None] = {}
        for _, run in itertools.groupby(major, lambda child: _likeness(child, minor)):
            if len(blocks := [each for each in run if isinstance(each, Scope)]) > 1:
                groups |= {**dict.fromkeys(blocks), blocks[0]: _group(blocks, scope)}
        scope.children = list(filter(None, (groups.get(each, each) for each in scope.children)))
