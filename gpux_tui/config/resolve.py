"""What a config asks for, in the terms of the core: a target and dimensions."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.config.schema import Config, GpuSection
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims
from gpux_tui.model.types import Port
from gpux_tui.providers.targets import Target, as_setting
from gpux_tui.tasks.catalogue import task_entry


def _as_written(value: object) -> str:
    return "unset" if value is None else as_setting(value)


def configured_target(gpu: GpuSection) -> Target:
    return Target(gpu.backend, **gpu.model_dump(exclude={"backend"}))


def declared_dims(config: Config, port: Port) -> Dims:
    """The sizes that the config's shape for an input gives to its dynamic dimensions."""
    section = config.inputs.get(port.name)
    written = (section.shape if section else None) or []
    actual = port.type.shape
    if actual is not None and len(actual) != len(written):
        return {}
    sizes = {
        f"{port.name}.{axis}": size if isinstance(size, int) else config.runtime.batch_size
        for axis, size in enumerate(written)
        if actual is None or (isinstance(size, int) and not isinstance(actual[axis], int))
    }
    return canonical_dims([port], sizes)


def stored_sweeps(config: Config) -> dict[str, list[int]]:
    """benchmark.dims, without the lengths of a generation, which are no dimensions of the model."""
    lengths = task_entry(config.task).workload_sizes
    return {name: sizes for name, sizes in config.benchmark.dims.items() if name not in lengths}


def configured_dims(config: Config, model: Model) -> Dims:
    """Sizes from the inputs' shapes, then from benchmark.dims."""
    dims: Dims = {}
    for port in model.inputs:
        dims |= declared_dims(config, port)
    firsts = {name: sizes[0] for name, sizes in stored_sweeps(config).items()}
    return dims | canonical_dims(model.inputs, firsts)


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in data.items():
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat


def describe_changes(before: Config, after: Config) -> list[str]:
    """Each changed key, like `threads 2 → 1`."""
    old, new = flatten(before.model_dump()), flatten(after.model_dump())
    changes = []
    for name in old | new:
        if old.get(name) != new.get(name):
            short = name.removeprefix("runtime.").removeprefix("gpu.")
            changes.append(f"{short} {_as_written(old.get(name))} → {_as_written(new.get(name))}")
    return changes
