"""transcribe: the words in a recording, from Whisper or from a CTC model."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, shorten
from gpux_tui.batching.policy import Run
from gpux_tui.datasets.cells import is_blank
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.modalities import Modality
from gpux_tui.engine.spec import WhisperTokens
from gpux_tui.inputs.audio.arrays import as_recording, is_waveform
from gpux_tui.inputs.audio.decoding import AudioSource
from gpux_tui.inputs.audio.feeds import audio_feeds, window_samples
from gpux_tui.inputs.audio.recording import Recording, open_recording
from gpux_tui.inputs.audio.timing import seconds_in_tensors
from gpux_tui.inputs.items import EmbeddedFile, Example, Item, Upload, encode_items
from gpux_tui.inputs.kinds import holds_tensors
from gpux_tui.inputs.sources import complete, followed, naming
from gpux_tui.project.speech_files import speech_files
from gpux_tui.tasks.metrics.error_rates import CharacterErrorRate, WordErrorRate
from gpux_tui.tasks.metrics.metric import Metric
from gpux_tui.tasks.speech.ctc import Ctc
from gpux_tui.tasks.speech.listening import Listener
from gpux_tui.tasks.speech.recognizer import Recognizer
from gpux_tui.tasks.speech.whisper import Whisper
from gpux_tui.tasks.task import Part, Task
from gpux_tui.tasks.transcript import SpeechOptions, Transcript
from gpux_tui.tasks.words import changed_phrases, edit_distance, normal_words

_SUMMARY_CHARACTERS = 200
_MAX_LISTED_CHANGES = 4


def _describe(old: str, new: str) -> str:
    if not old:
        return f'adds "{shorten(new)}"'
    if not new:
        return f'lacks "{shorten(old)}"'
    return f'"{shorten(old)}" → "{shorten(new)}"'


class Transcribe(Task[Transcript, str]):
    fields = ("text",)
    transcribes = True
    has_slow_steps = True
    shares_cores = False
    runs_items_alone = True
    needs_row_scales = True
    usual_tuning_budget = 300.0
    usual_request_timeout = 120.0
    options = SpeechOptions()

    @cached_property
    def columns(self) -> Mapping[str, Modality]:
        return {"audio": Modality.AUDIO, "label": Modality.TEXT}

    @cached_property
    def _recognizer(self) -> Recognizer:
        if self.project.model.parts:
            return Whisper(self.project)
        return Ctc(self.project, self._find_output("logit", "logprob").name)

    def require_predictions(self) -> None:
        self._recognizer.controls(self.options)

    def start(self, job: Job) -> None:
        self.require_predictions()

    def with_speech(self, options: SpeechOptions) -> Self:
        self._recognizer.controls(options)
        task = copy.copy(self)
        task.options = options
        return task

    def with_prompt(self, name: str | None) -> Self:
        """A speech model has no named prompts, and takes the text itself."""
        return self.with_speech(replace(self.options, prompt=name))

    def decoder_tokens(self) -> WhisperTokens:
        assert isinstance(self._recognizer, Whisper)
        return self._recognizer.tokens

    def settings_files(self) -> dict[str, Path]:
        return speech_files(self.project.config, self.project.folder)

    # From an item to a prediction

    def given_items(self, given: Any) -> Sequence[Item]:
        audio = self.project.config.preprocessing.audio
        if isinstance(given, np.ndarray) and is_waveform(given, audio.mel_bands):
            return [as_recording(given, audio.sample_rate)]
        # The hub's data sets and transformers' pipelines give a waveform with its own rate.
        if isinstance(given, Mapping) and given.keys() >= {"array", "sampling_rate"}:
            return [as_recording(np.asarray(given["array"]), given["sampling_rate"])]
        return super().given_items(given)

    def _source(self, item: Item) -> Item:
        if isinstance(item, str | tuple):
            raise InputError("The model takes audio, and not text.", "Name an audio file.")
        if isinstance(item, EmbeddedFile):
            return item.read()
        return followed(self.project, item) if isinstance(item, Path | bytes) else item

    def _is_tensors(self, source: Item) -> bool:
        if isinstance(source, Path | bytes):
            return holds_tensors(source)
        return not isinstance(source, Upload)

    @contextmanager
    def _opened(self, source: Item, job: Job) -> Iterator[Recording]:
        rate = self.project.config.preprocessing.audio.sample_rate
        max_seconds = limits.AUDIO_SECONDS
        audio: AudioSource
        if isinstance(source, Upload):
            max_seconds = limits.UPLOADED_AUDIO_SECONDS
            audio = source.stored or source.content
        else:
            assert isinstance(source, Path | bytes)
            audio = source
        with (
            naming(source) if isinstance(source, Path) else nullcontext(),
            open_recording(audio, rate, job, max_seconds) as recording,
        ):
            yield recording

    def preprocess(self, item: Item, job: Job) -> list[Example]:
        """Return the first window, whose context is its seconds. Only `answer` reads them all."""
        source = self._source(item)
        if self._is_tensors(source):
            return encode_items(self.project, [source], job)
        with self._opened(source, job) as recording:
            samples = recording.peek(window_samples(self.project))
        feeds = complete(self.project, audio_feeds(self.project, samples), job)
        return [Example(feeds, context=len(samples) / recording.rate)]

    def postprocess(self, parts: Sequence[Part]) -> Transcript:
        [(example, outputs)] = parts
        seconds = self.seconds_of(example) or self.project.config.preprocessing.audio.window_seconds
        heard = self._recognizer.read(example.feeds, outputs, seconds)
        return Transcript([segment.moved(0) for segment in heard.segments], seconds, heard.language)

    def seconds_of(self, example: Example) -> float | None:
        return example.context or seconds_in_tensors(self.project, example.feeds, False)

    def answer(self, item: Item, run: Run, job: Job) -> Transcript:
        self.require_supported()
        source = self._source(item)
        if self._is_tensors(source):
            [example] = self.preprocess(source, job)
            feeds = example.feeds | self._recognizer.controls(self.options)
            return self.predict([(Example(feeds), run(feeds))])
        if isinstance(source, Path):
            warn = job.warn
            job = job.with_warnings(lambda text: warn(f"{source.name}: {text}"))
        with self._opened(source, job) as recording:
            return Listener(self._recognizer, recording, self.options, run, job).transcribe()

    # Showing a prediction

    def as_cells(self, prediction: Transcript, top: int = 0) -> dict[str, Any]:
        cells: dict[str, Any] = {"text": prediction.text}
        if self._recognizer.gives_language:
            cells["language"] = prediction.language
        return cells | {"duration": prediction.seconds}

    def as_json(self, prediction: Transcript, top: int = 0) -> dict[str, Any]:
        segments = [segment.as_json() for segment in prediction.segments]
        return self.as_cells(prediction) | {"segments": segments}

    def summary(self, prediction: Transcript) -> str:
        return shorten(prediction.text, _SUMMARY_CHARACTERS) or "no speech"

    def contrast(self, actual: Transcript, expected: Transcript) -> str:
        changes = [_describe(*change) for change in changed_phrases(actual.text, expected.text)]
        return listing(changes, _MAX_LISTED_CHANGES) or self.summary(actual)

    def transcript(self, prediction: Transcript) -> Transcript:
        return prediction

    # Judging predictions

    def _normal_words(self, prediction: Transcript, other: str) -> tuple[list[str], list[str]]:
        normalizer = self.project.config.transcription.normalizer
        if normalizer == "auto":
            normalizer = "english" if prediction.language == "en" else "basic"
        return normal_words(prediction.text, normalizer), normal_words(other, normalizer)

    @property
    def metrics(self) -> Sequence[Metric[Transcript, str]]:
        return WordErrorRate(self._normal_words), CharacterErrorRate(self._normal_words)

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Transcript, job: Job
    ) -> list[str | None]:
        return [None if is_blank(row.label) else str(row.label) for row in rows]

    def as_label(self, prediction: Transcript) -> str:
        return prediction.text

    def label_text(self, label: str) -> str:
        return shorten(label, _SUMMARY_CHARACTERS)

    def agrees(self, actual: Transcript, expected: Transcript, scale: None) -> bool:
        return self.agreement(actual, expected, scale) == 1

    def agreement(self, actual: Transcript, expected: Transcript, scale: None) -> float:
        """Return 1 minus the word error rate against the reference."""
        expected_words, words = self._normal_words(expected, actual.text)
        return max(1 - edit_distance(words, expected_words) / max(len(expected_words), 1), 0)
