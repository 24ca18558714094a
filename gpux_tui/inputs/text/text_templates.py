"""The chat template of an embedder or a reranker, applied as sentence-transformers does."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.files import Stamp, stamp
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.chat_templates import TEMPLATE_FILES, find_chat_template
from gpux_tui.checkpoints.checkpoint import CHAT_TEMPLATE, Checkpoint

_PAIR_ROLES = ("query", "document")


class TextTemplate:
    def __init__(self, checkpoint: Checkpoint) -> None:
        # Jinja is slow to import, and most models need no template.
        from gpux_tui.inputs.templates.chat import ChatTemplate

        source = find_chat_template(checkpoint)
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
        """Render one text, or a query and a document. The prompt becomes the system message."""
        messages = []
        if prompt:
            messages.append(self._message("system", prompt))
        roles = _PAIR_ROLES if len(texts) == 2 else ("user",)
        for role, text in zip(roles, texts, strict=True):
            messages.append(self._message(role, text))
        variables: dict[str, Any] = {"add_generation_prompt": False}
        if prompt_name in _PAIR_ROLES:
            variables["task"] = prompt_name
        variables |= self._variables
        return self._template.render(messages, **variables)

    def _message(self, role: str, text: str) -> dict[str, Any]:
        if self._has_parts:
            return {"role": role, "content": [{"type": "text", "text": text}]}
        return {"role": role, "content": text}


def closing_tokens(encode: Callable[[str], list[int]]) -> list[int]:
    """Return the tokens that a template puts after any text, which truncation must keep."""
    # They are the ending that two different texts have in common.
    first = encode("0")
    second = encode("1 2 3 4")
    shared: list[int] = []
    for token, other in zip(reversed(first), reversed(second), strict=False):
        if token != other:
            return shared
        shared.insert(0, token)
    return []


@lru_cache(maxsize=8)
def _load_template(folder: Path, _versions: tuple[Stamp | None, ...]) -> TextTemplate:
    """Compile a folder's template. The versions of its files serve only as the cache's key."""
    return TextTemplate(Checkpoint(folder, Job()))


def template_in(folder: Path) -> TextTemplate:
    versions = tuple(stamp(folder / name) for name in TEMPLATE_FILES)
    return _load_template(folder, versions)
