"""PyTorch 2.6 and newer, on a program from `torch.export.save`."""

import importlib
import io
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .programs import Explained, Program, ProgramRun, ProgramStep

_AUTOCAST = {"fp16": "float16", "bf16": "bfloat16"}
_WITH_WEIGHTS = ("linear", "conv1d", "conv2d", "conv3d")
_RUN = "gpux_run"
# A program that returns one of transformers' output classes loads only once that is imported.
_OUTPUT_MODULE = re.compile(rb'"type\\": \\"(transformers\.[\w.]+)\.\w+')


def _read_program(path: str) -> Any:
    import torch

    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if name.endswith("/model.json")]
    for module in _OUTPUT_MODULE.findall(b"".join(graphs)):
        importlib.import_module(module.decode())
    with Path(path).open("rb") as file:  # by path, only the suffix .pt2 is taken
        return torch.export.load(file)


def _prepare_for_autocast(module: Any, dtype: Any) -> None:
    """Cast the weights once and not at each run, and drop the checks that tensors are float32."""
    import torch

    def op(node: Any) -> str:
        return str(getattr(node.target, "_opname", ""))

    for node in list(module.graph.nodes):
        if op(node) == "_assert_tensor_metadata":
            module.graph.erase_node(node)
        elif node.op == "get_attr" and all(op(user) in _WITH_WEIGHTS for user in node.users):
            path, _, name = node.target.rpartition(".")
            owner = module.get_submodule(path)
            if isinstance(weight := getattr(owner, name), torch.nn.Parameter):
                setattr(owner, name, torch.nn.Parameter(weight.to(dtype), requires_grad=False))
    module.recompile()


class TorchProgram(Program):
    def _start_runtime(self) -> None:
        import torch
        import torch.export.passes

        if self.spec.threads:
            torch.set_num_threads(self.spec.threads)
        self._torch, self._device = torch, torch.device(self.spec.options.get("device", "cpu"))
        self._runtime = getattr(torch, self._device.type)
        if not self._runtime.is_available():
            raise Explained(
                f"PyTorch {torch.__version__} finds no {self._device.type} device.",
                "Check the driver and that this is a build for it, or use device=cpu.",
            )

    def _load(self) -> None:
        torch, options = self._torch, self.spec.options
        program = torch.export.passes.move_to_device_pass(
            _read_program(self.spec.model), self._device
        )
        self._structure, self._module = program.call_spec.in_spec, program.module()
        given = [s.arg for s in program.graph_signature.input_specs if s.kind.name == "USER_INPUT"]
        self._arguments = {each.name: getattr(each, "value", None) for each in given}
        traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
        self._inputs = {n: traced[n] for n in self._arguments if torch.is_tensor(traced[n])}
        torch.set_grad_enabled(False)  # this and autocast hold for the thread, which is ours
        if lower := _AUTOCAST.get(options.get("precision", "")):
            _prepare_for_autocast(self._module, getattr(torch, lower))
            torch.autocast(self._device.type, getattr(torch, lower)).__enter__()
        if mode := options.get("compile"):
            self._module = torch.compile(self._module, mode=mode)
        self.device = {"kind": self._device.type.upper(), "name": str(self._device)}
        self._profiler = torch.profiler.profile() if self.spec.profile_prefix else None
        if self._profiler:
            self._profiler.start()

    def _arrays(self, feeds: dict[str, Any]) -> dict[str, np.ndarray]:
        """By the program's own names, and checked against its fixed sizes."""
        by_name = self._inputs.keys() <= feeds.keys()
        names = list(self._inputs) if by_name else self._in_order(feeds, len(self._inputs))
        for name, traced in zip(names, self._inputs.values(), strict=True):
            shape = [size if isinstance(size, int) else None for size in traced.shape]
            given = list(feeds[name].shape)
            pairs = zip(shape, given, strict=False)
            if len(shape) != len(given) or any(a not in (None, b) for a, b in pairs):
                written = ", ".join("any" if size is None else str(size) for size in shape)
                raise Explained(
                    f'{self.spec.title} takes "{name}" as [{written}], and was given {given}.',
                    "Use those sizes, or export the program with dynamic shapes.",
                )
        return {own: feeds[name] for own, name in zip(self._inputs, names, strict=True)}

    def _to_device(self, arrays: dict[str, np.ndarray]) -> tuple[Any, Any]:
        torch = self._torch
        tensors = {
            name: torch.from_numpy(array).to(self._device, self._inputs[name].dtype)
            for name, array in arrays.items()
        }
        flat = list((self._arguments | tensors).values())
        args, kwargs = torch.utils._pytree.tree_unflatten(flat, self._structure)
        return args, kwargs

    def _call(self, args: Any, kwargs: Any) -> Any:
        if self._profiler is None:
            return self._module(*args, **kwargs)
        with self._torch.profiler.record_function(_RUN):
            return self._module(*args, **kwargs)

    def _tensors(self, result: Any) -> list[Any]:
        return list(filter(self._torch.is_tensor, self._torch.utils._pytree.tree_leaves(result)))

    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            result = self._call(*self._to_device(self._arrays(feeds)))
        except AssertionError as error:  # of the guards on its shapes
            cause = f"{self.spec.title} was not exported for these sizes. {error}."
            raise Explained(cause, "Use sizes in its range, or export it again.") from error
        tensors = self._tensors(result)
        widens = "precision" in self.spec.options
        outputs = [
            (
                t.float()
                if t.dtype == self._torch.bfloat16 or (widens and t.dtype == self._torch.half)
                else t
            ).numpy(force=True)
            for t in tensors
        ]
        is_named = isinstance(result, dict) and len(result) == len(outputs)
        return self._named(outputs, list(result) if is_named else ())

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        """A device works after the call has returned, so the clock waits for it."""
        arrays = self._arrays(feeds)
        args, kwargs = self.on_its_thread(partial(self._to_device, arrays))
        if self._device.type == "cpu":  # where tensors share the arrays' memory
            return partial(self._call, args, kwargs)
        wait = partial(self._runtime.synchronize, *[self._device] * (self._device.type != "mps"))

        def with_copies() -> None:
            for tensor in self._tensors(self._call(*self._to_device(arrays))):
                tensor.cpu()
            wait()

        return (lambda: (self._call(args, kwargs), wait())) if on_device else with_copies

    def _profiled_runs(self) -> list[ProgramRun]:
        assert self._profiler is not None
        self._profiler.stop()

        def steps(run: Any) -> list[ProgramStep]:
            calls = enumerate(run.cpu_children)
            return [
                ProgramStep(
                    f"{place}: {call.name}", call.name, self.spec.provider, call.cpu_time_total
                )
                for place, call in calls
            ]

        runs = (e for e in self._profiler.events() if e.name == _RUN and e.cpu_children)
        return [ProgramRun(run.cpu_time_total, steps(run)) for run in runs]


def probe_program(weight: np.ndarray) -> Any:
    """A dense layer with a ReLU."""
    import torch

    layer = torch.nn.Linear(len(weight), weight.shape[1], bias=False)
    layer.weight.data = torch.tensor(weight.T)
    model = torch.nn.Sequential(layer, torch.nn.ReLU()).eval()
    return torch.export.export(model, (torch.zeros(1, len(weight)),))


def probe_model(weight: np.ndarray) -> bytes:
    import torch

    torch.export.save(probe_program(weight), buffer := io.BytesIO())
    return buffer.getvalue()


load = TorchProgram
