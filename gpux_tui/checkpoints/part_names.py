"""Pairing the files of an encoder and a decoder by their names, as exporters write them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

# It matches a path such as onnx/decoder_model_merged_quantized.onnx, whose form is _quantized.
_PART_FILE = re.compile(
    r"(?P<start>.*)(?<![a-z])(?P<part>encoder|decoder)(?P<model>_model)?"
    r"(_merged)?(?P<form>[^/]*)\.onnx"
)


class PartFiles(NamedTuple):
    encoder: str
    decoder: str


def part_of(file: str) -> str | None:
    """Return "encoder" or "decoder" if a file is named as one."""
    match = _PART_FILE.fullmatch(file)
    return match["part"] if match else None


def pair_of(file: str, files: Collection[str]) -> PartFiles | None:
    """Pair a part with the other part in the same form, or else in full precision.

    Of Optimum's three decoders, only the merged one can both start and continue a cache.
    """
    match = _PART_FILE.fullmatch(file)
    if match is None:
        return None
    start = match["start"]
    model = match["model"] or ""
    forms = (match["form"], "")
    encoders = [f"{start}encoder{model}{form}.onnx" for form in forms]
    decoder_name = "decoder_model_merged" if model else "decoder"
    decoders = [f"{start}{decoder_name}{form}.onnx" for form in forms]
    if file not in (encoders[0], decoders[0]):
        return None
    encoder = next((name for name in encoders if name in files), None)
    decoder = next((name for name in decoders if name in files), None)
    if encoder is None or decoder is None:
        return None
    return PartFiles(encoder, decoder)


def plainest_pair(files: Collection[str]) -> PartFiles | None:
    """Return the pair with the shortest names, which by convention has full precision."""
    pairs = filter(None, (pair_of(file, files) for file in files))
    return min(pairs, key=lambda pair: (len(pair.encoder) + len(pair.decoder), pair), default=None)


def onnx_names(folder: Path) -> list[str]:
    return [file.name for file in folder.glob("*.onnx")]
