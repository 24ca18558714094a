"""What a measurement depends on besides its targets, so that `compare` can say what changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpux_tui.base.files import cache_key
from gpux_tui.base.version import VERSION
from gpux_tui.engine.machine.hardware import read_hardware
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.project.project import Project

_HASHED_VALUES = 4096  # of each input


def read_conditions(project: Project, input_sets: Sequence[Inputs]) -> dict[str, Any]:
    hardware, evaluation = read_hardware(), project.config.evaluation
    heads = [
        value.reshape(-1)[:_HASHED_VALUES].tolist()
        for inputs in input_sets
        for feeds in (inputs.feeds, *inputs.others)
        for value in feeds.values()
        if isinstance(value, np.ndarray)
    ]
    return {
        "model_hash": project.model.content_hash(),
        "inputs": "generated" if any(inputs.generated for inputs in input_sets) else "real",
        "inputs_hash": cache_key(heads),
        "gpux_tui": VERSION,
        "system": hardware.system,
        "processor": hardware.cpu.model,
        "usable_cores": hardware.cpu.usable_cores,
        "memory_bytes": hardware.memory_bytes,
        "gpus": [f"{gpu.name} ({gpu.driver})" for gpu in hardware.gpus],
        "tolerance": project.config.tolerance.model_dump(),
    } | ({"evaluation": evaluation.model_dump()} if evaluation.data else {})
