"""A folder of recordings, with the transcripts that lie beside them."""

from functools import lru_cache
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.files import Stamp, read_bounded, stamp
from gpux_tui.inputs.contents import decode_text
from gpux_tui.inputs.filenames import AUDIO_SUFFIXES
from gpux_tui.inputs.folders import visible_files

# The hub's audio folders list their recordings in one of these.
_METADATA_FILES = ("metadata.csv", "metadata.jsonl")


def recordings_in(folder: Path) -> list[Path]:
    return [file for file in visible_files(folder) if file.suffix.lower() in AUDIO_SUFFIXES]


def require_recordings(folder: Path) -> list[Path]:
    files = recordings_in(folder)
    if not files:
        remedy = "Put WAV, FLAC, MP3, Ogg or M4A files there."
        raise InputError(f"There are no recordings in {folder}.", remedy)
    return files


def metadata_table(folder: Path) -> Path | None:
    tables = (folder / name for name in _METADATA_FILES)
    return next(filter(Path.is_file, tables), None)


def _read_text(path: Path) -> str:
    return decode_text(read_bounded(path, limits.ROW_BYTES), path.name, may_be_empty=True)


@lru_cache(maxsize=1)
def _listed_transcripts(listing: Path, _version: Stamp | None) -> dict[str, str]:
    """LibriSpeech has a line for each recording of a folder: its name, a space and its words."""
    lines = (line.partition(" ") for line in _read_text(listing).split("\n"))
    return {name: text for name, _, text in lines}


def transcript_beside(recording: Path) -> str | None:
    own_file = recording.with_suffix(".txt")
    if own_file.is_file():
        return _read_text(own_file)
    chapter, _, _ = recording.stem.rpartition("-")
    listing = recording.with_name(f"{chapter}.trans.txt")
    if listing.is_file():
        return _listed_transcripts(listing, stamp(listing)).get(recording.stem)
    return None
