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
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)
INPUT_SUFFIXES = (".json", ".npy", ".npz", ".txt", *IMAGE_SUFFIXES)
_OTHER_DATA = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".pdf", ".wav", ".mp3", ".heic")
_PATH_START = re.compile(r"(\.\.?|~)?[/\\]\w|[A-Za-z]:[/\\]")
_LONGEST_NAME = 1024


def _is_slip(typed: str, right: str) -> bool:
    """Whether one letter is missing, added, wrong or out of place."""
    blocks = difflib.SequenceMatcher(None, typed.lower(), right.lower()).get_matching_blocks()
    return max(len(typed), len(right)) - sum(block.size for block in blocks) <= 1


def _means_file(project: Project, typed: str, takes_text: bool) -> bool:
    """Whether text that names no file was meant to."""
    path = Path(typed)
    suffix = path.suffix.lower()
    folder = project.find_file(str(path.parent))
    if re.fullmatch(r"\.\w+", suffix) and os.path.isdir(folder):
        folders = {folder, project.path(str(path.parent))}
        names = (entry.name for each in folders for entry in each.glob("*.*"))
        if any(abs(len(n) - len(path.name)) < 2 and _is_slip(path.name, n) for n in names):
            return True
    if len(typed.split()) != 1 or "://" in typed:
        return False
    if suffix in (*INPUT_SUFFIXES, *_OTHER_DATA) or (suffix and not takes_text):
        return True
    in_folder = len(path.parts) > 1 and os.path.isdir(project.find_file(path.parts[0]))
    is_path = in_folder or bool(_PATH_START.match(typed))
    return is_path or _is_slip(suffix, ".txt") or _is_slip(suffix, ".json")


def named_file(project: Project, typed: str, takes_text: bool) -> Path | None:
    """The file or folder that typed input names, or None for text."""
    if typed.startswith("@"):
        return project.find_file(typed[1:])
    if not typed or len(typed) > _LONGEST_NAME or not typed.isprintable():
        return None
    if os.path.exists(path := project.find_file(typed)):
        return path
    if not _means_file(project, typed, takes_text):
        return None
    as_text = ' If it is text, write it like {"text": "…"}.' if takes_text else ""
    near = near_file(path) or near_file(project.path(typed)) or "Check the path."
    raise MissingFile(f"There is no file {path}.", near + as_text)
