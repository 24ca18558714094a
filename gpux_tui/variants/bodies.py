"""The body of an If, Loop or Scan as a model of its own, for tools that see one graph only."""

import hashlib
import itertools
import math
from collections.abc import Collection, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from gpux_tui.model.protos import all_graphs, bodies_of
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.variants.rewiring import names_captured, names_defined, remove_where, rename

_SHARED_ELEMENTS = 256  # a smaller weight is not worth sharing
_NUMBERS = itertools.count(1)


def bodies_with(
    graph: GraphProto, operators: Collection[str]
) -> Iterator[tuple[NodeProto, str, GraphProto]]:
    """Each body that has one of these operators at any depth, after its node and its role."""
    for node in graph.node:
        for role, body in bodies_of(node):
            if any(inner.op_type in operators for each in all_graphs(body) for inner in each.node):
                yield node, role, body


class Bodies:
    """Takes bodies out of a model's main graph, and puts them back when they are changed."""

    def __init__(self, model: ModelProto, source: Source) -> None:
        self._model, self._source = model, source
        graph = model.graph
        self._weights = {weight.name: weight for weight in graph.initializer}
        self._infos = {v.name: v for v in (*graph.value_info, *graph.output, *graph.input)}
        self._shared: dict[bytes, str] = {}

    def outer_values(self, body: GraphProto) -> list[ValueInfoProto]:
        """What a body reads from the main graph, other than weights."""
        names = (name for name in names_captured(body) if name not in self._weights)
        return [self._infos.get(name) or ValueInfoProto(name=name) for name in names]

    def take(self, body: GraphProto) -> ModelProto:
        """Its inputs are the body's own, then its outer values."""
        part = ModelProto(ir_version=self._model.ir_version, opset_import=self._model.opset_import)
        part.graph.CopyFrom(body)
        for info in part.graph.output:
            if not info.HasField("type") and info.name in self._infos:
                info.CopyFrom(self._infos[info.name])
        for info in (*part.graph.input, *part.graph.output):
            if info.type.HasField("tensor_type"):  # a declared shape may be stale
                info.type.tensor_type.ClearField("shape")
        part.graph.input.extend(self.outer_values(body))
        for name in filter(self._weights.__contains__, names_captured(body)):
            part.graph.initializer.add().CopyFrom(self._weights[name])
        return part

    def _content(self, tensor: TensorProto) -> bytes:
        values = Tensor(tensor, self._source).numpy()
        return hashlib.sha256(f"{values.dtype}{values.shape}".encode() + values.tobytes()).digest()

    def _shared_name(self, weight: TensorProto, fresh: str) -> str | None:
        """The name of a weight in the main graph, where branches can share it."""
        content, namesake = self._content(weight), self._weights.get(weight.name)
        if namesake and self._content(namesake) == content:
            return str(weight.name)
        if math.prod(weight.dims) < _SHARED_ELEMENTS:
            return None
        if content not in self._shared:
            self._shared[content] = fresh
            stored = self._model.graph.initializer.add()
            stored.CopyFrom(weight)
            stored.name = fresh
        return self._shared[content]

    def put_back(self, body: GraphProto, part: ModelProto) -> None:
        graph, prefix = part.graph, f"body{next(_NUMBERS)}/"
        # A tool names what it adds after what was there, so it would clash with the main graph's.
        added = names_defined(graph) - names_defined(body) - {v.name for v in graph.input}
        names = {name: prefix + name for name in added}
        outputs = {info.name for info in graph.output}
        movable = (weight for weight in graph.initializer if weight.name not in outputs)
        shared = {w.name: new for w in movable if (new := self._shared_name(w, prefix + w.name))}
        remove_where(graph.initializer, lambda weight: weight.name in shared)
        rename(graph, names | shared)
        for field in ("node", "initializer", "value_info"):
            body.ClearField(field)
        body.node.extend(graph.node)
        body.initializer.extend(graph.initializer)
        for opset in part.opset_import:
            if all(opset.domain != known.domain for known in self._model.opset_import):
                self._model.opset_import.append(opset)
