"""A language model's context, end tokens and chat template, and the prompts made with them."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from gpux_tui.base import limits
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, plural
from gpux_tui.checkpoints.chat_templates import find_chat_template, template_names
from gpux_tui.checkpoints.checkpoint import CHAT_TEMPLATE, Checkpoint
from gpux_tui.checkpoints.decoder_settings import (
    DecodingRules,
    LengthLimit,
    decoding_rules,
    length_limit,
    own_context,
)
from gpux_tui.generation.passages import checkpoint_of
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer, open_tokenizer
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.project.project import Project

if TYPE_CHECKING:
    from gpux_tui.inputs.templates.chat import ChatTemplate

Message = dict[str, str]  # It has the keys "role" and "content".
UNKNOWN_CONTEXT = 2048
_MAX_CHARACTERS_PER_TOKEN = 16  # No prompt has more on average.
_ALWAYS_COUNTED_CHARACTERS = 2**21  # A prompt up to this long is never refused for its size alone.
_BLOCK_CHARACTERS = 2**15  # A longer text is first counted in blocks of this size.
_MAX_TOKENS_PER_CUT = 64  # Cutting a text in two adds fewer tokens than this to its count.
# Tokenizing takes about a hundred times a text's size in memory, so long texts take turns.
_LONG_TEXT_LOCK = threading.Lock()
# The texts on the two sides of this private-use character are tokenized separately.
_SEPARATOR = "\U0010fffd"
_MATCHES_NOTHING = "(?!)"


class PromptTooLong(InputError):
    """The prompt leaves no room for an answer."""


def template_file(project: Project) -> Path:
    """Return the path of the chat template's own file, which need not exist."""
    configured = project.config.generation.chat_template
    if configured:
        return project.path(configured)
    return checkpoint_of(project, Job()).folder / CHAT_TEMPLATE


def _require_generate_task(project: Project) -> None:
    if project.task_entry.generates:
        return
    location = project.location
    config = "the gpux.yml that gpux init writes" if location.is_bare else location.config_path
    raise GpuxError(
        f"The task of {project.name} is {project.config.task or 'not set'}.",
        f"Set task: generate and a tokenizer in {config}.",
    )


def _require_usable_settings(project: Project, checkpoint: Checkpoint) -> None:
    if reasons := project.config.postprocessing.unsupported:
        raise GpuxError(*refusal(project, "postprocessing", reasons))
    if problems := checkpoint.problems():
        raise GpuxError(" ".join(problems), "Restore it from the original model.")


class LanguageModel:
    """All that is known of a language model without loading its weights."""

    def __init__(self, project: Project, job: Job) -> None:
        # This raises an error that says why the graph is no decoder, if it is none.
        read_decoder(project.model)
        _require_generate_task(project)
        self.project = project
        self.settings = project.config.generation
        self._tokenizer = open_tokenizer(project)
        self._checkpoint = checkpoint_of(project, job)
        _require_usable_settings(project, self._checkpoint)

        self._special_tokens = self._checkpoint.special_tokens
        self._limits: dict[Path, LengthLimit | None] = {}
        self._full_context = self._read_context(job)
        self.context = self.context_of(project.model)
        self.end_tokens = self._read_end_tokens()
        self._template_source = self._read_template_source()

    # Settings

    def _read_context(self, job: Job) -> int:
        if context := self.settings.context or own_context(self._checkpoint):
            return context
        job.warn(
            f"The model does not say how long its context is, so {UNKNOWN_CONTEXT:,} tokens "
            "are assumed. Set generation.context."
        )
        return UNKNOWN_CONTEXT

    def _read_end_tokens(self) -> list[int]:
        if self.settings.end_tokens is not None:
            return self.settings.end_tokens
        tokens = set(self._checkpoint.end_tokens)
        eos_token = self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        if eos_token is not None:
            tokens.add(eos_token)
        return sorted(tokens)

    def _read_template_source(self) -> str | None:
        file = template_file(self.project)
        if self.settings.chat_template or file.is_file():
            return read_bounded(file, limits.CONFIG_BYTES).decode("utf-8-sig", "replace")
        return find_chat_template(self._checkpoint)

    def require_rules(self) -> DecodingRules:
        """Return the model's own rules for decoding. Timing and judging need none of them."""
        return decoding_rules(self._checkpoint)

    # The length of the context

    def limit_of(self, model: Model) -> LengthLimit | None:
        """Return what shortens the context of a file, which is the project's or a target's."""
        if model.path not in self._limits:
            self._limits[model.path] = length_limit(self._checkpoint, model)
        limit = self._limits[model.path]
        if limit and limit.tokens < self._full_context:
            return limit
        return None

    def context_of(self, model: Model) -> int:
        limit = self.limit_of(model)
        return limit.tokens if limit else self._full_context

    def too_long(self, size: str, model: Model | None = None) -> PromptTooLong:
        """Return the error for a prompt of a size such as "600 tokens"."""
        start = f"The prompt has {size}, but the prompt and the answer together must fit in"
        if limit := self.limit_of(model or self.project.model):
            cause = f"{start} {plural(limit.tokens, 'token')}, since {limit.cause}."
            return PromptTooLong(cause, f"Shorten it. {limit.remedy}".strip())
        cause = f"{start} the model's context of {plural(self._full_context, 'token')}."
        return PromptTooLong(cause, "Shorten it.")

    @property
    def max_characters(self) -> int:
        """Return the length above which a prompt is refused without counting its tokens."""
        return max(_ALWAYS_COUNTED_CHARACTERS, _MAX_CHARACTERS_PER_TOKEN * self.context)

    def _check_size(self, characters: int) -> None:
        if characters > self.max_characters:
            raise self.too_long(plural(characters, "character"))

    def checked(self, prompt: list[int]) -> list[int]:
        """Return the prompt, or raise an error if it is empty or leaves no room for an answer."""
        if len(prompt) >= self.context:
            raise self.too_long(plural(len(prompt), "token"))
        if not prompt:
            raise InputError("The prompt is empty.", "Give some text.")
        return prompt

    # Text and tokens

    def decode(self, tokens: list[int], special_tokens: bool = False) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=not special_tokens))

    def _tokenize(self, text: str, special_tokens: bool) -> list[int]:
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=special_tokens).ids)
        except Exception as error:  # The tokenizers library raises no more specific class.
            raise InputError("The prompt cannot be tokenized.", "Give it as UTF-8.") from error

    def _encode(self, text: str, special_tokens: bool) -> list[int]:
        """Tokenize a text. A long one is first counted in blocks, to refuse it early."""
        if len(text) <= _BLOCK_CHARACTERS:
            return self._tokenize(text, special_tokens)
        min_count = 0
        for start in range(0, len(text), _BLOCK_CHARACTERS):
            block = text[start : start + _BLOCK_CHARACTERS]
            min_count += len(self._tokenize(block, special_tokens=False)) - _MAX_TOKENS_PER_CUT
            if min_count > self.context:
                raise self.too_long(f"over {plural(min_count, 'token')}")
        with _LONG_TEXT_LOCK:
            return self._tokenize(text, special_tokens)

    def text_prompt(self, text: str) -> list[int]:
        self._check_size(len(text))
        return self.checked(self._encode(text, special_tokens=True))

    # Chat

    @property
    def chats(self) -> bool:
        return bool(self._template_source or template_names(self._checkpoint))

    @cached_property
    def _template(self) -> "ChatTemplate":
        # Jinja is slow to import, and only a chat needs it.
        from gpux_tui.inputs.templates.chat import ChatTemplate

        if self._template_source:
            return ChatTemplate(self._template_source, self._special_tokens)
        if names := template_names(self._checkpoint):
            remedy = "Name a file with one of them in generation.chat_template, or use "
            raise InputError(
                f"{self.project.name} has the chat templates {listing(names)}, but no default.",
                Advice(remedy, Setting.RAW, "."),
            )
        raise InputError(
            f"{self.project.name} has no chat template, so it can only continue a text.",
            "Use /v1/completions, or name a template in generation.chat_template.",
        )

    def template_reads(self, variable: str) -> bool:
        return variable in self._template.variables

    @cached_property
    def _special_token_start(self) -> re.Pattern[str]:
        """Return a pattern that matches the first character of any special token."""
        added = orjson.loads(hold_tokenizer(self.project).content).get("added_tokens") or []
        special = [re.escape(token["content"]) for token in added if token.get("special")]
        any_special = "|".join(special) or _MATCHES_NOTHING
        return re.compile(f"(?={any_special}).", re.DOTALL)

    def _escape(self, value: Any) -> Any:
        """Put a separator into each special token in a JSON value, so that it is read as text."""
        if isinstance(value, str):
            self._check_size(len(value))
            return self._special_token_start.sub(rf"\g<0>{_SEPARATOR}", value)
        if isinstance(value, list):
            return [self._escape(item) for item in value]
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        return value

    def _with_system_message(self, messages: Sequence[Message]) -> list[Message]:
        has_its_own = any(message["role"] == "system" for message in messages)
        if has_its_own or not self.settings.system:
            return list(messages)
        return [{"role": "system", "content": self.settings.system}, *messages]

    def chat_prompt(
        self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """Apply the chat template, and tokenize the result.

        A special token that is written in a message stays text, so it cannot end the turn.
        """
        self._check_size(sum(len(text) for message in messages for text in message.values()))
        escaped_variables = self._escape(dict(variables or {}))
        escaped_messages = self._escape(self._with_system_message(messages))
        text = self._template.render(escaped_messages, **escaped_variables)
        self._check_size(len(text))

        prompt: list[int] = []
        for part in text.split(_SEPARATOR):
            if len(prompt) > self.context:
                raise self.too_long(f"over {plural(len(prompt), 'token')}")
            prompt += self._encode(part, special_tokens=False)
        return self.checked(prompt)
