"""What a speech model makes of a recording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Decoding(NamedTuple):
    """A segment's tokens, and how sure the decoder was in the window that they are from."""

    tokens: Sequence[int]
    mean_log_prob: float
    no_speech: float  # This is the probability that nobody speaks.


class Segment(NamedTuple):
    start: float  # Times are in seconds.
    end: float
    text: str  # It starts with a space, unless its language is written without them.
    decoding: Decoding | None = None  # A CTC model has no decoder.

    def moved(self, seconds: float) -> "Segment":
        return self._replace(start=round(self.start + seconds, 3), end=round(self.end + seconds, 3))

    def as_json(self) -> dict[str, Any]:
        return {"start": self.start, "end": self.end, "text": self.text.strip()}


@dataclass(frozen=True)
class Transcript:
    segments: Sequence[Segment]
    seconds: float  # This is the length of the recording.
    language: str | None = None  # It is a code such as en, if the model tells it.

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()


@dataclass(frozen=True)
class SpeechOptions:
    """What one command or request asks for, in place of the config."""

    language: str | None = None
    prompt: str | None = None  # Whisper takes this as what was said before the recording.
    timestamps: bool = False  # Without this, a short recording may be a single segment.
    on_segments: Callable[[Sequence[Segment]], None] | None = None  # It gets each window's.
