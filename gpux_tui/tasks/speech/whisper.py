"""Whisper: the prompt that starts its decoder, and the segments in its tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.text import shorten, suggest
from gpux_tui.checkpoints.checkpoint import CONFIG, GENERATION_CONFIG
from gpux_tui.engine.spec import DETECT_LANGUAGE, PROMPT_INPUT, WhisperTokens
from gpux_tui.inputs.casting import Feeds
from gpux_tui.project.project import Project
from gpux_tui.tasks.speech.recognizer import SET_TOKENIZER, Heard, Recognizer
from gpux_tui.tasks.task import TaskError
from gpux_tui.tasks.transcript import Decoding, Segment, SpeechOptions
from gpux_tui.workers.session import Outputs

_TIMESTAMP_SECONDS = 0.02
_LATEST_FIRST_TIMESTAMP = 50
_USUAL_MAX_LENGTH = 448
# These are the thresholds of OpenAI's own transcription.
_NO_SPEECH_PROBABILITY = 0.6
_UNSURE_LOG_PROB = -1.0


class Whisper(Recognizer):
    gives_language = True
    may_skip_speech = True

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._tokenizer = self._load_tokenizer()
        config = self._settings(CONFIG)
        # Older checkpoints keep the settings of generation in config.json.
        settings = config | self._settings(GENERATION_CONFIG)
        if settings.keys().isdisjoint(("suppress_tokens", "is_multilingual")):
            cause = f"There is no {GENERATION_CONFIG} of Whisper's in {self._files.folder}."
            raise TaskError(cause, "Copy it there from the checkpoint.")
        try:
            self._languages = self._read_languages(settings)
            self.tokens = self._read_tokens(settings)
        except (TypeError, ValueError, AttributeError) as error:
            cause = f"{GENERATION_CONFIG} has a value of the wrong kind."
            raise TaskError(cause, "Copy it from the checkpoint again.") from error
        self.tokens = replace(self.tokens, prompt=self._prompt(SpeechOptions()))

    def _load_tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        content = read_bounded(self.vocabulary_file, limits.TOKENIZER_BYTES)
        try:
            return Tokenizer.from_str(content.decode("utf-8-sig"))
        except Exception as error:  # The library raises nothing more specific.
            cause = f"{self.vocabulary_file.name} is not a tokenizer."
            raise TaskError(cause, SET_TOKENIZER) from error

    def _special(self, *names: str) -> int:
        for name in names:
            token: int | None = self._tokenizer.token_to_id(f"<|{name}|>")
            if token is not None:
                return token
        cause = f"{self.vocabulary_file.name} has no <|{names[0]}|>, so it is not Whisper's."
        raise TaskError(cause, SET_TOKENIZER)

    def _read_languages(self, settings: dict[str, Any]) -> dict[str, int]:
        """Return each language's token by its code. A model of English alone has none."""
        if settings.get("is_multilingual") is False:
            return {}
        if not settings.get("lang_to_id"):
            cause = f"{GENERATION_CONFIG} is of an old kind, which lists no languages."
            raise TaskError(cause, "Use that of the Whisper model that this one was trained from.")
        return {name.strip("<|>"): int(token) for name, token in settings["lang_to_id"].items()}

    def _read_tokens(self, settings: dict[str, Any]) -> WhisperTokens:
        no_timestamps = self._special("notimestamps")

        def known(key: str) -> list[int]:
            return [int(token) for token in settings.get(key) or () if 0 <= token <= no_timestamps]

        latest = settings.get("max_initial_timestamp_index") or _LATEST_FIRST_TIMESTAMP
        return WhisperTokens(
            prompt=[],
            start=self._special("startoftranscript"),
            end=self._special("endoftext"),
            no_speech=self._special("nospeech", "nocaptions"),
            no_timestamps=no_timestamps,
            languages=sorted(self._languages.values()),
            suppressed=known("suppress_tokens"),
            suppressed_first=known("begin_suppress_tokens"),
            latest_first_timestamp=int(latest),
            max_length=int(settings.get("max_target_positions") or _USUAL_MAX_LENGTH),
        )

    def _language_tokens(self, language: str | None) -> list[int]:
        known = list(self._languages) or ["en"]
        # A locale such as pt-BR starts with the language's code.
        code = (language or "").strip().lower().replace("_", "-").partition("-")[0]
        if code and code not in known:
            cause = f'The model has no language "{shorten(language or "")}".'
            raise InputError(cause, f"Give a code such as en. {suggest(code, known)}")
        if not self._languages:
            return []
        return [self._languages[code] if code else DETECT_LANGUAGE, self._special("transcribe")]

    def _earlier_text(self, prompt: str | None) -> list[int]:
        if not prompt or prompt.isspace():
            return []
        room = self.tokens.max_length // 2 - 1
        last_words = " " + prompt.strip()[-limits.SPEECH_PROMPT_CHARACTERS :]
        ids = self._tokenizer.encode(last_words, add_special_tokens=False).ids
        # A prompt is text, even if it spells a special token.
        text_ids = [token for token in ids if token < self.tokens.end]
        return [self._special("startofprev"), *text_ids[-room:]]

    def _prompt(self, options: SpeechOptions) -> list[int]:
        language = options.language or self.project.config.transcription.language
        prompt = [*self._earlier_text(options.prompt), self.tokens.start]
        prompt += self._language_tokens(language)
        return prompt if options.timestamps else [*prompt, self.tokens.no_timestamps]

    def controls(self, options: SpeechOptions) -> Feeds:
        return {PROMPT_INPUT: np.array([self._prompt(options)], np.int64)}

    def _language_in(self, prompt: Sequence[int]) -> str:
        codes = (code for code, token in self._languages.items() if token in prompt)
        return next(codes, "en")

    def _time_of(self, timestamp: int, seconds: float) -> float:
        return min((timestamp - self.tokens.first_timestamp) * _TIMESTAMP_SECONDS, seconds)

    def _segment(self, start: float, end: float, words: list[int], window: Decoding) -> Segment:
        return Segment(start, end, self._tokenizer.decode(words), window._replace(tokens=words))

    def _segments(self, window: Decoding, seconds: float) -> Iterator[tuple[Segment, bool]]:
        """Yield each segment, and whether a timestamp closes it."""
        start = 0.0
        words: list[int] = []
        for token in window.tokens:
            if token < self.tokens.end:
                words.append(token)
            elif token >= self.tokens.first_timestamp:
                time = self._time_of(token, seconds)
                if words:
                    yield self._segment(start, time, words, window), True
                start = time
                words = []
        if words:
            yield self._segment(start, seconds, words, window), False

    def read(self, feeds: Feeds, outputs: Outputs, seconds: float) -> Heard:
        prompt_length = np.size(feeds.get(PROMPT_INPUT, self.tokens.prompt))
        tokens = outputs["tokens"][0].tolist()
        mean_log_prob = float(outputs["log_probs"][0, prompt_length:].mean())
        window = Decoding(tokens[prompt_length:], mean_log_prob, float(outputs["no_speech"][0]))
        was_cut_off = tokens[-1] != self.tokens.end
        found = list(self._segments(window, seconds))
        closed = [segment for segment, is_closed in found if is_closed]
        segments = [segment for segment, _ in found]
        stopped_at = None
        if closed and (was_cut_off or len(closed) == len(found)):
            segments = closed
            stopped_at = closed[-1].end
        return Heard(
            [segment for segment in segments if segment.text.strip()],
            self._language_in(tokens[:prompt_length]),
            stopped_at,
            was_cut_off,
            doubts_speech=window.no_speech > _NO_SPEECH_PROBABILITY,
            is_unsure=mean_log_prob < _UNSURE_LOG_PROB,
        )
