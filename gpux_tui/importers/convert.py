"""`convert`: from PyTorch, TensorFlow, Keras or transformers to ONNX, or to ExecuTorch."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten, suggest
from gpux_tui.importers.checkpoints import convert_checkpoint
from gpux_tui.importers.conversion import Conversion, ConvertRequest, is_large, run_exporter
from gpux_tui.importers.formats import LOWERED, PROGRAM, TRANSFORMERS, SourceFormat, detect_format
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.lowering import check_options, lower
from gpux_tui.project.protection import config_files, protect

_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


def _read_axis(word: str) -> int | str | None:
    if re.fullmatch(r"[1-9][0-9]{0,9}", word):
        return int(word)
    return word if re.fullmatch(r"[A-Za-z]\w*", word, re.ASCII) else None


def read_shapes(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Read NAME=SIZES[:DTYPE]. Sizes are parted by x, or by commas where a name has an x."""
    shapes: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, equals, rest = text.partition("=")
        sizes, _, dtype = rest.partition(":")
        words = sizes.removesuffix(",").split("," if "," in sizes else "x") if sizes else []
        shape = [_read_axis(word.strip()) for word in words]
        if not (name and equals and rest) or None in shape:
            raise GpuxError(
                f'Cannot read the shape "{shorten(text)}".',
                "Write it like image=1x3x224x224 or ids=batch,max_length:int64.",
            )
        if dtype and dtype not in _DTYPES:
            raise GpuxError(f'"{shorten(dtype)}" is not a type.', suggest(dtype, _DTYPES))
        if name in shapes:
            raise GpuxError(f'"{name}" has two shapes.', "Give --shape once for each input.")
        shapes[name] = {"shape": shape, "dtype": dtype or None}
    return shapes


def _read_dims(texts: Sequence[str]) -> dict[str, int]:
    dims = {}
    for text in texts:
        name, _, word = text.partition("=")
        size = _read_axis(word)
        if not name or not isinstance(size, int):
            raise GpuxError(f'Cannot read "{shorten(text)}".', "Write it like --dim sequence=128.")
        dims[name] = size
    return dims


def _check_destination(request: ConvertRequest, *others: Path | None) -> None:
    output = request.output
    reads = [(request.source, "the source"), *config_files(output.parent)]
    if request.python:
        reads.append((Path(request.python).expanduser(), "the Python that converts"))
    protect(output, reads=reads, is_model=True)
    for path in filter(None, (output, *others)):
        real = Path(os.path.realpath(path))
        if real.exists() and not real.is_file():
            raise GpuxError(f"{path} is not a regular file.", "Choose another output path with -o.")
        if real.exists() and not request.force:
            raise GpuxError(f"{path} exists.", "To replace it, add --force.")


def _kept_program(request: ConvertRequest, kind: SourceFormat) -> Path | None:
    if request.keep_program and kind is not PROGRAM:
        cause = f"--keep-pt2 takes a .pt2 program or a checkpoint, and this is {kind.title}."
        raise GpuxError(cause, "Leave it out.")
    return request.output.with_suffix(".pt2") if request.keep_program else None


def convert_model(request: ConvertRequest, job: Job) -> Conversion:
    """Export, check, and only then put the file in its place."""
    source, output = request.source, request.output
    kind = detect_format(source)
    check_options(request, kind)
    if kind is TRANSFORMERS:
        return convert_checkpoint(request, job)
    order = {"shapes": read_shapes(request.shapes), "dims": _read_dims(request.dims)}
    is_split = request.external_data or (is_large(source) and not request.lowers)
    data = output.parent / f"{output.name}.data" if is_split else None
    kept = _kept_program(request, kind)
    copy = None if kept and kept.exists() and kept.samefile(source) else kept
    _check_destination(request, data, copy)
    python = choose_python(
        request.python, request.install, LOWERED if request.lowers else kind, job
    )
    job.warn(
        f"{source.absolute().name} is {kind.title}, which can run code as it loads. "
        "Convert only files that you trust."
    )
    with staging(output.absolute()) as folder:
        draft = folder / "draft" / output.name
        draft.parent.mkdir()
        name = data.name if data else None
        if request.lowers:
            conversion = lower(request, python, folder, draft, order, job)
        else:
            conversion = run_exporter(request, kind, python, folder, draft, name, order, job)
        if data and not draft.with_name(data.name).exists():  # no tensor was big enough to move
            data = None
        _check_destination(request, data, copy)  # one may have appeared meanwhile
        if copy:
            Path(shutil.copyfile(source, folder / copy.name)).replace(copy)
        if data:
            output.unlink(missing_ok=True)  # an old graph must never meet the new weights
            draft.with_name(data.name).replace(data)
        draft.replace(output)
    conversion.external_data, conversion.program = data, kept
    return conversion
