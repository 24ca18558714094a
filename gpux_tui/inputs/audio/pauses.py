"""Where a stretch of audio has sound, and where it pauses."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_FRAME_SECONDS = 0.02
_SPEECH_BAND_HZ = (200, 4000)  # Hum and hiss lie mostly outside it.
_QUIETEST_POWER = 1e-10  # This is -100 dB of full scale, below the last bit of 16.
_SOUND_FRAMES = 5
_PAUSE_FRAMES = 15  # The silence inside a word, before a "p" or a "t", is shorter than this.
_SURROUNDING_FRAMES = 151
_STEADY_FRAMES = 51  # Speech falls off between syllables, far more often than once a second.
# Steady noise strays by less than these 4 dB, and speech rises by more even in loud noise.
_SOUND_OVER_FLOOR = 2.5


def _smoothed(power: np.ndarray, frames: int) -> np.ndarray:
    padded = np.pad(power, frames // 2, mode="edge")
    return np.convolve(padded, np.ones(frames) / frames, mode="valid")


def _steady_floor(power: np.ndarray) -> np.ndarray:
    """Return for each frame the highest power that is held for a whole second around it."""
    width = min(_STEADY_FRAMES, len(power))
    held = sliding_window_view(power, width).min(axis=1)
    return np.asarray(sliding_window_view(np.pad(held, width - 1), width).max(axis=1))


class Loudness:
    """The power of some samples in the band of speech, frame by frame. Positions are samples."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self._count = len(samples)
        self._step = round(_FRAME_SECONDS * rate)
        frame_count = max(len(samples) // self._step, 1)
        frames = np.resize(samples, (frame_count, self._step))
        spectra = np.fft.rfft(frames * np.hanning(self._step).astype(np.float32))
        low, high = (round(hertz * _FRAME_SECONDS) for hertz in _SPEECH_BAND_HZ)
        in_band = np.abs(spectra[:, low:high]).astype(np.float64) / self._step
        self._power = np.square(in_band).sum(axis=1)

    @cached_property
    def _sound_starts(self) -> np.ndarray:
        """Give the position of each frame that stands out of the noise."""
        power = _smoothed(self._power, _SOUND_FRAMES)
        threshold = np.maximum(_SOUND_OVER_FLOOR * _steady_floor(power), _QUIETEST_POWER)
        return self._step * np.flatnonzero(power > threshold)

    def sound_span(self) -> range:
        """Return from the first sound to the last. It is empty for silence and steady noise."""
        starts = self._sound_starts
        return range(starts[0], starts[-1] + self._step) if len(starts) else range(0)

    def sound_between(self, start: int, end: int) -> int:
        first, last = np.searchsorted(self._sound_starts, [start, end])
        return max(int(last - first), 0) * self._step

    def pause_between(self, start: int, end: int) -> int:
        """Return the quietest point of the deepest pause.

        Depth counts from the speech around it, since one speaker's words may be quieter than
        another's pauses.
        """
        power = _smoothed(self._power, _PAUSE_FRAMES) + _QUIETEST_POWER
        around = _smoothed(self._power, _SURROUNDING_FRAMES) + _QUIETEST_POWER
        first = min(max(start, 0) // self._step, len(power) - 1)
        last = max(end // self._step, first + 1)
        deepest = first + int((power / around)[first:last].argmin())
        # In fast speech, that stretch has the ends of words in it too.
        first = max(deepest - _PAUSE_FRAMES // 2, first)
        last = min(deepest + _PAUSE_FRAMES // 2 + 1, last)
        quietest = first + int(_smoothed(self._power, _SOUND_FRAMES)[first:last].argmin())
        return min(quietest * self._step + self._step // 2, self._count)
