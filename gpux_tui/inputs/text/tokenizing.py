"""From texts to tokens, with the project's prompt, template and limit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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
from gpux_tui.model.signature.images import image_input
from gpux_tui.model.types import Port
from gpux_tui.project.project import HeldTokenizer, Project

Text = str | tuple[str, str]  # This is one text, or a pair.
_CHUNK_CHARACTERS = 2**18  # About this many are tokenized at once.


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    whole_length: int  # This is the number of tokens before any cut.
    was_clipped: bool = False  # If it was, the true length is greater still.


def ids_input(ports: Sequence[Port]) -> Port:
    integers = [port for port in ports if port.may_hold_ids]
    named = [port for port in integers if port.name.lower() in ("input_ids", "ids", "tokens")]
    if not integers:
        image = image_input(ports)
        remedy = "Give an image, or JSON." if image and image.has_batch_axis else "Give JSON."
        raise InputError("The model takes no token ids, so it cannot take text.", remedy)
    return (named or integers)[0]


def token_limit(project: Project, port: Port, held: HeldTokenizer) -> tuple[int | None, str]:
    """Return the maximum number of tokens in a text, and what sets it."""
    section = project.config.inputs.get(port.name)
    caps = {
        "the model's input": fixed_length(port),
        "preprocessing.max_length": project.config.preprocessing.max_length,
        f"inputs.{port.name}.max_length": section.max_length if section else None,
    }
    set_caps = [(cap, set_by) for set_by, cap in caps.items() if cap]
    if set_caps:
        return min(set_caps)
    return load_tokenizer(project, held).max_length, "the tokenizer"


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


@contextmanager
def _explaining_refusal() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library raises this very class.
        cause = f"The tokenizer refuses the text: {error}."
        raise InputError(cause, "Check that it is UTF-8.") from error


class Encoder:
    """It adds a project's prompt and template to texts, tokenizes them and truncates them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._settings = project.config.preprocessing
        if self._settings.unsupported:
            raise InputError(*refusal(project, "preprocessing", self._settings.unsupported))
        port = ids_input(project.model.inputs)
        self._held = require_tokenizer(project)
        self.max_length = token_limit(project, port, self._held)[0]
        self._keeps_end = load_tokenizer(project, self._held).keeps_end
        self.prompt = self._settings.prompts.get(self._settings.default_prompt or "", "")

    def tokenizer(self, cut_at: int | None = None) -> Any:
        return load_tokenizer(self._project, self._held, cut_at).tokenizer

    def with_offsets(self, text: str) -> Any:
        """Return the library's encoding of the prompt and the whole text."""
        tokenizer = self.tokenizer()
        with _explaining_refusal():
            # Unlike `encode`, this lets other threads run.
            return tokenizer.encode_batch([self.prompt + text])[0]

    def _run(self, texts: list[Text], cut_at: int | None = None, special: bool = True) -> list[Any]:
        tokenizer = self.tokenizer(cut_at)
        with _explaining_refusal():
            return list(tokenizer.encode_batch_fast(texts, add_special_tokens=special))

    def _count_tokens(self, text: str) -> int:
        return len(self._run([text])[0])

    def _clip(self, text: str) -> str:
        return clip(text, self.max_length, self._keeps_end, self._count_tokens)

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
        texts = [_as_text([self.prompt + first, *rest]) for first, *rest in items]
        max_length = self.max_length
        encodings = self._run(texts)
        whole_lengths = [len(encoding) for encoding in encodings]
        if max_length and max(whole_lengths) > max_length:
            too_long = [index for index, length in enumerate(whole_lengths) if length > max_length]
            truncated = self._run([texts[index] for index in too_long], max_length)
            for index, encoding in zip(too_long, truncated, strict=True):
                encodings[index] = encoding
        return [
            Tokens(encoding.ids, encoding.type_ids, length)
            for encoding, length in zip(encodings, whole_lengths, strict=True)
        ]

    def _templated(self, sides: list[str]) -> Tokens:
        template = template_in(tokenizer_folder(self._project))

        def encode(texts: list[str]) -> list[int]:
            text = template.render(texts, self.prompt, self._settings.default_prompt)
            return list(self._run([text], special=False)[0].ids)

        ids = encode(sides)
        length = len(ids)
        max_length = self.max_length or length
        if length > max_length and self._keeps_end:
            ids = ids[-max_length:]
        elif length > max_length:
            closing = closing_tokens(lambda filler: encode([filler] * len(sides)))[-max_length:]
            ids = ids[: max_length - len(closing)] + closing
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
        if not self.prompt or self._settings.chat_template:
            return 0
        marked = self._run([self.prompt])[0].ids
        plain = self._run([self.prompt], special=False)[0].ids
        has_end_mark = marked[-1:] != plain[-1:]
        return len(marked) - 1 if has_end_mark else len(marked)


def tokenize(project: Project, texts: Sequence[Text]) -> list[Tokens]:
    return Encoder(project).encode(texts)


def prompt_length(project: Project) -> int:
    """Return the number of tokens that come before the user's text."""
    return Encoder(project).prompt_length()


@dataclass
class Cuts:
    """It counts the texts that were too long."""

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
        port = ids_input(project.model.inputs)
        max_length, set_by = token_limit(project, port, hold_tokenizer(project))
        which = "The text was"
        if self.texts > 1:
            verb = "were" if self.cut > 1 else "was"
            which = f"{self.cut:,} of {self.texts:,} texts {verb}"
        size = f"{self.longest:,}"
        if self.was_clipped:
            size = f"over {size}"
        if self.cut > 1:
            size = f"up to {size}"
        job.warn(f"{which} truncated from {size} tokens to {max_length:,}, the limit of {set_by}.")
