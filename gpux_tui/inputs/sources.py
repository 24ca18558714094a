"""Inputs from whatever the user gives: JSON, text, or a file."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import read_bounded, require_file
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_size
from gpux_tui.inputs.casting import (
    Feeds,
    cast_inputs,
    parse_json,
)
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES, INPUT_SUFFIXES, named_file
from gpux_tui.inputs.text.feeds import encode_texts, given_texts, reads_text, takes_text
from gpux_tui.project.project import Project

_SCALAR = re.compile(r"true|false|null|NaN|-?Infinity|[\d.eE+-]+")
_OPENS_SENTENCE = re.compile(r"@\w+\W?\s|\[(?!true|false|null|NaN|Inf)[^\W\d]")  # @name or [tag]
_ARRAY_STARTS = (b"\x93NUMPY", b"PK\x03\x04")
_PIPE_CHUNK = 2**20
_LONGEST_PATH = 4096


def _refuse_large(size: int) -> None:
    if size > limits.GENERATED_BYTES:
        raise ValueError(f"its arrays are over the limit of {format_size(limits.GENERATED_BYTES)}")


def read_arrays(source: Path | bytes) -> Any:
    """The array of a .npy file, or those of a .npz by name."""
    name = source.name if isinstance(source, Path) else "stdin"
    try:
        if isinstance(source, Path):
            loaded = np.load(source, allow_pickle=False, mmap_mode="r")
        else:
            loaded = np.load(io.BytesIO(source), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            _refuse_large(loaded.nbytes)
            return np.array(loaded)
        with loaded:
            _refuse_large(sum(entry.file_size for entry in loaded.zip.infolist()))
            return dict(loaded)
    except Exception as error:  # a damaged file fails in zipfile, zlib, ast or NumPy
        remedy = "Save plain arrays with numpy.save or numpy.savez."
        raise InputError(f"Cannot read {name}: {str(error).rstrip('.')}.", remedy) from error


def _decode(content: bytes, name: str, may_be_empty: bool) -> str:
    """Drop the final line end, which an editor or a shell adds. Other spaces are the text's own."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from None
    if not may_be_empty and (not text or text.isspace()):
        raise InputError(f"{name} is empty.", "Check the step that wrote it.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")


def read_text_file(path: Path) -> str:
    return _decode(read_bounded(path, limits.JSON_BYTES), "It", may_be_empty=True)


def _read_rest(pipe: IO[bytes], start: bytes, limit: int, name: str, remedy: str) -> bytes:
    content = io.BytesIO()
    chunk = start
    while chunk:
        if content.tell() + len(chunk) > limit:
            raise InputError(f"More than {format_size(limit)} was sent to {name}.", remedy)
        content.write(chunk)
        chunk = pipe.read(_PIPE_CHUNK) if len(chunk) == _PIPE_CHUNK else b""
    return content.getvalue()


def read_piped_input(pipe: IO[bytes], name: str = "stdin") -> bytes:
    """Read one input of any kind, within the limit that a file of its kind has."""
    start = pipe.read(_PIPE_CHUNK)
    if start.startswith(_ARRAY_STARTS):
        return _read_rest(pipe, start, limits.GENERATED_BYTES, name, "Send smaller arrays.")
    remedy = "Send less, or send a large tensor in the .npy format."
    return _read_rest(pipe, start, limits.JSON_BYTES, name, remedy)


def read_piped_text(pipe: IO[bytes]) -> str:
    content = _read_rest(pipe, pipe.read(_PIPE_CHUNK), limits.ROW_BYTES, "stdin", "Send less.")
    return _decode(content, "The input on stdin", may_be_empty=False)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """An input that is refused in the block is reported with the file that it came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error.cause}", error.remedy) from error


def from_values(project: Project, given: Any, job: Job | None = None) -> Feeds:
    """Values by input name, or `{"text": …, "text_pair": …}` for a model that takes tokens."""
    ports, defaults = project.model.inputs, project.model.optional_inputs
    if texts := given_texts(project, given):
        return encode_texts(project, texts, job)
    return cast_inputs(ports, given, project.config.inputs, partial=True, defaults=defaults)


def _from_stored(project: Project, given: Any, job: Job | None) -> Feeds:
    is_unnamed = isinstance(given, dict) and list(given) == ["arr_0"]  # as numpy.savez names it
    return from_values(project, given["arr_0"] if is_unnamed else given, job)


def _from_text(project: Project, text: str, job: Job | None) -> Feeds:
    if job and not text:
        job.warn("The text is empty.")
    return encode_texts(project, [text], job)


def _is_image(source: Path | bytes) -> bool:
    from gpux_tui.inputs.images import is_image

    return is_image(source)


def _from_image(project: Project, source: Path | bytes, job: Job | None) -> Feeds:
    from gpux_tui.inputs.images import encode_image

    return encode_image(project, source, job or Job())


def _is_json(project: Project, text: str) -> bool:
    types = [(port.type.shape, port.type.dtype != "string") for port in project.model.inputs]
    return text.startswith(("{", "[")) or (types == [((), True)] and bool(_SCALAR.fullmatch(text)))


def _suffix_by_content(project: Project, source: Path | bytes, start: bytes) -> str | None:
    """The kind of a file whose name does not say it."""
    if start.startswith(_ARRAY_STARTS):
        return ".npy"
    if _is_json(project, start.decode("utf-8-sig", errors="replace").strip()):
        return ".json"
    return ".png" if _is_image(source) else None


def from_file(project: Project, path: Path, job: Job | None = None) -> Feeds:
    if path.is_dir():
        example = next(_inputs_in(path), path / "FILE")
        raise InputError(
            f"{path} is a folder, but a single input is needed here.",
            f"Name a file in it, such as {example}. To use a folder, pass it with --data or gpux "
            "tune --inputs.",
        )
    if path.is_fifo():  # such as /dev/stdin, or a shell's <(…)
        with path.open("rb") as pipe:
            content = read_piped_input(pipe, str(path))
        return from_piped(project, content, job)
    require_file(path)
    suffix: str | None = path.suffix.lower()
    if suffix not in INPUT_SUFFIXES:
        with path.open("rb") as file:
            suffix = _suffix_by_content(project, path, file.read(4096))
    with naming(path):
        if suffix is None:
            cause = "It is not JSON, a NumPy array or an image."
            raise InputError(
                cause, "Convert it to one of those formats; a text file must end in .txt."
            )
        if suffix in IMAGE_SUFFIXES:
            return _from_image(project, path, job)
        if suffix in (".npy", ".npz"):
            return _from_stored(project, read_arrays(path), job)
        if suffix == ".txt":
            return _from_text(project, read_text_file(path), job)
        text = _decode(read_bounded(path, limits.JSON_BYTES), "It", may_be_empty=False)
        return _from_stored(project, parse_json(text), job)


def from_piped(project: Project, content: bytes, job: Job | None = None) -> Feeds:
    """What came on stdin: JSON, arrays, an image, or else text."""
    suffix = _suffix_by_content(project, content, content[:4096])
    is_for_text = reads_text(project)
    if suffix in IMAGE_SUFFIXES and not (is_for_text and content[:4096].isascii()):
        return _from_image(project, content, job)
    if suffix == ".npy":
        return _from_stored(project, read_arrays(content), job)
    text = _decode(content, "The input on stdin", is_for_text)
    bare = text.strip() if len(text) < _LONGEST_PATH else ""
    is_name = bare.lower().endswith(INPUT_SUFFIXES) or (bare[:1] == "@" and " " not in bare)
    if is_for_text and not is_name and suffix != ".json":
        return _from_text(project, text, job)
    return from_typed(project, text, job)


def read_typed(project: Project, typed: str, job: Job | None, words_are_text: bool) -> Any:
    """The value of JSON, the Path of `@file` or of an input file's name, or else the text.

    With `words_are_text`, a model of text takes a word with no suffix as text, whatever is on disk.
    """
    bare = typed.strip()
    is_sentence = words_are_text and _OPENS_SENTENCE.match(bare) and reads_text(project)
    is_name = bare[-_LONGEST_PATH:].lower().endswith(INPUT_SUFFIXES)
    if is_sentence and not (is_name or os.path.exists(project.find_file(bare[1:]))):  # noqa: PTH110
        return typed
    if _is_json(project, bare.removeprefix("\ufeff")):
        try:
            return parse_json(bare.encode(errors="surrogateescape"))
        except InputError as error:
            as_text = ""
            if reads_text(project):
                as_text = ' If it is text, write it like {"text": "…"}.'
            raise InputError(error.cause, error.remedy + as_text) from error
    is_word = not bare.startswith("@") and "." not in bare.rpartition("/")[2].strip(".")
    if words_are_text and is_word and reads_text(project):
        if job and bare and os.path.exists(project.find_file(bare)):  # noqa: PTH110
            job.warn(f'"{bare}" was treated as text. For the file of that name, write @{bare}.')
        return typed
    return named_file(project, bare, takes_text(project)) or typed


def from_typed(
    project: Project, typed: str, job: Job | None = None, words_are_text: bool = False
) -> Feeds:
    """Some inputs may be left out."""
    given = read_typed(project, typed, job, words_are_text)
    if isinstance(given, Path):
        return from_file(project, given, job)
    if isinstance(given, str):
        return encode_texts(project, [given], job)
    return from_values(project, given, job)


def complete(project: Project, feeds: Feeds, job: Job | None = None) -> Feeds:
    """Every input, with fillers for those that are not required. `job` is warned of them."""
    model = project.model
    if all(port.name in feeds for port in model.inputs):
        return feeds
    sections = project.config.inputs
    return cast_inputs(model.inputs, feeds, sections, defaults=model.optional_inputs, job=job)


def _inputs_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if is_hidden or not path.is_file():
            continue
        if path.suffix.lower() in INPUT_SUFFIXES or _is_image(path):
            yield path


def files_in(folder: Path) -> list[Path]:
    files = list(_inputs_in(folder))
    if not files:
        cause = f"There are no inputs in {folder}."
        raise InputError(
            cause, "Put JSON, .npy, .npz, .txt or image files there, one for each run."
        )
    return files
