"""The statistics of the patches that a convolution multiplies by its weights."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import ModelProto, NodeProto

from gpux_tui.model.tensors import Source
from gpux_tui.variants.layers import attributes_of, weight_of, weights_by_name
from gpux_tui.variants.streaming import stream_values

_PATCHES_PER_LAYER = 8192
_PATCHES_AT_ONCE = 512  # Multiplying fewer is bound by writing the result.
# This many are in memory at once. More take another pass over the inputs.
_MAX_MOMENT_ELEMENTS = 2**27


def sample_patches(
    node: NodeProto,
    kernel_shape: tuple[int, ...],
    value: np.ndarray,
    max_count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Return some patches of a convolution's input, as [groups, patches, weights of a filter]."""
    attributes = attributes_of(node)
    rank = len(kernel_shape)
    dilations = attributes.get("dilations", [1] * rank)
    strides = attributes.get("strides", [1] * rank)
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel_shape, dilations, strict=True)]
    pads = attributes.get("pads", [0] * 2 * rank)
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        # This may shift the windows by a pixel, which hardly changes their statistics.
        pads = [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
    if any(pads):
        value = np.pad(value, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])

    # The windows are [batch, channels, *positions, *kernel], and nothing is copied yet.
    windows = sliding_window_view(value, spans, axis=tuple(range(2, 2 + rank)))
    steps = [slice(None, None, step) for step in (*strides, *dilations)]
    windows = np.moveaxis(windows[:, :, *steps], 1, 1 + rank)
    positions = windows.shape[: 1 + rank]
    total = int(np.prod(positions))
    chosen = np.sort(random.choice(total, min(max_count, total), replace=False))
    patches = windows[np.unravel_index(chosen, positions)].astype(np.float32, copy=False)
    patches = np.nan_to_num(patches, copy=False, posinf=0, neginf=0)
    return patches.reshape(len(chosen), attributes.get("group", 1), -1).swapaxes(0, 1)


class PatchMoments:
    """The mean and the covariance of a convolution's patches, for each of its groups."""

    def __init__(self, groups: int, width: int) -> None:
        self._waiting: list[np.ndarray] = []
        self._count = 0
        self._sums = np.zeros((groups, 1, width))
        self._products = np.zeros((groups, width, width), np.float32)

    def add(self, patches: np.ndarray) -> None:
        self._waiting.append(patches)
        if sum(part.shape[1] for part in self._waiting) >= _PATCHES_AT_ONCE:
            self._add_waiting()

    def _add_waiting(self) -> None:
        if not self._waiting:
            return
        patches = np.concatenate(self._waiting, axis=1)
        self._waiting = []
        # Products are taken around the mean, since float32 would lose a small variance beside it.
        count = patches.shape[1]
        sums = patches.sum(axis=1, dtype=np.float64, keepdims=True)
        shift = sums / count - self._sums / max(self._count, 1)
        shift *= math.sqrt(self._count * count / (self._count + count))
        rows = np.concatenate([patches - (sums / count).astype(np.float32), shift], 1, dtype="f")
        self._products += rows.swapaxes(1, 2) @ rows
        self._sums += sums
        self._count += count

    @property
    def means(self) -> np.ndarray:
        self._add_waiting()
        return self._sums[:, 0] / max(self._count, 1)

    def covariance(self, group: int) -> np.ndarray:
        self._add_waiting()
        return np.asarray(self._products[group] / max(self._count, 1))


def measure_patches(
    proto: ModelProto, source: Source, layers: Sequence[NodeProto], inputs: Sequence[Path]
) -> Iterator[tuple[NodeProto, PatchMoments]]:
    """Yield each of these convolutions with the moments of its patches."""
    weights = weights_by_name(proto.graph)
    random = np.random.default_rng(0)
    max_count = math.ceil(_PATCHES_PER_LAYER / len(inputs))

    def size_of(layer: NodeProto) -> tuple[int, int]:
        return attributes_of(layer).get("group", 1), math.prod(weight_of(layer, weights).dims[1:])

    while layers:
        elements = np.cumsum([groups * width**2 for groups, width in map(size_of, layers)])
        count = max(int(np.searchsorted(elements, _MAX_MOMENT_ELEMENTS)), 1)
        readers: dict[str, list[tuple[NodeProto, PatchMoments]]] = {}
        for layer in layers[:count]:
            readers.setdefault(layer.input[0], []).append((layer, PatchMoments(*size_of(layer))))
        layers = layers[count:]

        for name, value in stream_values(proto, source, readers, inputs):
            if not value.size:
                continue
            for layer, moments in readers[name]:
                kernel_shape = tuple(weight_of(layer, weights).dims[2:])
                moments.add(sample_patches(layer, kernel_shape, value, max_count, random))
        while readers:
            yield from readers.popitem()[1]
