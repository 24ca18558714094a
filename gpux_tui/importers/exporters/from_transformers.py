"""The network of a text or image encoder, as ONNX and as a .pt2 program."""

import inspect
import json
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx

from .common import OPSET, Arrays, ExportRequest, Input, SizeCase, SourceModel, save_cases
from .lengths import SHRUNKEN_LENGTH, longest_checked, shrunken_copy
from .originals import Original, TextOriginal, load_original
from .samples import image_batches, image_samples, save_samples, text_batches, text_samples

_LONGEST_PROGRAM = 512  # tokens


class _Network:
    """What is exported of an original, with the names of its inputs and of their dynamic axes."""

    def __init__(self, original: Original, network: Any, batches: list[Arrays]) -> None:
        self._original = original
        self._network = network
        self._request = original.request
        self._batches = batches
        self._names = list(batches[0])
        self._axes = {0: "batch"}
        if "input_ids" in self._names:
            self._axes[1] = "sequence"
        elif len({batch["pixel_values"].shape[2:] for batch in batches}) > 1:
            self._axes |= {2: "height", 3: "width"}

    @property
    def inputs(self) -> dict[str, Input]:
        found = {}
        for name, array in self._batches[0].items():
            shape = [self._axes.get(axis, size) for axis, size in enumerate(array.shape)]
            found[name] = Input(shape, array.dtype.name)
        return found

    def _forward(self, *tensors: Any) -> Any:
        return self._original.forward(self._network, dict(zip(self._names, tensors, strict=True)))

    def _module(self) -> Any:
        import torch

        def forward(*tensors: Any) -> Any:
            return self._forward(*tensors)

        module = torch.nn.Module()
        module.model = self._network
        module.forward = forward
        return module.eval()

    def _example(self) -> tuple[Any, ...]:
        import torch

        return tuple(map(torch.tensor, self._batches[0].values()))

    def run(self, feeds: Arrays) -> Arrays:
        import torch

        with torch.no_grad():
            result = self._forward(*(torch.tensor(feeds[name]) for name in self._names))
        return {self._original.output: result.numpy()}

    def cases(self) -> list[SizeCase]:
        found = []
        for feeds in self._batches:
            shape = feeds[self._names[0]].shape
            sizes = {name: shape[axis] for axis, name in self._axes.items()}
            found.append(SizeCase(sizes, feeds, self.run(feeds)))
        return found

    def _capture(self, path: Path) -> None:
        import torch

        dynamic = dict.fromkeys(self._axes, torch.export.Dim.DYNAMIC)
        torch.onnx.export(
            self._module(),
            self._example(),
            dynamo=True,
            input_names=self._names,
            output_names=[self._original.output],
            opset_version=self._request.opset,
            dynamic_shapes=(tuple(dynamic for _ in self._names),),
        ).save(path, external_data=True)

    def _trace(self, path: Path) -> None:
        import torch

        output = self._original.output
        output_axes = (
            self._axes if output == "last_hidden_state" and 1 in self._axes else {0: "batch"}
        )
        torch.onnx.export(
            self._module(),
            self._example(),
            str(path),
            dynamo=False,
            input_names=self._names,
            output_names=[output],
            opset_version=self._request.opset or OPSET,
            dynamic_axes={**dict.fromkeys(self._names, self._axes), output: output_axes},
        )

    def save(self, path: Path) -> None:
        """Export with torch.export, and trace where that fails or the request says so."""
        if self._request.encoder["traces"]:
            self._trace(path)
            return
        try:
            self._capture(path)
        except Exception as error:
            traceback.print_exc()
            try:
                self._trace(path)
            except Exception:
                traceback.print_exc()
                raise error from error.__cause__
            self._request.encoder["traces"] = True
            (self._request.folder / "traced").touch()

    def save_program(self, path: str) -> None:
        """This is the model as people run it in PyTorch, which is with its fused attention."""
        import torch

        dynamic = dict.fromkeys(self._axes, torch.export.Dim.DYNAMIC)
        if "sequence" in self._axes.values():
            longest = min(self._request.max_length or _LONGEST_PROGRAM, _LONGEST_PROGRAM)
            dynamic[1] = torch.export.Dim.DYNAMIC(max=longest)
        module = self._module()
        # The program's inputs are named after the arguments.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in self._names]
        module.forward.__signature__ = inspect.Signature(parameters)
        with suppress(ValueError):  # it has none
            self._network.set_attn_implementation("sdpa")
        shapes = dict.fromkeys(self._names, dynamic)
        torch.export.save(torch.export.export(module, self._example(), dynamic_shapes=shapes), path)
        self._network.set_attn_implementation("eager")


def _export_shrunken_copy(original: TextOriginal) -> None:
    copy = shrunken_copy(original.network, original.request.max_length)
    if copy is None:
        return
    folder = original.request.folder / "shrunken"
    folder.mkdir()
    batches = text_batches(original, SHRUNKEN_LENGTH)
    network = _Network(original, copy, [batches[0], batches[-1]])
    case = network.cases()[-1]
    network.save(folder / "model.onnx")
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    save_cases(folder, [case], {value.name for value in graph.input})
    (folder / "cases.json").write_text(json.dumps([case.sizes]))


def _exporter(original: Original, network: _Network) -> Callable[[Arrays, Arrays], onnx.ModelProto]:
    def export(_inputs: Arrays, _outputs: Arrays) -> onnx.ModelProto:
        request = original.request
        if request.program:
            network.save_program(request.program)
        path = request.folder / "raw" / "model.onnx"
        path.parent.mkdir()
        network.save(path)
        if isinstance(original, TextOriginal):
            _export_shrunken_copy(original)
        proto = onnx.load(path)
        # With inner shapes, ONNX Runtime fuses Add and LayerNormalization into a slower CPU kernel.
        del proto.graph.value_info[:]
        return proto

    return export


def load_transformers(request: ExportRequest) -> SourceModel:
    original = load_original(request)
    config = original.network.config
    longest = longest_checked(config, request.max_length)
    if isinstance(original, TextOriginal):
        samples = text_samples(original)
        batches = text_batches(original, longest)
    else:
        samples = image_samples(request.folder)
        batches = image_batches(original, samples)
    network = _Network(original, original.network, batches)
    # BigBird turns its sparse attention off for good once it has seen a short text.
    cases = _Network(original, original.network, batches[::-1]).cases()[::-1]
    save_samples(original, samples, longest)
    framework = f"{original.library} {version(original.library)} on torch {version('torch')}"
    export = _exporter(original, network)
    return SourceModel(framework, network.inputs, network.run, export, cases=cases)
