"""Reading an ONNX file into a Model, which leaves the weights on disk."""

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
from gpux_tui.model.shapes.contrib import implied_head_sizes
from gpux_tui.model.shapes.dimensions import input_shapes, resolve_dims
from gpux_tui.model.shapes.inference import infer_shapes
from gpux_tui.model.skeleton import read_skeleton
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.model.types import Port, as_text, read_type
from gpux_tui.model.weights import find_weights

_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.")
_FIRST_IR_WITH_OPTIONAL_INPUTS = 4


@dataclass(frozen=True)
class Sidecar:
    """A sidecar is a file of external data beside a model."""

    path: Path
    needed_bytes: int

    @property
    def size_bytes(self) -> int | None:
        return self.path.stat().st_size if self.path.is_file() else None

    @property
    def problem(self) -> ModelError | None:
        """Give the error to report if the file is missing or too short."""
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
    """A model is an ONNX file without its weights. Its graph is built when it is first used."""

    def __init__(self, proto: ModelProto, source: Source, dims: Mapping[str, int]) -> None:
        self.skeleton = proto
        self.source = source
        self.dims = dict(dims)
        self.path = source.path
        self.ir_version: int = proto.ir_version
        self.opsets = {
            as_text(opset.domain) or "ai.onnx": int(opset.version) for opset in proto.opset_import
        }
        self.producer = f"{as_text(proto.producer_name)} {as_text(proto.producer_version)}".strip()
        self.metadata = {as_text(entry.key): as_text(entry.value) for entry in proto.metadata_props}
        weights = _weight_names(proto.graph)
        head_sizes = implied_head_sizes(proto.graph)
        inputs = [info for info in proto.graph.input if info.name not in weights]
        self.inputs = [_port(info, head_sizes.get(info.name)) for info in inputs]
        self.outputs = [_port(info) for info in proto.graph.output]
        self.parts: dict[str, Model] = {}  # A model that is one graph has none.

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    @property
    def pieces(self) -> list[Model]:
        """List a model for each graph: the parts, or else this one."""
        return list(self.parts.values()) or [self]

    def with_dims(self, dims: Mapping[str, int]) -> Model:
        """Return the same model with these sizes, and default sizes for its other dimensions."""
        return Model(self.skeleton, self.source, resolve_dims(self.inputs, dims))

    @cached_property
    def optional_inputs(self) -> list[Port]:
        """List the inputs that have an initializer as their default.

        Some exporters list every weight. Before IR 4 every initializer had to be listed as an
        input, and none could be fed.
        """
        if self.ir_version < _FIRST_IR_WITH_OPTIONAL_INPUTS:
            return []
        graph = self.skeleton.graph
        defaults = _weight_names(graph)
        return [_port(info) for info in graph.input if info.name in defaults]

    @property
    def opset(self) -> int | None:
        return self.opsets.get("ai.onnx")

    @cached_property
    def graph(self) -> Graph:
        """Give the graph, with the shapes that follow from `dims`."""
        shaped = infer_shapes(self.skeleton, input_shapes(self.inputs, self.dims))
        return self._link_functions(Graph(shaped.graph, self.source))

    @cached_property
    def declared_graph(self) -> Graph:
        """Give the graph with no shape inference, for when only its wiring matters."""
        return self._link_functions(Graph(self.skeleton.graph, self.source))

    @cached_property
    def inlined(self) -> Model:
        """Give the model with the nodes of its local functions in place of the calls."""
        if not self.skeleton.functions:
            return self
        from onnx import inliner

        with contextlib.suppress(Exception):  # A model that ONNX rejects can still be browsed.
            return Model(inliner.inline_local_functions(self.skeleton), self.source, self.dims)
        return self

    @cached_property
    def functions(self) -> dict[tuple[str, str], Graph]:
        """Give the local functions, by domain and name."""
        return {
            (as_text(function.domain), as_text(function.name)): Graph(function, self.source)
            for function in self.skeleton.functions
        }

    def _link_functions(self, main: Graph) -> Graph:
        """Point each node that calls a local function at that function."""
        if not self.functions:
            return main
        for graph in (main, *self.functions.values()):
            for node in graph.walk():
                node.function = self.functions.get((node.domain, node.op_type))
        return main

    @cached_property
    def _operators(self) -> Counter[tuple[str, str]]:
        graphs = all_graphs(self.skeleton.graph)
        return Counter((node.domain, node.op_type) for graph in graphs for node in graph.node)

    @property
    def ops(self) -> dict[str, int]:
        """Count the nodes of each operator, nested bodies included, the commonest first."""
        counts: Counter[str] = Counter()
        for (_, op_type), count in self._operators.items():
            counts[as_text(op_type)] += count
        return dict(counts.most_common())

    @property
    def node_count(self) -> int:
        return self._operators.total()

    @property
    def custom_ops(self) -> list[str]:
        """List the operators that ONNX Runtime needs a library for, as domain:name."""
        custom = []
        for raw_domain, raw_op_type in self._operators:
            domain = as_text(raw_domain)
            op_type = as_text(raw_op_type)
            is_built_in = not domain or domain.startswith(_RUNTIME_DOMAINS)
            if not is_built_in and (domain, op_type) not in self.functions:
                custom.append(f"{domain}:{op_type}")
        return custom

    @property
    def parameters(self) -> int:
        """Count the elements of all weights, wherever and however they are stored."""
        weights = find_weights(self.declared_graph, self.functions.values())
        return sum(weight.elements for weight in weights)

    @cached_property
    def sidecars(self) -> list[Sidecar]:
        needed_bytes: dict[str, int] = {}
        for proto in all_tensors(self.skeleton):
            if proto.data_location != TensorProto.EXTERNAL:
                continue
            if extent := Tensor(proto, self.source).external_extent():
                location, end = extent
                needed_bytes[location] = max(end, needed_bytes.get(location, 0))
        return [
            Sidecar(self.source.sidecar(location), size) for location, size in needed_bytes.items()
        ]

    @property
    def files(self) -> list[Path]:
        return [self.path, *(sidecar.path for sidecar in self.sidecars)]

    @property
    def size_bytes(self) -> int:
        """Give the size of the model's file together with its external data."""
        return sum(path.stat().st_size for path in self.files if path.is_file())

    def require_whole(self) -> None:
        """Raise if any external data is missing or truncated."""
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


def _check_sidecar_paths(model: Model) -> None:
    """Raise if any external data lies outside the model's folder, which listing it checks."""
    list(model.sidecars)


def read_model(path: str | os.PathLike[str], dims: Mapping[str, int] | None = None) -> Model:
    """Read a model of any size without its weights. With `dims`, shapes are worked out in full."""
    # Links stay unresolved: external data lies beside the link, as in the Hugging Face cache.
    file = Path(path).expanduser().absolute()
    source = Source(file, stamp(file))
    model = Model(read_skeleton(file), source, {})
    _check_sidecar_paths(model)
    return model if dims is None else model.with_dims(dims)
