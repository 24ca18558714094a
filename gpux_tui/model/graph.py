"""The typed graph: nodes and values that know their neighbours."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from gpux_tui.model.protos import bodies_of, weights_of
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.model.types import Shape, ValueType, as_text, read_type

_UNKNOWN = ValueType()
# The attributes in which a Constant node holds a plain list, with the type of its elements.
_LIST_ATTRIBUTES = {"value_floats": TensorProto.FLOAT, "value_ints": TensorProto.INT64}


class Value:
    """A value flows along an edge: it is an input, a weight or the output of a node."""

    __slots__ = ("name", "producer", "tensor", "type", "users")

    def __init__(self, name: str, value_type: ValueType = _UNKNOWN) -> None:
        self.name = name
        self.type = value_type
        self.producer: Node | None = None
        self.users: list[Node] = []
        self.tensor: Tensor | None = None  # Only initializers and Constant nodes have one.

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.dtype}, {self.shape})"

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape | None:
        """Give a size, a name or None for each dimension, or None if the rank is unknown."""
        return self.type.shape


class Node:
    """A node is one use of an operator. `inputs` has None for an omitted optional input."""

    __slots__ = (
        "_proto",
        "bodies",
        "domain",
        "function",
        "graph",
        "index",
        "inputs",
        "name",
        "op_type",
        "outputs",
    )

    def __init__(self, proto: NodeProto, graph: Graph, index: int) -> None:
        self._proto = proto
        self.graph = graph
        self.index = index
        self.name = as_text(proto.name)
        self.op_type = as_text(proto.op_type)
        self.domain = as_text(proto.domain)
        self.inputs: list[Value | None] = []
        self.outputs: list[Value] = []
        self.bodies: dict[str, Graph] = {}  # These are the subgraphs, by attribute name.
        self.function: Graph | None = None  # This is the local function that it calls.

    def __repr__(self) -> str:
        return f"Node({self.label!r}, {self.op_type})"

    @property
    def label(self) -> str:
        """Give the node's name, or else its operator and index, as ONNX Runtime's profiles do."""
        return self.name or f"{self.op_type}_{self.index}"

    @property
    def output_positions(self) -> list[int]:
        """Give the position of each of `outputs`, which skips any optional one that is omitted."""
        return [position for position, name in enumerate(self._proto.output) if name]

    @property
    def users(self) -> list[Node]:
        return list(dict.fromkeys(user for value in self.outputs for user in value.users))

    @property
    def producers(self) -> list[Node]:
        producers = (value.producer for value in self.inputs if value and value.producer)
        return list(dict.fromkeys(producers))

    @property
    def attributes(self) -> dict[str, Any]:
        """Give the attributes as numbers, text, Tensors, Graphs or lists of those."""
        return {
            as_text(attribute.name): self.bodies.get(attribute.name) or self._attribute(attribute)
            for attribute in self._proto.attribute
        }

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:  # The caller of this node's function supplies the value.
            return f"@{as_text(attribute.ref_attr_name)}"
        return self._to_python(helper.get_attribute_value(attribute))

    def _to_python(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._to_python(item) for item in value]
        if isinstance(value, TensorProto | SparseTensorProto):
            return Tensor(value, self.graph.source)
        if isinstance(value, TypeProto):
            return read_type(value)
        if isinstance(value, bytes):
            return as_text(value)
        return value

    @property
    def metadata(self) -> dict[str, str]:
        """Give what the exporter recorded, such as the module and the source line."""
        entries = self._proto.metadata_props
        metadata = {as_text(entry.key): as_text(entry.value) for entry in entries}
        if self._proto.doc_string:
            metadata["doc_string"] = as_text(self._proto.doc_string)
        return metadata


class Graph:
    """A graph is a model's main graph, the body of a node, or a local function."""

    def __init__(
        self,
        proto: GraphProto | FunctionProto,
        source: Source,
        parent: Node | None = None,
        outer: MutableMapping[str, Value] | None = None,
    ) -> None:
        self.name = as_text(proto.name)
        self.source = source
        self.parent = parent
        self.values: dict[str, Value] = {}
        self.initializers: dict[str, Tensor] = {}
        self._visible = ChainMap(self.values, outer) if outer else self.values

        declarations = list(proto.value_info)
        if isinstance(proto, GraphProto):
            declarations += [*proto.output, *proto.input]
            input_names = [as_text(info.name) for info in proto.input]
            output_names = [info.name for info in proto.output]
            for weight in weights_of(proto):
                tensor = Tensor(weight, source)
                self.initializers[tensor.name] = tensor
        else:
            input_names = [as_text(name) for name in proto.input]
            output_names = list(proto.output)
        types = _read_types(declarations)

        for name in input_names:
            self.values[name] = Value(name, types.get(name, _UNKNOWN))
        for name, tensor in self.initializers.items():
            self.values[name] = Value(name, ValueType(tensor.dtype, tensor.shape))
            self.values[name].tensor = tensor
        # Before IR 4, weights had to be listed as inputs too.
        self.inputs = [self.values[name] for name in input_names if name not in self.initializers]

        self.nodes = [Node(node, self, index) for index, node in enumerate(proto.node)]
        # All outputs come first, since the nodes in a file need not be in order.
        for node in self.nodes:
            self._add_outputs(node, types)
        for node in self.nodes:
            self._connect(node)
        self.outputs = [self._find(name) for name in output_names]

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self.nodes)} nodes)"

    def walk(self) -> Iterator[Node]:
        """Yield every node, with those of nested bodies after the node that holds them."""
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    def _find(self, raw_name: str) -> Value:
        """Return the value with this name, and add one if nothing defines it."""
        name = as_text(raw_name)
        value = self._visible.get(name)
        if value is None:
            value = Value(name)
            self.values[name] = value
        return value

    def _add_outputs(self, node: Node, types: Mapping[str, ValueType]) -> None:
        for raw_name in node._proto.output:
            if not raw_name:
                continue
            name = as_text(raw_name)
            value = Value(name, types.get(name, _UNKNOWN))
            value.producer = node
            self.values[name] = value
            node.outputs.append(value)
        if node.op_type == "Constant" and node.outputs:
            tensor = _constant_tensor(node)
            if tensor:
                node.outputs[0].tensor = tensor
                node.outputs[0].type = ValueType(tensor.dtype, tensor.shape)

    def _connect(self, node: Node) -> None:
        node.inputs = [self._find(name) if name else None for name in node._proto.input]
        for value in node.inputs:
            # A node that reads a value twice is listed as its user once.
            if value and (not value.users or value.users[-1] is not node):
                value.users.append(node)
        if node._proto.attribute:
            for name, body in bodies_of(node._proto):
                node.bodies[name] = Graph(body, self.source, node, self._visible)


def _constant_tensor(node: Node) -> Tensor | None:
    """Return what a Constant node holds, if that is a tensor or a list of numbers."""
    attributes = node.attributes
    if not attributes:
        return None
    name, content = next(iter(attributes.items()))
    if name in _LIST_ATTRIBUTES and isinstance(content, list):
        proto = helper.make_tensor("", _LIST_ATTRIBUTES[name], [len(content)], content)
        return Tensor(proto, node.graph.source)
    return content if isinstance(content, Tensor) else None


def _read_types(declarations: list[ValueInfoProto]) -> dict[str, ValueType]:
    # A large graph has few distinct types, so each is read once.
    distinct_types: dict[bytes, ValueType] = {}
    types = {}
    for info in declarations:
        key = info.type.SerializeToString()
        if key not in distinct_types:
            distinct_types[key] = read_type(info.type)
        types[as_text(info.name)] = distinct_types[key]
    return types


def input_at(node: Node, position: int) -> Value | None:
    """Return one input of a node, or None if it is omitted."""
    return node.inputs[position] if position < len(node.inputs) else None


def values_read(node: Node) -> list[Value]:
    """Return a node's inputs, and the values that its bodies take from outside."""
    values = [value for value in node.inputs if value]
    for body in node.bodies.values():
        read_inside = []
        for inner_node in body.nodes:
            read_inside += values_read(inner_node)
        read_inside += body.outputs
        values += [value for value in read_inside if body.values.get(value.name) is not value]
    return values
