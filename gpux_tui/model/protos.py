"""Walking the graphs and tensors inside a ModelProto."""

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto


def bodies_of(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.name, attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from ((f"{attribute.name}[{i}]", g) for i, g in enumerate(attribute.graphs))


def _nested_graphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for node in nodes:
        if node.attribute:
            for _, body in bodies_of(node):
                yield from all_graphs(body)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    yield from _nested_graphs(graph.node)


def weights_of(graph: GraphProto) -> Iterator[TensorProto | SparseTensorProto]:
    yield from graph.initializer
    yield from graph.sparse_initializer


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Initializers, the parts of sparse ones, and tensors in attributes."""
    function_nodes = [node for function in model.functions for node in function.node]
    graphs = [*all_graphs(model.graph), *_nested_graphs(function_nodes)]
    sparse: list[SparseTensorProto] = []
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for nodes in (function_nodes, *(graph.node for graph in graphs)):
        for node in nodes:
            for attribute in node.attribute:
                if attribute.type == AttributeProto.TENSOR:
                    yield attribute.t
                elif attribute.type == AttributeProto.SPARSE_TENSOR:
                    sparse.append(attribute.sparse_tensor)
                elif attribute.type == AttributeProto.TENSORS:
                    yield from attribute.tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def names_used(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and every name that its bodies read."""
    yield from filter(None, node.input)
    for _, body in bodies_of(node):
        for inner in body.node:
            yield from names_used(inner)
        yield from (output.name for output in body.output)
