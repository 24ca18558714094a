"""Inputs from whatever the user gives: JSON, text, or a file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import read_bounded, require_file
from gpux_tui.base.text import format_size
from gpux_tui.data.casting import Feeds, cast_inputs, parse_json
from gpux_tui.data.texts import encode_texts
from gpux_tui.model.dimensions import Dims, canonical_dims, dims_of
from gpux_tui.model.generating import generate_inputs
from gpux_tui.project.opening import Project

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
INPUT_SUFFIXES = (".json", ".npy", ".npz", ".txt", *IMAGE_SUFFIXES)
_SCALAR = re.compile(r"true|false|[\d.eE+-]+")


def _refuse_large(size: int) -> None:
    if size > limits.GENERATED_BYTES:
        raise ValueError(f"its arrays are over the limit of {format_size(limits.GENERATED_BYTES)}")


def read_arrays(path: Path) -> Any:
    """The array of a .npy file, or those of a .npz by name."""
    try:
        loaded = np.load(path, allow_pickle=False, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            _refuse_large(loaded.nbytes)
            return np.array(loaded)
        with loaded:
            _refuse_large(sum(entry.file_size for entry in loaded.zip.infolist()))
            return dict(loaded)
    except Exception as error:  # a damaged file fails in zipfile, zlib, ast or NumPy
        remedy = "Save plain arrays with numpy.save or numpy.savez."
        raise InputError(f"Cannot read {path.name}: {str(error).rstrip('.')}.", remedy) from error


def _read_text(path: Path) -> str:
    try:
        return read_bounded(path, limits.JSON_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text.", "Save it as UTF-8.") from None


def from_values(project: Project, given: Any) -> Feeds:
    """Values by input name, or `{"text": …}` for a model that takes tokens."""
    ports = project.model.inputs
    is_text = isinstance(given, Mapping) and list(given) == ["text"]
    if is_text and all(port.name != "text" for port in ports):
        texts = [given["text"]] if isinstance(given["text"], str) else given["text"]
        if not (isinstance(texts, list) and texts and all(isinstance(t, str) for t in texts)):
            raise InputError('"text" must be a string or a list of strings.')
        return encode_texts(project, texts)
    return cast_inputs(ports, given, project.config.inputs, partial=True)


def from_file(project: Project, path: Path) -> Feeds:
    require_file(path)
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        from gpux_tui.data.images import encode_image

        return encode_image(project, path)
    if suffix == ".txt":
        return encode_texts(project, [_read_text(path).strip()])
    given = read_arrays(path) if suffix in (".npy", ".npz") else parse_json(_read_text(path))
    is_unnamed = isinstance(given, dict) and list(given) == ["arr_0"]
    return from_values(project, given["arr_0"] if is_unnamed else given)


def from_typed(project: Project, typed: str) -> Feeds:
    """JSON, `@file`, the name of an input file, or else text. Some inputs may be left out."""
    typed = typed.removeprefix("\ufeff").strip()  # a file that was piped in may have a BOM
    types = [(port.type.shape, port.type.dtype != "string") for port in project.model.inputs]
    is_scalar = types == [((), True)] and _SCALAR.fullmatch(typed)
    if is_scalar or typed.startswith(("{", "[")):
        return from_values(project, parse_json(typed))
    ends_like_file = typed.lower().endswith(INPUT_SUFFIXES) and len(typed) < 250
    is_file = ends_like_file and (" " not in typed or project.find_file(typed).is_file())
    if typed.startswith("@") or is_file:
        return from_file(project, project.find_file(typed.removeprefix("@")))
    return encode_texts(project, [typed])


def complete(project: Project, feeds: Feeds) -> Feeds:
    """Every input, with fillers for those that are not required."""
    if len(feeds) == len(project.model.inputs):
        return feeds
    return cast_inputs(project.model.inputs, feeds, project.config.inputs)


def files_in(folder: Path) -> list[Path]:
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in INPUT_SUFFIXES and not path.name.startswith(".")
    )
    if not files:
        cause = f"There are no inputs in {folder}."
        raise InputError(
            cause, "Put JSON, .npy, .npz, .txt or image files there, one for each run."
        )
    return files


@dataclass(frozen=True)
class Sample:
    """One run's inputs, for measuring."""

    feeds: Feeds
    dims: Dims
    generated: bool  # in part or in whole


def make_sample(
    project: Project, dims: Mapping[str, int], typed: str | None = None, seed: int = 0
) -> Sample:
    """The user's inputs, else the config's, with generated values for any that are left out."""
    ports, stored = project.model.inputs, project.config.benchmark.input
    real: Feeds = {}
    if typed:
        real = from_typed(project, typed)
    elif stored:
        real = from_file(project, project.path(stored))
    actual = dims_of(ports, real)
    for name, size in canonical_dims(ports, dims).items():
        if actual.get(name, size) != size and typed:
            cause = f"The input has {name}={actual[name]}, so it cannot be {size}."
            raise InputError(cause, "Leave out the dimension or the input.")
        if actual.get(name, size) != size:  # what is asked for now outranks the config's input
            real, actual = {}, {}
    sizes = project.dims({**dims, **actual})
    generated = generate_inputs(project.model, sizes, seed, skip=real)
    return Sample({**real, **generated}, sizes, bool(generated))
