"""PyTorch 2.6 and newer, on a program from `torch.export.save`."""

import importlib
import io
import re
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .programs import Explained, Program, ProgramRun, ProgramStep

_AUTOCAST_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
_OPS_WITH_WEIGHTS = ("linear", "conv1d", "conv2d", "conv3d")
_RUN_EVENT = "gpux_run"
# A program that returns one of transformers' output classes loads only once that is imported.
_OUTPUT_MODULE = re.compile(rb'"type\\": \\"(transformers\.[\w.]+)\.\w+')


def _read_program(path: str) -> Any:
    import torch

    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if name.endswith("/model.json")]
    for module in _OUTPUT_MODULE.findall(b"".join(graphs)):
        importlib.import_module(module.decode())
    # Given a path instead of an open file, PyTorch accepts only the suffix .pt2.
    with Path(path).open("rb") as file:
        return torch.export.load(file)


def _op_name(node: Any) -> str:
    return str(getattr(node.target, "_opname", ""))


def _is_weight(node: Any) -> bool:
    return node.op == "get_attr" and all(_op_name(user) in _OPS_WITH_WEIGHTS for user in node.users)


def _prepare_for_autocast(module: Any, dtype: Any) -> None:
    """Cast the weights once and not at each run, and drop the checks that tensors are float32."""
    import torch

    for node in list(module.graph.nodes):
        if _op_name(node) == "_assert_tensor_metadata":
            module.graph.erase_node(node)
        elif _is_weight(node):
            owner_path, _, name = node.target.rpartition(".")
            owner = module.get_submodule(owner_path)
            weight = getattr(owner, name)
            if isinstance(weight, torch.nn.Parameter):
                setattr(owner, name, torch.nn.Parameter(weight.to(dtype), requires_grad=False))
    module.recompile()


def _shape_fits(actual: Sequence[int], expected: Sequence[int | None]) -> bool:
    """Return whether the shapes agree, where None stands for any size."""
    if len(actual) != len(expected):
        return False
    return all(fixed in (None, size) for size, fixed in zip(actual, expected, strict=True))


class TorchProgram(Program):
    def _start_runtime(self) -> None:
        import torch
        import torch.export.passes

        if self.spec.threads:
            torch.set_num_threads(self.spec.threads)
        self._torch = torch
        self._device = torch.device(self.spec.options.get("device", "cpu"))
        self._device_module = getattr(torch, self._device.type)  # such as torch.cuda
        if not self._device_module.is_available():
            raise Explained(
                f"PyTorch {torch.__version__} finds no {self._device.type} device.",
                "Check the driver and that this is a build for it, or use device=cpu.",
            )

    def _load(self) -> None:
        torch = self._torch
        program = _read_program(self.spec.model)
        program = torch.export.passes.move_to_device_pass(program, self._device)
        self._module = program.module()
        self._read_signature(program)
        self._apply_options()
        self.device = {"kind": self._device.type.upper(), "name": str(self._device)}
        self._profiler = None
        if self.spec.profile_prefix:
            self._profiler = torch.profiler.profile()
            self._profiler.start()

    def _read_signature(self, program: Any) -> None:
        """Note the program's arguments, and which of them are tensors that a caller must give."""
        self._argument_tree = program.call_spec.in_spec
        self._arguments: dict[str, Any] = {}  # A constant has its value here, and a tensor None.
        self._traced_inputs: dict[str, Any] = {}
        traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
        for input_spec in program.graph_signature.input_specs:
            if input_spec.kind.name != "USER_INPUT":
                continue
            name = input_spec.arg.name
            self._arguments[name] = getattr(input_spec.arg, "value", None)
            if self._torch.is_tensor(traced[name]):
                self._traced_inputs[name] = traced[name]

    def _apply_options(self) -> None:
        torch = self._torch
        # This and autocast stay set for the whole thread, which only this program uses.
        torch.set_grad_enabled(False)
        precision = self.spec.options.get("precision", "")
        if precision in _AUTOCAST_DTYPES:
            dtype = getattr(torch, _AUTOCAST_DTYPES[precision])
            _prepare_for_autocast(self._module, dtype)
            torch.autocast(self._device.type, dtype).__enter__()
        if mode := self.spec.options.get("compile"):
            self._module = torch.compile(self._module, mode=mode)

    def _match_inputs(self, feeds: dict[str, Any]) -> dict[str, np.ndarray]:
        """Return the feeds under the program's own names. Raise if one has the wrong shape."""
        if self._traced_inputs.keys() <= feeds.keys():
            feed_names = list(self._traced_inputs)
        else:
            feed_names = self._positional_inputs(feeds, len(self._traced_inputs))
        arrays = {}
        for program_name, feed_name in zip(self._traced_inputs, feed_names, strict=True):
            self._check_shape(feed_name, feeds[feed_name], self._traced_inputs[program_name])
            arrays[program_name] = feeds[feed_name]
        return arrays

    def _check_shape(self, name: str, array: np.ndarray, traced: Any) -> None:
        actual = list(array.shape)
        expected = [size if isinstance(size, int) else None for size in traced.shape]
        if not _shape_fits(actual, expected):
            sizes = ", ".join("any" if size is None else str(size) for size in expected)
            raise Explained(
                f'{self.spec.title} takes "{name}" as [{sizes}], and was given {actual}.',
                "Use those sizes, or export the program with dynamic shapes.",
            )

    def _to_device(self, arrays: dict[str, np.ndarray]) -> tuple[Any, Any]:
        """Copy the arrays to the device, and return the `args` and `kwargs` of a call."""
        torch = self._torch
        arguments = dict(self._arguments)
        for name, array in arrays.items():
            dtype = self._traced_inputs[name].dtype
            arguments[name] = torch.from_numpy(array).to(self._device, dtype)
        leaves = list(arguments.values())
        args, kwargs = torch.utils._pytree.tree_unflatten(leaves, self._argument_tree)
        return args, kwargs

    def _call(self, args: Any, kwargs: Any) -> Any:
        if self._profiler is None:
            return self._module(*args, **kwargs)
        with self._torch.profiler.record_function(_RUN_EVENT):
            return self._module(*args, **kwargs)

    def _tensors_in(self, result: Any) -> list[Any]:
        leaves = self._torch.utils._pytree.tree_leaves(result)
        return [leaf for leaf in leaves if self._torch.is_tensor(leaf)]

    def _to_numpy(self, tensor: Any) -> Any:
        """Convert an output. NumPy has no bfloat16, and autocast's float16 is not the model's."""
        is_autocast_half = tensor.dtype == self._torch.half and "precision" in self.spec.options
        if is_autocast_half or tensor.dtype == self._torch.bfloat16:
            tensor = tensor.float()
        return tensor.numpy(force=True)

    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            args, kwargs = self._to_device(self._match_inputs(feeds))
            result = self._call(args, kwargs)
        except AssertionError as error:  # The program's guards on its shapes raise this.
            cause = f"{self.spec.title} was not exported for these sizes. {error}."
            raise Explained(cause, "Use sizes in its range, or export it again.") from error
        outputs = [self._to_numpy(tensor) for tensor in self._tensors_in(result)]
        if isinstance(result, dict) and len(result) == len(outputs):
            return self._name_outputs(outputs, list(result))
        return self._name_outputs(outputs)

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        arrays = self._match_inputs(feeds)
        args, kwargs = self.on_its_thread(partial(self._to_device, arrays))
        if self._device.type == "cpu":  # Its tensors share the arrays' memory, so none is copied.
            return partial(self._call, args, kwargs)
        # A device is still working when the call returns, so the timed function must wait for it.
        synchronize = self._device_module.synchronize
        if self._device.type != "mps":  # That of MPS takes no device.
            synchronize = partial(synchronize, self._device)

        def run_on_device() -> None:
            self._call(args, kwargs)
            synchronize()

        def run_with_copies() -> None:
            result = self._call(*self._to_device(arrays))
            for tensor in self._tensors_in(result):
                tensor.cpu()
            synchronize()

        return run_on_device if on_device else run_with_copies

    def _profiled_runs(self) -> list[ProgramRun]:
        assert self._profiler is not None
        self._profiler.stop()
        runs = []
        for event in self._profiler.events():
            if event.name == _RUN_EVENT and event.cpu_children:
                runs.append(ProgramRun(event.cpu_time_total, self._steps(event)))
        return runs

    def _steps(self, run_event: Any) -> list[ProgramStep]:
        return [
            ProgramStep(f"{index}: {call.name}", call.name, self.spec.provider, call.cpu_time_total)
            for index, call in enumerate(run_event.cpu_children)
        ]


def probe_program(weight: np.ndarray) -> Any:
    """Export a test model: one dense layer with this weight, and a ReLU."""
    import torch

    input_size, output_size = weight.shape
    layer = torch.nn.Linear(input_size, output_size, bias=False)
    layer.weight.data = torch.tensor(weight.T)
    model = torch.nn.Sequential(layer, torch.nn.ReLU()).eval()
    return torch.export.export(model, (torch.zeros(1, input_size),))


def probe_model(weight: np.ndarray) -> bytes:
    """Return the test model as the content of a .pt2 file."""
    import torch

    buffer = io.BytesIO()
    torch.export.save(probe_program(weight), buffer)
    return buffer.getvalue()


load = TorchProgram
