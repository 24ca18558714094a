"""From text to token ids."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import Stamp, stamp
from gpux_tui.base.hub import hub_errors
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.config.checkpoint import TOKENIZER
from gpux_tui.data.casting import Feeds, cast_inputs, fill_in, first_step_inputs
from gpux_tui.model.roles import mask_hides
from gpux_tui.model.types import Port
from gpux_tui.project.project import HeldTokenizer, Project

Text = str | tuple[str, str]  # one text, or a pair
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")
_AS_UTF8 = "Check that it is UTF-8."


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    whole_length: int  # before any cut


def _configured(tokenizer: Any, most: int | None) -> tuple[Any, int | None]:
    """All that differs between tokenizers 0.x, which transformers needs, and 1.x."""
    import tokenizers

    own = tokenizer.truncation
    if hasattr(tokenizer, "compile"):
        side = own.direction if own else "right"
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(most, direction=side) if most else None
        return tokenizer.compile(), own and own.max_length
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if most:
        tokenizer.enable_truncation(most, direction=own["direction"] if own else "right")
    return tokenizer, own and own["max_length"]


def _unloadable(source: Path | str | None, error: Exception) -> InputError:
    if isinstance(error, GpuxError):
        return InputError(f"Cannot load the tokenizer. {error.cause}", error.remedy)
    words = getattr(error, "strerror", None) or str(error)
    reason = shorten(words.strip().partition("\n")[0], 160).rstrip(".")
    remedy = f"Set preprocessing.tokenizer to a {TOKENIZER} or a Hugging Face model."
    return InputError(f'Cannot load the tokenizer "{source}": {reason}.', remedy)


@lru_cache(maxsize=8)
def _read(source: Path | str, _version: Stamp | None) -> str:
    try:
        if isinstance(source, Path):
            return source.read_text("utf-8-sig")
        from huggingface_hub import hf_hub_download

        with hub_errors(source, None, TOKENIZER):
            return Path(hf_hub_download(source, TOKENIZER)).read_text("utf-8-sig")
    except (GpuxError, OSError, ValueError) as error:
        raise _unloadable(source, error) from error


@lru_cache(maxsize=8)
def _load(held: HeldTokenizer, most: int | None) -> tuple[Any, int | None]:
    """A tokenizer that never pads and cuts only at `most`, and the limit that its file sets."""
    from tokenizers import Tokenizer

    try:
        return _configured(Tokenizer.from_str(held.content), most)
    except Exception as error:  # tokenizers raises this very class
        raise _unloadable(held.source, error) from error


def tokenizer_places(project: Project) -> list[Path]:
    """Where its tokenizer is looked for, whether or not there is one."""
    if named := project.config.preprocessing.tokenizer:
        path = project.path(named)
        return [path / TOKENIZER if os.path.isdir(path) else path]  # noqa: PTH112
    return [folder / TOKENIZER for folder in project.model.path.parents[:2]]


def tokenizer_source(project: Project) -> Path | str | None:
    """The config's tokenizer, else one that lies beside the model."""
    if project.tokenizer:
        return project.tokenizer.source
    places = tokenizer_places(project)
    if named := project.config.preprocessing.tokenizer:
        is_path = named.startswith((".", "/", "~")) or named.endswith(".json")
        return places[0] if is_path or os.path.exists(project.path(named)) else named  # noqa: PTH110
    return next(filter(os.path.isfile, places), None)


def hold_tokenizer(project: Project) -> HeldTokenizer:
    """The one that the project holds, else the one that it has on disk or on the hub."""
    if project.tokenizer:
        return project.tokenizer
    if (source := tokenizer_source(project)) is None:
        return HeldTokenizer(None)
    version = stamp(source) if isinstance(source, Path) else None
    try:
        held = HeldTokenizer(source, _read(source, version))
        _load(held, None)
    except InputError as error:
        return HeldTokenizer(source, error=error)
    return held


def _ids_port(ports: Sequence[Port]) -> Port:
    integers = [port for port in ports if port.may_hold_ids]
    named = [port for port in integers if port.name.lower() in ("input_ids", "ids", "tokens")]
    if not integers:
        raise InputError("The model takes no token ids, so it cannot take text.", "Give JSON.")
    return (named or integers)[0]


def reads_text(project: Project) -> bool:
    """Whether it is set up for text, where `takes_text` says only that its types would do."""
    has_tokenizer = takes_tokens(project) and tokenizer_source(project) is not None
    return takes_strings(project) or has_tokenizer


def takes_strings(project: Project) -> bool:
    return [port.type.dtype for port in project.model.inputs] == ["string"]


def takes_tokens(project: Project) -> bool:
    return any(port.may_hold_ids for port in project.model.inputs)


def takes_text(project: Project) -> bool:
    return takes_strings(project) or takes_tokens(project)


def _as_strings(port: Port, texts: Sequence[Text]) -> np.ndarray:
    """For a model that takes text itself: one row for each."""
    rank = 1 if port.type.shape is None else len(port.type.shape)
    shape = () if rank == 0 and len(texts) == 1 else (len(texts), *[1] * (rank - 1))
    return np.array(texts, dtype=object).reshape(shape)


def _limit(project: Project, port: Port, held: HeldTokenizer) -> tuple[int | None, str]:
    """The most tokens that a text may have, and what says so."""
    section = project.config.inputs.get(port.name)
    caps = {
        "the model's input": _fixed_length(port),
        "preprocessing.max_length": project.config.preprocessing.max_length,
        f"inputs.{port.name}.max_length": section.max_length if section else None,
    }
    own = _load(held, None)[1]
    return min(((cap, by) for by, cap in caps.items() if cap), default=(own, "the tokenizer"))


def _fixed_length(port: Port) -> int | None:
    last = port.type.shape[-1] if port.type.shape else None
    return last if isinstance(last, int) else None


def _required(project: Project) -> HeldTokenizer:
    held = hold_tokenizer(project)
    if held.source is None:
        remedy = "Set preprocessing.tokenizer" + ("." if project.generates else ", or give JSON.")
        raise InputError("Text needs a tokenizer.", remedy)
    if held.error:
        raise InputError(held.error.cause, held.error.remedy) from held.error
    return held


def open_tokenizer(project: Project) -> Any:
    """One that neither pads nor cuts."""
    return _load(_required(project), None)[0]


def tokenize(project: Project, texts: Sequence[Text]) -> list[Tokens]:
    port, held = _ids_port(project.model.inputs), _required(project)
    most = _limit(project, port, held)[0]

    def encode(some: list[Text], cut_at: int | None) -> list[Any]:
        try:
            return list(_load(held, cut_at)[0].encode_batch(some))
        except Exception as error:  # tokenizers raises this very class
            raise InputError(f"The tokenizer refuses the text: {error}.", _AS_UTF8) from error

    tokens = [Tokens(each.ids, each.type_ids, len(each)) for each in encode(list(texts), None)]
    if over := [place for place, each in enumerate(tokens) if most and len(each.ids) > most]:
        for place, cut in zip(over, encode([texts[place] for place in over], most), strict=True):
            tokens[place] = Tokens(cut.ids, cut.type_ids, tokens[place].whole_length)
    return tokens


@dataclass
class Cuts:
    """Counts the texts that were too long."""

    texts: int = 0
    cut: int = 0
    longest: int = 0

    def add(self, tokens: Tokens) -> None:
        self.texts += 1
        if tokens.whole_length > len(tokens.ids):
            self.cut, self.longest = self.cut + 1, max(self.longest, tokens.whole_length)

    def report(self, project: Project, job: Job) -> None:
        if self.cut:
            most, set_by = _limit(project, _ids_port(project.model.inputs), hold_tokenizer(project))
            which = "The text was"
            if self.texts > 1:
                which = f"{self.cut:,} of {self.texts:,} texts {'were' if self.cut > 1 else 'was'}"
            size = f"{'' if self.cut == 1 else 'up to '}{self.longest:,}"
            job.warn(f"{which} truncated from {size} tokens to {most:,}, the limit of {set_by}.")


def _pad_id(held: HeldTokenizer) -> int:
    found = map(_load(held, None)[0].token_to_id, _PAD_TOKENS)
    return next((pad for pad in found if pad is not None), 0)


def padding_values(project: Project) -> dict[str, int]:
    """What each input is padded with. Empty unless each has a value for every token of a text."""
    model, shapes = project.model, [port.type.shape or () for port in project.model.inputs]
    if (
        not (takes_tokens(project) and reads_text(project))
        or (held := hold_tokenizer(project)).error
    ):
        return {}
    if any(len(shape) != 2 or isinstance(shape[1], int) for shape in shapes):
        return {}
    fills = {p.name: int("mask" in p.name.lower() and mask_hides(model, p)) for p in model.inputs}
    return fills | {_ids_port(model.inputs).name: _pad_id(held)}


def token_mask(project: Project, feeds: Feeds, shape: tuple[int, ...]) -> np.ndarray:
    """Where the tokens are that are not padding: by the model's mask, else by their ids."""
    model = project.model
    ports = [port for port in model.inputs if np.shape(feeds.get(port.name, ())) == shape]
    for port in ports:
        if "mask" in port.name.lower():
            return np.asarray(feeds[port.name].astype(bool) != mask_hides(model, port))
    held = hold_tokenizer(project) if any(port.may_hold_ids for port in ports) else None
    if held is None or held.source is None or held.error:
        return np.ones(shape, bool)
    is_token = feeds[_ids_port(ports).name] != _pad_id(held)
    return np.logical_or.accumulate(is_token[:, ::-1], axis=1)[:, ::-1]


def _padded(project: Project, port: Port, tokens: Sequence[Tokens]) -> np.ndarray:
    """The ids, masks and token types, each with a row for every text."""
    held, pads = hold_tokenizer(project), project.config.preprocessing.padding
    asked = _fixed_length(port) or (_limit(project, port, held)[0] if pads else None)
    rows = np.zeros((3, len(tokens), asked or max(len(each.ids) for each in tokens)), np.int64)
    rows[0] = _pad_id(held)
    for row, (ids, types, _) in enumerate(tokens):
        rows[0, row, : len(ids)], rows[1, row, : len(ids)], rows[2, row, : len(ids)] = ids, 1, types
    return rows


def token_feeds(project: Project, tokens: Sequence[Tokens], job: Job | None = None) -> Feeds:
    """One batch, padded on the right. `job` is warned when an input is made up."""
    ports = project.model.inputs
    ids_port = _ids_port(ports)
    ids, masks, types = _padded(project, ids_port, tokens)
    given: Feeds = {}
    for port in ports:
        name = port.name.lower()
        if port is ids_port:
            given[port.name] = ids
        elif "mask" in name:
            given[port.name] = np.logical_not(masks) if mask_hides(project.model, port) else masks
        elif "type" in name or "segment" in name:
            given[port.name] = types
    feeds = cast_inputs(ports, given, partial=True)
    derived = [port for port in ports if port.name not in feeds and "position" in port.name]
    feeds |= fill_in(ports, feeds, [*derived, *first_step_inputs(ports, feeds)])
    never_empty = [port for port in ports if port.name not in feeds and "past" in port.name]
    return feeds | fill_in(ports, feeds, never_empty, job)


def encode_texts(project: Project, texts: Sequence[Text], job: Job | None = None) -> Feeds:
    """`job` is warned when a text is cut, or an input is made up."""
    ports = project.model.inputs
    if takes_strings(project):
        if not all(isinstance(text, str) for text in texts):
            raise InputError("The model takes one text, not a pair.", "Leave out text_pair.")
        return cast_inputs(ports, _as_strings(ports[0], texts))
    tokens, cuts = tokenize(project, texts), Cuts()
    for each in tokens:
        cuts.add(each)
    cuts.report(project, job or Job())
    return token_feeds(project, tokens, job)


def given_texts(project: Project, given: object) -> list[Text] | None:
    """The texts of `{"text": …, "text_pair": …}`, or None for other values.

    One text with several pairs is paired with each, as a query is with documents.
    """
    if not isinstance(given, Mapping) or set(given) not in ({"text"}, {"text", "text_pair"}):
        return None
    if any(port.name == "text" for port in project.model.inputs):
        return None
    sides = []
    for key in sorted(given):
        side = [given[key]] if isinstance(given[key], str) else given[key]
        if not (isinstance(side, list) and side and all(isinstance(t, str) for t in side)):
            raise InputError(f'"{key}" must be a string or a list of strings.')
        sides.append(side)
    if len(sides) == 1:
        return list(sides[0])
    texts, pairs = sides
    if len(texts) not in (1, len(pairs)):
        cause = f'"text" has {len(texts)} items, and "text_pair" has {len(pairs)}.'
        raise InputError(cause, 'Give a single "text", or one for each item of "text_pair".')
    return list(zip(itertools.cycle(texts), pairs))
