"""From texts to the tensors that a model takes."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.casting import Feeds, cast_inputs, fill_in, first_step_inputs
from gpux_tui.inputs.text.tokenizer_files import (
    hold_tokenizer,
    padding_id,
    tokenizer_source,
)
from gpux_tui.inputs.text.tokenizing import (
    Cuts,
    Text,
    Tokens,
    fixed_length,
    ids_input,
    token_limit,
    tokenize,
)
from gpux_tui.model.signature.roles import mask_hides
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project


def reads_text(project: Project) -> bool:
    """Return whether the model takes strings, or takes tokens and has a tokenizer."""
    has_tokenizer = takes_tokens(project) and tokenizer_source(project) is not None
    return takes_strings(project) or has_tokenizer


def takes_strings(project: Project) -> bool:
    return [port.type.dtype for port in project.model.inputs] == ["string"]


def takes_tokens(project: Project) -> bool:
    return any(port.may_hold_ids for port in project.model.inputs)


def takes_text(project: Project) -> bool:
    """Return whether the types of the inputs suit text. A tokenizer may still be missing."""
    return takes_strings(project) or takes_tokens(project)


def _as_strings(port: Port, texts: Sequence[Text]) -> np.ndarray:
    """Return a tensor with one row for each text, for a model that takes strings."""
    rank = 1 if port.type.shape is None else len(port.type.shape)
    strings = np.array(texts, dtype=object)
    if rank == 0 and len(texts) == 1:
        return strings.reshape(())
    other_axes = [1] * (rank - 1)
    return strings.reshape(len(texts), *other_axes)


def padding_values(project: Project) -> dict[str, int]:
    """Return the value that each input is padded with, or nothing if texts cannot be padded."""
    if not (takes_tokens(project) and reads_text(project)):
        return {}
    held = hold_tokenizer(project)
    # Requests are only ever padded on the right.
    if held.error or project.config.preprocessing.padding_side == "left":
        return {}
    model = project.model
    values = {}
    for port in model.inputs:
        shape = port.type.shape or ()
        has_value_per_token = len(shape) == 2 and not isinstance(shape[1], int)
        if not has_value_per_token:
            return {}
        is_inverted_mask = "mask" in port.name.lower() and mask_hides(model, port)
        values[port.name] = 1 if is_inverted_mask else 0
    values[ids_input(model.inputs).name] = padding_id(project, held)
    return values


def token_mask(project: Project, feeds: Feeds, shape: tuple[int, ...]) -> np.ndarray:
    """Return which tokens are not padding, by the model's mask or else by their ids."""
    model = project.model
    ports = [port for port in model.inputs if np.shape(feeds.get(port.name, ())) == shape]
    for port in ports:
        if "mask" in port.name.lower():
            return np.asarray(feeds[port.name].astype(bool) != mask_hides(model, port))
    held = hold_tokenizer(project) if any(port.may_hold_ids for port in ports) else None
    if held is None or held.source is None or held.error:
        return np.ones(shape, bool)
    is_token = feeds[ids_input(ports).name] != padding_id(project, held)
    if project.config.preprocessing.padding_side == "left":
        return np.logical_or.accumulate(is_token, axis=1)
    return np.logical_or.accumulate(is_token[:, ::-1], axis=1)[:, ::-1]


def _padded(project: Project, port: Port, tokens: Sequence[Tokens]) -> np.ndarray:
    """Return the ids, the masks and the token types, each with a row for every text."""
    held = hold_tokenizer(project)
    settings = project.config.preprocessing
    asked = token_limit(project, port, held)[0] if settings.padding else None
    length = fixed_length(port) or asked or max(len(each.ids) for each in tokens)
    rows = np.zeros((3, len(tokens), length), np.int64)
    ids, masks, types = rows
    ids[:] = padding_id(project, held)
    for row, each in enumerate(tokens):
        start = length - len(each.ids) if settings.padding_side == "left" else 0
        filled = slice(start, start + len(each.ids))
        ids[row, filled] = each.ids
        masks[row, filled] = 1
        if settings.token_types:
            types[row, filled] = each.types
    return rows


def token_feeds(project: Project, tokens: Sequence[Tokens], job: Job | None = None) -> Feeds:
    """Return one padded batch. `job` is warned when an input is made up."""
    ports = project.model.inputs
    ids_port = ids_input(ports)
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


def token_rows(project: Project, texts: Sequence[Tokens], job: Job) -> list[Feeds]:
    """Return the inputs that each text has when it runs alone."""
    by_length: dict[int, list[int]] = {}
    for index, tokens in enumerate(texts):
        by_length.setdefault(len(tokens.ids), []).append(index)
    rows: dict[int, Feeds] = {}
    # Texts of one length need no padding, so their tensors are made at once and then cut up.
    for indices in by_length.values():
        feeds = token_feeds(project, [texts[index] for index in indices], job)
        has_rows = all(np.shape(value)[:1] == (len(indices),) for value in feeds.values())
        for row, index in enumerate(indices):
            if has_rows:
                rows[index] = {name: value[row : row + 1] for name, value in feeds.items()}
            else:
                rows[index] = token_feeds(project, [texts[index]], job)
    return [rows[index] for index in range(len(texts))]


def encode_texts(project: Project, texts: Sequence[Text], job: Job | None = None) -> Feeds:
    """`job` is warned when a text is cut, or an input is made up."""
    ports = project.model.inputs
    if takes_strings(project):
        if not all(isinstance(text, str) for text in texts):
            raise InputError("The model takes one text, not a pair.", "Leave out text_pair.")
        return cast_inputs(ports, _as_strings(ports[0], texts))
    if len(texts) > limits.LIST_ITEMS:
        cause = f"One run may have {limits.LIST_ITEMS:,} texts, and this has {len(texts):,}."
        raise InputError(cause, "Give them in several runs, or use predict.")
    tokens = tokenize(project, texts)
    cuts = Cuts()
    cuts.add_all(tokens)
    cuts.report(project, job or Job())
    return token_feeds(project, tokens, job)


def given_texts(project: Project, given: object) -> list[Text] | None:
    """Return the texts of `{"text": …, "text_pair": …}`, or None for other values.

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
