"""What a measurement depends on besides its targets, so that `compare` can say what changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpux_tui import __version__
from gpux_tui.base.files import cache_key
from gpux_tui.data.sources import Sample
from gpux_tui.project.opening import Project
from gpux_tui.providers.hardware import read_hardware

_HASHED_VALUES = 4096  # of each input


def read_conditions(project: Project, samples: Sequence[Sample]) -> dict[str, Any]:
    hardware = read_hardware()
    heads = [
        value.reshape(-1)[:_HASHED_VALUES].tolist()
        for sample in samples
        for value in sample.feeds.values()
        if isinstance(value, np.ndarray)
    ]
    return {
        "model_hash": project.model.content_hash(),
        "inputs": "generated" if any(sample.generated for sample in samples) else "real",
        "inputs_hash": cache_key(heads),
        "gpux_tui": __version__,
        "system": hardware.system,
        "processor": hardware.cpu.model,
        "usable_cores": hardware.cpu.usable_cores,
        "memory_bytes": hardware.memory_bytes,
        "gpus": [f"{gpu.name} ({gpu.driver})" for gpu in hardware.gpus],
        "tolerance": project.config.tolerance.model_dump(),
    }
