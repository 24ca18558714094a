"""`read_model`, and the Model that it gives."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto

from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import content_hash, stamp
from gpux_tui.base.text import format_size
from gpux_tui.model.graph import Graph
from gpux_tui.model.protos import all_graphs, all_tensors
from gpux_tui.model.shapes.contrib import open_head_sizes
from gpux_tui.model.shapes.dimensions import input_shapes, resolve_dims
from gpux_tui.model.shapes.inference import infer_shapes
from gpux_tui.model.skeleton import read_skeleton
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.model.types import Port, as_text, read_type
from gpux_tui.model.weights import find_weights

_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")


@dataclass(frozen=True)
class Sidecar:
    """A file of external data."""

    path: Path
    needed_bytes: int

    @property
    def size_bytes(self) -> int | None:
        return self.path.stat().st_size if self.path.is_file() else None

    @property
    def problem(self) -> ModelError | None:
        size = self.size_bytes
        if size is not None and size >= self.needed_bytes:
            return None
        state = "is missing from" if size is None else "is truncated in"
        return ModelError(
            f"The external data {self.path.name} ({format_size(self.needed_bytes)}) {state} "
            f"{self.path.parent}.",
            "Put the complete file beside the model.",
        )


def _port(info: ValueInfoProto, head_size: int | None = None) -> Port:
    return Port(as_text(info.name), read_type(info.type), head_size)


def _weight_names(graph: GraphProto) -> set[str]:
    dense = {tensor.name for tensor in graph.initializer}
    return dense | {sparse.values.name for sparse in graph.sparse_initializer}


class Model:
    """An ONNX file without its weights. The graph is built when it is first used."""

    def __init__(self, proto: ModelProto, source: Source, dims: Mapping[str, int]) -> None:
        self.skeleton = proto
        self.source = source
        self.dims = dict(dims)
        self.path = source.path
        self.ir_version: int = proto.ir_version
        self.opsets = {as_text(o.domain) or "ai.onnx": int(o.version) for o in proto.opset_import}
        self.producer = f"{as_text(proto.producer_name)} {as_text(proto.producer_version)}".strip()
        self.metadata = {as_text(e.key): as_text(e.value) for e in proto.metadata_props}
        weights = _weight_names(proto.graph)
        heads = open_head_sizes(proto.graph)
        inputs = (info for info in proto.graph.input if info.name not in weights)
        self.inputs = [_port(info, heads.get(info.name)) for info in inputs]
        self.outputs = [_port(info) for info in proto.graph.output]

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def with_dims(self, dims: Mapping[str, int]) -> Model:
        """The same model with shapes that follow these sizes, and usual ones for the rest."""
        return Model(self.skeleton, self.source, resolve_dims(self.inputs, dims))

    @cached_property
    def optional_inputs(self) -> list[Port]:
        """The inputs that have an initializer as their default. Some exporters list every weight.

        Before IR 4 every initializer had to be listed as an input, and none could be fed.
        """
        if self.ir_version < 4:
            return []
        graph = self.skeleton.graph
        defaults = _weight_names(graph)
        return [_port(info) for info in graph.input if info.name in defaults]

    @property
    def opset(self) -> int | None:
        return self.opsets.get("ai.onnx")

    @cached_property
    def graph(self) -> Graph:
        shaped = infer_shapes(self.skeleton, input_shapes(self.inputs, self.dims))
        return self._link(Graph(shaped.graph, self.source))

    @cached_property
    def declared_graph(self) -> Graph:
        """The graph with no shape inference, for when only its wiring matters."""
        return self._link(Graph(self.skeleton.graph, self.source))

    @cached_property
    def inlined(self) -> Model:
        """The model with the nodes of its local functions in place of the calls."""
        if not self.skeleton.functions:
            return self
        from onnx import inliner

        with contextlib.suppress(Exception):  # a model that ONNX rejects can still be browsed
            return Model(inliner.inline_local_functions(self.skeleton), self.source, self.dims)
        return self

    @cached_property
    def functions(self) -> dict[tuple[str, str], Graph]:
        """Local functions, by domain and name."""
        return {
            (as_text(function.domain), as_text(function.name)): Graph(function, self.source)
            for function in self.skeleton.functions
        }

    def _link(self, main: Graph) -> Graph:
        for graph in (main, *self.functions.values()) if self.functions else ():
            for node in graph.walk():
                node.function = self.functions.get((node.domain, node.op_type))
        return main

    @cached_property
    def _operators(self) -> Counter[tuple[str, str]]:
        graphs = all_graphs(self.skeleton.graph)
        return Counter((node.domain, node.op_type) for graph in graphs for node in graph.node)

    @property
    def ops(self) -> dict[str, int]:
        """How many nodes each operator has, nested bodies included, the commonest first."""
        counts: Counter[str] = Counter()
        for (_, op_type), count in self._operators.items():
            counts[as_text(op_type)] += count
        return dict(counts.most_common())

    @property
    def node_count(self) -> int:
        return self._operators.total()

    @property
    def custom_ops(self) -> list[str]:
        """Operators that ONNX Runtime needs a library for, as domain:name."""
        named = ((as_text(domain), as_text(op)) for domain, op in self._operators)
        return [
            f"{domain}:{op}"
            for domain, op in named
            if domain and not domain.startswith(_RUNTIME_DOMAINS)
            if (domain, op) not in self.functions
        ]

    @property
    def parameters(self) -> int:
        """The elements of all weights, wherever and however they are stored."""
        weights = find_weights(self.declared_graph, self.functions.values())
        return sum(weight.elements for weight in weights)

    @cached_property
    def sidecars(self) -> list[Sidecar]:
        needed: dict[str, int] = {}
        for proto in all_tensors(self.skeleton):
            is_external = proto.data_location == TensorProto.EXTERNAL
            if is_external and (extent := Tensor(proto, self.source).external_extent()):
                location, size = extent
                needed[location] = max(size, needed.get(location, 0))
        return [Sidecar(self.source.sidecar(location), size) for location, size in needed.items()]

    @property
    def files(self) -> list[Path]:
        return [self.path, *(sidecar.path for sidecar in self.sidecars)]

    @property
    def size_bytes(self) -> int:
        """With its external data."""
        return sum(path.stat().st_size for path in self.files if path.is_file())

    def require_whole(self) -> None:
        for sidecar in self.sidecars:
            if problem := sidecar.problem:
                raise problem

    def content_hash(self) -> str:
        self.require_whole()
        return content_hash(self.files)


def load_weights(proto: ModelProto, source: Source) -> ModelProto:
    """Fill a copy of a skeleton, or of a part of one, with its weights."""
    for tensor in all_tensors(proto):
        Tensor(tensor, source).load_into_proto()
    return proto


def read_model(path: str | os.PathLike[str], dims: Mapping[str, int] | None = None) -> Model:
    """Read a model of any size without its weights. With `dims`, shapes are worked out in full."""
    # Never resolved: external data is found beside the link, as in the Hugging Face cache.
    file = Path(path).expanduser().absolute()
    source = Source(file, stamp(file))
    model = Model(read_skeleton(file), source, {})
    _ = model.sidecars  # refuses external data outside the folder
    return model if dims is None else model.with_dims(dims)
