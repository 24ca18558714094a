"""Finding, reading and loading a project's tokenizer."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH110, PTH112, PTH113

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError, MissingFile
from gpux_tui.base.files import Stamp, read_bounded, stamp
from gpux_tui.base.hub import hub_errors
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.checkpoints.checkpoint import (
    ADDED_TOKENS,
    CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Checkpoint,
    as_length,
    default_tokenizer_paths,
)
from gpux_tui.inputs.text.tokenizer_config import with_lowercase, with_settings
from gpux_tui.project.project import HeldTokenizer, Project

_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")
_SETTINGS = (TOKENIZER_CONFIG, CONFIG, ADDED_TOKENS)
_SET_TOKENIZER = f"Set preprocessing.tokenizer to a {TOKENIZER} or a Hugging Face model."


class LoadedTokenizer(NamedTuple):
    """A tokenizer that never pads, and what its file says."""

    tokenizer: Any
    max_length: int | None
    keeps_end: bool  # This is true if it truncates from the left.
    pad_id: int | None


def _configured(tokenizer: Any, max_tokens: int | None) -> LoadedTokenizer:
    """Turn a tokenizer's padding off, and make it truncate only at `max_tokens`."""
    truncation = tokenizer.truncation
    max_length = as_length(truncation["max_length"]) if truncation else None
    side = truncation["direction"] if truncation else "right"
    pad_id = tokenizer.padding["pad_id"] if tokenizer.padding else None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max_tokens:
        tokenizer.enable_truncation(max_tokens, direction=side)
    return LoadedTokenizer(tokenizer, max_length, side == "left", pad_id)


def _load_error(source: Path | str | None, error: Exception) -> InputError:
    remedy = _SET_TOKENIZER
    if isinstance(error, GpuxError):
        if not isinstance(error, MissingFile):
            remedy = error.remedy
        return InputError("Cannot load the tokenizer. " + error.cause, remedy)
    message = getattr(error, "strerror", None) or str(error)
    first_line = message.strip().partition("\n")[0]
    reason = shorten(first_line, 160).rstrip(".")
    return InputError(f'Cannot load the tokenizer "{source}": {reason}.', remedy)


@lru_cache(maxsize=8)
def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with hub_errors(repository, None, TOKENIZER):
        path = Path(hf_hub_download(repository, TOKENIZER))
        for name in _SETTINGS:
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, name)
    return path


@lru_cache(maxsize=8)
def _read_file(path: Path, _versions: tuple[Stamp | None, ...]) -> str:
    """Read a tokenizer with its settings. The files' versions serve only as the cache's key."""
    content = read_bounded(path, limits.TOKENIZER_BYTES).decode("utf-8-sig")
    if path.name != TOKENIZER:
        return content
    return with_settings(content, Checkpoint(path.parent, Job()))


def _local_file(source: Path | str) -> Path:
    """Return the file of a source, which is a path or the name of a Hugging Face model."""
    return source if isinstance(source, Path) else _download(source)


def _read(source: Path | str) -> str:
    try:
        path = _local_file(source)
        files = [path] + [path.parent / name for name in _SETTINGS]
        return _read_file(path, tuple(stamp(file) for file in files))
    except (GpuxError, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise _load_error(source, error) from error


@lru_cache(maxsize=8)
def _load(held: HeldTokenizer, max_tokens: int | None, lowercase: bool) -> LoadedTokenizer:
    from tokenizers import Tokenizer

    try:
        content = with_lowercase(held.content) if lowercase else held.content
        return _configured(Tokenizer.from_str(content), max_tokens)
    except Exception as error:  # The library raises this very class.
        raise _load_error(held.source, error) from error


def load_tokenizer(
    project: Project, held: HeldTokenizer, max_tokens: int | None = None
) -> LoadedTokenizer:
    """Return a tokenizer that never pads, and that truncates only at `max_tokens`."""
    return _load(held, max_tokens, project.config.preprocessing.lowercase)


def tokenizer_places(project: Project) -> list[Path]:
    """Return the paths at which a project's tokenizer is looked for, whether or not they exist."""
    named = project.config.preprocessing.tokenizer
    if not named:
        return default_tokenizer_paths(project.model.path)
    path = project.path(named)
    if os.path.isdir(path):
        return [path / TOKENIZER]
    return [path]


def tokenizer_source(project: Project) -> Path | str | None:
    """Return the file or the hub model that the config names, or else a file beside the model."""
    if project.tokenizer:
        return project.tokenizer.source
    paths = tokenizer_places(project)
    if named := project.config.preprocessing.tokenizer:
        looks_like_path = named.startswith((".", "/", "~")) or named.endswith(".json")
        if looks_like_path or os.path.exists(project.path(named)):
            return paths[0]
        return named
    for path in paths:
        if os.path.isfile(path):
            return path
    return None


def hold_tokenizer(project: Project) -> HeldTokenizer:
    """Return the tokenizer that the project holds, or else read it from disk or from the hub.

    It does not raise. If the tokenizer cannot be loaded, the result has the error.
    """
    if project.tokenizer:
        return project.tokenizer
    source = tokenizer_source(project)
    if source is None:
        return HeldTokenizer(None)
    try:
        held = HeldTokenizer(source, _read(source))
        load_tokenizer(project, held)
    except InputError as error:
        return HeldTokenizer(source, error=error)
    return held


def require_tokenizer(project: Project) -> HeldTokenizer:
    held = hold_tokenizer(project)
    if held.source is None:
        raise InputError("Text needs a tokenizer.", _SET_TOKENIZER)
    if held.error:
        raise InputError(held.error.cause, held.error.remedy) from held.error
    return held


def tokenizer_folder(project: Project) -> Path:
    source = require_tokenizer(project).source
    assert source is not None
    return _local_file(source).parent


def open_tokenizer(project: Project) -> Any:
    """Return the project's tokenizer, set neither to pad nor to truncate."""
    return load_tokenizer(project, require_tokenizer(project)).tokenizer


def padding_id(project: Project, held: HeldTokenizer) -> int:
    """Return the id that the tokenizer pads with, or else that of a common pad token, or 0."""
    loaded = load_tokenizer(project, held)
    if loaded.pad_id is not None:
        return loaded.pad_id
    for token in _PAD_TOKENS:
        token_id = loaded.tokenizer.token_to_id(token)
        if token_id is not None:
            return int(token_id)
    return 0
