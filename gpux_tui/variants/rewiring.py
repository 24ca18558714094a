"""Edits that keep the meaning of a graph, including what its bodies read from around them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from gpux_tui.model.protos import all_graphs, names_used


def all_nodes(main: GraphProto) -> Iterator[NodeProto]:
    """Yield the nodes of a graph and of its bodies, at any depth."""
    for graph in all_graphs(main):
        yield from graph.node


def remove_where(field: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """Take items out of a repeated field in place, since rebuilding it copies every weight."""
    for index in reversed(range(len(field))):
        if is_unwanted(field[index]):
            del field[index]


def clear_shape(info: ValueInfoProto) -> None:
    """Drop the declared shape of a tensor, which may be stale, and keep its element type."""
    if info.type.HasField("tensor_type"):
        info.type.tensor_type.ClearField("shape")


def _stored_tensors(graph: GraphProto) -> list[TensorProto]:
    sparse_values = [sparse.values for sparse in graph.sparse_initializer]
    return [*graph.initializer, *sparse_values]


def names_defined(graph: GraphProto) -> set[str]:
    """Return the names of a graph's inputs, weights and node outputs, without its bodies'."""
    names = {info.name for info in graph.input}
    names.update(tensor.name for tensor in _stored_tensors(graph))
    for node in graph.node:
        names.update(name for name in node.output if name)
    return names


def names_captured(body: GraphProto) -> list[str]:
    """Return the names that a body reads from the graphs around it."""
    defined: set[str] = set()
    for graph in all_graphs(body):
        defined |= names_defined(graph)
    used: list[str] = []
    for node in body.node:
        used.extend(names_used(node))
    used.extend(info.name for info in body.output)
    return [name for name in dict.fromkeys(used) if name not in defined]


def only_readers(graph: GraphProto) -> dict[str, list[NodeProto]]:
    """Return the nodes that read each value, except for outputs, which are also read outside."""
    readers: dict[str, list[NodeProto]] = {}
    for node in graph.node:
        for name in names_used(node):
            readers.setdefault(name, []).append(node)
    for info in graph.output:
        readers.pop(info.name, None)
    return readers


def nodes_leading_to(graph: GraphProto, names: Iterable[str]) -> list[NodeProto]:
    """Return the nodes that it takes to compute these values. The nodes must be in order."""
    needed = set(names)
    nodes = []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(names_used(node))
            nodes.append(node)
    return nodes[::-1]


def values_following(graph: GraphProto, names: Iterable[str]) -> set[str]:
    """Return these values and all that are computed from them. The nodes must be in order."""
    values = set(names)
    for node in graph.node:
        if not values.isdisjoint(names_used(node)):
            values.update(node.output)
    return values


def rename(main: GraphProto, new_names: Mapping[str, str]) -> None:
    """Rename values wherever a graph or its bodies declare, write or read them."""
    for graph in all_graphs(main):
        for info in (*graph.input, *graph.output, *graph.value_info):
            info.name = new_names.get(info.name, info.name)
        for tensor in _stored_tensors(graph):
            tensor.name = new_names.get(tensor.name, tensor.name)
        for node in graph.node:
            node.input[:] = [new_names.get(name, name) for name in node.input]
            node.output[:] = [new_names.get(name, name) for name in node.output]


def keep_in_float(graph: GraphProto, layer: NodeProto) -> None:
    """Stop a session from quantizing a layer by itself.

    It does that to any layer that reads straight from a DequantizeLinear, so this puts a copy
    between them.
    """
    copy = f"{layer.output[0]}_float_input"
    graph.node.append(helper.make_node("Sum", [layer.input[0]], [copy], name=copy))
    layer.input[0] = copy


def make_names_unique(main: GraphProto) -> None:
    """Rename values whose name two branches share, which ONNX Runtime's tools take for one."""
    taken: set[str] = set()
    for index, graph in enumerate(all_graphs(main)):
        clashing = names_defined(graph) & taken
        if clashing:
            rename(graph, {name: f"{name}__{index}" for name in clashing})
        taken |= names_defined(graph)


def name_nodes(main: GraphProto) -> None:
    """Give each node a unique name. An unnamed one gets the label that the Model pane shows."""
    for graph in all_graphs(main):
        taken = {node.name for node in graph.node}
        seen: set[str] = set()
        for index, node in enumerate(graph.node):
            if not node.name or node.name in seen:
                node.name = f"{node.name or node.op_type}_{index}"
                while node.name in taken:
                    node.name += "_"
            taken.add(node.name)
            seen.add(node.name)


def sort_nodes(main: GraphProto) -> None:
    """Put the nodes of a graph and of its bodies in topological order."""
    for graph in all_graphs(main):
        _sort_graph(graph)


def _node_key(node: NodeProto) -> str:
    """Identify a node by the greatest name among its outputs, since that one is never blank."""
    return str(max(node.output))


def _sort_graph(graph: GraphProto) -> None:
    producers: dict[str, str] = {}
    for node in graph.node:
        for name in node.output:
            producers[name] = _node_key(node)
    dependencies: dict[str, list[str]] = {}
    for node in graph.node:
        computed_inputs = [name for name in names_used(node) if name in producers]
        dependencies[_node_key(node)] = [producers[name] for name in computed_inputs]
    order = TopologicalSorter(dependencies).static_order()
    positions = {key: position for position, key in enumerate(order)}
    graph.node.sort(key=lambda node: positions[_node_key(node)])


def prune(main: GraphProto) -> None:
    """Drop the nodes and weights that no output needs. The nodes must be in order."""
    for graph in reversed(list(all_graphs(main))):
        _prune_graph(graph)


def _prune_graph(graph: GraphProto) -> None:
    needed = {info.name for info in graph.output}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(names_used(node))
    unused_weights = {weight.name for weight in graph.initializer} - needed
    remove_where(graph.node, lambda node: needed.isdisjoint(node.output))
    remove_where(graph.initializer, lambda weight: weight.name in unused_weights)
    remove_where(graph.input, lambda info: info.name in unused_weights)
