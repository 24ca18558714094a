"""A waveform from Python, as the bytes of a recording."""

import struct
from numbers import Integral

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import plural

# Sun's AU is the simplest format that holds floats. Its header has the offset and the size of the
# samples, their encoding, the rate and the channels.
_AU_HEADER = struct.Struct(">4s5I")
_AU_FLOAT32 = 6
_UNKNOWN_SIZE = 0xFFFFFFFF
_MAX_CHANNELS = 8
_MAX_AMPLITUDE = 100  # A normalized waveform stays below this, and unscaled 16-bit samples do not.
_GIVE_MONO = "Give mono samples at the model's rate, as floats from -1 to 1, or as int16."


def is_waveform(array: np.ndarray, mel_bands: int | None) -> bool:
    """A waveform may have an axis for its channels, which are far fewer than any mel bands."""
    if array.ndim == 2 and mel_bands:
        return any(size <= _MAX_CHANNELS for size in array.shape)
    return array.ndim == 1


def as_recording(waveform: np.ndarray, rate: int) -> bytes:
    if waveform.ndim == 2 and 1 not in waveform.shape:
        raise InputError(f"The waveform has the shape {list(waveform.shape)}.", _GIVE_MONO)
    waveform = waveform.ravel()
    # For a model that takes waveforms, an array of [samples, channels] comes a row at a time.
    if len(waveform) <= _MAX_CHANNELS:
        raise InputError(f"The waveform has only {plural(len(waveform), 'sample')}.", _GIVE_MONO)
    if waveform.dtype == np.int16:
        waveform = waveform / np.float32(2**15)
    if waveform.dtype.kind != "f":
        raise InputError(f"The waveform is {waveform.dtype}.", _GIVE_MONO)
    peak = np.abs(waveform).max()
    if not peak <= _MAX_AMPLITUDE:
        raise InputError(f"The waveform reaches {peak:g}.", _GIVE_MONO)
    if not isinstance(rate, Integral) or not 0 < rate <= _UNKNOWN_SIZE:
        raise InputError("The sampling rate is not a positive whole number.", "Give it in Hz.")
    header = _AU_HEADER.pack(b".snd", _AU_HEADER.size, _UNKNOWN_SIZE, _AU_FLOAT32, rate, 1)
    return header + waveform.astype(">f4").tobytes()
