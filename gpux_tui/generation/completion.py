"""One answer of a language model, as it is generated."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import ValidationError

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.config.generation import GenerationSection
from gpux_tui.engine.generation import Generation
from gpux_tui.generation.detokenizing import TextStream
from gpux_tui.generation.generator import Generator
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.model.reading import Model


class BadSetting(InputError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name} is not valid: {problem[:1].lower()}{problem[1:]}.")
        self.name = name


def with_settings(stored: GenerationSection, given: Mapping[str, Any]) -> GenerationSection:
    """The config's, with those that are given and not None laid over them."""
    changes = {name: value for name, value in given.items() if value is not None}
    try:
        return GenerationSection.model_validate(stored.model_dump() | changes)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadSetting(str(first["loc"][0]), first["msg"]) from None


def seeded(settings: GenerationSection) -> GenerationSection:
    is_set = settings.seed is not None
    return settings if is_set else settings.model_copy(update={"seed": secrets.randbits(32)})


class Completion:
    """Its times are the worker's, and leave out the loading of the model."""

    def __init__(
        self,
        model: LanguageModel,
        prompt: list[int],
        settings: GenerationSection,
        continues: bool,
        ignore_eos: bool = False,
    ) -> None:
        """With `continues`, its text follows the prompt's, and may begin with a space."""
        self.prompt = prompt
        self.settings = seeded(settings)
        self.most_tokens = min(settings.max_tokens, model.context - len(prompt))
        self._model = model
        self._end_tokens = [] if ignore_eos else model.end_tokens
        self._rules = model.require_rules()
        stops = [*settings.stop, *self._rules.stop_strings]
        self._stream = TextStream(model.decode, stops, prompt if continues else ())
        self.token_ids: list[int] = []  # with the end token, if it came
        self.starts: list[int] = []  # where in the text each of them begins
        self.text = ""
        self.finish_reason: Literal["stop", "length"] | None = None
        self.cached_tokens = 0  # of the prompt, which were not run again
        self.ttft_ms: float | None = None
        self._decode_ns = 0

    @property
    def capacity(self) -> int:
        """The most tokens that its cache will hold."""
        return len(self.prompt) + self.most_tokens

    @property
    def tokens_per_second(self) -> float | None:
        """After the first token."""
        return 1e9 * (len(self.token_ids) - 1) / self._decode_ns if self._decode_ns else None

    def _add(self, token: int) -> str:
        self.starts.append(self._stream.length)
        self.token_ids.append(token)
        is_end = token in self._end_tokens
        text = "" if is_end else self._stream.add(token)
        if is_end or self._stream.stopped or len(self.token_ids) == self.most_tokens:
            text += self._stream.end()
            self.finish_reason = "stop" if is_end or self._stream.stopped else "length"
        self.text += text
        return text

    def _fit(self, graph: Model) -> None:
        """A target's own file may be right for fewer tokens than the project's."""
        room = self._model.context_of(graph) - len(self.prompt)
        if room < 1:
            raise self._model.too_long(f"{len(self.prompt):,} tokens", graph)
        self.most_tokens = min(self.most_tokens, room)

    def _generation(self, new_tokens: int) -> Generation:
        settings = self.settings
        rules = self._rules
        end_tokens = self._model.end_tokens
        min_length = rules.min_length
        if rules.min_new_tokens is not None:
            min_length = len(self.prompt) + rules.min_new_tokens
        delayed = [(token, len(self.prompt) + 1) for token in rules.begin_suppress_tokens]
        delayed += [(token, min_length) for token in end_tokens]
        allowed = [[], *([token] for token in end_tokens)]  # as in transformers
        bad_words = [word for word in rules.bad_words_ids if word not in allowed]
        return Generation(
            prompt=[*self.prompt, *self.token_ids],
            new_tokens=new_tokens,
            end_tokens=self._end_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            top_k=settings.top_k,
            seed=(settings.seed or 0) % 2**64,
            capacity=self.capacity,
            min_p=settings.min_p,
            repetition_penalty=settings.repetition_penalty or rules.repetition_penalty,
            no_repeat_ngram_size=rules.no_repeat_ngram_size,
            bad_words=[*bad_words, *([token] for token in rules.suppress_tokens)],
            delayed_tokens=delayed,
        )

    def run(
        self,
        runner: Generator,
        job: Job,
        on_text: Callable[[str], object] = lambda _: None,
        slot: int = 0,
        most: int | None = None,
    ) -> None:
        """To its end, or for `most` more tokens. A `slot` keeps the cache for the next call.

        Cancelling the job leaves the model loaded. `on_text` is called on another thread.
        """
        if runner.plan.target.model:
            self._fit(runner.plan.model)
        left = self.most_tokens - len(self.token_ids)
        generation = self._generation(min(left, most or left))
        earlier_ns, failures = self._decode_ns, list[Exception]()

        def on_token(token: int, elapsed_ns: int, reused: int) -> bool:
            nonlocal earlier_ns
            if self.ttft_ms is None:
                self.ttft_ms, self.cached_tokens, earlier_ns = elapsed_ns / 1e6, reused, -elapsed_ns
            self._decode_ns = earlier_ns + elapsed_ns
            try:
                on_text(self._add(token))
            except Exception as error:  # which would end the thread that reads the worker
                failures.append(error)
            return bool(failures or self.finish_reason or job.cancelled)

        runner.generator(job).generate(generation, slot, on_token, runner.step_timeout, job)
        if failures:
            raise failures[0]

    def summary(self) -> dict[str, Any]:
        names = "text token_ids ttft_ms tokens_per_second finish_reason"
        seed = self.settings.seed if self.settings.temperature else None
        figures = {name: getattr(self, name) for name in names.split()}
        return figures | {"prompt_tokens": len(self.prompt), "seed": seed}
