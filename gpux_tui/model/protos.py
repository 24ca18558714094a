"""Walking the graphs and tensors inside a ModelProto."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    helper,
)


def bodies_of(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """Yield each subgraph of a node, with the name of the attribute that holds it."""
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.name, attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            for index, graph in enumerate(attribute.graphs):
                yield f"{attribute.name}[{index}]", graph


def _nested_graphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for node in nodes:
        if node.attribute:
            for _, body in bodies_of(node):
                yield from all_graphs(body)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield the graph itself, and then its subgraphs at any depth."""
    yield graph
    yield from _nested_graphs(graph.node)


def weights_of(graph: GraphProto) -> Iterator[TensorProto | SparseTensorProto]:
    yield from graph.initializer
    yield from graph.sparse_initializer


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Yield the initializers, the tensors in attributes, and the parts of sparse tensors."""
    function_nodes = [node for function in model.functions for node in function.node]
    graphs = [*all_graphs(model.graph), *_nested_graphs(function_nodes)]
    nodes = list(function_nodes)
    sparse_tensors: list[SparseTensorProto] = []
    for graph in graphs:
        yield from graph.initializer
        sparse_tensors += graph.sparse_initializer
        nodes += graph.node
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.TENSOR:
                yield attribute.t
            elif attribute.type == AttributeProto.SPARSE_TENSOR:
                sparse_tensors.append(attribute.sparse_tensor)
            elif attribute.type == AttributeProto.TENSORS:
                yield from attribute.tensors
    for tensor in sparse_tensors:
        yield tensor.values
        yield tensor.indices


def attribute_values(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def integer_attribute(node: NodeProto, name: str) -> int:
    """Return the value of an integer attribute, or 0 if the node lacks it."""
    for attribute in node.attribute:
        if attribute.name == name:
            return int(attribute.i)
    return 0


def names_used(node: NodeProto) -> Iterator[str]:
    """Yield the names of a node's inputs, and every name that its bodies read."""
    yield from filter(None, node.input)
    for _, body in bodies_of(node):
        for inner in body.node:
            yield from names_used(inner)
        yield from (output.name for output in body.output)
