"""Reading text and arrays from a file or a pipe, within the limits on their size."""

import io
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.text import format_size

# These are the first bytes of a .npy file and of a .npz file.
ARRAY_SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04")
_PIPE_CHUNK_BYTES = 2**20


def read_arrays(source: Path | bytes) -> Any:
    """Return the array of a .npy file, or the arrays of a .npz file by name."""
    try:
        if isinstance(source, Path):
            loaded = np.load(source, allow_pickle=False, mmap_mode="r")
        else:
            loaded = np.load(io.BytesIO(source), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            _refuse_large_arrays(loaded.nbytes)
            return np.array(loaded)
        with loaded:
            _refuse_large_arrays(sum(entry.file_size for entry in loaded.zip.infolist()))
            return dict(loaded)
    except Exception as error:  # A damaged file may fail in zipfile, zlib, ast or NumPy.
        name = source.name if isinstance(source, Path) else "stdin"
        remedy = "Save plain arrays with numpy.save or numpy.savez."
        raise InputError(f"Cannot read {name}: {str(error).rstrip('.')}.", remedy) from error


def _refuse_large_arrays(size: int) -> None:
    if size > limits.GENERATED_BYTES:
        raise ValueError(f"its arrays are over the limit of {format_size(limits.GENERATED_BYTES)}")


def decode_text(content: bytes, name: str, may_be_empty: bool) -> str:
    """Decode UTF-8, and drop the final line end that an editor or a shell adds.

    Any other white space is part of the text. `name` is the subject of an error's sentence.
    """
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from None
    is_empty = not text or text.isspace()
    if is_empty and not may_be_empty:
        raise InputError(f"{name} is empty.", "Check the step that wrote it.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")


def read_text_file(path: Path, may_be_empty: bool = True) -> str:
    return decode_text(read_bounded(path, limits.JSON_BYTES), "It", may_be_empty)


def read_piped_input(pipe: IO[bytes], name: str = "stdin") -> bytes:
    """Read one input of any kind, within the limit that a file of its kind has."""
    start = pipe.read(_PIPE_CHUNK_BYTES)
    if start.startswith(ARRAY_SIGNATURES):
        return _read_rest(pipe, start, limits.GENERATED_BYTES, name, "Send smaller arrays.")
    remedy = "Send less, or send a large tensor in the .npy format."
    return _read_rest(pipe, start, limits.JSON_BYTES, name, remedy)


def read_piped_text(pipe: IO[bytes]) -> str:
    start = pipe.read(_PIPE_CHUNK_BYTES)
    content = _read_rest(pipe, start, limits.ROW_BYTES, "stdin", "Send less.")
    return decode_text(content, "The input on stdin", may_be_empty=False)


def _read_rest(pipe: IO[bytes], start: bytes, limit: int, name: str, remedy: str) -> bytes:
    """Return all that a pipe gives, of which `start` is the chunk that was already read."""
    content = io.BytesIO()
    chunk = start
    while True:
        if content.tell() + len(chunk) > limit:
            raise InputError(f"More than {format_size(limit)} was sent to {name}.", remedy)
        content.write(chunk)
        # A short chunk is the last. On a terminal, another read would wait for more.
        if len(chunk) < _PIPE_CHUNK_BYTES:
            return content.getvalue()
        chunk = pipe.read(_PIPE_CHUNK_BYTES)
