"""generate: a language model's prompts, and the settings that come with it."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing
from gpux_tui.checkpoints.checkpoint import CHAT_TEMPLATE
from gpux_tui.checkpoints.decoder_settings import (
    DecodingRules,
    LengthLimit,
    decoding_rules,
    length_limit,
    own_context,
    stored_template,
    template_names,
)
from gpux_tui.generation.passages import checkpoint_of
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer, open_tokenizer
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.project.project import Project

if TYPE_CHECKING:
    from gpux_tui.inputs.templates.chat import ChatTemplate

Message = dict[str, str]  # with a role and content
UNKNOWN_CONTEXT = 2048
_LONGEST_TOKEN = 16  # characters, on average
_ALWAYS_COUNTED = 2**21
_BLOCK = 2**15  # characters that are tokenized at once, to count a long text
_CUT_TOKENS = 64  # more than cutting a text in two can add to its count
_LONG_TEXT = threading.Lock()  # tokenizing takes about a hundred times the text's size
_APART = "\U0010fffd"  # a private character: the text on its two sides is tokenized apart


class PromptTooLong(InputError):
    """It leaves no room for an answer."""


def template_file(project: Project) -> Path:
    """Where it would be, whether or not there is one."""
    named = project.config.generation.chat_template
    return project.path(named) if named else checkpoint_of(project, Job()).folder / CHAT_TEMPLATE


class LanguageModel:
    def __init__(self, project: Project, job: Job) -> None:
        read_decoder(project.model)
        if not project.task_entry.generates:
            where = "the gpux.yml that gpux init writes" if project.location.is_bare else None
            raise GpuxError(
                f"The task of {project.name} is {project.config.task or 'not set'}.",
                f"Set task: generate and a tokenizer in {where or project.location.config_path}.",
            )
        self.project, self.settings = project, project.config.generation
        self._tokenizer, checkpoint = open_tokenizer(project), checkpoint_of(project, job)
        self._checkpoint = checkpoint
        if reasons := project.config.postprocessing.unsupported:
            raise GpuxError(*refusal(project, "postprocessing", reasons))
        if problems := checkpoint.problems():
            raise GpuxError(" ".join(problems), "Restore it from the original model.")
        self._special_tokens = checkpoint.special_tokens
        self._limits: dict[Path, LengthLimit | None] = {}
        known = self.settings.context or own_context(checkpoint)
        self._full_context = known or UNKNOWN_CONTEXT
        self.context = self.context_of(project.model)
        if not known:
            job.warn(
                f"The model does not say how long its context is, so {UNKNOWN_CONTEXT:,} tokens "
                "are assumed. Set generation.context."
            )
        last = self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        own = sorted({*checkpoint.end_tokens, last} - {None})
        self.end_tokens = own if self.settings.end_tokens is None else self.settings.end_tokens
        self._source = stored_template(checkpoint)
        file = template_file(project)
        if self.settings.chat_template or file.is_file():
            content = read_bounded(file, limits.CONFIG_BYTES)
            self._source = content.decode("utf-8-sig", "replace")

    @property
    def chats(self) -> bool:
        return bool(self._source or template_names(self._checkpoint))

    def require_rules(self) -> DecodingRules:
        """The model's own settings for an answer. Timing and judging it need none of them."""
        return decoding_rules(self._checkpoint)

    @cached_property
    def _template(self) -> "ChatTemplate":
        from gpux_tui.inputs.templates.chat import ChatTemplate  # and with it Jinja

        if not self._source and (names := template_names(self._checkpoint)):
            raise InputError(
                f"{self.project.name} has the chat templates {listing(names)}, but no default.",
                "Name a file with one of them in generation.chat_template, or use --raw.",
            )
        if not self._source:
            raise InputError(
                f"{self.project.name} has no chat template, so it can only continue a text.",
                "Use /v1/completions, or name a template in generation.chat_template.",
            )
        return ChatTemplate(self._source, self._special_tokens)

    @cached_property
    def _marks(self) -> re.Pattern[str]:
        """It matches the first character of any special token."""
        added = orjson.loads(hold_tokenizer(self.project).content).get("added_tokens") or []
        marks = [re.escape(token["content"]) for token in added if token.get("special")]
        return re.compile(f"(?={'|'.join(marks) or '(?!)'}).", re.DOTALL)

    def decode(self, tokens: list[int], marks: bool = False) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=not marks))

    def limit_of(self, model: Model) -> LengthLimit | None:
        """What shortens the context of this file, which is the project's or a target's."""
        if model.path not in self._limits:
            self._limits[model.path] = length_limit(self._checkpoint, model)
        limit = self._limits[model.path]
        return limit if limit and limit.tokens < self._full_context else None

    def context_of(self, model: Model) -> int:
        limit = self.limit_of(model)
        return limit.tokens if limit else self._full_context

    def too_long(self, size: str, model: Model | None = None) -> PromptTooLong:
        cause = f"The prompt has {size}, but the prompt and the answer together must fit in"
        if limit := self.limit_of(model or self.project.model):
            cause = f"{cause} {limit.tokens:,} tokens, since {limit.cause}."
            return PromptTooLong(cause, f"Shorten it. {limit.remedy}".strip())
        cause = f"{cause} the model's context of {self._full_context:,} tokens."
        return PromptTooLong(cause, "Shorten it.")

    @property
    def max_characters(self) -> int:
        """A longer prompt is refused without being counted."""
        return max(_ALWAYS_COUNTED, _LONGEST_TOKEN * self.context)

    def _check_size(self, characters: int) -> None:
        if characters > self.max_characters:
            raise self.too_long(f"{characters:,} characters")

    def checked(self, prompt: list[int]) -> list[int]:
        if len(prompt) >= self.context:
            raise self.too_long(f"{len(prompt):,} tokens")
        if not prompt:
            raise InputError("The prompt is empty.", "Give some text.")
        return prompt

    def _tokenize(self, text: str, marks: bool) -> list[int]:
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=marks).ids)
        except Exception as error:  # tokenizers raises this very class
            raise InputError("The prompt cannot be tokenized.", "Give it as UTF-8.") from error

    def _encode(self, text: str, marks: bool) -> list[int]:
        """A long text is counted in blocks first, so that it is refused once it has too many."""
        if len(text) <= _BLOCK:
            return self._tokenize(text, marks)
        count = 0
        for start in range(0, len(text), _BLOCK):
            count += len(self._tokenize(text[start : start + _BLOCK], False)) - _CUT_TOKENS
            if count > self.context:
                raise self.too_long(f"over {count:,} tokens")
        with _LONG_TEXT:
            return self._tokenize(text, marks)

    def text_prompt(self, text: str) -> list[int]:
        self._check_size(len(text))
        return self.checked(self._encode(text, marks=True))

    def template_reads(self, variable: str) -> bool:
        return variable in self._template.variables

    def _as_text(self, value: Any) -> Any:
        """The value with each special token in its strings cut in two."""
        if isinstance(value, str):
            self._check_size(len(value))
            return self._marks.sub(rf"\g<0>{_APART}", value)
        if isinstance(value, list):
            return [self._as_text(item) for item in value]
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        return value

    def chat_prompt(
        self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """A special token that is written in a message stays text, so it cannot end the turn."""
        self._check_size(sum(len(text) for message in messages for text in message.values()))
        if self.settings.system and all(each["role"] != "system" for each in messages):
            messages = [{"role": "system", "content": self.settings.system}, *messages]
        safe_variables = self._as_text(dict(variables or {}))
        text = self._template.render(self._as_text(list(messages)), **safe_variables)
        self._check_size(len(text))
        prompt: list[int] = []
        for part in text.split(_APART):
            if len(prompt) > self.context:
                raise self.too_long(f"over {len(prompt):,} tokens")
            prompt += self._encode(part, marks=False)
        return self.checked(prompt)
