"""Finding, reading and loading a project's tokenizer."""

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
from gpux_tui.config.checkpoint import (
    ADDED_TOKENS,
    CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Checkpoint,
    as_length,
)
from gpux_tui.inputs.text.tokenizer_config import with_lowercase, with_settings
from gpux_tui.project.project import HeldTokenizer, Project

_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")
_SETTINGS = (TOKENIZER_CONFIG, CONFIG, ADDED_TOKENS)


class LoadedTokenizer(NamedTuple):
    """A tokenizer that never pads, and what its file says."""

    tokenizer: Any
    max_length: int | None
    keeps_end: bool  # whether it truncates from the left
    pad_id: int | None


def _configured(tokenizer: Any, most: int | None) -> LoadedTokenizer:
    """All that differs between tokenizers 0.x, which transformers needs, and 1.x."""
    import tokenizers

    cut, padding = tokenizer.truncation, tokenizer.padding
    if hasattr(tokenizer, "compile"):
        length, side = (cut.max_length, cut.direction) if cut else (None, "right")
        pad_id = padding.pad_id if padding else None
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(most, direction=side) if most else None
        tokenizer = tokenizer.compile()
    else:
        length, side = (cut["max_length"], cut["direction"]) if cut else (None, "right")
        pad_id = padding["pad_id"] if padding else None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if most:
            tokenizer.enable_truncation(most, direction=side)
    return LoadedTokenizer(tokenizer, as_length(length), side == "left", pad_id)


def _unloadable(source: Path | str | None, error: Exception) -> InputError:
    remedy = f"Set preprocessing.tokenizer to a {TOKENIZER} or a Hugging Face model."
    if isinstance(error, GpuxError):
        remedy = remedy if isinstance(error, MissingFile) else error.remedy
        return InputError(f"Cannot load the tokenizer. {error.cause}", remedy)
    words = getattr(error, "strerror", None) or str(error)
    reason = shorten(words.strip().partition("\n")[0], 160).rstrip(".")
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
    content = read_bounded(path, limits.TOKENIZER_BYTES).decode("utf-8-sig")
    if path.name != TOKENIZER:
        return content
    return with_settings(content, Checkpoint(path.parent, Job()))


def _file_of(source: Path | str) -> Path:
    return source if isinstance(source, Path) else _download(source)


def _read(source: Path | str) -> str:
    try:
        path = _file_of(source)
        files = (path, *(path.parent / name for name in _SETTINGS))
        return _read_file(path, tuple(map(stamp, files)))
    except (GpuxError, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise _unloadable(source, error) from error


@lru_cache(maxsize=8)
def _load(held: HeldTokenizer, most: int | None, lowercase: bool) -> LoadedTokenizer:
    """Return a tokenizer that cuts only at `most`."""
    from tokenizers import Tokenizer

    try:
        content = with_lowercase(held.content) if lowercase else held.content
        return _configured(Tokenizer.from_str(content), most)
    except Exception as error:  # tokenizers raises this very class
        raise _unloadable(held.source, error) from error


def load_tokenizer(
    project: Project, held: HeldTokenizer, most: int | None = None
) -> LoadedTokenizer:
    return _load(held, most, project.config.preprocessing.lowercase)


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
    try:
        held = HeldTokenizer(source, _read(source))
        load_tokenizer(project, held)
    except InputError as error:
        return HeldTokenizer(source, error=error)
    return held


def require_tokenizer(project: Project) -> HeldTokenizer:
    held = hold_tokenizer(project)
    if held.source is None:
        remedy = "Set preprocessing.tokenizer" + ("." if project.generates else ", or give JSON.")
        raise InputError("Text needs a tokenizer.", remedy)
    if held.error:
        raise InputError(held.error.cause, held.error.remedy) from held.error
    return held


def tokenizer_folder(project: Project) -> Path:
    source = require_tokenizer(project).source
    assert source is not None
    return _file_of(source).parent


def open_tokenizer(project: Project) -> Any:
    """One that neither pads nor cuts."""
    return load_tokenizer(project, require_tokenizer(project)).tokenizer


def padding_id(project: Project, held: HeldTokenizer) -> int:
    loaded = load_tokenizer(project, held)
    found = (loaded.pad_id, *map(loaded.tokenizer.token_to_id, _PAD_TOKENS))
    return next((pad for pad in found if pad is not None), 0)
