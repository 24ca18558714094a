"""A model repository for Triton's ONNX Runtime backend, and what does not carry over to it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing
from gpux_tui.checkpoints.checkpoint import TOKENIZER
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.export.checking import Served
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.dialects import is_on
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.session.plans import engine_settings
from gpux_tui.workers.environments import default_environment

ProtoMessage = dict[str, Any]  # a list is a repeated field
_FLOATS = {"float16": "FP16", "bfloat16": "BF16", "float32": "FP32", "float64": "FP64"}
_OTHERS = ("bool", "string", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_TYPES = _FLOATS | {name: name.upper() for name in _OTHERS}
_LEVELS = {"basic": -1, "extended": 1, "none": 2}
_SESSION_ENTRIES = ("session.use_device_allocator_for_initializers",)
# The backend reads these among the model's parameters, some as numbers, and from nowhere else.
_CUDA_PARAMETERS = {
    "gpu_mem_limit": (),
    "do_copy_in_default_stream": (),
    "cudnn_conv_algo_search": ("EXHAUSTIVE", "HEURISTIC", "DEFAULT"),
    "arena_extend_strategy": ("kNextPowerOfTwo", "kSameAsRequested"),
}
_TENSORRT_PRECISIONS = {f"trt_{name}_enable": name.upper() for name in ("fp16", "bf16", "int8")}
_TENSORRT_NAMES = {
    "trt_max_workspace_size": "max_workspace_size_bytes",
    "trt_int8_calibration_table_name": "int8_calibration_table_name",
    "trt_int8_use_native_calibration_table": "int8_use_native_calibration_table",
}
_NOT_IN_TENSORRT = ("trt_engine_hw_compatible", "trt_op_types_to_exclude")


class _Word(str):
    """A value of an enum, which has no quotes."""


def _lines(message: ProtoMessage) -> Iterator[str]:
    """Protobuf's text format, whose strings take JSON's escapes."""
    for name, given in message.items():
        if isinstance(given, tuple):
            yield f"{name}: {list(given)}"
            continue
        for value in given if isinstance(given, list) else [] if given is None else [given]:
            if isinstance(value, dict):
                yield from (f"{name} {{", *(f"  {line}" for line in _lines(value)), "}")
            else:
                text = value if isinstance(value, _Word) else json.dumps(value, ensure_ascii=False)
                yield f"{name}: {text}"


def _pairs(values: Mapping[str, Any]) -> list[ProtoMessage]:
    return [{"key": key, "value": value} for key, value in values.items()]


def require_tensors(project: Project) -> None:
    for port in (*project.model.inputs, *project.model.outputs):
        if port.type.container or port.type.dtype not in _TYPES:
            raise GpuxError(
                f'Triton takes only tensors of the usual types, and "{port.name}" is '
                f"{port.type.name}.",
                "Export to a folder or to Ray. For scikit-learn, convert with zipmap=False.",
            )
    for port in project.model.inputs:
        if port.type.shape is None:
            cause = f'Triton needs the rank of each input, and "{port.name}" has none.'
            raise GpuxError(cause, 'Export the model with shapes, or use the "fixed" variant.')


def _sizes(port: Port) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in port.type.shape or ()]


def _tensor(port: Port, sizes: Sequence[int], batches: bool) -> ProtoMessage:
    """Triton has no empty shape, so a scalar has one value."""
    dims = tuple(sizes[batches:])
    return {
        "name": port.name,
        "data_type": _Word(f"TYPE_{_TYPES[port.type.dtype]}"),
        "dims": dims or (1,),
        "reshape": {"shape": ()} if batches and not dims else None,
    }


class _Repository:
    def __init__(self, project: Project, target: Target, served: Served) -> None:
        self._project, self._target, self._served = project, target, served
        self._serving, self._provider = project.config.serving, PROVIDERS[target.provider]
        self._parameters: dict[str, str] = {}
        self.notes: list[str] = []
        self.label_files: dict[str, list[str]] = {}

    def _leave(self, what: str, names: Sequence[str]) -> None:
        if names:
            self.notes.append(f"Triton has no setting for {what} {listing(names, 12)}.")

    def _batches(self) -> bool:
        model, batching = self._project.model, self._served.batching
        shapes = [*map(_sizes, model.inputs), *self._served.output_shapes.values()]
        if batching.max_rows > 1 and any(shape[:1] != [-1] for shape in shapes):
            self.notes.append("Batching is off: Triton needs a dynamic first axis in each output.")
            return False
        if batching.padding:
            self.notes.append(
                "Triton batches only requests of equal shape. Pad texts to a few lengths in the "
                "client, or few will share a batch."
            )
        return batching.max_rows > 1

    def _tensors(self, batches: bool) -> ProtoMessage:
        model, outputs = self._project.model, []
        inputs = [_tensor(port, _sizes(port), batches) for port in model.inputs]
        defaulted = [
            _tensor(p, _sizes(p), False) | {"optional": True} for p in model.optional_inputs
        ]
        if defaulted and batches:
            self.notes.append("With batching, a request cannot replace an input's default value.")
        for port in model.outputs:
            outputs.append(_tensor(port, self._served.output_shapes[port.name], batches))
            if (section := self._project.config.outputs.get(port.name)) and section.labels:
                outputs[-1]["label_filename"] = file = f"labels-{len(outputs)}.txt"
                self.label_files[file] = [" ".join(label.split()) for label in section.labels]
        return {"input": inputs + ([] if batches else defaulted), "output": outputs}

    def _cuda(self, options: Mapping[str, str]) -> ProtoMessage:
        own = {name: value for name, value in options.items() if name != "device_id"}
        for name, choices in _CUDA_PARAMETERS.items():
            if (value := own.pop(name, None)) is not None:
                self._parameters[name] = str(choices.index(value)) if value in choices else value
        if is_on(own.pop("enable_cuda_graph", None)):
            self.notes.append("CUDA graphs are off: Triton does not bind fixed buffers for them.")
        return {"name": "cuda", "parameters": _pairs(own)}

    def _tensorrt(self, options: Mapping[str, str]) -> ProtoMessage:
        own = {_TENSORRT_NAMES.get(n, n): value for n, value in options.items() if n != "device_id"}
        if modes := [mode for n, mode in _TENSORRT_PRECISIONS.items() if is_on(own.pop(n, None))]:
            own["precision_mode"] = modes.pop()
        self._leave("a second precision,", modes)
        self._leave("TensorRT's", [n for n in _NOT_IN_TENSORRT if own.pop(n, None) is not None])
        return {"name": "tensorrt", "parameters": _pairs(own)}

    def _accelerators(self, spec: SessionSpec) -> ProtoMessage | None:
        provider = self._provider
        if spec.variables:
            variables = " ".join(f"{name}={value}" for name, value in spec.variables.items())
            self.notes.append(f"To keep this precision, start Triton with {variables}.")
        if provider.name in ("cuda", "tensorrt"):
            is_cuda = provider.name == "cuda"
            cuda = self._cuda(spec.options if is_cuda else next(iter(spec.helpers.values())))
            first = [] if is_cuda else [self._tensorrt(spec.options)]
            return {"gpu_execution_accelerator": [*first, cuda]}
        if provider.name == "openvino":
            keys = [key for key in ("precision", "device") if key in self._target.settings]
            self._leave("OpenVINO's", [*keys, *self._target.options])
            return {"cpu_execution_accelerator": {"name": "openvino"}}
        if provider.name != "cpu":
            self.notes.append(
                f"Triton's backend does not support {provider.title}, so the model runs on CPU."
            )
        return None

    def _instances(self) -> ProtoMessage:
        on_gpu = self._provider.name in ("cuda", "tensorrt")
        named = self._serving.devices or [self._target.device or "0"]
        if (self._target.streams or 1) > 1:
            self.notes.append("Each stream is an instance, with its own copy of the weights.")
        return {
            "count": self._serving.max_workers * (self._target.streams or 1),
            "kind": _Word("KIND_GPU" if on_gpu else "KIND_CPU"),
            "gpus": tuple(int(each) for each in named if each.isdecimal()) if on_gpu else None,
        }

    def _queue(self) -> ProtoMessage:
        policy = {
            "timeout_action": _Word("REJECT"),
            "default_timeout_microseconds": round(1e6 * self._serving.timeout),
            "max_queue_size": self._serving.max_queue,
        }
        wait = round(1000 * self._serving.max_wait_ms)
        return {"max_queue_delay_microseconds": wait, "default_queue_policy": policy}

    def config(self, name: str) -> ProtoMessage:
        project, target, batches = self._project, self._target, self._batches()
        spec = session_spec(
            target, default_environment(), project.model.files, engine_settings(project)
        )
        level, accelerators = _LEVELS.get(spec.optimize), self._accelerators(spec)
        if target.threads:
            self._parameters["intra_op_thread_count"] = str(target.threads)
        self._parameters |= {n: spec.entries[n] for n in _SESSION_ENTRIES if n in spec.entries}
        self._leave("ONNX Runtime's", [n for n in spec.entries if n not in _SESSION_ENTRIES])
        optimization = {"graph": level and {"level": level}, "execution_accelerators": accelerators}
        file = project.model.path.name
        return {
            "name": name,
            "backend": "onnxruntime",
            "default_model_filename": None if file == "model.onnx" else file,
            "max_batch_size": self._served.batching.max_rows if batches else 0,
            **self._tensors(batches),
            "dynamic_batching": self._queue() if batches else None,
            "instance_group": self._instances(),
            "optimization": optimization if level or accelerators else None,
            "parameters": _pairs({k: {"string_value": v} for k, v in self._parameters.items()}),
        }


def _left_to_clients(project: Project, has_tokenizer: bool) -> Iterator[str]:
    config = project.config
    if has_tokenizer:
        yield f"Triton takes token ids, so clients must tokenize, with the model's {TOKENIZER}."
    if steps := config.preprocessing.model_dump(exclude_unset=True, exclude={"tokenizer"}):
        yield f"Triton takes tensors, so clients must do the preprocessing: {json.dumps(steps)}."
    if project.task_entry.generates:
        yield (
            "Triton runs one step of the model. Clients must run the generation loop and manage "
            "its cache."
        )
    elif config.task:
        steps = config.postprocessing.model_dump(exclude_unset=True)
        how = f": {json.dumps(steps)}" if steps else ""
        yield (
            "Triton has no route for the task. Clients get the raw outputs, and must postprocess "
            f"them{how}."
        )
    yield "The access token, the request size limit and the test cases work only with gpux serve."


def write_repository(
    project: Project, target: Target, served: Served, repository: Path, name: str
) -> list[str]:
    """Moves the files out of the project's folder. Gives what does not carry over."""
    writer, folder = _Repository(project, target, served), repository / name
    text = "".join(f"{line}\n" for line in _lines(writer.config(name)))
    for file in project.model.files:
        (place := folder / "1" / file.relative_to(project.folder)).parent.mkdir(
            parents=True, exist_ok=True
        )
        file.rename(place)
    if has_tokenizer := (project.folder / TOKENIZER).is_file():
        (project.folder / TOKENIZER).rename(folder / TOKENIZER)
    (folder / "config.pbtxt").write_text(text, encoding="utf-8")
    for file_name, labels in writer.label_files.items():
        (folder / file_name).write_bytes("".join(f"{label}\n" for label in labels).encode())
    return [*_left_to_clients(project, has_tokenizer), *writer.notes]
