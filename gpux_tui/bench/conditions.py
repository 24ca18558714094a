"""What a measurement depends on besides its targets, so that `compare` can say what changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpux_tui.base.files import cache_key
from gpux_tui.base.version import VERSION
from gpux_tui.engine.machine.hardware import read_hardware
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.project.project import Project

_HASHED_VALUES_PER_TENSOR = 4096


def _inputs_hash(input_sets: Sequence[Inputs]) -> str:
    """Hash the first values of every input tensor."""
    first_values = []
    for inputs in input_sets:
        for feeds in (inputs.feeds, *inputs.others):
            for value in feeds.values():
                if isinstance(value, np.ndarray):
                    first_values.append(value.reshape(-1)[:_HASHED_VALUES_PER_TENSOR].tolist())
    return cache_key(first_values)


def read_conditions(project: Project, input_sets: Sequence[Inputs]) -> dict[str, Any]:
    hardware = read_hardware()
    conditions = {
        "model_hash": project.model.content_hash(),
        "inputs": "generated" if any(inputs.generated for inputs in input_sets) else "real",
        "inputs_hash": _inputs_hash(input_sets),
        "gpux_tui": VERSION,
        "system": hardware.system,
        "processor": hardware.cpu.model,
        "usable_cores": hardware.cpu.usable_cores,
        "memory_bytes": hardware.memory_bytes,
        "gpus": [f"{gpu.name} ({gpu.driver})" for gpu in hardware.gpus],
        "tolerance": project.config.tolerance.model_dump(),
    }
    evaluation = project.config.evaluation
    if evaluation.data:
        conditions["evaluation"] = evaluation.model_dump()
    return conditions
