"""A model's inputs from whatever the user gives: JSON, text, a file or a pipe."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import require_file
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import exists, path_in
from gpux_tui.inputs.audio.feeds import encode_audio
from gpux_tui.inputs.casting import Feeds, cast_inputs, parse_json
from gpux_tui.inputs.contents import (
    ARRAY_SIGNATURES,
    decode_text,
    read_arrays,
    read_piped_input,
    read_text_file,
)
from gpux_tui.inputs.filenames import AUDIO_SUFFIXES, IMAGE_SUFFIXES, INPUT_SUFFIXES, named_file
from gpux_tui.inputs.folders import inputs_in
from gpux_tui.inputs.kinds import HEADER_BYTES, holds_audio, is_image
from gpux_tui.inputs.rows import content_row, file_row, given_row, text_row
from gpux_tui.inputs.task_file import has_own_preprocess, preprocess_row
from gpux_tui.inputs.text.feeds import encode_texts, given_texts, reads_text, takes_text
from gpux_tui.inputs.text.tokenizing import Text
from gpux_tui.project.project import Project

_JSON_SCALAR = re.compile(r"true|false|null|NaN|-?Infinity|[\d.eE+-]+")
# A sentence may start with "@name" or "[tag]", which look like a file and like JSON.
_MENTION_OR_TAG = re.compile(r"@\w+\W?\s|\[(?!true|false|null|NaN|Inf)[^\W\d]")
_BYTE_ORDER_MARK = "\ufeff"
MAX_PATH_LENGTH = 4096


def from_values(project: Project, given: Any, job: Job | None = None) -> Feeds:
    """Convert values by input name, or `{"text": …, "text_pair": …}` for a model of text."""
    if texts := given_texts(project, given):
        return encode_texts(project, texts, job)
    model = project.model
    sections = project.config.inputs
    return cast_inputs(model.inputs, given, sections, partial=True, defaults=model.optional_inputs)


def from_typed(
    project: Project, typed: str, job: Job | None = None, words_are_text: bool = False
) -> Feeds:
    """Convert what the user typed: JSON, a file's name or text. Some inputs may be missing."""
    given = read_typed(project, typed, job, words_are_text)
    if isinstance(given, Path):
        return from_file(project, given, job)
    if isinstance(given, str):
        return from_text(project, given, job)
    return _from_json(project, given, None, job)


def from_text(project: Project, text: Text, job: Job | None = None) -> Feeds:
    job = job or Job()
    if has_own_preprocess(project, job):
        return preprocess_row(project, text_row(text), job).feeds
    return encode_texts(project, [text], job)


def _takes_as_row(project: Project, values: Any, job: Job) -> bool:
    """Return whether values go to a task file. Tensors that fit the model go to the model."""
    if project.task_code is None:
        return False
    model = project.model
    with contextlib.suppress(InputError):
        cast_inputs(model.inputs, values, partial=True, defaults=model.optional_inputs)
        return False
    return has_own_preprocess(project, job)


def _from_json(project: Project, given: Any, folder: Path | None, job: Job | None) -> Feeds:
    job = job or Job()
    if isinstance(given, dict) and _takes_as_row(project, given, job):
        return preprocess_row(project, given_row(project, given, folder), job).feeds
    return from_values(project, given, job)


def _is_for_task_file(project: Project, path: Path, job: Job) -> bool:
    suffix = path.suffix.lower()
    if project.task_code is None or suffix == ".json":
        return False
    if suffix not in (".npy", ".npz"):
        return has_own_preprocess(project, job)
    with naming(path):
        return _takes_as_row(project, _without_default_name(read_arrays(path)), job)


def read_typed(project: Project, typed: str, job: Job | None, words_are_text: bool) -> Any:
    """Return the value of JSON, the Path of `@file` or of an input file's name, or else the text.

    With `words_are_text`, a model of text takes a word with no suffix as text, whatever is on disk.
    """
    stripped = typed.strip()
    if words_are_text and _starts_with_mention_or_tag(project, stripped):
        return typed
    # A photo may have a name such as "[2024] Rome.jpg".
    names_file = stripped[-MAX_PATH_LENGTH:].lower().endswith(IMAGE_SUFFIXES + AUDIO_SUFFIXES)
    if not names_file and _looks_like_json(project, stripped.removeprefix(_BYTE_ORDER_MARK)):
        return _parse_typed_json(project, stripped)
    if words_are_text and _is_plain_word(stripped) and reads_text(project):
        if job and stripped and exists(project.find_file(stripped)):
            job.warn(
                f'"{stripped}" was treated as text. For the file of that name, write @{stripped}.'
            )
        return typed
    return named_file(project, stripped, takes_text(project)) or typed


def _starts_with_mention_or_tag(project: Project, text: str) -> bool:
    """Return whether this is a sentence such as "@anna thanks!" for a model that reads text."""
    if not _MENTION_OR_TAG.match(text) or not reads_text(project):
        return False
    if text[-MAX_PATH_LENGTH:].lower().endswith(INPUT_SUFFIXES):
        return False
    return not exists(project.find_file(text[1:]))


def _is_plain_word(text: str) -> bool:
    """Return whether the text has neither the `@` nor the suffix that marks a file's name."""
    _, _, name = text.rpartition("/")
    has_suffix = "." in name.strip(".")
    return not text.startswith("@") and not has_suffix


def _looks_like_json(project: Project, text: str) -> bool:
    if text.startswith(("{", "[")):
        return True
    # A bare number is JSON only for a model whose one input is a number.
    ports = project.model.inputs
    if len(ports) != 1 or ports[0].type.shape != () or ports[0].type.dtype == "string":
        return False
    return _JSON_SCALAR.fullmatch(text) is not None


def _parse_typed_json(project: Project, text: str) -> Any:
    try:
        return parse_json(text.encode(errors="surrogateescape"))
    except InputError as error:
        remedy = error.remedy
        if reads_text(project):
            remedy += ' If it is text, write it like {"text": "…"}.'
        raise InputError(error.cause, remedy) from error


def _read_pipe(path: Path) -> bytes:
    with path.open("rb") as pipe:
        return read_piped_input(pipe, str(path))


def _image_named_by(text: str | bytes) -> str | None:
    """Return the name in JSON like {"image": "photo.jpg"}."""
    with contextlib.suppress(InputError):
        given = parse_json(text)
        if isinstance(given, dict) and list(given) == ["image"] and isinstance(given["image"], str):
            return given["image"]
    return None


def _follow_json_file(project: Project, path: Path) -> Path:
    if not path.is_file() or path.stat().st_size > MAX_PATH_LENGTH:
        return path
    name = _image_named_by(path.read_bytes())
    if name is None:
        return path
    beside = path_in(path.parent, name)
    return beside if exists(beside) else project.find_file(name)


def _follow_bytes(project: Project, content: bytes) -> Path | bytes:
    if len(content) > MAX_PATH_LENGTH:
        return content
    text = content.decode("utf-8-sig", errors="replace").strip()
    if not _looks_like_json(project, text):
        return named_file(project, text, takes_text=False) or content
    name = _image_named_by(text)
    return project.find_file(name) if name else content


def followed(project: Project, source: Path | bytes) -> Path | bytes:
    """Return what a pipe holds, or the file that a source only names, which may be an image."""
    if takes_text(project):
        return source
    if isinstance(source, bytes):
        return _follow_bytes(project, source)
    if source.is_fifo():
        return _follow_bytes(project, _read_pipe(source))
    return _follow_json_file(project, source) if source.suffix.lower() == ".json" else source


def from_file(project: Project, path: Path, job: Job | None = None) -> Feeds:
    if path.is_dir():
        raise _folder_error(path)
    if path.is_fifo():  # This is /dev/stdin, for example, or a shell's <(…).
        return from_piped(project, _read_pipe(path), job)
    require_file(path)
    job = job or Job()
    if _is_for_task_file(project, path, job):
        return preprocess_row(project, file_row(path), job).feeds
    if holds_audio(project, path):
        with naming(path):
            return encode_audio(project, path, job)
    suffix: str | None = path.suffix.lower()
    if suffix not in INPUT_SUFFIXES:
        with path.open("rb") as file:
            suffix = _suffix_by_content(project, path, file.read(HEADER_BYTES))
    with naming(path):
        if suffix is None:
            raise InputError(
                "It is not JSON, a NumPy array, an image or audio.",
                "Convert it to one of those formats; a text file must end in .txt.",
            )
        if suffix in IMAGE_SUFFIXES:
            return _from_image(project, path, job)
        if suffix in (".npy", ".npz"):
            return _from_stored(project, read_arrays(path), job)
        if suffix == ".txt":
            return _from_whole_text(project, read_text_file(path), job)
        text = read_text_file(path, may_be_empty=False)
        return _from_json(
            project, _without_default_name(parse_json(text)), path.absolute().parent, job
        )


def _folder_error(folder: Path) -> InputError:
    example = next(inputs_in(folder), folder / "FILE")
    remedy = Advice(f"Name a file in it, such as {example}. To use a whole folder, give it with ")
    remedy += Advice(Setting.DATA, ", or for tuning with ", Setting.INPUTS, ".")
    return InputError(f"{folder} is a folder, but a single input is needed here.", remedy)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put a file's path before the message of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: " + error.cause, error.remedy) from error


def from_piped(project: Project, content: bytes, job: Job | None = None) -> Feeds:
    """Convert what came through a pipe: JSON, arrays, an image, a file's name or text."""
    header = content[:HEADER_BYTES]
    suffix = _suffix_by_content(project, content, header)
    is_binary = suffix != ".npy" and (suffix in IMAGE_SUFFIXES or b"\0" in header)
    if is_binary and has_own_preprocess(project, job or Job()):
        return preprocess_row(project, content_row(content), job or Job()).feeds
    if holds_audio(project, content):
        return encode_audio(project, content, job or Job())
    is_for_text = reads_text(project)
    # Some image formats start with plain letters, and so may a sentence.
    may_be_sentence = is_for_text and header.isascii()
    if suffix in IMAGE_SUFFIXES and not may_be_sentence:
        return _from_image(project, content, job)
    if suffix == ".npy":
        return _from_stored(project, read_arrays(content), job)
    text = decode_text(content, "The input on stdin", may_be_empty=is_for_text)
    if is_for_text and suffix != ".json" and not _looks_like_file_name(text):
        return _from_whole_text(project, text, job)
    return from_typed(project, text, job)


def texts_in(project: Project, source: Path | bytes) -> list[Text] | None:
    """Return the texts in a file or in bytes, or None if they hold something else."""
    if isinstance(source, Path) and source.suffix.lower() == ".txt":
        return [read_text_file(source)]
    if not reads_text(project):
        return None
    if isinstance(source, Path):
        if source.suffix.lower() != ".json":
            return None
        require_file(source)
        with naming(source):
            return given_texts(project, parse_json(read_text_file(source, may_be_empty=False)))
    if source.startswith(ARRAY_SIGNATURES) or is_image(source):
        return None
    text = decode_text(source, "The input", may_be_empty=True)
    if _looks_like_json(project, text.strip()):
        return given_texts(project, _parse_typed_json(project, text))
    return None if _looks_like_file_name(text) else [text]


def _looks_like_file_name(text: str) -> bool:
    if len(text) >= MAX_PATH_LENGTH:
        return False
    name = text.strip()
    if name.startswith("@") and " " not in name:
        return True
    return name.lower().endswith(INPUT_SUFFIXES)


def _suffix_by_content(project: Project, source: Path | bytes, header: bytes) -> str | None:
    """Return a suffix for the kind of a file whose name does not say it. Any image gets .png."""
    if header.startswith(ARRAY_SIGNATURES):
        return ".npy"
    if _looks_like_json(project, header.decode("utf-8-sig", errors="replace").strip()):
        return ".json"
    if is_image(source):
        return ".png"
    return None


def _without_default_name(given: Any) -> Any:
    # This is the name that numpy.savez gives to an array that has none.
    if isinstance(given, dict) and list(given) == ["arr_0"]:
        return given["arr_0"]
    return given


def _from_stored(project: Project, given: Any, job: Job | None) -> Feeds:
    return from_values(project, _without_default_name(given), job)


def _from_whole_text(project: Project, text: str, job: Job | None) -> Feeds:
    if job and not text:
        job.warn("The text is empty.")
    return from_text(project, text, job)


def _from_image(project: Project, source: Path | bytes, job: Job | None) -> Feeds:
    from gpux_tui.inputs.images import encode_image

    return encode_image(project, source, job or Job()).feeds


def complete(project: Project, feeds: Feeds, job: Job | None = None) -> Feeds:
    """Fill in the inputs that are missing but not required, and warn the job of them."""
    model = project.model
    if all(port.name in feeds for port in model.inputs):
        return feeds
    sections = project.config.inputs
    return cast_inputs(model.inputs, feeds, sections, defaults=model.optional_inputs, job=job)
