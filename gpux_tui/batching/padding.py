"""Texts of different lengths in one run: padding their inputs, and cropping their outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpux_tui.inputs.casting import Feeds
from gpux_tui.workers.session import Outputs


@dataclass(frozen=True)
class Padding:
    fills: Mapping[str, int]  # by input: the value that stands for no token
    axes: Mapping[str, Sequence[int]]  # by output: the axes that are as long as the text

    @classmethod
    def learn(
        cls, fills: Mapping[str, int], lengths: Sequence[int], answers: Sequence[Outputs]
    ) -> Self:
        """From the outputs for texts of several lengths."""

        def follows(name: str, axis: int) -> bool:
            shapes = (getattr(outputs[name], "shape", ()) for outputs in answers)
            return [shape[axis : axis + 1] for shape in shapes] == [(n,) for n in lengths]

        ranks = {name: getattr(value, "ndim", 0) for name, value in answers[0].items()}
        axes = {name: [a for a in range(1, ranks[name]) if follows(name, a)] for name in ranks}
        return cls(fills, axes)

    def suits(self, feeds: Feeds) -> bool:
        """Not rows that begin with padding: with nothing to attend to, a row sees all of it."""
        if feeds.keys() != self.fills.keys() or len({v.shape for v in feeds.values()}) > 1:
            return False
        masks = (name for name in feeds if "mask" in name.lower())
        return all(value.size for value in feeds.values()) and not any(
            self.fills[name] in feeds[name][:, 0].tolist() for name in masks
        )

    def join(self, requests: Sequence[Feeds], length: int) -> Feeds:
        joined = {}
        for name, fill in self.fills.items():
            parts, row = [feeds[name] for feeds in requests], 0
            joined[name] = whole = np.full((sum(map(len, parts)), length), fill, parts[0].dtype)
            for part in parts:
                whole[row : (row := row + len(part)), : part.shape[1]] = part
        return joined

    def crop(self, outputs: Outputs, length: int) -> Outputs:
        cropped = dict(outputs)
        for name, axes in self.axes.items():
            for axis in axes:
                cropped[name] = cropped[name][(*[slice(None)] * axis, slice(length))]
        return cropped
