"""Telling the name of an input file, even a mistyped one, from a sentence."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH110, PTH112

import difflib
import os
import re
from pathlib import Path

from gpux_tui.base.errors import MissingFile
from gpux_tui.base.files import near_file
from gpux_tui.project.project import Project

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".webp",
    ".avif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".pbm",
    ".pnm",
    ".jp2",
)
AUDIO_SUFFIXES = (
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".m4a",
    ".m4b",
    ".mp4",
    ".aac",
    ".webm",
    ".mka",
    ".aiff",
    ".aif",
    ".wma",
    ".amr",
    ".caf",
    ".sph",
)
INPUT_SUFFIXES = (".json", ".npy", ".npz", ".txt", *IMAGE_SUFFIXES)
_OTHER_DATA = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".pdf", ".heic", *AUDIO_SUFFIXES)
# This matches the start of a path, such as ./a, ../a, ~/a, /a or C:/.
_PATH_START = re.compile(r"(\.\.?|~)?[/\\]\w|[A-Za-z]:[/\\]")
_MAX_NAME_LENGTH = 1024


def _is_typo_of(typed: str, correct: str) -> bool:
    """Return whether at most one letter is missing, added, wrong or out of place."""
    if abs(len(typed) - len(correct)) > 1:
        return False
    blocks = difflib.SequenceMatcher(None, typed.lower(), correct.lower()).get_matching_blocks()
    matching_letters = sum(block.size for block in blocks)
    return max(len(typed), len(correct)) - matching_letters <= 1


def _is_typo_of_a_file(project: Project, path: Path) -> bool:
    folder = project.find_file(str(path.parent))
    if not re.fullmatch(r"\.\w+", path.suffix) or not os.path.isdir(folder):
        return False
    for candidate in {folder, project.path(str(path.parent))}:
        if any(_is_typo_of(path.name, file.name) for file in candidate.glob("*.*")):
            return True
    return False


def _is_meant_as_file(project: Project, typed: str, takes_text: bool) -> bool:
    """Return whether text that names no file was meant to name one."""
    path = Path(typed)
    if _is_typo_of_a_file(project, path):
        return True
    if len(typed.split()) != 1 or "://" in typed:
        return False
    suffix = path.suffix.lower()
    if suffix in INPUT_SUFFIXES or suffix in _OTHER_DATA:
        return True
    if suffix and not takes_text:
        return True
    starts_with_folder = len(path.parts) > 1 and os.path.isdir(project.find_file(path.parts[0]))
    if starts_with_folder or _PATH_START.match(typed):
        return True
    return _is_typo_of(suffix, ".txt") or _is_typo_of(suffix, ".json")


def named_file(project: Project, typed: str, takes_text: bool) -> Path | None:
    """Return the file or folder that typed input names, or None if the input is text.

    It raises for input that looks like the name of a file, where there is no such file.
    """
    if typed.startswith("@"):
        return project.find_file(typed.removeprefix("@"))
    if not typed or len(typed) > _MAX_NAME_LENGTH or "\0" in typed:
        return None
    path = project.find_file(typed)
    if os.path.exists(path):
        return path
    if not typed.isprintable() or not _is_meant_as_file(project, typed, takes_text):
        return None
    remedy = near_file(path) or near_file(project.path(typed)) or "Check the path."
    if takes_text:
        remedy += ' If it is text, write it like {"text": "…"}.'
    raise MissingFile(f"There is no file {path}.", remedy)
