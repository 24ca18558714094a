"""From texts to tokens, with the project's prompt, template and limit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten, suggest
from gpux_tui.inputs.text.clipping import clip
from gpux_tui.inputs.text.text_templates import closing_tokens, template_in
from gpux_tui.inputs.text.tokenizer_files import (
    hold_tokenizer,
    load_tokenizer,
    require_tokenizer,
    tokenizer_folder,
)
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.types import Port
from gpux_tui.project.project import HeldTokenizer, Project

Text = str | tuple[str, str]  # one text, or a pair
_CHUNK_CHARACTERS = 2**18  # that are tokenized at once
_AS_UTF8 = "Check that it is UTF-8."


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    whole_length: int  # before any cut
    was_clipped: bool = False  # so the whole length is greater still


def ids_input(ports: Sequence[Port]) -> Port:
    integers = [port for port in ports if port.may_hold_ids]
    named = [port for port in integers if port.name.lower() in ("input_ids", "ids", "tokens")]
    if not integers:
        raise InputError("The model takes no token ids, so it cannot take text.", "Give JSON.")
    return (named or integers)[0]


def token_limit(project: Project, port: Port, held: HeldTokenizer) -> tuple[int | None, str]:
    """The most tokens that a text may have, and what says so."""
    section = project.config.inputs.get(port.name)
    caps = {
        "the model's input": fixed_length(port),
        "preprocessing.max_length": project.config.preprocessing.max_length,
        f"inputs.{port.name}.max_length": section.max_length if section else None,
    }
    own = load_tokenizer(project, held).max_length
    return min(((cap, by) for by, cap in caps.items() if cap), default=(own, "the tokenizer"))


def fixed_length(port: Port) -> int | None:
    last = port.type.shape[-1] if port.type.shape else None
    return last if isinstance(last, int) else None


def with_prompt(project: Project, name: str) -> Project:
    """Return the project with one of its prompts as the default."""
    settings = project.config.preprocessing
    if name not in settings.prompts:
        remedy = "Add it to preprocessing.prompts, or write it into your texts."
        if settings.prompts:
            remedy = suggest(name, settings.prompts)
        raise InputError(f'{project.name} has no prompt "{shorten(name)}".', remedy)
    settings = settings.model_copy(update={"default_prompt": name})
    return replace(project, config=project.config.model_copy(update={"preprocessing": settings}))


def _sides(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def _as_text(sides: Sequence[str]) -> Text:
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


class _Encoder:
    """Adds a project's prompt and template to texts, tokenizes them and truncates them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._settings = project.config.preprocessing
        if self._settings.unsupported:
            raise InputError(*refusal(project, "preprocessing", self._settings.unsupported))
        port = ids_input(project.model.inputs)
        self._held = require_tokenizer(project)
        self._max_length = token_limit(project, port, self._held)[0]
        self._keeps_end = load_tokenizer(project, self._held).keeps_end
        self._prompt = self._settings.prompts.get(self._settings.default_prompt or "", "")

    def _run(self, texts: list[Text], cut_at: int | None = None, marks: bool = True) -> list[Any]:
        tokenizer = load_tokenizer(self._project, self._held, cut_at).tokenizer
        try:
            return list(tokenizer.encode_batch(texts, add_special_tokens=marks))
        except Exception as error:  # tokenizers raises this very class
            raise InputError(f"The tokenizer refuses the text: {error}.", _AS_UTF8) from error

    def _clip(self, text: str) -> str:
        return clip(text, self._max_length, self._keeps_end, lambda p: len(self._run([p])[0]))

    def _chunks(self, texts: Sequence[Text]) -> Iterator[list[tuple[list[str], bool]]]:
        """Yield each text's clipped sides, and whether any was clipped, a bounded few at once."""
        chunk = []
        characters = 0
        for text in texts:
            sides = [self._clip(side) for side in _sides(text)]
            size = sum(map(len, sides))
            chunk.append((sides, size < sum(map(len, _sides(text)))))
            characters += size
            if characters >= _CHUNK_CHARACTERS:
                yield chunk
                chunk = []
                characters = 0
        if chunk:
            yield chunk

    def _plain(self, items: Sequence[list[str]]) -> list[Tokens]:
        texts = [_as_text([self._prompt + first, *rest]) for first, *rest in items]
        most = self._max_length
        encodings = self._run(texts)
        lengths = list(map(len, encodings))
        over = [index for index, length in enumerate(lengths) if most and length > most]
        if over:
            for index, cut in zip(over, self._run([texts[n] for n in over], most), strict=True):
                encodings[index] = cut
        return [Tokens(e.ids, e.type_ids, n) for e, n in zip(encodings, lengths, strict=True)]

    def _templated(self, sides: list[str]) -> Tokens:
        template = template_in(tokenizer_folder(self._project))

        def encode(texts: list[str]) -> list[int]:
            text = template.render(texts, self._prompt, self._settings.default_prompt)
            return list(self._run([text], marks=False)[0].ids)

        ids = encode(sides)
        length = len(ids)
        most = self._max_length
        if most and length > most and self._keeps_end:
            ids = ids[-most:]
        elif most and length > most:
            closing = closing_tokens(lambda filler: encode([filler] * len(sides)))[-most:]
            ids = ids[: most - len(closing)] + closing
        return Tokens(ids, [0] * len(ids), length)

    def encode(self, texts: Sequence[Text]) -> list[Tokens]:
        found = []
        for chunk in self._chunks(texts):
            items = [sides for sides, _ in chunk]
            if self._settings.chat_template:
                tokens = list(map(self._templated, items))
            else:
                tokens = self._plain(items)
            for each, (_, was_clipped) in zip(tokens, chunk, strict=True):
                found.append(each._replace(was_clipped=True) if was_clipped else each)
        return found

    def prompt_length(self) -> int:
        if not self._prompt or self._settings.chat_template:
            return 0
        marked = self._run([self._prompt])[0].ids
        plain = self._run([self._prompt], marks=False)[0].ids
        has_end_mark = marked[-1:] != plain[-1:]
        return len(marked) - 1 if has_end_mark else len(marked)


def tokenize(project: Project, texts: Sequence[Text]) -> list[Tokens]:
    return _Encoder(project).encode(texts)


def prompt_length(project: Project) -> int:
    """Return the number of tokens that come before the user's text."""
    return _Encoder(project).prompt_length()


@dataclass
class Cuts:
    """Counts the texts that were too long."""

    texts: int = 0
    cut: int = 0
    longest: int = 0
    was_clipped: bool = False

    def add_all(self, texts: Iterable[Tokens | None]) -> None:
        for tokens in filter(None, texts):
            self.texts += 1
            if tokens.whole_length > len(tokens.ids):
                self.cut += 1
                self.longest = max(self.longest, tokens.whole_length)
                self.was_clipped |= tokens.was_clipped

    def report(self, project: Project, job: Job) -> None:
        if not self.cut:
            return
        most, set_by = token_limit(
            project, ids_input(project.model.inputs), hold_tokenizer(project)
        )
        which = "The text was"
        if self.texts > 1:
            which = f"{self.cut:,} of {self.texts:,} texts {'were' if self.cut > 1 else 'was'}"
        size = f"{self.longest:,}"
        if self.was_clipped:
            size = f"over {size}"
        if self.cut > 1:
            size = f"up to {size}"
        job.warn(f"{which} truncated from {size} tokens to {most:,}, the limit of {set_by}.")
