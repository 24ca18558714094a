"""Shapes for every value, at the sizes that the user sets.

ONNX's inference stops at a Reshape whose shape is computed in the graph. So after it, one pass
in execution order computes those small integer tensors and infers each unresolved node again.
"""

import contextlib
import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from gpux_tui.model import contrib, folding
from gpux_tui.model.protos import all_graphs, names_used
from gpux_tui.model.types import read_type

_FOLD_ELEMENTS = 256


def _infer(model: ModelProto) -> ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model)
    except Exception:  # a model that ONNX rejects can still be browsed
        return model


def infer_shapes(skeleton: ModelProto, inputs: Mapping[str, tuple[int, ...]]) -> ModelProto:
    """A copy of the model with a type for as many values as can be worked out."""
    model = ModelProto()
    model.CopyFrom(skeleton)
    for info in model.graph.input:
        if info.name in inputs and info.type.HasField("tensor_type"):
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element, inputs[info.name]))
    for info in (*model.graph.value_info, *model.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value < 0:  # some exporters write -1, which inference takes for a size
                dim.ClearField("dim_value")
    model = _infer(model)
    with contextlib.suppress(ValueError, TypeError):  # names that are not text
        refined = _Refiner(model).run()
        if refined and len(list(all_graphs(model.graph))) > 1:
            return _infer(model)  # carries the new shapes into the bodies
    return model


class _Refiner:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        graph = model.graph
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._functions = {(f.domain, f.name): f for f in model.functions}
        self._types = {v.name: v.type for v in (*graph.value_info, *graph.input, *graph.output)}
        self._known: dict[bytes, tuple[int, ...] | None] = {}
        self._constants: dict[str, np.ndarray] = {}

    def _sizes(self, name: str) -> tuple[int, ...] | None:
        if name not in self._types:
            return None
        key = self._types[name].SerializeToString()
        if key not in self._known:
            self._known[key] = read_type(self._types[name]).sizes
        return self._known[key]

    def _resolved(self, node: NodeProto) -> bool:
        return all(self._sizes(name) is not None for name in node.output if name)

    def run(self) -> bool:
        """Whether there was anything left to resolve."""
        graph = self._model.graph
        if all(map(self._resolved, graph.node)):
            return False
        for weight in graph.initializer:
            self._types[weight.name] = helper.make_tensor_type_proto(weight.data_type, weight.dims)
            with contextlib.suppress(Exception):
                if weight.data_location != TensorProto.EXTERNAL:
                    self._keep(weight.name, numpy_helper.to_array(weight))
        for node in graph.node:
            # One node that cannot be worked out leaves only its own outputs unknown.
            with contextlib.suppress(Exception):
                if not self._resolved(node):
                    self._refine(node)
            with contextlib.suppress(Exception):
                self._fold(node)
        return True

    def _keep(self, name: str, values: np.ndarray) -> None:
        if values.size <= _FOLD_ELEMENTS and values.dtype.kind in "biuf":
            self._constants[name] = values

    def _set_type(self, name: str, found: TypeProto) -> None:
        if name not in self._types:
            self._types[name] = self._model.graph.value_info.add(name=name).type
        elif _detail(found) <= _detail(self._types[name]):
            return
        self._types[name].CopyFrom(found)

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
            schema = onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain)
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


def _detail(proto: TypeProto) -> tuple[bool, int]:
    shape = read_type(proto).shape
    return shape is not None, sum(isinstance(size, int) for size in shape or ())
