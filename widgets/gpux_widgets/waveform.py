"""The outline of a signal of any length, kept in little memory and drawn in braille."""

from collections.abc import Callable

import numpy as np
from rich.text import Text

_MAX_PEAKS = 4096
_BRAILLE = 0x2800
# These are the bits of a cell's dots, for its four rows and two columns.
_DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_CELLS_PER_TICK = 16


class Envelope:
    """The peak of each stretch of a signal. The stretches grow as the signal does."""

    def __init__(self) -> None:
        self.count = 0  # This many samples have been added.
        self._step = 1
        self._peaks = np.zeros(_MAX_PEAKS, np.float32)

    def add(self, samples: np.ndarray) -> None:
        if not len(samples):
            return
        while self.count + len(samples) > _MAX_PEAKS * self._step:
            halved = self._peaks.reshape(-1, 2).max(axis=1)
            self._peaks = np.pad(halved, (0, len(halved)))
            self._step *= 2
        first, offset = divmod(self.count, self._step)
        starts = np.maximum(np.arange(-offset, len(samples), self._step), 0)
        peaks = self._peaks[first : first + len(starts)]
        np.maximum(peaks, np.maximum.reduceat(np.abs(samples), starts), out=peaks)
        self.count += len(samples)

    def peaks(self, count: int) -> np.ndarray:
        """Return the peak in each of this many equal parts."""
        used = max(-(-self.count // self._step), 1)
        starts = np.arange(count) * used // count
        return np.maximum.reduceat(self._peaks[:used], starts)


def waveform_lines(envelope: Envelope, width: int, height: int, style: str = "") -> list[Text]:
    """Draw the outline around a middle line. Its highest peak fills the height."""
    peaks = envelope.peaks(2 * width)
    half = 2 * height
    reach = np.maximum(np.ceil(half * peaks / (peaks.max() or 1)), 1)
    distances = np.abs(np.arange(2 * half) - half + 0.5)
    is_set = distances[:, np.newaxis] < reach
    cells = is_set.reshape(height, 4, width, 2) * _DOT_BITS[:, np.newaxis]
    codes = _BRAILLE + cells.sum(axis=(1, 3))
    return [Text("".join(map(chr, row)), style, no_wrap=True) for row in codes.tolist()]


def axis_line(end: float, width: int, format_value: Callable[[float], str]) -> Text:
    """Label evenly spaced points from 0 on, and the end."""
    last = format_value(end)
    line = ""
    previous = None
    for cell in range(0, width - _CELLS_PER_TICK, _CELLS_PER_TICK):
        label = format_value(end * cell / width)
        if label not in (previous, last):
            line = line.ljust(cell) + label
        previous = label
    return Text(line.ljust(width - len(last)) + last, "dim", no_wrap=True)
