"""The input of a model that takes a waveform, or features of one."""

import re
from collections.abc import Sequence

from gpux_tui.model.types import Port

_AUDIO_NAME = re.compile("input_values|wav|audio|speech|pcm|sample|signal")
_MIN_FIXED_SAMPLES = 160  # A shorter axis holds features.
_FEATURES_RANK = 3


def _floats(ports: Sequence[Port]) -> list[Port]:
    return [port for port in ports if "float" in port.type.dtype and not port.type.container]


def _could_be_waveform(port: Port) -> bool:
    """A waveform is [samples], [batch, samples] or [batch, 1, samples]."""
    shape = port.type.shape
    if shape is None:
        return True
    if not 1 <= len(shape) <= _FEATURES_RANK:
        return False
    *_, samples = shape
    has_several_channels = len(shape) == 3 and isinstance(shape[1], int) and shape[1] > 1
    is_too_short = isinstance(samples, int) and samples < _MIN_FIXED_SAMPLES
    return not has_several_channels and not is_too_short and "feature" not in port.name


def waveform_input(ports: Sequence[Port]) -> Port | None:
    candidates = [port for port in _floats(ports) if _could_be_waveform(port)]
    named = [port for port in candidates if _AUDIO_NAME.search(port.name.lower())]
    return next(iter(named or candidates), None)


def features_input(ports: Sequence[Port]) -> Port | None:
    """Return the input that may hold [batch, bands, frames]."""
    ranked = [port for port in _floats(ports) if len(port.type.shape or ()) == _FEATURES_RANK]
    return next(iter(ranked), None)
