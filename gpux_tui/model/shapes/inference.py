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

from gpux_tui.model.protos import all_graphs, attribute_values, bodies_of, names_used
from gpux_tui.model.shapes import contrib, folding
from gpux_tui.model.types import Shape, ValueType, read_type

_MAX_FOLDED_ELEMENTS = 256
_FIRST_OPSET_WITH_UNBATCHED_SCAN = 9


def _is_known(size: int | str | None) -> bool:
    # ONNX's inference makes up a name for each size that it does not know.
    return size is not None and not str(size).startswith("unk__")


def contradicts(declared: Shape | None, inferred: Shape | None) -> bool:
    """Tell whether a declared shape has another rank or size than the inferred one."""
    if declared is None or inferred is None:
        return False
    if len(declared) != len(inferred):
        return True
    return any(
        isinstance(declared_size, int) and _is_known(size) and declared_size != size
        for declared_size, size in zip(declared, inferred, strict=True)
    )


def _forget_shapes(model: ModelProto) -> None:
    """Clear every declared shape but those of the model's inputs."""
    for index, graph in enumerate(all_graphs(model.graph)):
        declarations = [*graph.value_info, *graph.output]
        if index > 0:  # The inputs of a body follow from those of its node.
            declarations += graph.input
        for info in declarations:
            value_type = info.type
            if value_type.HasField("sequence_type"):
                value_type = value_type.sequence_type.elem_type
            if value_type.HasField("tensor_type"):
                value_type.tensor_type.ClearField("shape")


def infer_shapes(skeleton: ModelProto, inputs: Mapping[str, tuple[int, ...]]) -> ModelProto:
    """Return a copy of the model with a type for as many values as can be worked out."""
    model = ModelProto()
    model.CopyFrom(skeleton)
    _forget_shapes(model)
    for info in model.graph.input:
        if info.name in inputs and info.type.HasField("tensor_type"):
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element, inputs[info.name]))
    with contextlib.suppress(Exception):  # A model that ONNX rejects can still be browsed.
        model = onnx.shape_inference.infer_shapes(model)
    with contextlib.suppress(ValueError, TypeError):  # Names that are not text raise these.
        refiner = _Refiner(model, model.graph, skeleton.graph)
        if not refiner.is_done():
            refiner.run()
    return model


def _types_by_name(graph: GraphProto) -> dict[str, TypeProto]:
    return {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}


class _Refiner:
    """Fills in the shapes that ONNX's inference left unknown in one graph.

    `original` is the same graph as the file declares it. The refiner of a body sees the types and
    constants of the graphs around it through `outer`.
    """

    def __init__(
        self,
        model: ModelProto,
        graph: GraphProto,
        original: GraphProto,
        outer: _Refiner | None = None,
    ) -> None:
        self._model = model
        self._graph = graph
        self._original = original
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._declared_types = _types_by_name(original)
        self._local_types = _types_by_name(graph)

        self._types: MutableMapping[str, TypeProto]
        self._constants: ChainMap[str, np.ndarray]
        self._functions: dict[tuple[str, str], onnx.FunctionProto]
        self._type_cache: dict[bytes, ValueType]
        self._declared_are_stale: bool
        if outer:
            self._types = ChainMap(self._local_types, outer._types)
            self._constants = outer._constants.new_child()
            self._functions = outer._functions
            self._type_cache = outer._type_cache
            self._declared_are_stale = outer._declared_are_stale
        else:
            self._types = self._local_types
            self._constants = ChainMap()
            self._functions = {
                (function.domain, function.name): function for function in model.functions
            }
            self._type_cache = {}
            self._declared_are_stale = False

    def is_done(self) -> bool:
        """Tell whether every shape is known already, and there is no body to enter."""
        if not all(self._is_resolved(node) for node in self._graph.node):
            return False
        return len(list(all_graphs(self._graph))) == 1

    def run(self) -> None:
        for weight in self._graph.initializer:
            weight_type = helper.make_tensor_type_proto(weight.data_type, weight.dims)
            self._local_types[weight.name] = weight_type
            with contextlib.suppress(Exception):
                if weight.data_location != TensorProto.EXTERNAL:
                    self._keep_constant(weight.name, numpy_helper.to_array(weight))
        for node, original in zip(self._graph.node, self._original.node, strict=True):
            # One node that cannot be worked out leaves only its own outputs unknown.
            with contextlib.suppress(Exception):
                self._refine_bodies(node, original)
            with contextlib.suppress(Exception):
                if not self._is_resolved(node):
                    self._infer_node(node)
            for name in node.output:
                self._fall_back_on_declared(name)
            with contextlib.suppress(Exception):
                self._fold(node)

    def _read(self, proto: TypeProto) -> ValueType:
        key = proto.SerializeToString()
        if key not in self._type_cache:
            self._type_cache[key] = read_type(proto)
        return self._type_cache[key]

    def _sizes(self, name: str) -> tuple[int, ...] | None:
        return self._read(self._types[name]).sizes if name in self._types else None

    def _is_resolved(self, node: NodeProto) -> bool:
        return all(self._sizes(name) is not None for name in node.output if name)

    def _keep_constant(self, name: str, values: np.ndarray) -> None:
        """Remember a value's numbers, if there are few enough for them to be a shape."""
        if values.size <= _MAX_FOLDED_ELEMENTS and values.dtype.kind in "biuf":
            self._constants[name] = values

    def _set_type(self, name: str, new_type: TypeProto) -> None:
        """Give a value this type, unless it has one that says as much."""
        if name not in self._local_types:
            self._local_types[name] = self._graph.value_info.add(name=name).type
        elif _detail(self._read(new_type)) <= _detail(self._read(self._local_types[name])):
            return
        self._local_types[name].CopyFrom(new_type)

    def _fall_back_on_declared(self, name: str) -> None:
        """Take from the file's own shape for a value what could not be worked out."""
        if self._declared_are_stale or name not in self._declared_types:
            return
        declared_type = self._declared_types[name]
        inferred_type = self._local_types[name]
        if declared_type == inferred_type:
            return
        declared = self._read(declared_type).shape
        inferred = self._read(inferred_type).shape
        if contradicts(declared, inferred):
            self._declared_are_stale = True
        elif inferred is None and declared is not None:
            inferred_type.CopyFrom(declared_type)
            _clear_negative_sizes(inferred_type)
        elif declared and inferred:
            _fill_unknown_sizes(inferred_type, inferred, declared)

    def _refine_bodies(self, node: NodeProto, original: NodeProto) -> None:
        bodies = zip(bodies_of(node), bodies_of(original), strict=True)
        for (attribute, body), (_, original_body) in bodies:
            inner = _Refiner(self._model, body, original_body, self)
            input_types = self._body_input_types(node)
            for info, input_type in zip(body.input, input_types, strict=False):
                if input_type:
                    inner._set_type(info.name, input_type)
            for info in body.input:
                inner._fall_back_on_declared(info.name)
            inner.run()
            output_types = [inner._types[info.name] for info in body.output]
            if node.op_type == "Loop":
                self._set_loop_outputs(node, input_types, output_types)
            elif node.op_type == "If" and attribute == self._taken_branch(node):
                self._set_if_outputs(node, inner)

    def _body_input_types(self, node: NodeProto) -> list[TypeProto | None]:
        """Return the types of a body's inputs when it first runs."""
        types = [self._types.get(name) for name in node.input]
        if node.op_type == "Loop":
            iteration = helper.make_tensor_type_proto(TensorProto.INT64, ())
            condition = helper.make_tensor_type_proto(TensorProto.BOOL, ())
            return [iteration, condition, *types[2:]]
        if node.op_type == "Scan" and self._opsets[""] >= _FIRST_OPSET_WITH_UNBATCHED_SCAN:
            return _scan_body_input_types(node, types)
        return []

    def _set_loop_outputs(
        self, node: NodeProto, body_inputs: list[TypeProto | None], body_outputs: list[TypeProto]
    ) -> None:
        """Set the type of each carried value that one iteration leaves as it was."""
        # A body takes the iteration and the condition first, and gives the condition first.
        carried = zip(node.output, body_inputs[2:], body_outputs[1:], strict=False)
        for name, before, after in carried:
            if before and read_type(before).sizes is not None and before == after:
                self._set_type(name, after)

    def _taken_branch(self, node: NodeProto) -> str | None:
        """Return the attribute that holds the branch that an If takes, if that is known."""
        condition = self._constants.get(node.input[0])
        if condition is None:
            return None
        return "then_branch" if condition.all() else "else_branch"

    def _set_if_outputs(self, node: NodeProto, branch: _Refiner) -> None:
        for name, info in zip(node.output, branch._graph.output, strict=False):
            self._set_type(name, branch._types[info.name])
            if info.name in branch._constants:
                self._keep_constant(name, branch._constants[info.name])

    def _infer_node(self, node: NodeProto) -> None:
        types = {name: self._types[name] for name in names_used(node) if name in self._types}
        if function := self._functions.get((node.domain, node.op_type)):
            results = onnx.shape_inference.infer_function_output_types(
                function, [types[name] for name in node.input], node.attribute
            )
            output_types = dict(zip(node.output, results, strict=False))
        elif node.domain == contrib.DOMAIN or node.op_type in contrib.IN_DEFAULT_DOMAIN:
            output_types = contrib.output_types(node, types)
        else:
            output_types = self._standard_output_types(node, types)
        for name, output_type in output_types.items():
            if name:
                self._set_type(name, output_type)

    def _standard_output_types(
        self, node: NodeProto, types: dict[str, TypeProto]
    ) -> dict[str, TypeProto]:
        # Before opset 16, GreaterOrEqual and LessOrEqual have no inference of their own.
        op_type = node.op_type.removesuffix("OrEqual")
        schema = onnx.defs.get_schema(op_type, self._opsets[node.domain], node.domain)
        constants = {
            name: numpy_helper.from_array(self._constants[name])
            for name in node.input
            if name in self._constants
        }
        return onnx.shape_inference.infer_node_outputs(
            schema, node, types, constants, opset_imports=list(self._model.opset_import)
        )

    def _fold(self, node: NodeProto) -> None:
        """Compute a node's output if it is small. Raise if one of its inputs is not constant."""
        if node.domain or node.op_type not in folding.OPERATORS:
            return
        output = node.output[0]
        sizes = self._sizes(output)
        if sizes is None or math.prod(sizes) > _MAX_FOLDED_ELEMENTS:
            return
        if node.op_type in folding.READ_SHAPE_ONLY:
            input_sizes = self._sizes(node.input[0])
            if input_sizes is None:
                return
            arguments: list[np.ndarray | None] = [np.array(input_sizes, np.int64)]
        else:
            arguments = [self._constants[name] if name else None for name in node.input]
        dtype = helper.tensor_dtype_to_np_dtype(self._types[output].tensor_type.elem_type)
        self._keep_constant(output, folding.evaluate(node, arguments, sizes).astype(dtype))


def _scan_body_input_types(
    node: NodeProto, input_types: list[TypeProto | None]
) -> list[TypeProto | None]:
    """Return the types of a Scan's states, and then of one slice of each input that it scans."""
    attributes = attribute_values(node)
    axes = attributes.get("scan_input_axes")
    state_count = len(input_types) - attributes["num_scan_inputs"]
    body_types = input_types[:state_count]
    for index, scanned_type in enumerate(input_types[state_count:]):
        slice_type = TypeProto()
        if scanned_type and scanned_type.tensor_type.shape.dim:
            slice_type.CopyFrom(scanned_type)
            axis = axes[index] if axes else 0
            del slice_type.tensor_type.shape.dim[axis]
        body_types.append(slice_type)
    return body_types


def _clear_negative_sizes(proto: TypeProto) -> None:
    # Some exporters write -1, which inference takes for a size.
    for dim in proto.tensor_type.shape.dim:
        if dim.dim_value < 0:
            dim.ClearField("dim_value")


def _fill_unknown_sizes(proto: TypeProto, inferred: Shape, declared: Shape) -> None:
    """Write into `proto` the declared size or name of each axis that inference left unknown."""
    axes = zip(proto.tensor_type.shape.dim, inferred, declared, strict=False)
    for dim, inferred_size, declared_size in axes:
        if declared_size is None or _is_known(inferred_size):
            continue
        if isinstance(declared_size, int):
            dim.dim_value = declared_size
        else:
            dim.dim_param = declared_size


def _detail(value_type: ValueType) -> tuple[bool, int]:
    """Return a key that is greater for a type that says more about its shape."""
    if value_type.shape is None:
        return False, 0
    return True, sum(isinstance(size, int) for size in value_type.shape)
