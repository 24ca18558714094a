"""Transcribing a recording of any length, in windows that end at its pauses."""

from dataclasses import replace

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
_LEAD_IN_SECONDS = 0.3  # This much silence stays before the first sound of a window.
_MAX_LEAD_IN_SECONDS = 1.0  # Whisper expects speech to start by then.
_TIMESTAMP_ERROR_SECONDS = 0.4
_MIN_WORDS_SECONDS = 1.0  # Less sound than this may be a breath or a knock.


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

    def _samples_in(self, seconds: float) -> int:
        return round(seconds * self._rate)

    def _hear(self, samples: np.ndarray, timestamps: bool) -> Heard:
        project = self._recognizer.project
        language = self._language or self._options.language
        options = replace(self._options, language=language, timestamps=timestamps)
        feeds = complete(project, audio_feeds(project, samples), self._job)
        feeds |= self._recognizer.controls(options)
        return self._recognizer.read(feeds, self._run(feeds), len(samples) / self._rate)

    def _is_invented(self, heard: Heard, loudness: Loudness) -> bool:
        has_little_sound = loudness.sound_samples() < self._samples_in(_MIN_WORDS_SECONDS)
        return heard.doubts_speech and (heard.is_unsure or has_little_sound)

    def _heard_until(self, heard: Heard, loudness: Loudness, length: int) -> int:
        """Return where the next window starts. That is in this one if words may be left in it."""
        if heard.stopped_at is None:
            return length
        stop = self._samples_in(heard.stopped_at)
        error = self._samples_in(_TIMESTAMP_ERROR_SECONDS)
        pause = loudness.pause_between(stop - error, stop + error)
        is_rest_quiet = loudness.sound_samples(pause) < self._samples_in(_MIN_WORDS_SECONDS)
        return length if is_rest_quiet or stop <= error else pause

    def _transcribe_window(self, samples: np.ndarray, is_whole: bool) -> int:
        """Add a window's segments, and return how many of its samples are done."""
        loudness = Loudness(samples, self._rate)
        if loudness.first_sound() is None:
            return len(samples)
        # Timestamps tell how far the model has got, but they change its words a little.
        timestamps = self._options.timestamps or not is_whole
        heard = self._hear(samples, timestamps)
        if heard.was_cut_off and not timestamps:
            heard = self._hear(samples, timestamps=True)
        if self._is_invented(heard, loudness):
            return len(samples)
        position = self._recording.position
        if heard.was_cut_off and heard.stopped_at is None:
            self._job.warn(
                f"The decoder was stopped in a loop, so words after {format_duration(position)} "
                "may be missing."
            )
        segments = [segment.moved(position) for segment in heard.segments]
        self._segments += segments
        if heard.segments:
            self._language = heard.language
        if self._options.on_segments:
            self._options.on_segments(segments)
        return self._heard_until(heard, loudness, len(samples))

    def _take_next(self, upcoming: np.ndarray) -> int:
        """Transcribe the start of a long recording's next samples, and return how many that was."""
        loudness = Loudness(upcoming[: self._window], self._rate)
        first_sound = loudness.first_sound() or 0
        if first_sound > self._samples_in(_MAX_LEAD_IN_SECONDS):
            return first_sound - self._samples_in(_LEAD_IN_SECONDS)
        end = len(upcoming)
        if end > self._window:
            end = loudness.pause_between(round(_EARLIEST_CUT * self._window), self._window)
        return self._transcribe_window(upcoming[:end], is_whole=False)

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
            recording.skip(self._transcribe_window(upcoming, is_whole=True))
        while len(upcoming := recording.peek(self._window + 1)):
            self._say_progress()
            recording.skip(self._take_next(upcoming))
        return Transcript(self._segments, round(recording.position, 3), self._language)
