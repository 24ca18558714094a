"""The chat template of an embedder or a reranker, applied as sentence-transformers does."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import Stamp, read_bounded, stamp
from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import CHAT_TEMPLATE, TOKENIZER_CONFIG, Checkpoint

_PAIR_ROLES = ("query", "document")


class TextTemplate:
    def __init__(self, checkpoint: Checkpoint) -> None:
        from gpux_tui.inputs.templates.chat import ChatTemplate  # and with it Jinja

        source = checkpoint.chat_template
        file = checkpoint.folder / CHAT_TEMPLATE
        if file.is_file():
            source = read_bounded(file, limits.CONFIG_BYTES).decode("utf-8-sig", "replace")
        if not source:
            raise InputError(
                f"preprocessing.chat_template is on, but there is no {CHAT_TEMPLATE} beside the "
                "tokenizer.",
                "Copy it from the original model.",
            )
        self._template = ChatTemplate(source, checkpoint.special_tokens)
        self._has_parts = checkpoint.sentence_model.message_format == "structured"
        self._variables = checkpoint.sentence_model.template_variables

    def render(self, texts: Sequence[str], prompt: str, prompt_name: str | None) -> str:
        """`texts` is one text, or a query and a document. The prompt is the system message."""
        turns = list(zip(_PAIR_ROLES if len(texts) == 2 else ["user"], texts, strict=True))
        if prompt:
            turns.insert(0, ("system", prompt))
        messages = []
        for role, text in turns:
            content = [{"type": "text", "text": text}] if self._has_parts else text
            messages.append({"role": role, "content": content})
        variables: dict[str, Any] = {"add_generation_prompt": False}
        if prompt_name in _PAIR_ROLES:
            variables["task"] = prompt_name
        return self._template.render(messages, **variables | self._variables)


def closing_tokens(encode: Callable[[str], list[int]]) -> list[int]:
    """Return the tokens that a template puts after any text, which truncation must keep."""
    short, long = encode("0"), encode("1 2 3 4")
    for count in range(min(len(short), len(long))):
        if short[-1 - count] != long[-1 - count]:
            return short[len(short) - count :]
    return []


@lru_cache(maxsize=8)
def _template_at(folder: Path, _versions: tuple[Stamp | None, ...]) -> TextTemplate:
    return TextTemplate(Checkpoint(folder, Job()))


def template_in(folder: Path) -> TextTemplate:
    return _template_at(folder, (stamp(folder / CHAT_TEMPLATE), stamp(folder / TOKENIZER_CONFIG)))
