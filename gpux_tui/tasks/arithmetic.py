"""The arithmetic that several tasks do on a model's outputs."""

import numpy as np

TINY = 1e-12


def plain_float(value: np.ndarray | np.floating) -> float:
    """Convert a value through its text, so that a float32 0.1 does not become 0.10000000149."""
    return float(str(value))


def sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


def softmax(values: np.ndarray) -> np.ndarray:
    powers = np.exp(values - values.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def unit_length(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), TINY))


def cosine(first: np.ndarray, second: np.ndarray) -> np.floating:
    product: np.floating = (unit_length(first) * unit_length(second)).sum()
    return product
