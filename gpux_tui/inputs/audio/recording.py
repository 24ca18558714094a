"""A recording of any length, of which only the next window is in memory."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import timed_step
from gpux_tui.inputs.audio.decoding import AudioFile, AudioSource


class Recording:
    def __init__(self, blocks: Iterator[np.ndarray], rate: int, seconds: float | None) -> None:
        self.rate = rate
        self.stated_seconds = seconds  # A file may not state its length, or may estimate it.
        self._blocks = blocks
        self._buffer = np.zeros(0, np.float32)
        self._skipped = 0

    @property
    def position(self) -> float:
        """Return the seconds before the next sample."""
        return self._skipped / self.rate

    def peek(self, count: int) -> np.ndarray:
        """Return the next samples without moving on. There are fewer only at the end."""
        blocks = [self._buffer]
        held = len(self._buffer)
        with timed_step("decode"):
            while held < count and (block := next(self._blocks, None)) is not None:
                blocks.append(block)
                held += len(block)
        if len(blocks) > 1:
            self._buffer = np.concatenate(blocks)
        return self._buffer[:count]

    def skip(self, count: int) -> None:
        """Move past some of the samples that `peek` has returned."""
        self._buffer = self._buffer[count:]
        self._skipped += count


@contextmanager
def open_recording(
    source: AudioSource, rate: int, job: Job, max_seconds: float = limits.AUDIO_SECONDS
) -> Iterator[Recording]:
    with (
        closing(AudioFile(source, rate, max_seconds, job)) as file,
        closing(file.blocks()) as blocks,
    ):
        yield Recording(blocks, rate, file.stated_seconds)
