"""Requests that send a recording, as the form of OpenAI's transcriptions."""

import io
import secrets
import wave
from pathlib import Path

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.audio.recording import open_recording
from gpux_tui.inputs.filenames import AUDIO_SUFFIXES
from gpux_tui.inputs.items import EmbeddedFile
from gpux_tui.serve.calls import Call

GENERATED_RECORDING = "5 s of generated tones, whose times may differ from those of speech"
_RATE = 16_000
_SECONDS = 5
_PITCH_HZ = 500
_BEATS_PER_SECOND = 2.5


def is_audio_file(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def _form(route: str, name: str, content: bytes, model: str | None, file: Path | None) -> Call:
    boundary = secrets.token_hex(16)
    start = f"--{boundary}\r\nContent-Disposition: form-data; name="
    # Some servers tell the format by the suffix. The rest of a name may not fit in a header.
    suffix = Path(name).suffix.lower() if is_audio_file(Path(name)) else ""
    head = f'{start}"model"\r\n\r\n{model}\r\n' if model else ""
    head += f'{start}"file"; filename="clip{suffix}"\r\n\r\n'
    body = head.encode() + content + f"\r\n--{boundary}--\r\n".encode()
    return Call(route, body, f"multipart/form-data; boundary={boundary}", file)


def audio_call(route: str, recording: Path | EmbeddedFile, model: str | None = None) -> Call:
    """Raise an error for a file that is no audio, which would count as the server's failure."""
    file = recording if isinstance(recording, Path) else None
    if isinstance(recording, Path):
        content = read_bounded(recording, limits.JSON_BYTES)
    else:
        content = recording.read()
    with open_recording(content, _RATE, Job()) as opened:
        opened.peek(1)
    return _form(route, recording.name, content, model, file)


def generated_audio_call(route: str, model: str | None = None) -> Call:
    """Make tones with pauses, since a server would run no model on silence or steady noise."""
    times = np.arange(_SECONDS * _RATE) / _RATE
    beats = np.maximum(np.sin(2 * np.pi * _BEATS_PER_SECOND * times), 0)
    samples = 2**13 * beats * np.sin(2 * np.pi * _PITCH_HZ * times)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, _RATE, len(times), "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return _form(route, "tones.wav", content.getvalue(), model, None)
