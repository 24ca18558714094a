"""The Dense and LayerNorm modules of sentence-transformers, in NumPy."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.checkpoints.sentence_model import MODULE_CONFIG, MODULE_WEIGHTS, dense_activation
from gpux_tui.tasks.arithmetic import sigmoid
from gpux_tui.tasks.task import TaskError

Function = Callable[[np.ndarray], np.ndarray]
_EPSILON = 1e-5  # PyTorch's default, which the module keeps
_REMEDY = "Copy that folder from the original model, or correct postprocessing.layers."
_erf = np.vectorize(math.erf, [np.float32])
_ACTIVATIONS: dict[str, Function] = {
    "Identity": np.asarray,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "Sigmoid": sigmoid,
    "SiLU": lambda x: x * sigmoid(x),
}


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    from ml_dtypes import bfloat16
    from safetensors import SafetensorError, deserialize

    types = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": bfloat16}
    try:
        tensors = deserialize(read_bounded(path, limits.LAYER_BYTES))  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        raise ValueError(error) from error
    weights = {}
    for name, tensor in tensors:
        values = np.frombuffer(tensor["data"], types[tensor["dtype"]])
        weights[name] = values.reshape(tensor["shape"]).astype(np.float32)
    return weights


def _layer_norm(weights: dict[str, np.ndarray]) -> Function:
    scale = weights["norm.weight"]
    bias = weights["norm.bias"]

    def apply(x: np.ndarray) -> np.ndarray:
        centred = x - x.mean(-1, keepdims=True)
        return np.asarray(centred / np.sqrt(x.var(-1, keepdims=True) + _EPSILON) * scale + bias)

    return apply


def _dense(weights: dict[str, np.ndarray], activate: Function, has_residual: bool) -> Function:
    weight = weights["linear.weight"]
    bias = weights.get("linear.bias", 0)
    projection = weights.get("residual.weight")

    def apply(x: np.ndarray) -> np.ndarray:
        result = activate(x @ weight.T + bias)
        if not has_residual:
            return result
        return np.asarray(result + (x if projection is None else x @ projection.T))

    return apply


def load_layer(folder: Path) -> Function:
    try:
        weights = _read_weights(folder / MODULE_WEIGHTS)
        if "norm.weight" in weights:
            return _layer_norm(weights)
        config = Checkpoint(folder, Job()).read(MODULE_CONFIG)
        if not config:
            raise ValueError(f"its {MODULE_CONFIG} is missing or damaged")
        activate = _ACTIVATIONS[dense_activation(config)]
        return _dense(weights, activate, bool(config.get("use_residual")))
    except (GpuxError, OSError, ValueError, KeyError) as error:
        reason = shorten(str(getattr(error, "cause", error)), 200).rstrip(".")
        raise TaskError(f"Cannot load the layer {folder.name}: {reason}.", _REMEDY) from error
