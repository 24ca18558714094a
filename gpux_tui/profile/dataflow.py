"""Which nodes of a graph do work in each run, and in what order."""

from collections.abc import Collection

from gpux_tui.model.graph import Graph, Node, values_read

_READ_ONLY_SHAPES = ("Shape", "Size")


def _needed_nodes(graph: Graph) -> set[Node]:
    needed: set[Node] = set()
    pending = list(graph.outputs)
    while pending:
        node = pending.pop().producer
        if node and node.graph is graph and node not in needed:
            needed.add(node)
            pending += values_read(node)
    return needed


def running_order(graph: Graph) -> list[Node]:
    """Return the nodes that the outputs need, each after its producers and else in file order."""
    unvisited = _needed_nodes(graph)
    order = []
    for first in graph.nodes:
        if first not in unvisited:
            continue
        unvisited.remove(first)
        stack = [(first, values_read(first))]
        while stack:
            node, unread = stack[-1]
            if not unread:
                order.append(node)
                stack.pop()
                continue
            producer = unread.pop().producer
            if producer and producer in unvisited:
                unvisited.remove(producer)
                stack.append((producer, values_read(producer)))
    return order


def foldable_nodes(order: list[Node], outer: Collection[Node] = ()) -> set[Node]:
    """Return the nodes that read only weights and shapes, which a runtime may compute just once.

    For the body of a node, `outer` has the foldable nodes of the graphs around it.
    """
    foldable: set[Node] = set()
    for node in order:
        producers = [value.producer for value in values_read(node) if not value.tensor]
        reads_no_data = all(producer in foldable or producer in outer for producer in producers)
        if reads_no_data or node.op_type in _READ_ONLY_SHAPES:
            foldable.add(node)
    return foldable
