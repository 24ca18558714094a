"""Loading a program that torch.export saved, as a .pt2 file.

Its dynamic sizes are SymPy expressions over symbols such as s31.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .cases import FIRST_BATCH
from .default_names import axis_role, plain_axis_name
from .errors import ExportError, require_known
from .given_shapes import given_shape
from .request import ExportRequest
from .source_model import UNLIMITED, Arrays, Shape, SizeCase, Sizes, SourceInput, SourceModel
from .torch_outputs import named_arrays

if TYPE_CHECKING:  # ExecuTorch's Python need not have onnx.
    import onnx


class _Program:
    def __init__(self, request: ExportRequest) -> None:
        import torch

        self._request = request
        # Given a path, torch.export.load takes only the suffix .pt2.
        with Path(request.source).open("rb") as file:
            self.exported = torch.export.load(file)
        self.module = self.exported.module()
        # The traced values are fake tensors, which have a type and a symbolic shape.
        self._traced = {node.name: node.meta.get("val") for node in self.exported.graph.nodes}
        self.examples = self._read_examples()
        self.tensor_inputs = {
            name: self._traced[name]
            for name in self.examples
            if torch.is_tensor(self._traced[name])
        }

    def _read_examples(self) -> dict[str, Any]:
        """Return an example of each input. If the file has none, only constants have a value."""
        import torch

        specs = self.exported.graph_signature.input_specs
        arguments = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
        if self.exported.example_inputs:
            values = torch.utils._pytree.tree_leaves(self.exported.example_inputs)
        else:
            values = [getattr(argument, "value", None) for argument in arguments]
        return {argument.name: value for argument, value in zip(arguments, values, strict=True)}

    def example_array(self, name: str) -> Any:
        import torch

        example = self.examples[name]
        return example.detach().numpy() if torch.is_tensor(example) else None

    def arguments(self, feeds: Arrays) -> Any:
        """Return the args and kwargs with which to call the module."""
        import torch

        values = self.examples | {name: torch.tensor(array) for name, array in feeds.items()}
        structure = self.exported.call_spec.in_spec
        return torch.utils._pytree.tree_unflatten(list(values.values()), structure)

    def run(self, feeds: Arrays) -> Arrays:
        import torch

        args, kwargs = self.arguments(feeds)
        with torch.no_grad():
            return named_arrays(self.module(*args, **kwargs))

    def export(self, case: SizeCase) -> onnx.ModelProto:
        import onnx
        import torch

        for value in self._traced.values():
            if torch.is_tensor(value):
                _drop_derived_ranges(value)
        converted = torch.onnx.export(self.exported, dynamo=True, opset_version=self._request.opset)
        _name_outputs(converted.model.graph, list(case.outputs))
        path = self._request.folder / "raw.onnx"
        converted.save(path, external_data=True)
        return onnx.load(path)


def _drop_derived_ranges(tensor: Any) -> None:
    """Remove the range that loading gives to a size such as 2*batch, which stops the exporter."""
    for size in tensor.shape:
        if not isinstance(size, int) and not size.node.expr.is_Symbol:
            size.node.shape_env.var_to_range.pop(size.node.expr, None)


def _name_outputs(graph: Any, names: list[str]) -> None:
    """Name the outputs. With the exporter's `output_names`, "linear" clashes with an inner name."""
    inner_values = list(graph.initializers.values())
    for node in graph.all_nodes():
        inner_values.extend(node.outputs)
    for value in inner_values:
        if value.name in names:
            value.name += "_inner"
    for value, name in zip(graph.outputs, names, strict=False):
        value.name = name


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class _DynamicAxis(NamedTuple):
    expression: Any
    plain_name: str
    role: str
    given_name: str | None


def _dynamic_axes(request: ExportRequest, name: str, tensor: Any) -> list[_DynamicAxis]:
    declared = [size if isinstance(size, int) else None for size in tensor.shape]
    given = given_shape(request, name, declared, _dtype_name(tensor))
    axes = []
    for axis, size in enumerate(tensor.shape):
        if isinstance(size, int):
            continue
        given_name = given[axis] if given else None
        if isinstance(given_name, int):
            raise ExportError(
                f'Axis {axis} of "{name}" is dynamic in this program, and cannot be made fixed.',
                "Give it a name in --shape, and a size for the check with --dim.",
            )
        role = axis_role(name, declared, axis, channels_first=True)
        axes.append(_DynamicAxis(size.node.expr, plain_axis_name(name, axis), role, given_name))
    return axes


def _name_symbols(
    request: ExportRequest, program: _Program
) -> tuple[dict[str, str], dict[str, str]]:
    """Return a first name for each symbol in the input shapes, and the role of each name."""
    axes = []
    for name, tensor in program.tensor_inputs.items():
        axes += _dynamic_axes(request, name, tensor)
    # A symbol is named after an axis that it has to itself, before one such as s31 + s7.
    axes.sort(key=lambda axis: not axis.expression.is_Symbol)
    plain_names: dict[str, str] = {}
    given_names: dict[str, str] = {}
    roles: dict[str, str] = {}
    for axis in axes:
        symbols = sorted(str(symbol) for symbol in axis.expression.free_symbols)
        for number, symbol in enumerate(symbols):
            roles.setdefault(symbol, axis.role)
            if len(symbols) > 1:
                plain_names.setdefault(symbol, f"{axis.plain_name}_{number}")
                continue
            plain_names.setdefault(symbol, axis.plain_name)
            if axis.given_name:
                given_names.setdefault(symbol, axis.given_name)
    names = plain_names | given_names
    return names, {names[symbol]: role for symbol, role in roles.items()}


def _read_ranges(program: _Program, names: dict[str, str]) -> dict[str, tuple[int, int]]:
    ranges = {}
    for symbol, bounds in program.exported.range_constraints.items():
        if str(symbol) in names:
            min_size = int(max(bounds.lower, 1))
            max_size = int(min(bounds.upper, UNLIMITED))
            ranges[names[str(symbol)]] = (min_size, max_size)
    return ranges


def _evaluate(formula: Any, sizes: Sizes) -> int:
    import sympy  # type: ignore[import-untyped, unused-ignore]

    return int(formula.subs({sympy.Symbol(name): size for name, size in sizes.items()}))


def _add_inputs(model: SourceModel, program: _Program) -> None:
    """Add the inputs to `model`, with the formulas in their shapes and their example's sizes."""
    import sympy

    # Together, these equations give the size of each dimension in the example.
    equations: dict[Any, Any] = {}
    for name, tensor in program.tensor_inputs.items():
        example = program.example_array(name)
        shape: Shape = []
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, int):
                shape.append(size)
                continue
            symbols = size.node.expr.free_symbols
            renamed = {symbol: sympy.Symbol(model.symbols[str(symbol)]) for symbol in symbols}
            formula = size.node.expr.subs(renamed)
            shape.append(str(formula))
            if not formula.is_Symbol:
                model.derived[str(formula)] = partial(_evaluate, formula)
            if example is not None and example.shape[axis] > 0:
                equations.setdefault(formula, formula - example.shape[axis])
        model.inputs[name] = SourceInput(shape, _dtype_name(tensor), example)

    model.example_sizes = dict.fromkeys(model.roles, FIRST_BATCH)
    if solutions := sympy.solve(list(equations.values()), dict=True):
        for symbol, size in solutions[0].items():
            if size.is_Integer:
                model.example_sizes[str(symbol)] = int(size)


def load_program(request: ExportRequest) -> SourceModel:
    import torch

    program = _Program(request)
    require_known(request.shapes, list(program.tensor_inputs), "input")
    names, roles = _name_symbols(request, program)
    model = SourceModel(
        framework=f"torch {torch.__version__}",
        inputs={},
        run=program.run,
        export=program.export,
        ranges=_read_ranges(program, names),
        symbols=names,
        roles=roles,
        module=program.module,
        arguments=program.arguments,
    )
    _add_inputs(model, program)
    return model
