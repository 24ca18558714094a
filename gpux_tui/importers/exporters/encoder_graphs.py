"""The ways to write an encoder's network: as ONNX by either exporter, and as a .pt2 program."""

import inspect
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from .dynamic_axes import varying_axes
from .errors import summarize
from .head import Head, Tensors
from .request import DEFAULT_OPSET
from .source_model import Arrays, Shape, SizeCase, Sizes

_MAX_PROGRAM_TOKENS = 512


class EncoderGraph:
    """What a head exports of a network, with the batches on which it is exported and checked."""

    def __init__(self, head: Head, network: Any, batches: list[Arrays]) -> None:
        self._head = head
        self._network = network
        self._example = batches[0]
        self._input_names = list(self._example)
        self._input_axes = varying_axes(batches)
        self._outputs = head.outputs()

    def input_shapes(self) -> dict[str, Shape]:
        shapes = {}
        for name, array in self._example.items():
            shape: Shape = list(array.shape)
            for axis, dimension in self._input_axes[name].items():
                shape[axis] = dimension
            shapes[name] = shape
        return shapes

    def run_case(self, feeds: Arrays) -> SizeCase:
        import torch

        inputs = {name: torch.tensor(feeds[name]) for name in self._input_names}
        with torch.no_grad():
            outputs = self._head.forward(self._network, inputs)
        sizes: Sizes = {}
        for name, axes in self._input_axes.items():
            sizes |= {dimension: feeds[name].shape[axis] for axis, dimension in axes.items()}
        return SizeCase(sizes, feeds, {name: tensor.numpy() for name, tensor in outputs.items()})

    def save_onnx(self, path: Path, opset: int | None, fallback_reason: str | None) -> str | None:
        """Export with torch.export, or trace if that fails or there is a reason to already.

        Return the reason for which the network was traced, or None if it was not.
        """
        if fallback_reason:
            self._trace(path, opset)
            return fallback_reason
        try:
            self._capture(path, opset)
        except Exception as capture_error:
            traceback.print_exc()
            try:
                self._trace(path, opset)
            except Exception:
                traceback.print_exc()
                # The user is told of the first failure, with its own cause.
                raise capture_error from capture_error.__cause__
            return f"it failed ({summarize(capture_error)})"
        return None

    def save_program(self, path: str) -> None:
        """Save the model as people run it in PyTorch, which is with its fused attention."""
        import torch

        shapes = {}
        for name, axes in self._input_axes.items():
            shapes[name] = {axis: self._program_dimension(axes[axis]) for axis in axes}
        module = self._module()
        # The program's inputs are named after the parameters of `forward`.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in self._input_names]
        module.forward.__signature__ = inspect.Signature(parameters)
        with suppress(ValueError):  # Some architectures have no fused attention.
            self._network.set_attn_implementation("sdpa")
        program = torch.export.export(module, self._example_tensors(), dynamic_shapes=shapes)
        torch.export.save(program, path)
        self._network.set_attn_implementation("eager")

    def _program_dimension(self, name: str) -> Any:
        import torch

        if name != "sequence":
            return torch.export.Dim.DYNAMIC
        max_length = self._head.options["max_length"] or _MAX_PROGRAM_TOKENS
        return torch.export.Dim.DYNAMIC(max=min(max_length, _MAX_PROGRAM_TOKENS))

    def _module(self) -> Any:
        """Return a module that takes and gives tensors by position, as the exporters need."""
        import torch

        def forward(*tensors: Any) -> Any:
            inputs: Tensors = dict(zip(self._input_names, tensors, strict=True))
            outputs = self._head.forward(self._network, inputs)
            results = tuple(outputs[name] for name in self._outputs)
            return results[0] if len(results) == 1 else results

        module = torch.nn.Module()
        module.model = self._network
        module.forward = forward
        return module.eval()

    def _example_tensors(self) -> tuple[Any, ...]:
        import torch

        return tuple(torch.tensor(array) for array in self._example.values())

    def _capture(self, path: Path, opset: int | None) -> None:
        import torch

        axes_of_each_input = tuple(
            dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in self._input_axes.values()
        )
        program = torch.onnx.export(
            self._module(),
            self._example_tensors(),
            dynamo=True,
            input_names=self._input_names,
            output_names=list(self._outputs),
            opset_version=opset,
            # `forward` has one parameter, which takes all the inputs.
            dynamic_shapes=(axes_of_each_input,),
        )
        program.save(path, external_data=True)

    def _trace(self, path: Path, opset: int | None) -> None:
        import torch

        torch.onnx.export(
            self._module(),
            self._example_tensors(),
            str(path),
            dynamo=False,
            input_names=self._input_names,
            output_names=list(self._outputs),
            opset_version=opset or DEFAULT_OPSET,
            dynamic_axes=self._input_axes | self._outputs,
        )
