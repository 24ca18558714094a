"""A CTC model such as wav2vec2, which gives a token or a blank for each frame of audio."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_shape
from gpux_tui.checkpoints.checkpoint import ADDED_TOKENS, TOKENIZER_CONFIG
from gpux_tui.checkpoints.settings_files import as_dict
from gpux_tui.inputs.casting import Feeds
from gpux_tui.project.project import Project
from gpux_tui.tasks.speech.recognizer import SET_TOKENIZER, Heard, Recognizer
from gpux_tui.tasks.task import TaskError, require_finite
from gpux_tui.tasks.transcript import Segment, SpeechOptions
from gpux_tui.workers.session import Outputs

_SPECIAL_TOKENS_MAP = "special_tokens_map.json"
_PAUSE_SECONDS = 0.5  # A longer pause ends a segment.
_MAX_SEGMENT_CHARACTERS = 80


def _token_text(token: Any) -> str:
    return str(as_dict(token).get("content", token))


def _joined(words: Sequence[Segment]) -> Iterator[Segment]:
    """Join words into segments that suit subtitles."""
    current: Segment | None = None
    for word in words:
        if current is None:
            current = word
            continue
        is_full = len(current.text) + len(word.text) > _MAX_SEGMENT_CHARACTERS
        if is_full or word.start - current.end > _PAUSE_SECONDS:
            yield current
            current = word
        else:
            current = Segment(current.start, word.end, current.text + word.text)
    if current:
        yield current


class Ctc(Recognizer):
    def __init__(self, project: Project, output: str) -> None:
        super().__init__(project)
        self._output = output
        ids = self._settings(self.vocabulary_file.name) | self._settings(ADDED_TOKENS)
        if not ids or not all(isinstance(number, int) for number in ids.values()):
            cause = f"{self.vocabulary_file.name} does not map each token to its number."
            raise TaskError(cause, SET_TOKENIZER)
        self._tokens = {number: token for token, number in ids.items()}
        settings = self._settings(_SPECIAL_TOKENS_MAP) | self._settings(TOKENIZER_CONFIG)
        blank = _token_text(settings.get("pad_token") or "<pad>")
        if blank not in ids:
            cause = f"{self.vocabulary_file.name} has no {blank}, which is CTC's blank."
            raise TaskError(cause, f"Name the blank as pad_token in {TOKENIZER_CONFIG}.")
        self._blank = ids[blank]
        self._delimiter = _token_text(settings.get("word_delimiter_token") or "|")
        self._unknown = _token_text(settings.get("unk_token") or "<unk>")
        self._lowercase = bool(settings.get("do_lower_case"))

    def controls(self, options: SpeechOptions) -> Feeds:
        """The model has one language, so naming it changes nothing."""
        if options.prompt:
            raise InputError("A CTC model takes no prompt.", "Leave it out.")
        return {}

    def _words(self, ids: np.ndarray, frame_seconds: float) -> list[Segment]:
        """Take each run of equal ids once, and drop the blanks."""
        words: list[Segment] = []
        is_in_word = False
        run_starts = np.flatnonzero(np.diff(ids, prepend=-1))
        run_ends = [*run_starts[1:], len(ids)]
        for start, end in zip(run_starts, run_ends, strict=True):
            if ids[start] == self._blank:
                continue
            token = self._tokens.get(int(ids[start]), self._unknown)
            if token == self._delimiter:
                is_in_word = False
                continue
            if not is_in_word:
                words.append(Segment(float(start * frame_seconds), 0, " "))
                is_in_word = True
            text = words[-1].text + (token.lower() if self._lowercase else token)
            words[-1] = Segment(words[-1].start, float(end * frame_seconds), text)
        return words

    def read(self, feeds: Feeds, outputs: Outputs, seconds: float) -> Heard:
        logits = outputs[self._output]
        shape = np.shape(logits)
        if len(shape) != 3 or shape[0] != 1 or shape[1] == 0 or shape[2] <= self._blank:
            raise TaskError(
                f'The output "{self._output}" is {format_shape(shape)}, and a CTC model gives '
                "[1, frames, tokens].",
                "Name another output in postprocessing.output, or correct the task.",
            )
        ids = logits[0].argmax(-1)
        require_finite(logits[0].max(-1))
        # The waveform may have been padded, and the frames cover all of it.
        samples = max(np.size(tensor) for tensor in feeds.values())
        frame_seconds = samples / self.project.config.preprocessing.audio.sample_rate / len(ids)
        return Heard(list(_joined(self._words(ids, frame_seconds))))
