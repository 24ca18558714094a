"""Transcribing a recording of any length, in windows that end at its pauses."""

import itertools
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_duration
from gpux_tui.batching.policy import Run
from gpux_tui.inputs.audio.feeds import audio_feeds, window_samples
from gpux_tui.inputs.audio.pauses import Loudness
from gpux_tui.inputs.audio.recording import Recording
from gpux_tui.inputs.sources import complete
from gpux_tui.tasks.speech.recognizer import Heard, Recognizer
from gpux_tui.tasks.transcript import Segment, SpeechOptions, Transcript

_EARLIEST_CUT = 0.6  # A window has at least this share of its full length.
_MARGIN_SECONDS = 0.5  # This much silence stays around the sound of a window.
_MAX_LEAD_IN_SECONDS = 1.0  # Whisper expects speech to start by then.
_TIMESTAMP_ERROR_SECONDS = 0.4
_MIN_WORDS_SECONDS = 0.7  # Less sound than this may be a breath or a knock.
_MIN_SKIPPED_SECONDS = 2.0
_MAX_EXPLAINED_SHARE = 0.65
_MAX_SHORTENINGS = 2
_REMEMBERED_SEGMENTS = 50


class _Progress(NamedTuple):
    segments: Sequence[Segment]  # Their times count from the recording's position.
    samples: int  # This many are done with.


class Listener:
    """The state of one transcription."""

    def __init__(
        self,
        recognizer: Recognizer,
        recording: Recording,
        options: SpeechOptions,
        run: Run,
        job: Job,
    ) -> None:
        self._recognizer = recognizer
        self._recording = recording
        self._options = options
        self._run = run
        self._job = job
        self._rate = recording.rate
        self._window = window_samples(recognizer.project)
        self._segments: list[Segment] = []
        self._language: str | None = None
        # For each recent segment, this has the samples of sound for a character of its text.
        self._paces: deque[float] = deque(maxlen=_REMEMBERED_SEGMENTS)

    def _samples_in(self, seconds: float) -> int:
        return round(seconds * self._rate)

    def _hear(self, samples: np.ndarray, timestamps: bool) -> Heard:
        project = self._recognizer.project
        language = self._language or self._options.language
        options = replace(self._options, language=language, timestamps=timestamps)
        feeds = complete(project, audio_feeds(project, samples), self._job)
        feeds |= self._recognizer.controls(options)
        return self._recognizer.read(feeds, self._run(feeds), len(samples) / self._rate)

    def _has_words(self, loudness: Loudness, start: int, end: int) -> bool:
        return loudness.sound_between(start, end) >= self._samples_in(_MIN_WORDS_SECONDS)

    def _heard_until(self, heard: Heard, loudness: Loudness, length: int) -> int:
        """Return the window's length, or where the model stopped if words may be left after it."""
        if heard.stopped_at is None:
            return length
        stop = self._samples_in(heard.stopped_at)
        error = self._samples_in(_TIMESTAMP_ERROR_SECONDS)
        pause = loudness.pause_between(stop - error, stop + error)
        return pause if stop > error and self._has_words(loudness, pause, length) else length

    def _transcribe_once(
        self, samples: np.ndarray, loudness: Loudness, timestamps: bool
    ) -> _Progress:
        if not loudness.sound_span():
            return _Progress([], len(samples))
        heard = self._hear(samples, timestamps)
        has_little_sound = not self._has_words(loudness, 0, len(samples))
        if heard.doubts_speech and (heard.is_unsure or has_little_sound):
            return _Progress([], len(samples))
        if heard.was_cut_off and not timestamps:
            heard = self._hear(samples, timestamps=True)
        if heard.was_cut_off and heard.stopped_at is None:
            position = format_duration(self._recording.position)
            self._job.warn(
                f"The decoder was stopped in a loop, so words after {position} may be missing."
            )
        if heard.segments:
            self._language = heard.language
        return _Progress(heard.segments, self._heard_until(heard, loudness, len(samples)))

    def _skipped_stretch(self, segments: Sequence[Segment], loudness: Loudness) -> range | None:
        """Return a stretch that has far less text than is usual for its sound in this recording."""
        if not segments or not self._recognizer.may_skip_speech:
            return None
        ends = [0, *(self._samples_in(segment.end) for segment in segments)]
        stretches = [range(start, end) for start, end in itertools.pairwise(ends)]
        sounds = [loudness.sound_between(stretch.start, stretch.stop) for stretch in stretches]
        self._paces.extend(
            sound / len(segment.text) for segment, sound in zip(segments, sounds, strict=True)
        )
        usual_pace = statistics.median(self._paces)
        for segment, stretch, sound in zip(segments, stretches, sounds, strict=True):
            explained = usual_pace * len(segment.text)
            is_long = sound - explained > self._samples_in(_MIN_SKIPPED_SECONDS)
            if is_long and explained < _MAX_EXPLAINED_SHARE * sound:
                return stretch
        return None

    def _transcribe_window(self, samples: np.ndarray) -> _Progress:
        """Whisper may pass over a whole sentence, as when the speaker changes.

        The window is then cut inside that stretch, and the first piece is heard alone.
        """
        loudness = Loudness(samples, self._rate)
        progress = self._transcribe_once(samples, loudness, timestamps=True)
        margin = self._samples_in(_MIN_WORDS_SECONDS)
        for _ in range(_MAX_SHORTENINGS):
            skipped = self._skipped_stretch(progress.segments, loudness)
            if skipped is None:
                break
            cut = loudness.pause_between(skipped.start + margin, skipped.stop - margin)
            samples = samples[:cut]
            loudness = Loudness(samples, self._rate)
            progress = self._transcribe_once(samples, loudness, timestamps=True)
        return progress

    def _transcribe_next(self, upcoming: np.ndarray) -> _Progress:
        loudness = Loudness(upcoming[: self._window], self._rate)
        sound = loudness.sound_span()
        margin = self._samples_in(_MARGIN_SECONDS)
        if sound.start > self._samples_in(_MAX_LEAD_IN_SECONDS):
            return _Progress([], sound.start - margin)
        end = len(upcoming)
        if end > self._window:
            end = loudness.pause_between(round(_EARLIEST_CUT * self._window), self._window)
        if sound:
            end = min(end, sound.stop + margin)
        return self._transcribe_window(upcoming[:end])

    def _advance(self, progress: _Progress) -> None:
        position = self._recording.position
        segments = [segment.moved(position) for segment in progress.segments]
        self._segments += segments
        if self._options.on_segments:
            self._options.on_segments(segments)
        self._recording.skip(progress.samples)

    def _say_progress(self) -> None:
        position = self._recording.position
        total = self._recording.stated_seconds
        if total is None:
            self._job.say(f"Transcribed {format_duration(position)}")
            return
        text = f"Transcribed {format_duration(position)} of {format_duration(total)}"
        self._job.say(text, min(position / total, 1))

    def transcribe(self) -> Transcript:
        recording = self._recording
        upcoming = recording.peek(self._window + 1)
        if len(upcoming) <= self._window:
            loudness = Loudness(upcoming, self._rate)
            # Timestamps tell how far the model has got, but they change its words a little.
            self._advance(self._transcribe_once(upcoming, loudness, self._options.timestamps))
        while len(upcoming := recording.peek(self._window + 1)):
            self._say_progress()
            self._advance(self._transcribe_next(upcoming))
        return Transcript(self._segments, round(recording.position, 3), self._language)
