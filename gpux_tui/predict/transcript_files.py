"""Transcripts as plain text and subtitles: in one file, or in a folder with files for each."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import write_atomically, writing
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import printable
from gpux_tui.inputs.items import EmbeddedFile, files_of
from gpux_tui.predict.answering import Answered
from gpux_tui.predict.predictions import file_name
from gpux_tui.predict.subtitles import Cue, as_srt, as_vtt, cues_of
from gpux_tui.tasks.task import AnyTask
from gpux_tui.tasks.transcript import Transcript

_MAX_STEM_BYTES = 200
_UNSAFE_IN_NAME = re.compile(r'^[.-]|[\x00-\x1f\x7f-\x9f/\\:*?"<>|]')


def as_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _cues(transcript: Transcript) -> list[Cue]:
    texts = [(segment.start, segment.end, segment.text) for segment in transcript.segments]
    return cues_of(texts, transcript.seconds)


TRANSCRIPT_FORMATS: dict[str, Callable[[Transcript], str]] = {
    ".txt": lambda transcript: as_line(transcript.text) + "\n",
    ".srt": lambda transcript: as_srt(_cues(transcript)),
    ".vtt": lambda transcript: as_vtt(_cues(transcript)),
}
SUBTITLE_SUFFIXES = (".srt", ".vtt")


def _content(task: AnyTask, answered: Answered, suffix: str) -> bytes:
    # A bad row keeps its place in a text file, as an empty line.
    transcript = None if answered.error else task.transcript(answered.prediction)
    return TRANSCRIPT_FORMATS[suffix](transcript or Transcript([], 0)).encode()


class TranscriptFile:
    """Text with a line for each recording, or the subtitles of one recording."""

    def __init__(self, path: Path, task: AnyTask, has_several_rows: bool) -> None:
        self._path = path
        self._task = task
        self._suffix = path.suffix.lower()
        if has_several_rows and self._suffix in SUBTITLE_SUFFIXES:
            raise GpuxError(
                f"{path.name} can hold the subtitles of only one recording.",
                "Name a folder, such as subtitles/, to get files for each.",
            )

    def write(self, results: Iterable[Answered]) -> None:
        with writing(self._path) as file:
            for answered in results:
                file.write(_content(self._task, answered, self._suffix))


def _stem(answered: Answered, number: int) -> str:
    """Players find subtitles by the recording's name, so it changes only where it must."""
    if not isinstance(answered.row.item, Path | EmbeddedFile):
        return str(number)
    name = file_name(answered.row)
    stem = name.removesuffix(PurePosixPath(name).suffix)
    stem = stem.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
    return _UNSAFE_IN_NAME.sub("_", stem) or str(number)


def _is_free_for(path: Path, content: bytes) -> bool:
    if not os.path.lexists(path):
        return True
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


class TranscriptFolder:
    """Each recording's files appear when it is done. They replace none, which may be corrected."""

    def __init__(self, folder: Path, task: AnyTask, job: Job) -> None:
        if os.path.lexists(folder) and not folder.is_dir():
            raise GpuxError(f"{folder} is not a folder.", "Name another one for the transcripts.")
        self._folder = folder
        self._task = task
        self._job = job
        self._taken: set[str] = set()  # Some file systems ignore the case of names.
        self._has_warned = False

    def write(self, results: Iterable[Answered]) -> None:
        for number, answered in enumerate(results, 1):
            if answered.error:
                continue
            suffixes = self._suffixes_for(answered)
            contents = {suffix: _content(self._task, answered, suffix) for suffix in suffixes}
            stem = self._free_stem(_stem(answered, number), contents)
            self._taken.add(stem.casefold())
            for suffix, content in contents.items():
                path = self._folder / (stem + suffix)
                if not path.exists():
                    write_atomically(path, content)

    def _suffixes_for(self, answered: Answered) -> Iterable[str]:
        """A .txt file beside a recording would be read as its label."""
        folders = [file.parent.resolve() for file in files_of(answered.row.item)]
        return SUBTITLE_SUFFIXES if self._folder.resolve() in folders else TRANSCRIPT_FORMATS

    def _free_stem(self, wanted: str, contents: dict[str, bytes]) -> str:
        """Return the stem, or else the first free one of STEM-2, STEM-3 and so on."""
        copies = (f"{wanted}-{copy}" for copy in itertools.count(2))
        stems = itertools.chain([wanted], copies)
        stem = next(stem for stem in stems if self._is_free(stem, contents))
        if stem != wanted and not self._has_warned:
            self._has_warned = True
            self._job.warn(f"The name {wanted} is taken in {self._folder}, so {stem} is used.")
        return stem

    def _is_free(self, stem: str, contents: dict[str, bytes]) -> bool:
        if stem.casefold() in self._taken:
            return False
        files = ((self._folder / (stem + suffix), content) for suffix, content in contents.items())
        return all(itertools.starmap(_is_free_for, files))
