"""Calibration for static int8: the user's inputs, and the ranges that entropy chooses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

_LEVELS = 128  # of an int8's magnitude
_BINS = 2048
_MOST_THRESHOLDS = 256
# Divergence overrates a narrow range where a few values are very common, as on blank paper.
_MOST_CLIPPED = 0.001


class InputReader:
    """ONNX Runtime's CalibrationDataReader, over .npz files that hold inputs in order."""

    def __init__(self, files: Sequence[Path], names: Sequence[str]) -> None:
        self._files, self._names = files, names
        self._pending = iter(range(len(files)))

    def __len__(self) -> int:
        return len(self._files)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._pending = iter(range(start_index, end_index))

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (index := next(self._pending, None)) is None:
            return None
        print(f"calibrating on input {index + 1} of {len(self)}", flush=True)
        with np.load(self._files[index]) as arrays:
            return {name: arrays[f"arr_{i}"] for i, name in enumerate(self._names)}


def _divergence(counts: np.ndarray, kept: int) -> float:
    """Kullback-Leibler, between a histogram clipped to `kept` bins and its quantized form."""
    clipped = counts[:kept].copy()
    clipped[-1] += counts[kept:].sum()
    used = clipped > 0
    levels = (np.arange(kept) * _LEVELS // kept)[used]
    totals = np.bincount(levels, counts[:kept][used])
    quantized = np.maximum(totals[levels] / np.bincount(levels)[levels], 1e-4)
    before, after = clipped[used] / clipped.sum(), quantized / quantized.sum()
    return float(np.sum(before * np.log(before / after)))


def entropy_bins(histogram: np.ndarray) -> int:
    """How many bins of a histogram of magnitudes to keep, so that int8 loses least information."""
    counts = histogram.astype(np.float64)
    counts[0] = counts[1]  # zero is exact at any scale, and after a Relu it outweighs the rest
    enough = np.searchsorted(counts.cumsum(), (1 - _MOST_CLIPPED) * counts.sum()) + 1
    if not counts.any() or len(counts) <= _LEVELS:
        return len(counts)
    choices = np.linspace(len(counts), max(int(enough), _LEVELS), _MOST_THRESHOLDS).astype(int)
    return int(min(choices, key=lambda kept: _divergence(counts, kept)))


def entropy_ranges(
    model: Path, operators: Sequence[str], reader: InputReader, is_large: bool
) -> dict[str, list[dict[str, Any]]]:
    """The range of each activation, as ONNX Runtime's TensorQuantOverrides.

    quantize_static gives its own entropy calibrator as many bins as levels, which leaves it no
    threshold to choose. So only the histograms are ONNX Runtime's, from its percentile calibrator.
    """
    from onnxruntime.quantization import CalibrationMethod, create_calibrator

    calibrator = create_calibrator(
        model,
        operators,
        augmented_model_path=str(model.with_name("augmented.onnx")),
        calibrate_method=CalibrationMethod.Percentile,
        use_external_data_format=is_large,
        extra_options={"num_bins": _BINS, "symmetric": True},
    )
    for index in range(len(reader)):
        reader.set_range(index, index + 1)
        calibrator.collect_data(reader)
    ranges = {}
    for name, (counts, edges, least, most) in calibrator.collector.get_histogram_dict().items():
        threshold = edges[entropy_bins(counts)]
        low, high = (np.array(np.clip(end, -threshold, threshold)) for end in (least, most))
        ranges[name] = [{"rmin": low, "rmax": high}]
    return ranges
