"""Reading the values of `convert`'s --shape and --dim."""

import re
from collections.abc import Sequence
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import shorten, suggest

_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
_SIZE = re.compile(r"[1-9][0-9]{0,9}")
_DIMENSION_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)


def _unreadable_shape(text: str) -> GpuxError:
    return GpuxError(
        f'Cannot read the shape "{shorten(text)}".',
        "Write it like image=1x3x224x224 or ids=batch,max_length:int64.",
    )


def _split_sizes(sizes: str) -> list[str]:
    """Split at each x, or at commas if there are any, since a name may contain an x."""
    if not sizes:
        return []
    separator = "," if "," in sizes else "x"
    return [word.strip() for word in sizes.removesuffix(",").split(separator)]


def read_shapes(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Read texts of the form NAME=SIZES[:DTYPE], and return the shape and dtype of each name."""
    shapes: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise _unreadable_shape(text)
        sizes, _, dtype = value.partition(":")
        shape: list[int | str] = []
        for word in _split_sizes(sizes):
            if _SIZE.fullmatch(word):
                shape.append(int(word))
            elif _DIMENSION_NAME.fullmatch(word):
                shape.append(word)
            else:
                raise _unreadable_shape(text)
        if dtype and dtype not in _DTYPES:
            raise GpuxError(f'"{shorten(dtype)}" is not a type.', suggest(dtype, _DTYPES))
        if name in shapes:
            raise GpuxError(f'"{name}" has two shapes.', "Give --shape once for each input.")
        shapes[name] = {"shape": shape, "dtype": dtype or None}
    return shapes


def read_dims(texts: Sequence[str]) -> dict[str, int]:
    """Read texts of the form NAME=N."""
    dims = {}
    for text in texts:
        name, _, size = text.partition("=")
        if not name or not _SIZE.fullmatch(size):
            raise GpuxError(f'Cannot read "{shorten(text)}".', "Write it like --dim sequence=128.")
        dims[name] = int(size)
    return dims
