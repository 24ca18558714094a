"""The body of an If, Loop or Scan as a model of its own, for tools that see only one graph."""

import hashlib
import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from gpux_tui.model.protos import bodies_of
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.variants.layers import weights_by_name
from gpux_tui.variants.rewiring import (
    all_nodes,
    clear_shape,
    names_captured,
    names_defined,
    remove_where,
    rename,
)

_MIN_SHARED_ELEMENTS = 256  # A smaller weight is not worth sharing.
_BODY_NUMBERS = itertools.count(1)


def bodies_with(
    graph: GraphProto, operators: Collection[str]
) -> Iterator[tuple[NodeProto, str, GraphProto]]:
    """Yield (node, attribute name, body) for each body with one of the operators at any depth."""
    for node in graph.node:
        for attribute, body in bodies_of(node):
            if any(inner.op_type in operators for inner in all_nodes(body)):
                yield node, attribute, body


def as_body(nodes: Sequence[NodeProto]) -> GraphProto:
    """Copy nodes into a body that gives all of their outputs."""
    body = GraphProto(name="layers", node=nodes)
    for node in nodes:
        body.output.extend(ValueInfoProto(name=name) for name in node.output if name)
    return body


class BodyEditor:
    """Takes bodies out of a model's main graph, and puts them back when they are changed."""

    def __init__(self, model: ModelProto, source: Source) -> None:
        graph = model.graph
        self._model = model
        self._source = source
        self._weights = weights_by_name(graph)
        self._infos = {info.name: info for info in (*graph.value_info, *graph.output, *graph.input)}
        self._shared_names: dict[bytes, str] = {}  # The key is the hash of the weight's content.

    def outer_values(self, body: GraphProto) -> list[ValueInfoProto]:
        """Return the values that a body reads from the main graph, other than weights."""
        names = [name for name in names_captured(body) if name not in self._weights]
        return [self._infos.get(name) or ValueInfoProto(name=name) for name in names]

    def extract(self, body: GraphProto) -> ModelProto:
        """Copy a body into a model, whose inputs are the body's own and then its outer values."""
        model = ModelProto(ir_version=self._model.ir_version, opset_import=self._model.opset_import)
        graph = model.graph
        graph.CopyFrom(body)
        for info in graph.output:
            if not info.HasField("type") and info.name in self._infos:
                info.CopyFrom(self._infos[info.name])
        for info in (*graph.input, *graph.output):
            clear_shape(info)
        graph.input.extend(self.outer_values(body))
        for name in names_captured(body):
            if name in self._weights:
                graph.initializer.add().CopyFrom(self._weights[name])
        return model

    def replace(self, body: GraphProto, changed: ModelProto) -> None:
        """Give a body the nodes and weights of the model that was extracted from it and changed."""
        graph = changed.graph
        # A tool names what it adds after what was there, so it would clash with the main graph's.
        prefix = f"body{next(_BODY_NUMBERS)}/"
        input_names = {info.name for info in graph.input}
        added_names = names_defined(graph) - names_defined(body) - input_names
        new_names = {name: prefix + name for name in added_names}
        new_names |= self._move_weights_to_main_graph(graph, prefix)
        rename(graph, new_names)

        for field in ("node", "initializer", "value_info"):
            body.ClearField(field)
        body.node.extend(graph.node)
        body.initializer.extend(graph.initializer)
        for opset in changed.opset_import:
            if all(opset.domain != known.domain for known in self._model.opset_import):
                self._model.opset_import.append(opset)

    def _move_weights_to_main_graph(self, graph: GraphProto, prefix: str) -> dict[str, str]:
        """Move the weights that branches can share, and return the new name of each."""
        output_names = {info.name for info in graph.output}
        new_names = {}
        for weight in graph.initializer:
            if weight.name in output_names:
                continue
            shared_name = self._share(weight, prefix + weight.name)
            if shared_name:
                new_names[weight.name] = shared_name
        remove_where(graph.initializer, lambda weight: weight.name in new_names)
        return new_names

    def _share(self, weight: TensorProto, new_name: str) -> str | None:
        """Store a weight once in the main graph and return its name, or None if it is too small."""
        content = self._content_hash(weight)
        namesake = self._weights.get(weight.name)
        if namesake and self._content_hash(namesake) == content:
            return str(weight.name)
        if math.prod(weight.dims) < _MIN_SHARED_ELEMENTS:
            return None
        if content not in self._shared_names:
            self._shared_names[content] = new_name
            stored = self._model.graph.initializer.add()
            stored.CopyFrom(weight)
            stored.name = new_name
        return self._shared_names[content]

    def _content_hash(self, tensor: TensorProto) -> bytes:
        values = Tensor(tensor, self._source).numpy()
        header = f"{values.dtype}{values.shape}".encode()
        return hashlib.sha256(header + values.tobytes()).digest()
