"""A recording for the Run pane: its outline, a row of the data, and its words in passages."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_duration
from gpux_tui.datasets.dataset import DataRequest, Row
from gpux_tui.inputs.audio.recording import open_recording
from gpux_tui.inputs.items import EmbeddedFile, Item
from gpux_tui.inputs.kinds import holds_audio
from gpux_tui.inputs.sources import naming
from gpux_tui.tasks.task import AnyTask
from gpux_tui.tasks.transcript import Transcript
from gpux_tui.tasks.words import MarkedWord, marked_words
from gpux_widgets.waveform import Envelope

_ROW_NUMBER = re.compile(r"(?:@?(?P<data>.+):)?(?P<number>\d{1,9})")
_BLOCK_SECONDS = 30
_PASSAGE_WORDS = 30  # A passage ends with the segment in which it reaches this length.


@dataclass(frozen=True)
class Sound:
    envelope: Envelope
    seconds: float


class Passage(NamedTuple):
    """A target's words for one stretch of the reference's, so that both can stand side by side."""

    start: float
    words: Sequence[MarkedWord]


def typed_row(task: AnyTask, typed: str, job: Job) -> Row | None:
    """Return the row that a text such as `3` or `clips.csv:3` names, if it is such a text."""
    match = _ROW_NUMBER.fullmatch(typed.strip())
    if not (task.transcribes and match):
        return None
    dataset = task.open_data(DataRequest(match["data"]), job, whole=True)
    number = int(match["number"])
    row = next(itertools.islice(dataset.rows(), max(number - 1, 0), number), None)
    if row is None:
        raise InputError(f"{dataset.path.name} has no row {number}.", "Rows count from 1.")
    if row.item is None:
        raise InputError(f"{row.place}: {row.problem}")
    return row


def read_sound(task: AnyTask, item: Item | None, job: Job) -> Sound | None:
    """Return None if the item is no recording. Call it off the screen's thread."""
    source = item.read() if isinstance(item, EmbeddedFile) else item
    if not (task.transcribes and isinstance(source, Path | bytes)):
        return None
    if not holds_audio(task.project, source):
        return None
    rate = task.project.config.preprocessing.audio.sample_rate
    envelope = Envelope()
    name = Path(item.name if isinstance(item, Path | EmbeddedFile) else "The recording")
    # The transcription gives the warnings about the file.
    with naming(name), open_recording(source, rate, job.without_warnings()) as recording:
        while len(samples := recording.peek(_BLOCK_SECONDS * rate)):
            job.say(f"Read {format_duration(recording.position)} of the audio")
            envelope.add(samples)
            recording.skip(len(samples))
    return Sound(envelope, recording.position)


def _passage_starts(reference: Transcript) -> Iterator[tuple[int, float]]:
    """Yield the index of each passage's first word, and its time."""
    count = 0
    next_start = 0
    for segment in reference.segments:
        if count >= next_start:
            yield count, segment.start
            next_start = count + _PASSAGE_WORDS
        count += len(marked_words(segment.text, ""))


def passages_of(transcript: Transcript, reference: Transcript) -> list[Passage]:
    starts = dict(_passage_starts(reference))
    words: list[MarkedWord] = []
    passages = [Passage(starts.pop(0, 0), words)]
    index = 0
    for word in marked_words(transcript.text, reference.text):
        if word.kind != "added":
            if index in starts:
                words = []
                passages.append(Passage(starts[index], words))
            index += 1
        words.append(word)
    return passages
