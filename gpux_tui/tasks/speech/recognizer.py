"""What each kind of speech model offers, and the files that describe one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.settings_files import SettingsFiles
from gpux_tui.inputs.casting import Feeds
from gpux_tui.project.project import Project
from gpux_tui.project.speech_files import vocabulary_file
from gpux_tui.tasks.task import TaskError
from gpux_tui.tasks.transcript import Segment, SpeechOptions
from gpux_tui.workers.session import Outputs

SET_TOKENIZER = (
    "Name the checkpoint's own in transcription.tokenizer, with its other files beside it."
)


class Heard(NamedTuple):
    """What one run makes of a window. Times count from the window's start."""

    segments: Sequence[Segment]
    language: str | None = None
    # If the model stopped at a time before the end, the audio after it may still hold words.
    stopped_at: float | None = None
    was_cut_off: bool = False  # The decoder looped, or had no room for more tokens.
    doubts_speech: bool = False  # The model finds it likely that nobody speaks.
    is_unsure: bool = False


class Recognizer(ABC):
    gives_language = False
    may_skip_speech = False

    def __init__(self, project: Project) -> None:
        self.project = project
        self.vocabulary_file = vocabulary_file(project.config, project.folder)
        self._files = SettingsFiles(self.vocabulary_file.parent, Job())
        if not self.vocabulary_file.is_file():
            raise TaskError(f"There is no {self.vocabulary_file}.", SET_TOKENIZER)

    def _settings(self, name: str) -> dict[str, Any]:
        content: dict[str, Any] = self._files.read(name)
        if name in self._files.unreadable:
            raise TaskError(self._files.unreadable[name], "Copy it from the checkpoint again.")
        return content

    @abstractmethod
    def controls(self, options: SpeechOptions) -> Feeds:
        """Return the inputs that a run needs besides its audio. Raise if it lacks an option."""

    @abstractmethod
    def read(self, feeds: Feeds, outputs: Outputs, seconds: float) -> Heard:
        """Read the outputs of a run on this many seconds of audio."""
