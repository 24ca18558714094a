"""What a config asks for, in the terms of the core: a target and dimensions."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpux_tui.config.image_size import preprocessed_dims
from gpux_tui.config.schema import Config, GpuSection
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims, dynamic_axes
from gpux_tui.model.signature.audio import features_input
from gpux_tui.model.types import Port
from gpux_tui.providers.targets import PARTS, PartKeys, Target, as_setting
from gpux_tui.tasks.catalogue import task_entry


def configured_target(gpu: GpuSection) -> Target:
    keys = gpu.model_dump(exclude={"backend"})
    for part in PARTS:
        keys[part] = PartKeys(**keys[part])
    return Target(gpu.backend, **keys)


def fits_shape(shape: Sequence[int | str | None], model_shape: Sequence[int | str | None]) -> bool:
    """Return whether a shape has the model's rank, and the model's size on each fixed axis."""
    if len(shape) != len(model_shape):
        return False
    for size, model_size in zip(shape, model_shape, strict=True):
        if isinstance(model_size, int) and size != model_size:
            return False
    return True


def declared_dims(config: Config, port: Port) -> Dims:
    """Return the sizes that the config's shape for an input gives to its dynamic dimensions."""
    section = config.inputs.get(port.name)
    if section is None or section.shape is None:
        return {}
    model_shape = port.type.shape
    if model_shape is not None and len(model_shape) != len(section.shape):
        return {}
    sizes = {}
    for axis, size in enumerate(section.shape):
        name = f"{port.name}.{axis}"
        if model_shape is None:
            # The model does not state this input's rank, so every axis needs a size.
            sizes[name] = size if isinstance(size, int) else config.runtime.batch_size
        elif isinstance(size, int) and not isinstance(model_shape[axis], int):
            sizes[name] = size
    return canonical_dims([port], sizes)


def stored_sweeps(config: Config) -> dict[str, list[int]]:
    """Return benchmark.dims without the task's own sizes, which are no dimensions of the model."""
    task_sizes = task_entry(config.task).workload_sizes
    return {name: sizes for name, sizes in config.benchmark.dims.items() if name not in task_sizes}


def _feature_dims(config: Config, model: Model) -> Dims:
    """Return the sizes of a window of log-mel features, where the model leaves them open."""
    audio = config.preprocessing.audio
    port = features_input(model.inputs)
    if not audio.mel_bands or port is None:
        return {}
    sizes = {1: audio.mel_bands, 2: audio.window_samples // audio.hop_length}
    return {name: sizes[axis] for _, axis, name in dynamic_axes([port]) if axis in sizes}


def configured_dims(config: Config, model: Model) -> Dims:
    """Return the sizes from preprocessing, the inputs' shapes and benchmark.dims; the last wins."""
    dims = preprocessed_dims(config, model) | _feature_dims(config, model)
    for port in model.inputs:
        dims |= declared_dims(config, port)
    first_sizes = {name: sizes[0] for name, sizes in stored_sweeps(config).items()}
    return dims | canonical_dims(model.inputs, first_sizes)


def _by_dotted_key(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in data.items():
        if isinstance(value, dict):
            flat |= _by_dotted_key(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _as_written(value: object) -> str:
    return "unset" if value is None else as_setting(value)


def describe_changes(before: Config, after: Config) -> list[str]:
    """Describe each key that has changed, like `threads 2 → 1`."""
    old = _by_dotted_key(before.model_dump())
    new = _by_dotted_key(after.model_dump())
    changes = []
    for name in old | new:
        if old.get(name) != new.get(name):
            label = name.removeprefix("runtime.").removeprefix("gpu.")
            changes.append(f"{label} {_as_written(old.get(name))} → {_as_written(new.get(name))}")
    return changes
