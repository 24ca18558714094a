"""Running a model on calibration inputs to see its inner values."""

import functools
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.model.tensors import Source
from gpux_tui.variants.preparing import save
from gpux_tui.variants.rewiring import prune, sort_nodes

_LOG_FATAL_ONLY = 4
_MAX_THREADS_OF_MANY = 8
_UNSAVABLE_TYPES = (TensorProto.UNDEFINED, TensorProto.STRING)


def read_inputs(files: Sequence[Path], names: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
    """Yield the feeds in each .npz file, which holds the arrays in the order of the names."""
    for number, file in enumerate(files, start=1):
        print(f"input {number} of {len(files)}", flush=True)
        with np.load(file) as arrays:
            yield {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}


def spread_inputs(files: Sequence[Path], max_count: int, max_bytes: int) -> Sequence[Path]:
    """Return evenly spaced inputs that are about within both limits, and at least one."""
    total_bytes = sum(file.stat().st_size for file in files)
    step = math.ceil(max(len(files) / max_count, total_bytes / max_bytes, 1))
    return files[::step]


@functools.cache
def _usable_cores() -> int:
    return read_processor().usable_cores


def open_session(proto: ModelProto, source: Source, is_one_of_many: bool = False) -> Any:
    """Load a model on the CPU. Saving it changes the proto, which cannot be used again."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY
    if is_one_of_many:
        # Each would otherwise keep its peak of memory, and a thread for every core.
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = min(_usable_cores(), _MAX_THREADS_OF_MANY)
    # Idle threads must not spin, since NumPy needs the cores between runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    path = Path(tempfile.mkdtemp(), "probe.onnx")
    save(proto, source, path)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def probe_values(
    proto: ModelProto, source: Source, names: Sequence[str], inputs: Sequence[Path]
) -> Iterator[list[Any]]:
    """Run a copy of the model, and yield the named values for each input."""
    probe = ModelProto()
    probe.CopyFrom(proto)
    del probe.graph.output[:]
    probe.graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(names))
    sort_nodes(probe.graph)
    prune(probe.graph)
    session = open_session(probe, source)
    del probe  # This frees its weights while the inputs run.

    input_names = [port.name for port in session.get_inputs()]
    for feeds in read_inputs(inputs, input_names):
        yield session.run(list(names), feeds)


def record_branch_inputs(
    proto: ModelProto,
    source: Source,
    node: NodeProto,
    branch: str,
    outer_values: Sequence[ValueInfoProto],
    inputs: Sequence[Path],
) -> list[Path]:
    """Save the values that a branch of an If reads, in one file for each input that takes it.

    A loop gets no files, since its values cannot be seen from outside.
    """
    if node.op_type != "If" or not outer_values or not inputs:
        return []
    if any(info.type.tensor_type.elem_type in _UNSAVABLE_TYPES for info in outer_values):
        return []

    condition_name = node.input[0]
    value_names = [info.name for info in outer_values]
    folder = Path(tempfile.mkdtemp())
    files: list[Path] = []
    for condition, *values in probe_values(proto, source, [condition_name, *value_names], inputs):
        taken_branch = "then_branch" if condition.all() else "else_branch"
        if taken_branch == branch:
            file = folder / f"{len(files)}.npz"
            np.savez(file, *values)
            files.append(file)
    return files
