"""A project's settings as Triton's config.pbtxt, with notes on those that do not carry over."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.export.checking import TrialRun
from gpux_tui.export.text_proto import EnumValue, ProtoMessage
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.dialects import is_on
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.session.plans import engine_settings
from gpux_tui.workers.environments import default_environment

_DATA_TYPES = {
    "bool": "TYPE_BOOL",
    "string": "TYPE_STRING",
    "float16": "TYPE_FP16",
    "bfloat16": "TYPE_BF16",
    "float32": "TYPE_FP32",
    "float64": "TYPE_FP64",
    "int8": "TYPE_INT8",
    "int16": "TYPE_INT16",
    "int32": "TYPE_INT32",
    "int64": "TYPE_INT64",
    "uint8": "TYPE_UINT8",
    "uint16": "TYPE_UINT16",
    "uint32": "TYPE_UINT32",
    "uint64": "TYPE_UINT64",
}
_DYNAMIC = -1
_DEFAULT_MODEL_FILE = "model.onnx"
_MAX_LISTED_SETTINGS = 12
# Triton's default is to apply all graph optimizations.
_OPTIMIZATION_LEVELS = {"basic": -1, "extended": 1, "none": 2}
_SUPPORTED_SESSION_ENTRIES = ("session.use_device_allocator_for_initializers",)
# The backend reads these options of CUDA only from the model's parameters. Where choices are
# listed, it takes the index of one.
_CUDA_PARAMETERS = {
    "gpu_mem_limit": (),
    "do_copy_in_default_stream": (),
    "cudnn_conv_algo_search": ("EXHAUSTIVE", "HEURISTIC", "DEFAULT"),
    "arena_extend_strategy": ("kNextPowerOfTwo", "kSameAsRequested"),
}
_TENSORRT_PRECISIONS = {
    "trt_fp16_enable": "FP16",
    "trt_bf16_enable": "BF16",
    "trt_int8_enable": "INT8",
}
_TENSORRT_NAMES = {
    "trt_max_workspace_size": "max_workspace_size_bytes",
    "trt_int8_calibration_table_name": "int8_calibration_table_name",
    "trt_int8_use_native_calibration_table": "int8_use_native_calibration_table",
}
_UNSUPPORTED_TENSORRT_OPTIONS = ("trt_engine_hw_compatible", "trt_op_types_to_exclude")


def require_tensors(project: Project) -> None:
    """Raise an error if the model has an input or an output that Triton cannot describe."""
    for port in (*project.model.inputs, *project.model.outputs):
        if port.type.container or port.type.dtype not in _DATA_TYPES:
            raise GpuxError(
                f'Triton takes only tensors of the usual types, and "{port.name}" is '
                f"{port.type.name}.",
                "Export to a folder or to Ray. For scikit-learn, convert with zipmap=False.",
            )
    for port in project.model.inputs:
        if port.type.shape is None:
            cause = f'Triton needs the rank of each input, and "{port.name}" has none.'
            raise GpuxError(cause, 'Export the model with shapes, or use the "fixed" variant.')


def _map_field(values: Mapping[str, Any]) -> list[ProtoMessage]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _shape(port: Port) -> list[int]:
    return [size if isinstance(size, int) else _DYNAMIC for size in port.type.shape or ()]


def _tensor(port: Port, shape: Sequence[int], is_batched: bool) -> ProtoMessage:
    # With batching, Triton adds the first axis itself.
    dims = tuple(shape[1:] if is_batched else shape)
    tensor: ProtoMessage = {
        "name": port.name,
        "data_type": EnumValue(_DATA_TYPES[port.type.dtype]),
        "dims": dims or (1,),  # Triton has no empty shape, so a scalar has one value.
    }
    if is_batched and not dims:
        tensor["reshape"] = {"shape": ()}
    return tensor


class TritonConfig:
    """Translates one project. `build` also fills `notes` and `label_files`."""

    def __init__(self, project: Project, target: Target, trial: TrialRun) -> None:
        self._project = project
        self._target = target
        self._trial = trial
        self._serving = project.config.serving
        self._provider = PROVIDERS[target.provider]
        self._parameters: dict[str, str] = {}
        self.notes: list[str] = []
        self.label_files: dict[str, list[str]] = {}

    def _note_unsupported(self, what: str, names: Sequence[str]) -> None:
        if names:
            listed = listing(names, _MAX_LISTED_SETTINGS)
            self.notes.append(f"Triton has no setting for {what} {listed}.")

    # Tensors and batches

    def _can_batch(self) -> bool:
        batching = self._trial.batching
        if batching.max_rows == 1:
            return False
        shapes = [*map(_shape, self._project.model.inputs), *self._trial.output_shapes.values()]
        if any(not shape or shape[0] != _DYNAMIC for shape in shapes):
            self.notes.append("Batching is off: Triton needs a dynamic first axis in each output.")
            return False
        if batching.padding:
            self.notes.append(
                "Triton batches only requests of equal shape. Pad texts to a few lengths in the "
                "client, or few will share a batch."
            )
        return True

    def _inputs(self, is_batched: bool) -> list[ProtoMessage]:
        model = self._project.model
        inputs = [_tensor(port, _shape(port), is_batched) for port in model.inputs]
        if not is_batched:
            for port in model.optional_inputs:
                inputs.append(_tensor(port, _shape(port), is_batched) | {"optional": True})
        elif model.optional_inputs:
            self.notes.append("With batching, a request cannot replace an input's default value.")
        return inputs

    def _outputs(self, is_batched: bool) -> list[ProtoMessage]:
        outputs = []
        for number, port in enumerate(self._project.model.outputs, 1):
            output = _tensor(port, self._trial.output_shapes[port.name], is_batched)
            section = self._project.config.outputs.get(port.name)
            if section and section.labels:
                file_name = f"labels-{number}.txt"
                output["label_filename"] = file_name
                # The file has one label a line, so no label may hold a line break.
                self.label_files[file_name] = [" ".join(label.split()) for label in section.labels]
            outputs.append(output)
        return outputs

    def _dynamic_batching(self) -> ProtoMessage:
        return {
            "max_queue_delay_microseconds": round(1000 * self._serving.max_wait_ms),
            "default_queue_policy": {
                "timeout_action": EnumValue("REJECT"),
                "default_timeout_microseconds": round(1e6 * self._serving.timeout),
                "max_queue_size": self._serving.max_queue,
            },
        }

    # Providers

    def _cuda_accelerator(self, cuda_options: Mapping[str, str]) -> ProtoMessage:
        options = dict(cuda_options)
        options.pop("device_id", None)  # The instance group names the devices.
        for name, choices in _CUDA_PARAMETERS.items():
            if name in options:
                value = options.pop(name)
                self._parameters[name] = str(choices.index(value)) if value in choices else value
        if is_on(options.pop("enable_cuda_graph", None)):
            self.notes.append("CUDA graphs are off: Triton does not bind fixed buffers for them.")
        return {"name": "cuda", "parameters": _map_field(options)}

    def _tensorrt_accelerator(self, tensorrt_options: Mapping[str, str]) -> ProtoMessage:
        options = {_TENSORRT_NAMES.get(key, key): value for key, value in tensorrt_options.items()}
        options.pop("device_id", None)

        precisions = []
        for name, precision in _TENSORRT_PRECISIONS.items():
            if is_on(options.pop(name, None)):
                precisions.append(precision)
        if precisions:
            options["precision_mode"] = precisions[-1]
        self._note_unsupported("a second precision,", precisions[:-1])

        unsupported = [name for name in _UNSUPPORTED_TENSORRT_OPTIONS if name in options]
        for name in unsupported:
            del options[name]
        self._note_unsupported("TensorRT's", unsupported)
        return {"name": "tensorrt", "parameters": _map_field(options)}

    def _accelerators(self, spec: SessionSpec) -> ProtoMessage | None:
        provider = self._provider
        if spec.variables:
            variables = " ".join(f"{name}={value}" for name, value in spec.variables.items())
            self.notes.append(f"To keep this precision, start Triton with {variables}.")
        if provider.name == "cuda":
            return {"gpu_execution_accelerator": [self._cuda_accelerator(spec.options)]}
        if provider.name == "tensorrt":
            # CUDA is TensorRT's helper, and runs the nodes that TensorRT cannot.
            cuda = self._cuda_accelerator(next(iter(spec.helpers.values())))
            return {"gpu_execution_accelerator": [self._tensorrt_accelerator(spec.options), cuda]}
        if provider.name == "openvino":
            keys = [key for key in ("precision", "device") if key in self._target.settings]
            self._note_unsupported("OpenVINO's", [*keys, *self._target.options])
            return {"cpu_execution_accelerator": {"name": "openvino"}}
        if provider.name != "cpu":
            self.notes.append(
                f"Triton's backend does not support {provider.title}, so the model runs on CPU."
            )
        return None

    def _optimization(self, spec: SessionSpec) -> ProtoMessage | None:
        optimization: ProtoMessage = {}
        if spec.optimize in _OPTIMIZATION_LEVELS:
            optimization["graph"] = {"level": _OPTIMIZATION_LEVELS[spec.optimize]}
        if accelerators := self._accelerators(spec):
            optimization["execution_accelerators"] = accelerators
        return optimization or None

    def _add_session_parameters(self, spec: SessionSpec) -> None:
        if self._target.threads:
            self._parameters["intra_op_thread_count"] = str(self._target.threads)
        if not spec.arena:
            self._parameters["enable_mem_arena"] = "0"
            self._parameters["enable_mem_pattern"] = "0"
        unsupported = []
        for name, value in spec.entries.items():
            if name in _SUPPORTED_SESSION_ENTRIES:
                self._parameters[name] = value
            else:
                unsupported.append(name)
        self._note_unsupported("ONNX Runtime's", unsupported)

    def _instance_group(self) -> ProtoMessage:
        streams = self._target.streams or 1
        if streams > 1:
            self.notes.append("Each stream is an instance, with its own copy of the weights.")
        count = self._serving.max_workers * streams
        if self._provider.name not in ("cuda", "tensorrt"):
            return {"count": count, "kind": EnumValue("KIND_CPU")}
        devices = self._serving.devices or [self._target.device or "0"]
        gpus = tuple(int(device) for device in devices if device.isdecimal())
        return {"count": count, "kind": EnumValue("KIND_GPU"), "gpus": gpus}

    def build(self, name: str) -> ProtoMessage:
        model = self._project.model
        is_batched = self._can_batch()
        settings = engine_settings(self._project)
        spec = session_spec(self._target, default_environment(), model.files, settings)
        optimization = self._optimization(spec)
        self._add_session_parameters(spec)
        parameters = {key: {"string_value": value} for key, value in self._parameters.items()}
        file_name = model.path.name
        return {
            "name": name,
            "backend": "onnxruntime",
            "default_model_filename": None if file_name == _DEFAULT_MODEL_FILE else file_name,
            "max_batch_size": self._trial.batching.max_rows if is_batched else 0,
            "input": self._inputs(is_batched),
            "output": self._outputs(is_batched),
            "dynamic_batching": self._dynamic_batching() if is_batched else None,
            "instance_group": self._instance_group(),
            "optimization": optimization,
            "parameters": _map_field(parameters),
        }
