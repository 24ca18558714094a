"""generate: a language model's prompts, and the settings that come with it."""

import itertools
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import CHAT_TEMPLATE
from gpux_tui.data.passages import checkpoint_of
from gpux_tui.data.texts import hold_tokenizer, open_tokenizer
from gpux_tui.model.decoders import read_decoder
from gpux_tui.project.project import Project

if TYPE_CHECKING:
    from gpux_tui.data.chat import ChatTemplate

Message = dict[str, str]  # with a role and content
_UNKNOWN_CONTEXT = 2048
_LONGEST_TOKEN = 64  # characters, on average
_ALWAYS_COUNTED = 2**21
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
        if not project.generates:
            where = "the gpux.yml that gpux init writes" if project.location.is_bare else None
            raise GpuxError(
                f"The task of {project.name} is {project.config.task or 'not set'}.",
                f"Set task: generate and a tokenizer in {where or project.location.config_path}.",
            )
        self.project, self.settings = project, project.config.generation
        self._tokenizer, checkpoint = open_tokenizer(project), checkpoint_of(project, job)
        self._special_tokens = checkpoint.special_tokens
        self.context = self.settings.context or checkpoint.context or _UNKNOWN_CONTEXT
        if not (self.settings.context or checkpoint.context):
            job.warn(
                f"The model does not say how long its context is, so {self.context:,} tokens are "
                "assumed. Set generation.context."
            )
        last = self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        own = sorted({*checkpoint.end_tokens, last} - {None})
        self.end_tokens = own if self.settings.end_tokens is None else self.settings.end_tokens
        self._source, file = checkpoint.chat_template, template_file(project)
        if self.settings.chat_template or file.is_file():
            content = read_bounded(file, limits.CONFIG_BYTES)
            self._source = content.decode("utf-8-sig", "replace")

    @property
    def chats(self) -> bool:
        return bool(self._source)

    @cached_property
    def _template(self) -> "ChatTemplate":
        from gpux_tui.data.chat import ChatTemplate  # and with it Jinja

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

    def _too_long(self, size: str) -> PromptTooLong:
        return PromptTooLong(
            f"The prompt has {size}, but the prompt and the answer together must fit in the "
            f"model's context of {self.context:,} tokens.",
            "Shorten it.",
        )

    def _check_size(self, characters: int) -> None:
        if characters > max(_ALWAYS_COUNTED, _LONGEST_TOKEN * self.context):
            raise self._too_long(f"{characters:,} characters")

    def checked(self, prompt: list[int]) -> list[int]:
        if len(prompt) >= self.context:
            raise self._too_long(f"{len(prompt):,} tokens")
        if not prompt:
            raise InputError("The prompt is empty.", "Give some text.")
        return prompt

    def _encode(self, text: str, marks: bool) -> list[int]:
        self._check_size(len(text))
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=marks).ids)
        except Exception as error:  # tokenizers raises this very class
            raise InputError("The prompt cannot be tokenized.", "Give it as UTF-8.") from error

    def text_prompt(self, text: str) -> list[int]:
        return self.checked(self._encode(text, marks=True))

    def chat_prompt(self, messages: Sequence[Message]) -> list[int]:
        """A special token that is written in a message stays text, so it cannot end the turn."""
        self._check_size(sum(len(message["content"]) for message in messages))
        if self.settings.system and all(each["role"] != "system" for each in messages):
            messages = [{"role": "system", "content": self.settings.system}, *messages]
        safe = [m | {"content": self._marks.sub(rf"\g<0>{_APART}", m["content"])} for m in messages]
        text = self._template.render(safe)
        self._check_size(len(text))
        parts = (self._encode(part, marks=False) for part in text.split(_APART))
        return self.checked(list(itertools.chain.from_iterable(parts)))
