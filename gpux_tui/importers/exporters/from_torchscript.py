"""Loading a TorchScript file."""

from typing import Any

import onnx

from .errors import ExportError, require_known
from .given_shapes import given_inputs
from .request import DEFAULT_OPSET, ExportRequest
from .source_model import Arrays, Shape, SizeCase, SourceInput, SourceModel
from .torch_outputs import named_arrays


def _read_inputs(request: ExportRequest, module: Any) -> dict[str, SourceInput]:
    """Return the inputs in the order of the module's arguments, with the user's shapes."""
    arguments = module.forward.schema.arguments[1:]  # The first is `self`.
    names = [argument.name for argument in arguments]
    require_known(request.shapes, names, "input")
    required = [argument for argument in arguments if not argument.has_default_value()]
    # They are passed by position, so none can be skipped.
    needed = names[: max(len(required), len(request.shapes))]
    missing = [name for name in needed if name not in request.shapes]
    if missing:
        raise ExportError(
            "TorchScript does not store input shapes, and none was given for: "
            f"{', '.join(missing)}.",
            f"Add one for each, like: --shape {missing[0]}=batchx3x224x224:float32",
        )
    inputs = given_inputs(request)
    return {name: inputs[name] for name in needed}


def _without_dict_result(module: Any, example: tuple[Any, ...]) -> Any:
    """Wrap a module that returns a dict, which the exporter refuses, to return a tuple."""
    import torch

    if "Dict[" not in str(module.forward.schema.returns[0].type):
        return module

    def forward(*tensors: Any) -> tuple[Any, ...]:
        return tuple(torch.utils._pytree.tree_leaves(module(*tensors)))

    wrapper = torch.nn.Module()
    wrapper.model = module
    wrapper.forward = forward
    return torch.jit.trace(wrapper.eval(), example, check_trace=False)


def _dynamic_axes(shape: Shape) -> dict[int, str]:
    return {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}


def load_torchscript(request: ExportRequest) -> SourceModel:
    import torch

    module = torch.jit.load(request.source, map_location="cpu").eval()
    inputs = _read_inputs(request, module)

    def run(feeds: Arrays) -> Arrays:
        tensors = [torch.tensor(array) for array in feeds.values()]
        with torch.no_grad():
            return named_arrays(module(*tensors))

    def export(case: SizeCase) -> onnx.ModelProto:
        example = tuple(torch.tensor(array) for array in case.inputs.values())
        path = request.folder / "raw.onnx"
        torch.onnx.export(
            _without_dict_result(module, example),
            example,
            str(path),
            dynamo=False,
            verbose=True,  # This keeps each node's source lines, in its doc string.
            input_names=list(case.inputs),
            output_names=list(case.outputs),
            opset_version=request.opset or DEFAULT_OPSET,
            dynamic_axes={name: _dynamic_axes(spec.shape) for name, spec in inputs.items()},
        )
        return onnx.load(path)

    return SourceModel(f"torch {torch.__version__}", inputs, run, export)
