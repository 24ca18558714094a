"""One answer of a language model, as it is generated."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import ValidationError

from gpux_tui.base.errors import BadSetting
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.config.generation import GenerationSection
from gpux_tui.engine.generation import Generation
from gpux_tui.generation.detokenizing import TextStream
from gpux_tui.generation.generator import Generator
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.model.reading import Model

_SEED_RANGE = 2**64  # The sampler takes no negative seed, so every seed is wrapped into this.


def with_settings(stored: GenerationSection, given: Mapping[str, Any]) -> GenerationSection:
    """Return the stored settings, overridden by each given one that is not None."""
    changes = {name: value for name, value in given.items() if value is not None}
    try:
        return GenerationSection.model_validate(stored.model_dump() | changes)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise BadSetting(str(first_error["loc"][0]), first_error["msg"]) from None


def seeded(settings: GenerationSection) -> GenerationSection:
    """Return the settings with a random seed, unless they have one."""
    if settings.seed is not None:
        return settings
    return settings.model_copy(update={"seed": secrets.randbits(32)})


class Completion:
    """The answer to one prompt. Its times are measured in the worker, and leave out loading."""

    def __init__(
        self,
        model: LanguageModel,
        prompt: list[int],
        settings: GenerationSection,
        continues: bool,
        ignore_eos: bool = False,
    ) -> None:
        """With `continues`, the text follows on from the prompt's, and may begin with a space."""
        self.prompt = prompt
        self.settings = seeded(settings)
        self.max_tokens = min(settings.max_tokens, model.context - len(prompt))
        self._model = model
        self._end_tokens = [] if ignore_eos else model.end_tokens
        self._rules = model.require_rules()
        stops = [*settings.stop, *self._rules.stop_strings]
        self._stream = TextStream(model.decode, stops, prompt if continues else ())

        self.token_ids: list[int] = []  # These include the end token, if it came.
        self.starts: list[int] = []  # Each token begins at this offset in the text.
        self.text = ""
        self.finish_reason: Literal["stop", "length"] | None = None
        self.cached_tokens = 0  # This many of the prompt's tokens were not run again.
        self.ttft_ms: float | None = None
        self._decode_ns = 0

    @property
    def capacity(self) -> int:
        """Return the largest number of tokens that its cache will hold."""
        return len(self.prompt) + self.max_tokens

    @property
    def tokens_per_second(self) -> float | None:
        """Return the rate after the first token."""
        if not self._decode_ns:
            return None
        return 1e9 * (len(self.token_ids) - 1) / self._decode_ns

    def _add_token(self, token: int) -> str:
        """Add a token to the answer, and return the text that it makes certain."""
        self.starts.append(self._stream.length)
        self.token_ids.append(token)
        is_end = token in self._end_tokens
        text = "" if is_end else self._stream.add(token)
        if is_end or self._stream.stopped or len(self.token_ids) == self.max_tokens:
            # The text that was held back may complete a stop string too.
            text += self._stream.end()
            self.finish_reason = "stop" if is_end or self._stream.stopped else "length"
        self.text += text
        return text

    def _fit_context_of(self, graph: Model) -> None:
        """Shorten the answer for a target's own file, whose context may be the shorter one."""
        room = self._model.context_of(graph) - len(self.prompt)
        if room < 1:
            raise self._model.too_long(plural(len(self.prompt), "token"), graph)
        self.max_tokens = min(self.max_tokens, room)

    def _delayed_tokens(self) -> list[tuple[int, int]]:
        """Return the tokens that may not come early, each with its first allowed position."""
        rules = self._rules
        min_length = rules.min_length
        if rules.min_new_tokens is not None:
            min_length = len(self.prompt) + rules.min_new_tokens
        not_first = [(token, len(self.prompt) + 1) for token in rules.begin_suppress_tokens]
        not_too_soon = [(token, min_length) for token in self._model.end_tokens]
        return not_first + not_too_soon

    def _bad_words(self) -> list[list[int]]:
        # As in transformers, a bad word does not count if it is empty or only an end token.
        lone_end_tokens = [[token] for token in self._model.end_tokens]
        words = [word for word in self._rules.bad_words_ids if word and word not in lone_end_tokens]
        suppressed = [[token] for token in self._rules.suppress_tokens]
        return words + suppressed

    def _generation(self, new_tokens: int) -> Generation:
        settings = self.settings
        return Generation(
            prompt=[*self.prompt, *self.token_ids],
            new_tokens=new_tokens,
            end_tokens=self._end_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            top_k=settings.top_k,
            seed=(settings.seed or 0) % _SEED_RANGE,
            capacity=self.capacity,
            min_p=settings.min_p,
            repetition_penalty=settings.repetition_penalty or self._rules.repetition_penalty,
            no_repeat_ngram_size=self._rules.no_repeat_ngram_size,
            bad_words=self._bad_words(),
            delayed_tokens=self._delayed_tokens(),
        )

    def run(
        self,
        runner: Generator,
        job: Job,
        on_text: Callable[[str], object] = lambda _: None,
        slot: int = 0,
        pause_after: int | None = None,
    ) -> None:
        """Generate the rest of the answer, or only `pause_after` more tokens of it.

        A `slot` other than 0 keeps the cache for the next call. Cancelling the job leaves the
        model loaded. `on_text` is called on another thread.
        """
        if runner.plan.target.model:
            self._fit_context_of(runner.plan.model)
        new_tokens = self.max_tokens - len(self.token_ids)
        if pause_after:
            new_tokens = min(new_tokens, pause_after)
        generation = self._generation(new_tokens)
        previous_ns = 0
        failures: list[Exception] = []

        def on_token(token: int, elapsed_ns: int, cached_tokens: int) -> bool:
            """Take a token, and return whether to stop."""
            nonlocal previous_ns
            if self.ttft_ms is None:
                self.ttft_ms = elapsed_ns / 1e6
                self.cached_tokens = cached_tokens
            else:
                self._decode_ns += elapsed_ns - previous_ns
            previous_ns = elapsed_ns
            try:
                on_text(self._add_token(token))
            except Exception as error:
                # Raising it here would end the thread that reads from the worker.
                failures.append(error)
            return bool(failures or self.finish_reason or job.cancelled)

        runner.generator(job).generate(generation, slot, on_token, runner.step_timeout, job)
        if failures:
            raise failures[0]

    def summary(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "token_ids": self.token_ids,
            "ttft_ms": self.ttft_ms,
            "tokens_per_second": self.tokens_per_second,
            "finish_reason": self.finish_reason,
            "prompt_tokens": len(self.prompt),
            "seed": self.settings.seed if self.settings.temperature else None,
        }
