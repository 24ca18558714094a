"""Whisper's log-mel features."""

from functools import cache

import numpy as np

from gpux_tui.config.audio import AudioSection

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above it.
_KNEE_HZ = 1000
_KNEE_MELS = 15
_MELS_PER_NEPER = 27 / np.log(6.4)
_TOP_HZ = 8000
_MIN_POWER = 1e-10
_RANGE_BELS = 8


def _hertz_of(mels: np.ndarray) -> np.ndarray:
    above_knee = _KNEE_HZ * np.exp((mels - _KNEE_MELS) / _MELS_PER_NEPER)
    return np.asarray(np.where(mels < _KNEE_MELS, mels * _KNEE_HZ / _KNEE_MELS, above_knee))


@cache
def mel_filters(bands: int, n_fft: int, rate: int) -> np.ndarray:
    """Return [bands, frequencies] triangles, each of which has an area of 1."""
    top_mels = _KNEE_MELS + _MELS_PER_NEPER * np.log(_TOP_HZ / _KNEE_HZ)
    corners = _hertz_of(np.linspace(0, top_mels, bands + 2))
    frequencies = np.fft.rfftfreq(n_fft, 1 / rate)
    filters = []
    for band in range(bands):
        left, peak, right = corners[band : band + 3]
        filters.append(np.interp(frequencies, [left, peak, right], [0, 2 / (right - left), 0]))
    return np.array(filters, np.float32)


def log_mel(samples: np.ndarray, settings: AudioSection) -> np.ndarray:
    """Return [bands, frames] for a whole window, in which silence follows the samples."""
    assert settings.mel_bands is not None
    n_fft = settings.n_fft
    hop = settings.hop_length
    frame_count = settings.window_samples // hop
    window = np.pad(samples, (0, settings.window_samples - len(samples)))
    centred = np.pad(window, n_fft // 2, mode="reflect")
    # The frames after these hold only zeros, and need no transform.
    heard_count = min((len(samples) + n_fft) // hop + 1, frame_count)
    frames = np.lib.stride_tricks.sliding_window_view(centred, n_fft)[::hop][:heard_count]
    taper = np.hanning(n_fft + 1)[:-1].astype(np.float32)
    spectra = np.fft.rfft(frames * taper)
    power = np.square(spectra.real) + np.square(spectra.imag)
    filters = mel_filters(settings.mel_bands, n_fft, settings.sample_rate)
    mel_power = np.zeros((settings.mel_bands, frame_count), np.float32)
    # A product through BLAS would leave its threads spinning on the model's cores.
    mel_power[:, :heard_count] = np.einsum("bf,tf->bt", filters, power)
    bels = np.log10(np.maximum(mel_power, _MIN_POWER))
    bels = np.maximum(bels, bels.max() - _RANGE_BELS)
    return np.asarray((bels + 4) / 4)
