"""Exported programs and TorchScript."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .common import (
    FIRST_BATCH,
    OPSET,
    Arrays,
    ExportRequest,
    Input,
    Refusal,
    SourceModel,
    check_known,
    given_shape,
    inputs_with_given_shapes,
    numbered_outputs,
    plain_axis_name,
)
from .naming import axis_role

if TYPE_CHECKING:  # ExecuTorch's Python need not have it
    import onnx


def torch_outputs(result: Any) -> Arrays:
    import torch

    leaves = torch.utils._pytree.tree_leaves(result)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    names = numbered_outputs(len(tensors))
    if isinstance(result, dict) and all(map(torch.is_tensor, result.values())):
        names = [str(key) for key in result]
    return {name: tensor.detach().numpy() for name, tensor in zip(names, tensors, strict=True)}


def name_program_symbols(
    request: ExportRequest, values: dict[str, Any]
) -> tuple[dict[str, str], dict[str, str]]:
    """First names for the symbols, such as s31, in a program's input shapes, and their roles."""
    places = []
    for name, value in values.items():
        declared = [size if isinstance(size, int) else None for size in value.shape]
        given = given_shape(request, name, declared, str(value.dtype).removeprefix("torch."))
        for axis, size in enumerate(value.shape):
            if isinstance(size, int):
                continue
            if given and not isinstance(given[axis], str):
                raise Refusal(
                    f'Axis {axis} of "{name}" is dynamic in this program, and cannot be made '
                    "fixed.",
                    "Give it a name in --shape, and a size for the check with --dim.",
                )
            role = axis_role(name, declared, axis, channels_first=True)
            places.append(
                (size.node.expr, plain_axis_name(name, axis), role, given and given[axis])
            )
    chosen: dict[str, str] = {}
    usual: dict[str, tuple[str, str]] = {}
    # A symbol is known by an axis that it has to itself, before one such as s31 + s7.
    for formula, place, role, wanted in sorted(places, key=lambda each: not each[0].is_Symbol):
        symbols = sorted(map(str, formula.free_symbols))
        for number, symbol in enumerate(symbols):
            usual.setdefault(symbol, (place if len(symbols) == 1 else f"{place}_{number}", role))
            if wanted and len(symbols) == 1:
                chosen.setdefault(symbol, str(wanted))
    names = {symbol: chosen.get(symbol, place) for symbol, (place, _) in usual.items()}
    return names, {names[symbol]: role for symbol, (_, role) in usual.items()}


def name_program_outputs(graph: Any, names: list[str]) -> None:
    """The exporter's own `output_names` lets a name such as "linear" clash with an inner one."""
    inner = (value for node in graph.all_nodes() for value in node.outputs)
    for value in (*graph.initializers.values(), *inner):
        if value.name in names:
            value.name += "_inner"
    for value, name in zip(graph.outputs, names, strict=False):
        value.name = name


def drop_derived_ranges(value: Any) -> None:
    """Loading gives a size such as 2*batch a range of its own, at which the exporter stops."""
    for size in value.shape:
        if not isinstance(size, int) and not size.node.expr.is_Symbol:
            size.node.shape_env.var_to_range.pop(size.node.expr, None)


def load_program(request: ExportRequest) -> SourceModel:
    import sympy  # type: ignore[import-untyped, unused-ignore]
    import torch

    trees = torch.utils._pytree
    with Path(request.source).open("rb") as file:  # by path, only the suffix .pt2 is taken
        program = torch.export.load(file)
    module = program.module()
    specs = [s for s in program.graph_signature.input_specs if s.kind.name == "USER_INPUT"]
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
    values = {s.arg.name: traced[s.arg.name] for s in specs if torch.is_tensor(traced[s.arg.name])}
    check_known(list(request.shapes), list(values), "input")
    examples: dict[str, Any] = {spec.arg.name: getattr(spec.arg, "value", None) for spec in specs}
    if program.example_inputs:
        examples = dict(zip(examples, trees.tree_leaves(program.example_inputs), strict=True))

    def arguments(feeds: Arrays) -> Any:
        flat = {**examples, **{name: torch.tensor(array) for name, array in feeds.items()}}
        return trees.tree_unflatten(list(flat.values()), program.call_spec.in_spec)

    def run(feeds: Arrays) -> Arrays:
        args, kwargs = arguments(feeds)
        with torch.no_grad():
            return torch_outputs(module(*args, **kwargs))

    def export(_feeds: Arrays, outputs: Arrays) -> onnx.ModelProto:
        import onnx

        for value in filter(torch.is_tensor, traced.values()):
            drop_derived_ranges(value)
        exported = torch.onnx.export(program, dynamo=True, opset_version=request.opset)
        name_program_outputs(exported.model.graph, list(outputs))
        exported.save(request.folder / "raw.onnx", external_data=True)
        return onnx.load(request.folder / "raw.onnx")

    names, roles = name_program_symbols(request, values)
    loaded = SourceModel(f"torch {torch.__version__}", {}, run, export, symbols=names, roles=roles)
    loaded.module, loaded.arguments = module, arguments
    for symbol, bounds in program.range_constraints.items():
        if str(symbol) in names:
            most = int(min(bounds.upper, sys.maxsize))
            loaded.ranges[names[str(symbol)]] = (int(max(bounds.lower, 1)), most)

    equations: dict[Any, Any] = {}  # together they give each symbol's size in the example

    def read_axis(size: Any, example_size: int | None) -> int | str:
        if isinstance(size, int):
            return size
        symbols = size.node.expr.free_symbols
        formula = size.node.expr.subs({old: sympy.Symbol(names[str(old)]) for old in symbols})
        if not formula.is_Symbol:
            loaded.derived[str(formula)] = lambda sizes: int(
                formula.subs({sympy.Symbol(name): value for name, value in sizes.items()})
            )
        if example_size:
            equations.setdefault(formula, formula - example_size)
        return str(formula)

    for name, value in values.items():
        example = examples[name].detach().numpy() if torch.is_tensor(examples[name]) else None
        shape = [
            read_axis(size, None if example is None else example.shape[axis])
            for axis, size in enumerate(value.shape)
        ]
        loaded.inputs[name] = Input(shape, str(value.dtype).removeprefix("torch."), example)
    solved: dict[Any, Any] = next(iter(sympy.solve(list(equations.values()), dict=True)), {})
    loaded.sizes = dict.fromkeys(roles, FIRST_BATCH)
    loaded.sizes |= {str(symbol): int(size) for symbol, size in solved.items() if size.is_Integer}
    return loaded


def load_torchscript(request: ExportRequest) -> SourceModel:
    import torch

    module = torch.jit.load(request.source, map_location="cpu").eval()
    arguments = module.forward.schema.arguments[1:]
    names = [argument.name for argument in arguments]
    required = [argument.name for argument in arguments if not argument.has_default_value()]
    wanted = names[: max(len(required), len(request.shapes))]
    check_known(list(request.shapes), names, "input")
    if missing := [name for name in wanted if name not in request.shapes]:
        raise Refusal(
            "TorchScript does not store input shapes, and none was given for: "
            f"{', '.join(missing)}.",
            f"Add one for each, like: --shape {missing[0]}=batchx3x224x224:float32",
        )
    inputs = {name: inputs_with_given_shapes(request)[name] for name in wanted}

    def run(feeds: Arrays) -> Arrays:
        with torch.no_grad():
            return torch_outputs(module(*map(torch.tensor, feeds.values())))

    def export(feeds: Arrays, outputs: Arrays) -> onnx.ModelProto:
        import onnx

        tensors = tuple(map(torch.tensor, feeds.values()))
        exportable = module
        if "Dict[" in str(module.forward.schema.returns[0].type):  # which the exporter refuses
            flat = torch.nn.Module()
            flat.model = module
            flat.forward = lambda *given: tuple(torch.utils._pytree.tree_leaves(module(*given)))
            exportable = torch.jit.trace(flat.eval(), tensors, check_trace=False)
        torch.onnx.export(
            exportable,
            tensors,
            str(request.folder / "raw.onnx"),
            dynamo=False,
            verbose=True,  # keeps each node's source lines, in its doc string
            input_names=list(feeds),
            output_names=list(outputs),
            opset_version=request.opset or OPSET,
            dynamic_axes={
                name: {axis: size for axis, size in enumerate(spec.shape) if isinstance(size, str)}
                for name, spec in inputs.items()
            },
        )
        return onnx.load(request.folder / "raw.onnx")

    return SourceModel(f"torch {torch.__version__}", inputs, run, export)
