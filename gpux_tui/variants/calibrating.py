"""Calibration for static int8: the range of each activation on the user's inputs."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from gpux_tui.model.tensors import Source
from gpux_tui.variants.preparing import save
from gpux_tui.variants.rewiring import prune, sort_nodes

Ranges = dict[str, tuple[np.ndarray, np.ndarray]]
_PERCENTILE = 0.99999
_LEVELS = 128  # of an int8's magnitude
_BINS = 2048
_MOST_THRESHOLDS = 256
# Divergence overrates a narrow range where a few values are very common, as on blank paper.
_MOST_CLIPPED = 0.001


def read_inputs(files: Sequence[Path], names: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
    """From .npz files that hold the inputs in order."""
    for index, file in enumerate(files):
        print(f"input {index + 1} of {len(files)}", flush=True)
        with np.load(file) as arrays:
            yield {name: arrays[f"arr_{place}"] for place, name in enumerate(names)}


def open_session(proto: ModelProto, source: Source) -> Any:
    """The proto is used up."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # NumPy works too
    path = save(proto, source, Path(tempfile.mkdtemp(), "probe.onnx"))
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def observe(
    proto: ModelProto,
    source: Source,
    names: Sequence[str],
    inputs: Sequence[Path],
    added: Sequence[NodeProto] = (),
) -> Iterator[list[Any]]:
    """These values, for one input after another."""
    probe = ModelProto()
    probe.CopyFrom(proto)
    probe.graph.node.extend(added)
    del probe.graph.output[:]
    probe.graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(names))
    sort_nodes(probe.graph)
    prune(probe.graph)
    session = open_session(probe, source)
    del probe
    for feeds in read_inputs(inputs, [port.name for port in session.get_inputs()]):
        yield session.run(list(names), feeds)


def branch_inputs(
    proto: ModelProto,
    source: Source,
    node: NodeProto,
    role: str,
    values: Sequence[ValueInfoProto],
    inputs: Sequence[Path],
) -> list[Path]:
    """Files of the values that a branch of an If reads, for each input that takes the branch.

    There are none for a loop, whose values cannot be seen from outside.
    """
    elements = {info.type.tensor_type.elem_type for info in values}
    if node.op_type != "If" or not values or elements & {TensorProto.UNDEFINED, TensorProto.STRING}:
        return []
    wanted = [node.input[0], *(info.name for info in values)]
    folder, files = Path(tempfile.mkdtemp()), list[Path]()
    for condition, *seen in observe(proto, source, wanted, inputs):
        if condition.all() == (role == "then_branch"):
            files.append(folder / f"{len(files)}.npz")
            np.savez(files[-1], *seen)
    return files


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


def _percentile_bins(histogram: np.ndarray) -> int:
    return int(np.searchsorted(histogram.cumsum(), _PERCENTILE * histogram.sum())) + 1


def _whole_ranges(
    proto: ModelProto, source: Source, names: Sequence[str], inputs: Sequence[Path]
) -> Ranges:
    """The graph finds each least and greatest value, so that no activation has to be held."""
    ends = [
        helper.make_node(operator, [name], [f"{name}/{operator}"], keepdims=0)
        for name in names
        for operator in ("ReduceMin", "ReduceMax")
    ]
    runs = observe(proto, source, [node.output[0] for node in ends], inputs, ends)
    ranges = {}
    columns = map(np.array, zip(*runs, strict=True))
    for name, lows, highs in zip(names, columns, columns, strict=False):
        lows, highs = lows[np.isfinite(lows)], highs[np.isfinite(highs)]
        ranges[name] = np.array(lows.min(initial=0)), np.array(highs.max(initial=0))
    return ranges


def measure_ranges(
    proto: ModelProto, source: Source, names: Sequence[str], inputs: Sequence[Path], step: str
) -> Ranges:
    ranges = _whole_ranges(proto, source, names, inputs)
    if step == "int8-minmax":
        return ranges
    outputs = {info.name for info in proto.graph.output}  # whose largest scores are what counts
    most = {name: float(np.abs(ends).max()) for name, ends in ranges.items() if name not in outputs}
    counts = {name: np.zeros(_BINS, np.int64) for name in most if most[name]}
    for values in observe(proto, source, list(counts), inputs) if counts else ():
        for name, value in zip(counts, values, strict=True):
            places = np.abs(value.ravel(), dtype=np.float32) * (_BINS / most[name])
            counts[name] += np.bincount(np.fmin(places, _BINS - 1).astype(int), minlength=_BINS)
    for name, histogram in counts.items():
        kept = entropy_bins(histogram) if step == "int8-entropy" else _percentile_bins(histogram)
        threshold, (low, high) = most[name] * kept / _BINS, ranges[name]
        ranges[name] = np.array(low.clip(-threshold)), np.array(high.clip(None, threshold))
    return ranges
