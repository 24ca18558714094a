"""Texts of different lengths in one run: padding their inputs, and cropping their outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpux_tui.inputs.casting import Feeds
from gpux_tui.workers.session import Outputs


def _token_axes(values: Sequence[object], lengths: Sequence[int]) -> list[int]:
    """Return the axes of one output that are always as long as the text."""
    shapes = [getattr(value, "shape", ()) for value in values]
    rank = min(map(len, shapes))
    return [axis for axis in range(1, rank) if [shape[axis] for shape in shapes] == list(lengths)]


@dataclass(frozen=True)
class Padding:
    fill_values: Mapping[str, int]  # Each input is padded with the value that means no token.
    token_axes: Mapping[str, Sequence[int]]  # Each output is cropped along these.

    @classmethod
    def learn(
        cls, fill_values: Mapping[str, int], lengths: Sequence[int], outputs: Sequence[Outputs]
    ) -> Self:
        """Find the axes to crop, from the outputs for texts of several lengths."""
        token_axes = {
            name: _token_axes([of_text[name] for of_text in outputs], lengths)
            for name in outputs[0]
        }
        return cls(fill_values, token_axes)

    def suits(self, feeds: Feeds) -> bool:
        if feeds.keys() != self.fill_values.keys():
            return False
        shapes = {value.shape for value in feeds.values()}
        if len(shapes) > 1 or 0 in shapes.pop():
            return False
        for name, value in feeds.items():
            # A row that begins with padding has nothing to attend to, so it would see all of it.
            if "mask" in name.lower() and self.fill_values[name] in value[:, 0].tolist():
                return False
        return True

    def join(self, requests: Sequence[Feeds], length: int) -> Feeds:
        joined = {}
        for name, fill_value in self.fill_values.items():
            parts = [feeds[name] for feeds in requests]
            rows = sum(len(part) for part in parts)
            joined[name] = np.full((rows, length), fill_value, parts[0].dtype)
            start = 0
            for part in parts:
                end = start + len(part)
                joined[name][start:end, : part.shape[1]] = part
                start = end
        return joined

    def crop(self, outputs: Outputs, length: int) -> Outputs:
        cropped = dict(outputs)
        for name, axes in self.token_axes.items():
            for axis in axes:
                earlier_axes = (slice(None),) * axis
                cropped[name] = cropped[name][*earlier_axes, :length]
        return cropped
