"""Shapes for every value, at the sizes that the user sets.

ONNX's inference stops at a Reshape whose shape is computed in the graph. So after it, one pass
in execution order computes those small integer tensors and infers each unresolved node again.

The shapes that a file declares past its inputs may date from the sizes that it was exported with.
They only fill in what cannot be worked out, and not even that once one has proved stale.
"""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from gpux_tui.model.protos import all_graphs, bodies_of, names_used
from gpux_tui.model.shapes import contrib, folding
from gpux_tui.model.types import Shape, ValueType, read_type

_FOLD_ELEMENTS = 256


def _is_known(size: int | str | None) -> bool:
    """ONNX's inference makes up a name for each size that it does not know."""
    return size is not None and not str(size).startswith("unk__")


def contradicts(declared: Shape | None, found: Shape | None) -> bool:
    if declared is None or found is None:
        return False
    return len(declared) != len(found) or any(
        isinstance(written, int) and _is_known(size) and written != size
        for written, size in zip(declared, found, strict=True)
    )


def _forget_shapes(model: ModelProto) -> None:
    for index, graph in enumerate(all_graphs(model.graph)):
        inputs = graph.input if index else ()  # a body's inputs follow from its node's
        for info in (*inputs, *graph.value_info, *graph.output):
            held = info.type
            if held.HasField("sequence_type"):
                held = held.sequence_type.elem_type
            if held.HasField("tensor_type"):
                held.tensor_type.ClearField("shape")


def infer_shapes(skeleton: ModelProto, inputs: Mapping[str, tuple[int, ...]]) -> ModelProto:
    """A copy of the model with a type for as many values as can be worked out."""
    model = ModelProto()
    model.CopyFrom(skeleton)
    _forget_shapes(model)
    for info in model.graph.input:
        if info.name in inputs and info.type.HasField("tensor_type"):
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element, inputs[info.name]))
    with contextlib.suppress(Exception):  # a model that ONNX rejects can still be browsed
        model = onnx.shape_inference.infer_shapes(model)
    with contextlib.suppress(ValueError, TypeError):  # names that are not text
        refiner = _Refiner(model, model.graph, skeleton.graph)
        if not refiner.is_done():
            refiner.run()
    return model


class _Refiner:
    """Works on one graph. A body sees the types and constants of the graphs around it."""

    def __init__(
        self,
        model: ModelProto,
        graph: GraphProto,
        original: GraphProto,
        outer: _Refiner | None = None,
    ) -> None:
        self._model, self._graph, self._original = model, graph, original
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._functions: dict[tuple[str, str], onnx.FunctionProto] = (
            outer._functions if outer else {(f.domain, f.name): f for f in model.functions}
        )
        self._own = {v.name: v.type for v in (*graph.value_info, *graph.output, *graph.input)}
        self._types: MutableMapping[str, TypeProto] = (
            ChainMap(self._own, outer._types) if outer else self._own
        )
        self._constants: ChainMap[str, np.ndarray] = (
            outer._constants.new_child() if outer else ChainMap()
        )
        self._known: dict[bytes, ValueType] = outer._known if outer else {}
        infos = (*original.value_info, *original.output, *original.input)
        self._declared = {info.name: info.type for info in infos}
        self._is_stale: bool = outer is not None and outer._is_stale

    def _read(self, proto: TypeProto) -> ValueType:
        key = proto.SerializeToString()
        if key not in self._known:
            self._known[key] = read_type(proto)
        return self._known[key]

    def _sizes(self, name: str) -> tuple[int, ...] | None:
        return self._read(self._types[name]).sizes if name in self._types else None

    def _resolved(self, node: NodeProto) -> bool:
        return all(self._sizes(name) is not None for name in node.output if name)

    def is_done(self) -> bool:
        return all(map(self._resolved, self._graph.node)) and len([*all_graphs(self._graph)]) == 1

    def run(self) -> None:
        for weight in self._graph.initializer:
            self._own[weight.name] = helper.make_tensor_type_proto(weight.data_type, weight.dims)
            with contextlib.suppress(Exception):
                if weight.data_location != TensorProto.EXTERNAL:
                    self._keep(weight.name, numpy_helper.to_array(weight))
        for node, original in zip(self._graph.node, self._original.node, strict=True):
            # One node that cannot be worked out leaves only its own outputs unknown.
            with contextlib.suppress(Exception):
                self._enter_bodies(node, original)
            with contextlib.suppress(Exception):
                if not self._resolved(node):
                    self._refine(node)
            for name in node.output:
                self._fall_back(name)
            with contextlib.suppress(Exception):
                self._fold(node)

    def _keep(self, name: str, values: np.ndarray) -> None:
        if values.size <= _FOLD_ELEMENTS and values.dtype.kind in "biuf":
            self._constants[name] = values

    def _set_type(self, name: str, found: TypeProto) -> None:
        if name not in self._own:
            self._own[name] = self._graph.value_info.add(name=name).type
        elif _detail(self._read(found)) <= _detail(self._read(self._own[name])):
            return
        self._own[name].CopyFrom(found)

    def _fall_back(self, name: str) -> None:
        """Take from the file's own shape for a value what could not be worked out."""
        if self._is_stale or name not in self._declared:
            return
        if self._declared[name] == self._own[name]:
            return
        declared = self._read(self._declared[name]).shape
        found = self._read(self._own[name]).shape
        if contradicts(declared, found):
            self._is_stale = True
        elif found is None and declared is not None:
            self._own[name].CopyFrom(self._declared[name])
            for dim in self._own[name].tensor_type.shape.dim:
                if dim.dim_value < 0:  # some exporters write -1, which inference takes for a size
                    dim.ClearField("dim_value")
        elif declared and found:
            dims = zip(self._own[name].tensor_type.shape.dim, declared, found, strict=False)
            for dim, written, size in dims:
                if written is not None and not _is_known(size):
                    setattr(dim, "dim_value" if isinstance(written, int) else "dim_param", written)

    def _first_pass(self, node: NodeProto) -> list[TypeProto | None]:
        """The types of a body's inputs when it first runs."""
        given = [self._types.get(name) for name in node.input]
        if node.op_type == "Loop":
            scalars = (TensorProto.INT64, TensorProto.BOOL)
            return [*(helper.make_tensor_type_proto(each, ()) for each in scalars), *given[2:]]
        if node.op_type != "Scan" or self._opsets[""] < 9:
            return []
        numbers = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        states = len(given) - numbers["num_scan_inputs"]
        for index, whole in enumerate(given[states:]):
            given[states + index] = row = TypeProto()
            if whole and whole.tensor_type.shape.dim:
                row.CopyFrom(whole)
                axes = numbers.get("scan_input_axes")
                del row.tensor_type.shape.dim[axes[index] if axes else 0]
        return given

    def _enter_bodies(self, node: NodeProto, original: NodeProto) -> None:
        for (role, body), (_, declared) in zip(bodies_of(node), bodies_of(original), strict=True):
            inner = _Refiner(self._model, body, declared, self)
            first = self._first_pass(node)
            for info, given in zip(body.input, first, strict=False):
                if given:
                    inner._set_type(info.name, given)
            for info in body.input:
                inner._fall_back(info.name)
            inner.run()
            results = [inner._types[info.name] for info in body.output]
            if node.op_type == "Loop":  # a carried value that one pass leaves as it was
                for name, before, after in zip(node.output, first[2:], results[1:], strict=False):
                    if before and read_type(before).sizes is not None and before == after:
                        self._set_type(name, after)
            elif node.op_type == "If" and node.input[0] in self._constants:
                taken = "then_branch" if self._constants[node.input[0]].all() else "else_branch"
                for name, info in zip(
                    node.output, body.output if role == taken else (), strict=False
                ):
                    self._set_type(name, inner._types[info.name])
                    if info.name in inner._constants:
                        self._keep(name, inner._constants[info.name])

    def _refine(self, node: NodeProto) -> None:
        types = {name: self._types[name] for name in names_used(node) if name in self._types}
        if function := self._functions.get((node.domain, node.op_type)):
            outputs = onnx.shape_inference.infer_function_output_types(
                function, [types[name] for name in node.input], node.attribute
            )
            found = dict(zip(node.output, outputs, strict=False))
        elif node.domain == contrib.DOMAIN or node.op_type in contrib.IN_DEFAULT_DOMAIN:
            found = contrib.output_types(node, types)
        else:
            # Before opset 16, GreaterOrEqual and LessOrEqual have no inference of their own.
            operator = node.op_type.removesuffix("OrEqual")
            schema = onnx.defs.get_schema(operator, self._opsets[node.domain], node.domain)
            data = {
                name: numpy_helper.from_array(self._constants[name])
                for name in node.input
                if name in self._constants
            }
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=list(self._model.opset_import)
            )
        for name, output_type in found.items():
            if name:
                self._set_type(name, output_type)

    def _fold(self, node: NodeProto) -> None:
        if node.domain or node.op_type not in folding.OPERATORS:
            return
        sizes = self._sizes(node.output[0])
        if sizes is None or math.prod(sizes) > _FOLD_ELEMENTS:
            return
        if node.op_type in folding.READ_SHAPE_ONLY:
            source = self._sizes(node.input[0])
            if source is None:
                return
            arguments: list[np.ndarray | None] = [np.array(source, np.int64)]
        else:
            arguments = [self._constants[name] if name else None for name in node.input]
        dtype = helper.tensor_dtype_to_np_dtype(self._types[node.output[0]].tensor_type.elem_type)
        self._keep(node.output[0], folding.evaluate(node, arguments, sizes).astype(dtype))


def _detail(value: ValueType) -> tuple[bool, int]:
    shape = value.shape
    return shape is not None, sum(isinstance(size, int) for size in shape or ())
