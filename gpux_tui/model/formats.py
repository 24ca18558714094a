"""Recognizing the files that are mistaken for ONNX models, by their first bytes or their names."""

import re
from pathlib import Path

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import ModelError
from gpux_tui.base.text import format_size

DAMAGED_REMEDY = "Download or export it again."
_CONVERT = "See: gpux convert --help"
_EXPORT = "Export the model to ONNX from the framework that made it."
_ORIGINAL = "Use the .onnx file that it was made from."
_AS_TARGET = "Name the ONNX model, and run this file with the target executorch:model=FILE."
_UNPACK = "Unpack it first."
_NAME_MODEL = "Name the model's .onnx file."
_AS_INPUT = Advice("Name the model first, and pass this file with ", Setting.INPUT, ".")
# Each entry has a pattern for a file's first bytes, what such a file is, and the remedy.
# They apply only to a file that did not parse, since a model may hold any text.
# A FlatBuffer has its identifier at byte 4.
_SIGNATURES = (
    (rb"....ORTM", "an ORT format file, made for ONNX Runtime's minimal builds", _ORIGINAL),
    (rb"....TFL3", "a TensorFlow Lite model", "Convert it with tf2onnx --tflite."),
    (rb"....ET\d\d", "an ExecuTorch program", _AS_TARGET),
    (rb"ftrt", "a TensorRT engine", _ORIGINAL),
    (rb"GGUF", "a GGUF file, as used by llama.cpp", _EXPORT),
    (rb'....\0\0\0\0\{\s*"', "a safetensors file of weights without a graph", _EXPORT),
    (rb"PK\x03\x04", "a zip archive, as saved by PyTorch and Keras", _CONVERT),
    (rb"\x89HDF", "an HDF5 file, as saved by Keras", _CONVERT),
    (rb"\x80[\x02-\x05]", "a Python pickle, as saved by PyTorch and scikit-learn", _EXPORT),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar", "an archive", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array", _AS_INPUT),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", "an image", _AS_INPUT),
    (rb"RIFF....WAVE|fLaC|OggS|ID3", "an audio file", _NAME_MODEL),
    (rb"PAR1|ARROW1", "a table of data", _NAME_MODEL),
    (rb"%PDF", "a PDF document", _NAME_MODEL),
    (rb"(<\?xml[^>]*>)?\s*<net\s", "an OpenVINO IR model", _ORIGINAL),
    (rb"\s*<?\s*ir_version\s*:", "ONNX written as text", "Save it in binary with onnx.save."),
    (rb"\s*<", "a web page", "Download the raw file."),
    (rb'[\s\[]*\{\s*"', "a JSON file", _NAME_MODEL),
    (rb"[^\0-\x08\x0e-\x1f]+\Z", "a text file", _NAME_MODEL),
)
# These are protobuf too, and have no signature of their own.
_SUFFIXES = {
    ".pb": ("probably a TensorFlow graph", _CONVERT),
    ".mlmodel": ("a Core ML model", _EXPORT),
    ".pdmodel": ("a PaddlePaddle model", "Convert it with paddle2onnx."),
    ".caffemodel": ("a Caffe model", _EXPORT),
    ".onnx_data": ("a model's external data", "Name the .onnx file beside it."),
    ".onnx.data": ("a model's external data", "Name the .onnx file beside it."),
}
HEAD_BYTES = 512


def other_format_error(path: Path, head: bytes) -> ModelError | None:
    """Return an error that says what an unreadable file is, or None if that cannot be told."""
    if not head:
        return ModelError(f"{path.name} is empty.", DAMAGED_REMEDY)
    if head.startswith(b"version https://git-lfs"):
        return _lfs_pointer_error(path, head)
    for signature, description, remedy in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return ModelError(f"{path.name} is {description}, not an ONNX model.", remedy)
    for suffix, (description, remedy) in _SUFFIXES.items():
        if path.name.lower().endswith(suffix):
            return ModelError(f"{path.name} is {description}, not an ONNX model.", remedy)
    return None


def _lfs_pointer_error(path: Path, head: bytes) -> ModelError:
    cause = f"{path.name} is a Git LFS pointer"
    if match := re.search(rb"size (\d{1,18})", head):
        size = int(match[1])
        cause += f" to a file of {format_size(size)} ({size} bytes)"
    return ModelError(f"{cause}.", "Fetch it with: git lfs pull")


def begins_as_onnx(head: bytes) -> bool:
    """Tell whether a file starts with the tag of ir_version, which writers put first."""
    return head.startswith(b"\x08")


def unknown_format_error(path: Path, head: bytes) -> ModelError:
    """Return the error for a file that is of no known format."""
    # Only a file that claims to be ONNX, by its name or its first bytes, may be called damaged.
    if begins_as_onnx(head) or path.suffix.lower() == ".onnx":
        return ModelError(f"{path.name} is not an ONNX model, or is damaged.", DAMAGED_REMEDY)
    return ModelError(f"{path.name} is not an ONNX model.", _NAME_MODEL)
