"""Telling whether a file or some bytes hold tensors, audio or an image."""

import os
from pathlib import Path

from gpux_tui.inputs.audio.feeds import takes_audio
from gpux_tui.inputs.contents import ARRAY_SIGNATURES
from gpux_tui.inputs.filenames import AUDIO_SUFFIXES, IMAGE_SUFFIXES, INPUT_SUFFIXES
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.project.project import Project

HEADER_BYTES = 4096  # A file's kind is told from this much of its start.


def holds_tensors(source: Path | bytes) -> bool:
    if isinstance(source, Path):
        return source.suffix.lower() in (".json", ".npy", ".npz")
    return source.startswith((*ARRAY_SIGNATURES, b"{", b"["))


def holds_audio(project: Project, source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        is_binary = b"\0" in source[:HEADER_BYTES]
        is_wav = source.startswith(b"RIFF") and source[8:12] == b"WAVE"
        return is_wav or (takes_audio(project) and is_binary and not holds_tensors(source))
    is_named_so = source.suffix.lower() in AUDIO_SUFFIXES
    return is_named_so or (takes_audio(project) and source.suffix.lower() not in INPUT_SUFFIXES)


def holds_image(project: Project, source: Path | bytes) -> bool:
    """Return whether a file or some bytes would be read as an image by `preprocessing`."""
    if project.task_code or takes_audio(project):
        return False
    if isinstance(source, bytes):
        return not reads_text(project) and is_image(source)
    if not os.path.isfile(source):  # noqa: PTH113
        return False
    suffix = source.suffix.lower()
    return suffix in IMAGE_SUFFIXES if suffix in INPUT_SUFFIXES else is_image(source)


def is_image(source: Path | bytes) -> bool:
    from gpux_tui.inputs import images  # It imports Pillow, which most commands do not need.

    return images.is_image(source)
