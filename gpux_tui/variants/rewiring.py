"""Edits to a graph that keep its meaning, and that heed what bodies read from around them."""

from collections.abc import Callable, Mapping
from graphlib import TopologicalSorter
from typing import Any

from onnx import GraphProto, NodeProto, helper

from gpux_tui.model.protos import all_graphs, names_used


def remove_where(field: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """Take items out of a repeated field in place, since rebuilding it copies every weight."""
    for index in reversed(range(len(field))):
        if is_unwanted(field[index]):
            del field[index]


def names_defined(graph: GraphProto) -> set[str]:
    named: tuple[Any, ...] = (
        *graph.input,
        *graph.initializer,
        *(s.values for s in graph.sparse_initializer),
    )
    return {each.name for each in named} | {n for node in graph.node for n in node.output if n}


def names_captured(body: GraphProto) -> list[str]:
    """What a body reads from the graphs around it."""
    inner = set().union(*map(names_defined, all_graphs(body)))
    used = [*(name for node in body.node for name in names_used(node))]
    used += [info.name for info in body.output]
    return [name for name in dict.fromkeys(used) if name not in inner]


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for each in all_graphs(graph):
        weights = (*each.initializer, *(sparse.values for sparse in each.sparse_initializer))
        declared: tuple[Any, ...] = (*each.input, *each.output, *each.value_info, *weights)
        for named in declared:
            named.name = names.get(named.name, named.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def keep_in_float(graph: GraphProto, layer: NodeProto) -> None:
    """A session quantizes by itself any layer that reads straight from a DequantizeLinear."""
    copy = f"{layer.output[0]}_float_input"
    graph.node.append(helper.make_node("Sum", layer.input[:1], [copy], copy))
    layer.input[0] = copy


def make_names_unique(main: GraphProto) -> None:
    """Two branches may use one name, which ONNX Runtime's tools take for one value."""
    taken: set[str] = set()
    for index, graph in enumerate(all_graphs(main)):
        if twice := names_defined(graph) & taken:
            rename(graph, {name: f"{name}__{index}" for name in twice})
        taken |= names_defined(graph)


def name_nodes(main: GraphProto) -> None:
    """Each gets a name of its own. One that has none gets the label that the Model pane shows."""
    for graph in all_graphs(main):
        taken, seen = {node.name for node in graph.node}, set[str]()
        for index, node in enumerate(graph.node):
            if not node.name or node.name in seen:
                node.name = f"{node.name or node.op_type}_{index}"
                while node.name in taken:
                    node.name += "_"
            taken.add(node.name)
            seen.add(node.name)


def sort_nodes(main: GraphProto) -> None:
    for graph in all_graphs(main):
        _sort_one(graph)


def _sort_one(graph: GraphProto) -> None:
    """A node is known here by the greatest name among its outputs, which is never blank."""
    makers = {name: max(node.output) for node in graph.node for name in node.output}
    needs = {
        max(node.output): [makers[name] for name in names_used(node) if name in makers]
        for node in graph.node
    }
    places = {name: place for place, name in enumerate(TopologicalSorter(needs).static_order())}
    graph.node.sort(key=lambda node: places[max(node.output)])


def prune(main: GraphProto) -> None:
    """Drop the nodes and weights that no output needs. The nodes must be in order."""
    for graph in reversed([*all_graphs(main)]):
        _prune_one(graph)


def _prune_one(graph: GraphProto) -> None:
    needed = {info.name for info in graph.output}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(names_used(node))
    spare = {weight.name for weight in graph.initializer} - needed
    remove_where(graph.node, lambda node: needed.isdisjoint(node.output))
    for field in (graph.initializer, graph.input):
        remove_where(field, lambda each: each.name in spare)
