"""An item is what one answer is about: a text, a pair, a file, an image's bytes, or one row."""

import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.inputs.audio.feeds import encode_audio, takes_audio
from gpux_tui.inputs.casting import Feeds, as_array
from gpux_tui.inputs.kinds import holds_image
from gpux_tui.inputs.rows import RowItem
from gpux_tui.inputs.sources import (
    complete,
    followed,
    from_file,
    from_piped,
    from_values,
    naming,
    read_typed,
    texts_in,
)
from gpux_tui.inputs.text.feeds import (
    encode_texts,
    given_texts,
    reads_text,
    takes_strings,
    takes_text,
    token_rows,
)
from gpux_tui.inputs.text.tokenizing import Text, Tokens, tokenize
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

_MAX_DESCRIBED_VALUES = 16


@dataclass(frozen=True)
class Upload:
    """A file from a client of the server. It is only ever read as an image or as audio."""

    name: str
    content: bytes
    stored: IO[bytes] | None = None  # A long recording waits in this file, and has no `content`.


@dataclass(frozen=True, slots=True)
class EmbeddedFile:
    """An image or a recording inside a data file. Its bytes may wait on disk until needed."""

    name: str
    read: Callable[[], bytes]

    @classmethod
    def of(cls, name: str, content: bytes) -> "EmbeddedFile":
        return cls(name, lambda: content)


Item = Text | Path | bytes | Upload | EmbeddedFile | RowItem | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Example:
    """One row of one run of the model."""

    feeds: Feeds  # These have a batch axis of 1.
    context: Any = None  # The task keeps here what it needs later, such as the offsets of tokens.
    tokens: Tokens | None = None  # An example of text has these, and its feeds follow from them.


def row_shape(port: Port) -> tuple[int | str | None, ...] | None:
    """Return an input's shape without its batch axis. A vector of fixed size has no such axis."""
    shape = port.type.shape
    if shape is None:
        return None
    if len(shape) == 1 and isinstance(shape[0], int):
        return tuple(shape)
    return tuple(shape[1:])


def row_size(port: Port) -> int | None:
    """Return the number of values in one row, or None if that is not fixed."""
    shape = row_shape(port)
    if shape is None:
        return None
    sizes = [size for size in shape if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None


def _as_array(port: Port | None, value: Any) -> Any:
    """Give a value the axes of its input. If it cannot have them, the cast will report that."""
    if port is None or port.type.shape is None or port.type.container:
        return value
    try:
        tensor = np.asarray(value, object) if port.type.dtype == "string" else as_array(value)
    except ValueError:
        return value
    rank = len(port.type.shape)
    if tensor.ndim < rank and tensor.size == row_size(port):
        batch_of_one = (1, *(row_shape(port) or ()))
        return tensor.reshape(batch_of_one[-rank:])
    return tensor[None] if tensor.ndim == rank - 1 else tensor


def _as_arrays(project: Project, given: Mapping[str, Any]) -> dict[str, Any]:
    ports = {port.name: port for port in project.model.inputs}
    return {name: _as_array(ports.get(name), value) for name, value in given.items()}


def _row_count(value: Any) -> int:
    return len(value) if isinstance(value, np.ndarray) and value.ndim else 1


def rows_of(project: Project, given: Mapping[str, Any]) -> list[Item]:
    """Return one item for each row of some tensors, or one for all if they have no common rows."""
    arrays = _as_arrays(project, given)
    counts = set(map(_row_count, arrays.values()))
    has_batch_axis = all(row_shape(port) != port.type.shape for port in project.model.inputs)
    if len(counts) != 1 or counts == {1} or not has_batch_axis:
        return [arrays]
    [count] = counts
    return [{name: array[row : row + 1] for name, array in arrays.items()} for row in range(count)]


def _is_pair(project: Project, given: Any) -> bool:
    is_two = isinstance(given, list | tuple) and len(given) == 2
    return is_two and all(isinstance(text, str) for text in given) and reads_text(project)


def items_in(project: Project, given: Any) -> list[Item]:
    """Return the items in a value from JSON or from Python. Tensors give one for each row."""
    ports = project.model.inputs
    if isinstance(given, Mapping) and "text" in given and reads_text(project):
        given = {key: given[key] for key in ("text", "text_pair") if key in given}
    if texts := given_texts(project, given):
        return list(texts)
    if isinstance(given, Mapping):
        for kind in ("image", "audio"):
            if list(given) == [kind] and isinstance(given[kind], str | Path):
                return [project.find_file(str(given[kind]))]
        return rows_of(project, given)
    if isinstance(given, str):
        return [given if ports[0].may_hold_ids or reads_text(project) else Path(given)]
    if isinstance(given, Path | bytes):
        return [given]
    if isinstance(given, io.BufferedIOBase):
        return [given.read()]
    if hasattr(given, "save") and hasattr(given, "getpixel"):  # This is an image of Pillow.
        from PIL import ImageOps

        buffer = io.BytesIO()
        # The copy has no EXIF, so it must be upright already.
        ImageOps.exif_transpose(given).convert("RGBA").save(buffer, "PNG", compress_level=0)
        return [buffer.getvalue()]
    if _is_pair(project, given):
        return [(given[0], given[1])]
    if len(ports) != 1 or given is None:
        cause = f"{shorten(repr(given))} is not a valid input for this model."
        raise InputError(cause, "Give a text, a pair of texts, a path, or values by input name.")
    return rows_of(project, {ports[0].name: given})


def is_one_item(project: Project, given: Any) -> bool:
    """Return whether a value from Python is one item, and not a collection of them."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        return True
    if isinstance(given, io.BufferedIOBase):
        return not reads_text(project)  # Each line of a file of texts is an item.
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OU":
        # An input of unknown shape is taken to be a table of rows.
        batch_rank = len(project.model.inputs[0].type.shape or ()) or 2
        return given.ndim < batch_rank
    if isinstance(given, tuple) and _is_pair(project, given):
        return True
    is_numbers = isinstance(given, list | tuple) and all(isinstance(v, Real) for v in given)
    return is_numbers and bool(given)


def typed_items(project: Project, typed: str, job: Job) -> list[Item]:
    """Return the items in what a user typed: a text, JSON, or the name of a file."""
    given = read_typed(project, typed, job, words_are_text=True)
    if isinstance(given, Path):
        given = followed(project, given)
    if isinstance(given, Path) and given.suffix.lower() in (".json", ".npy", ".npz"):
        if texts := texts_in(project, given):
            return list(texts)
        given = from_file(project, given, job)
    if isinstance(given, list) and given and all(isinstance(text, str) for text in given):
        return list(given) if takes_text(project) else [project.find_file(name) for name in given]
    return [given] if isinstance(given, str) else items_in(project, given)


def _describe_values(tensor: Any) -> str:
    values = np.ravel(tensor)[:_MAX_DESCRIBED_VALUES].tolist()
    return " ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in values)


def describe_item(item: Item | None) -> str:
    if isinstance(item, tuple):
        return " ⇄ ".join(item)
    if isinstance(item, Mapping):
        return " ".join(map(_describe_values, item.values())).strip()
    if isinstance(item, Path | EmbeddedFile):
        return item.name
    if isinstance(item, RowItem):
        return item.describe()
    return item if isinstance(item, str) else ""


def files_of(item: Item | None) -> list[Path]:
    """Return the files that are read each time that an item is preprocessed."""
    if isinstance(item, RowItem):
        return item.files()
    return [item] if isinstance(item, Path) else []


def text_size(item: Item) -> int:
    """Return the number of characters in an item, or 0 if it is no text."""
    if isinstance(item, tuple):
        return sum(map(len, item))
    return len(item) if isinstance(item, str) else 0


def _feeds_of(project: Project, item: Item, job: Job) -> Feeds:
    if isinstance(item, str | tuple):
        return encode_texts(project, [item])
    if isinstance(item, Path):
        return from_file(project, item, job)
    if isinstance(item, bytes):
        return from_piped(project, item, job)
    assert isinstance(item, Mapping), "only the user's own task takes whole rows"
    return from_values(project, _as_arrays(project, item), job)


def _example_of(project: Project, item: Item, job: Job) -> Example:
    """The example of an image has its `ImageFit` as the context."""
    if isinstance(item, EmbeddedFile):
        item = Upload(item.name, item.read())
    if isinstance(item, Path | bytes):
        item = followed(project, item)
    fit = None
    if isinstance(item, Upload) and takes_audio(project):
        feeds = encode_audio(project, item.content, job)
    elif isinstance(item, Upload):
        from gpux_tui.inputs.images import encode_upload

        feeds, fit = encode_upload(project, item.content, item.name, job)
    elif isinstance(item, Path | bytes) and holds_image(project, item):
        from gpux_tui.inputs.images import encode_image

        with naming(item) if isinstance(item, Path) else nullcontext():
            feeds, fit = encode_image(project, item, job)
    else:
        return Example(complete(project, _feeds_of(project, item, job), job))
    return Example(complete(project, feeds, job), context=fit)


def with_text_read(project: Project, item: Item) -> Item:
    """Return the text that a file or some bytes hold in their place, so that a task sees it."""
    if isinstance(item, Path | bytes):
        texts = texts_in(project, item)
        if texts and len(texts) == 1:
            return texts[0]
    return item


def encode_tokens(project: Project, texts: Sequence[Tokens], job: Job) -> list[Example]:
    rows = token_rows(project, texts, job)
    return [
        Example(complete(project, feeds, job), tokens=tokens)
        for feeds, tokens in zip(rows, texts, strict=True)
    ]


def encode_items(project: Project, items: Sequence[Item], job: Job) -> list[Example]:
    """Return one example for each item, once `with_text_read` has read any text in it.

    Texts are tokenized together, which is quicker.
    """
    texts = {index: item for index, item in enumerate(items) if isinstance(item, str | tuple)}
    examples: dict[int, Example] = {}
    if texts and not takes_strings(project):
        tokens = tokenize(project, list(texts.values()))
        examples.update(zip(texts, encode_tokens(project, tokens, job), strict=True))
    for index, item in enumerate(items):
        if index not in examples:
            examples[index] = _example_of(project, item, job)
    return [examples[index] for index in range(len(items))]
