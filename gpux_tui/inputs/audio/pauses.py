"""Where a stretch of audio has sound, and where it pauses."""

import numpy as np

_FRAME_SECONDS = 0.02
_SPEECH_BAND_HZ = (200, 4000)  # Hum and hiss lie mostly outside it.
_QUIETEST_POWER = 1e-10  # This is -100 dB of full scale, below the last bit of 16.
_SOUND_FRAMES = 5
_PAUSE_FRAMES = 15  # The silence inside a word, before a "p" or a "t", is shorter than this.
_FLOOR_PERCENTILE = 5
# Over five frames, steady noise strays by 1 dB. Speech rises by more than this even in loud noise.
_SOUND_OVER_FLOOR = 2.0
_MIN_STEADY_SECONDS = 1.0  # A shorter sound may be one vowel.


def _smoothed(power: np.ndarray, frames: int) -> np.ndarray:
    padded = np.pad(power, frames // 2, mode="edge")
    return np.convolve(padded, np.ones(frames) / frames, mode="valid")


class Loudness:
    """The power of some samples in the band of speech, frame by frame. Positions are samples."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self._count = len(samples)
        self._is_short = len(samples) < _MIN_STEADY_SECONDS * rate
        self._step = round(_FRAME_SECONDS * rate)
        frame_count = max(len(samples) // self._step, 1)
        frames = np.resize(samples, (frame_count, self._step))
        spectra = np.fft.rfft(frames * np.hanning(self._step).astype(np.float32))
        low, high = (round(hertz * _FRAME_SECONDS) for hertz in _SPEECH_BAND_HZ)
        in_band = np.abs(spectra[:, low:high]).astype(np.float64) / self._step
        self._power = np.square(in_band).sum(axis=1)

    def _sound_frames(self) -> np.ndarray:
        power = _smoothed(self._power, _SOUND_FRAMES)
        floor = 0.0 if self._is_short else float(np.percentile(power, _FLOOR_PERCENTILE))
        return np.flatnonzero(power > max(_SOUND_OVER_FLOOR * floor, _QUIETEST_POWER))

    def first_sound(self) -> int | None:
        """Return where the first sound starts, or None for silence and for steady noise."""
        frames = self._sound_frames()
        return int(frames[0]) * self._step if len(frames) else None

    def sound_samples(self, start: int = 0) -> int:
        """Return how much of the audio from `start` on stands out of its noise."""
        return int((self._sound_frames() * self._step >= start).sum()) * self._step

    def pause_between(self, start: int, end: int) -> int:
        """Return the middle of the quietest stretch."""
        power = _smoothed(self._power, _PAUSE_FRAMES)
        first = min(max(start, 0) // self._step, len(power) - 1)
        last = max(end // self._step, first + 1)
        quietest = first + int(power[first:last].argmin())
        return min(quietest * self._step + self._step // 2, self._count)
