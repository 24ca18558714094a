"""Inputs and outputs that stay on the device between runs."""

from typing import Any

import numpy as np

from ...spec import SessionSpec
from .installation import runtime


class Binding:
    """Tensors at fixed addresses, which timing without copies and captured graphs both need."""

    def __init__(self, session: Any, spec: SessionSpec, feeds: dict[str, Any]) -> None:
        self._session = session
        self._binding = session.io_binding()
        self._inputs = {}
        for name, tensor in feeds.items():
            value = runtime().OrtValue.ortvalue_from_numpy(tensor, spec.device_memory, spec.device)
            self._inputs[name] = value
            self._binding.bind_ortvalue_input(name, value)
        # WebGPU's synchronization does not wait for the device. A download does, since it joins
        # the same queue, so one number is downloaded after each run.
        self._fence = None
        if spec.device_memory == "webgpu":
            number = np.zeros(1, np.float32)
            self._fence = runtime().OrtValue.ortvalue_from_numpy(number, "webgpu", spec.device)
        self._allocate_outputs(spec)

    def _allocate_outputs(self, spec: SessionSpec) -> None:
        """Run once, which makes ONNX Runtime allocate the outputs on the device."""
        names = [output.name for output in self._session.get_outputs()]
        for name in names:
            self._binding.bind_output(name, spec.device_memory, spec.device)
        self._binding.synchronize_inputs()
        options = runtime().RunOptions()
        if spec.captures_graph:
            # Do not capture this run. It makes the outputs that the graph will write to.
            options.add_run_config_entry("gpu_graph_id", "-1")
        self.run(options)
        if spec.captures_graph:
            values = list(self._binding.get_outputs())
            for name, value in zip(names, values, strict=True):
                self._binding.bind_ortvalue_output(name, value)

    def update(self, feeds: dict[str, Any]) -> None:
        """Copy new inputs over the old ones, whose shapes they must have."""
        for name, value in self._inputs.items():
            if list(feeds[name].shape) != value.shape():
                raise ValueError(
                    f"the graph was captured with {name} of shape {value.shape()}, "
                    f"and cannot take {list(feeds[name].shape)}"
                )
            value.update_inplace(feeds[name])

    def run(self, options: Any = None) -> None:
        self._session.run_with_iobinding(self._binding, options)
        self._binding.synchronize_outputs()
        if self._fence is not None:
            self._fence.numpy()

    def outputs(self) -> list[Any]:
        return list(self._binding.copy_outputs_to_cpu())
