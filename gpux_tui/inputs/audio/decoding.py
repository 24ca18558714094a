"""Reading a recording as mono samples, a block at a time. FFmpeg decodes and resamples it."""

import io
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_duration, plural

# FFmpeg also reads playlists, which name other files and addresses. Those are left out.
_FORMATS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,caf,au,asf,amr,nistsphere"
# The length of any other format may be an estimate, or that of a video.
_FORMATS_OF_EXACT_LENGTH = ("flac", "ogg", "mov")
_MAX_MISSING_SECONDS = 0.5
_MAX_BAD_PACKETS = 8  # Tags and joins leave a few in sound files.
# A program that writes a WAV file to a pipe states a size above this, since it cannot go back.
_UNKNOWN_WAV_BYTES = 0x7FFF0000
_WAV_SLACK_BYTES = 1024
_CANCELLED_SHARE = 0.1  # A cable that is wired the wrong way inverts one channel.
_RATES = range(1000, 768_001)
_SAVE_AGAIN = "Save it as WAV, FLAC, MP3, Ogg or M4A."
_COPY_AGAIN = "Copy or export the recording again."


AudioSource = Path | bytes | IO[bytes]


def _open(source: AudioSource) -> IO[bytes]:
    if isinstance(source, Path):
        if source.exists() and not (source.is_file() or source.is_dir()):
            cause = "It is a device or a stream, which may never end."
            raise InputError(cause, "Record it to a file first.")
        require_file(source)
        return source.open("rb")
    return io.BytesIO(source) if isinstance(source, bytes) else source


def _require_whole(file: IO[bytes]) -> None:
    """Refuse an empty file, and a WAV file that is cut short, which FFmpeg takes as a whole one."""
    header = file.read(8)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if size == 0:
        raise InputError("It is empty.", _COPY_AGAIN)
    stated = int.from_bytes(header[4:], "little")
    if header.startswith(b"RIFF") and size + _WAV_SLACK_BYTES < stated < _UNKNOWN_WAV_BYTES:
        raise InputError(f"It is cut short, at {size / stated:.0%} of its length.", _COPY_AGAIN)


def _mono(channels: np.ndarray) -> np.ndarray:
    """Return the mean of [samples, channels], or the first channel if they cancel each other."""
    first = channels[:, 0]
    if channels.shape[1] == 1:
        return first
    mean = np.asarray(channels.mean(axis=1))
    if np.abs(mean).sum() < _CANCELLED_SHARE * np.abs(first).sum():
        return first
    return mean


class AudioFile:
    """An open recording. `blocks` can be iterated over once."""

    def __init__(self, source: AudioSource, rate: int, max_seconds: float, job: Job) -> None:
        self._rate = rate
        self._max_seconds = max_seconds
        self._job = job
        self._bad_packets = 0
        self._samples = 0
        self._file = _open(source)
        try:
            self._container = self._open_container()
            self.stated_seconds = self._read_length()
        except BaseException:
            self._file.close()
            raise

    def close(self) -> None:
        self._container.close()
        self._file.close()

    def _open_container(self) -> Any:
        import av

        _require_whole(self._file)
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        try:
            container = av.open(self._file, "r", options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise InputError("It is damaged, or is not audio.", _SAVE_AGAIN) from error
        streams = container.streams.audio
        if not streams or streams[0].codec_context is None:
            container.close()
            raise InputError("It has no audio that can be decoded.", _SAVE_AGAIN)
        return container

    def _read_length(self) -> float | None:
        import av

        stream = self._container.streams.audio[0]
        seconds = None
        if stream.duration:
            seconds = float(stream.duration * stream.time_base)
        elif self._container.duration:
            seconds = self._container.duration / av.time_base
        if seconds and seconds > self._max_seconds:
            raise self._too_long()
        return seconds

    def _too_long(self) -> InputError:
        hours = plural(self._max_seconds / limits.HOUR_SECONDS, "hour")
        return InputError(f"It is longer than the limit of {hours}.", "Split it into parts.")

    @property
    def _position(self) -> str:
        return format_duration(self._samples / self._rate)

    def _damaged(self) -> InputError:
        return InputError(f"It is damaged at {self._position}.", _COPY_AGAIN)

    def _frames(self) -> Iterator[Any]:
        import av

        for packet in self._container.demux(audio=0):
            self._job.check()
            try:
                yield from packet.decode()
            except av.FFmpegError as error:
                self._bad_packets += 1
                if self._bad_packets > _MAX_BAD_PACKETS:
                    raise self._damaged() from error

    def _resampled_frames(self) -> Iterator[Any]:
        """Files that were joined may change their rate or their channels on the way."""
        import av

        resampler = None
        kind = None
        for frame in self._frames():
            if frame.sample_rate not in _RATES:
                raise InputError(f"Its sample rate is {frame.sample_rate:,} Hz.", _SAVE_AGAIN)
            frame_kind = (frame.format.name, frame.layout.name, frame.sample_rate)
            if resampler is None or frame_kind != kind:
                if resampler:
                    yield from resampler.resample(None)
                resampler = av.AudioResampler("flt", rate=self._rate)
                kind = frame_kind
            yield from resampler.resample(frame)
        if resampler:
            yield from resampler.resample(None)

    def _require_all_read(self) -> None:
        if self._samples == 0:
            raise InputError("It has no samples.", _COPY_AGAIN)
        stated = self.stated_seconds or 0
        if stated - self._samples / self._rate > _MAX_MISSING_SECONDS:
            cause = f"Only {self._position} of its stated {format_duration(stated)} could be read."
            if self._container.format.name.startswith(_FORMATS_OF_EXACT_LENGTH):
                raise InputError(cause, _COPY_AGAIN)
            self._job.warn(cause)
        elif self._bad_packets:
            self._job.warn(f"{plural(self._bad_packets, 'damaged packet')} of it had no audio.")

    def blocks(self) -> Generator[np.ndarray, None, None]:
        """Yield mono samples, as float32 from -1 to 1."""
        import av

        try:
            for frame in self._resampled_frames():
                block = _mono(frame.to_ndarray().reshape(frame.samples, -1))
                if not np.isfinite(block).all():
                    raise self._damaged()
                self._samples += len(block)
                if self._samples > self._max_seconds * self._rate:
                    raise self._too_long()
                yield block
        except av.FFmpegError as error:
            raise self._damaged() from error
        self._require_all_read()
