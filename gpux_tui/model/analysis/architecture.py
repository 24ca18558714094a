"""A graph as its author thinks of it: repeated blocks once, and without the shape arithmetic."""

import itertools
import re
from collections.abc import Collection, Iterator

from gpux_tui.model.analysis.scopes import Scope
from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.weights import MAX_SHAPE_ELEMENTS

_SHAPE_SOURCES = {"Constant", "Shape", "Size"}
_NO_ARITHMETIC = {"Cast", "CastLike", "Expand", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_TRAILING_NUMBER = re.compile(r"\d+$")


def _weight_shapes(node: Node) -> list[tuple[int, ...]]:
    tensors = (value.tensor for value in node.inputs if value and value.tensor)
    return [tensor.shape for tensor in tensors if tensor.size > MAX_SHAPE_ELEMENTS]


def shape_arithmetic(graph: Graph) -> set[Node]:
    """Return the nodes that compute only from shapes and constants, or only reshape or cast.

    If that is every node, return none, so that something is left to show.
    """
    from_shapes: set[Node] = set()
    for node in graph.nodes:
        if node.op_type in _SHAPE_SOURCES or _reads_only_shapes(node, from_shapes):
            from_shapes.add(node)
    minor = from_shapes | {node for node in graph.nodes if node.op_type in _NO_ARITHMETIC}
    return minor if len(minor) < len(graph.nodes) else set()


def _reads_only_shapes(node: Node, from_shapes: set[Node]) -> bool:
    if not node.inputs or node.bodies:
        return False
    computed = (value for value in node.inputs if value and not value.tensor)
    return all(value.producer in from_shapes for value in computed) and not _weight_shapes(node)


def group_repeats(root: Scope, minor: Collection[Node]) -> None:
    """Put each run of numbered scopes with the same operators and weights into one scope."""
    for scope in [root, *root.walk()]:
        groups = [_group(blocks, scope) for blocks in _repeated_blocks(scope, minor)]
        group_by_first_block = {group.children[0]: group for group in groups}
        grouped = {block for group in groups for block in group.children}
        children: list[Scope | Node] = []
        for child in scope.children:
            if child in group_by_first_block:
                children.append(group_by_first_block[child])
            elif child not in grouped:
                children.append(child)
        scope.children = children


def _repeated_blocks(scope: Scope, minor: Collection[Node]) -> Iterator[list[Scope]]:
    """Yield each run of two or more neighbouring children that are alike."""
    major = [child for child in scope.children if child not in minor]
    for _, run in itertools.groupby(major, lambda child: _repeat_key(child, minor)):
        blocks = [child for child in run if isinstance(child, Scope)]
        if len(blocks) > 1:
            yield blocks


def _repeat_key(child: Scope | Node, minor: Collection[Node]) -> object:
    """Return a key that is equal only for numbered scopes that repeat each other."""
    if isinstance(child, Node) or not _TRAILING_NUMBER.search(child.name):
        return child
    operators = [(node.op_type, _weight_shapes(node)) for node in child.nodes if node not in minor]
    return _without_number(child.name), operators


def _without_number(name: str) -> str:
    return _TRAILING_NUMBER.sub("", name)


def _group(blocks: list[Scope], parent: Scope) -> Scope:
    """Move the blocks into a new scope, with a name like "layer.0–11"."""
    last_number = blocks[-1].name.removeprefix(_without_number(blocks[0].name))
    group = Scope(
        name=f"{blocks[0].name}–{last_number}",
        parent=parent,
        children=list(blocks),
        nodes=[node for block in blocks for node in block.nodes],
        repeats=len(blocks),
    )
    for block in blocks:
        block.parent = group
    return group
