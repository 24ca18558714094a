"""Reading the JSON files that describe a pretrained model, any of which may be damaged."""

import json
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded
from gpux_tui.base.jobs import Job

# Names are made up for at most this many classes, whatever number a damaged file states.
MAX_UNNAMED_CLASSES = 2**20


def as_dict(value: object) -> dict[str, Any]:
    """Return a value from a settings file if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


class SettingsFiles:
    """The JSON files of one folder, each of which is read at most once.

    A missing file reads as empty. So does a damaged one, which is also listed in `unreadable`.
    """

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder = folder
        self.unreadable: dict[str, str] = {}  # This maps a file's name to its problem.
        self._job = job
        self._contents: dict[str, Any] = {}

    def read(self, name: str, kind: type = dict) -> Any:
        """Return the content of a file, which is expected to be of the type `kind`."""
        if name not in self._contents:
            try:
                self._contents[name] = _parse(self.folder / name, kind)
            except (GpuxError, OSError, ValueError, RecursionError) as error:
                self._contents[name] = kind()
                self.unreadable[name] = f"{name} cannot be read: {str(error).rstrip('.')}."
                self._job.warn(self.unreadable[name])
        return self._contents[name]


def _parse(path: Path, kind: type) -> Any:
    if not path.is_file():
        return kind()
    content = json.loads(read_bounded(path, limits.SETTINGS_BYTES))
    if not isinstance(content, kind):
        raise ValueError("its JSON has an unexpected structure")
    return content
