"""The fingerprint of all that decides a project's answers, for every cache that rests on them."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gpux_tui.base.files import cache_key, digest
from gpux_tui.base.version import VERSION
from gpux_tui.checkpoints.checkpoint import SETTINGS_FILES, settings_folder
from gpux_tui.inputs.items import EmbeddedFile
from gpux_tui.inputs.rows import RowItem, SentFile
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer, tokenizer_folder
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of

# Every other key counts, so that a key which is added later cannot be forgotten.
_KEYS_WITHOUT_EFFECT: dict[str, bool | set[str]] = {
    "name": True,
    "version": True,
    "description": True,
    "metadata": True,
    "serving": True,
    "benchmark": True,
    "tuning": True,
    # A cached verdict is about a target of its own, whichever one the config runs.
    "runtime": {"gpu"},
    # Cached scores are held to the limits again each time that they are used.
    "evaluation": {"max_drop", "min_agreement", "max_kl"},
}
_KEYS_AFTER_INPUTS = (
    "outputs",
    "postprocessing",
    "generation",
    "runtime",
    "tolerance",
    "evaluation",
)
_LIBRARIES = ("numpy", "pillow", "tokenizers")


def _stand_in(value: object) -> object:
    """Return a short value that changes with this one, and with any file that it names."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return [value.shape, cache_key(_stand_in(value.ravel().tolist()))]
        # Printing an array would be slow, so its bytes are hashed.
        return [value.shape, str(value.dtype), _stand_in(value.tobytes())]
    if isinstance(value, EmbeddedFile):
        return _stand_in(value.read())
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, RowItem):
        return _stand_in([value.with_files(), value.usual])
    if isinstance(value, SentFile):
        return _stand_in(value.content)
    if isinstance(value, Mapping):
        return [(repr(name), _stand_in(part)) for name, part in value.items()]
    if isinstance(value, list | tuple):
        return [_stand_in(part) for part in value]
    if isinstance(value, Path):
        with suppress(OSError):
            return digest(value)
    return repr(value)


def values_key(values: Iterable[object]) -> str:
    """Return a key that changes with the content of any value, and of any file that it names."""
    return cache_key([cache_key(_stand_in(value)) for value in values])


def _files_read(project: Project) -> list[Path]:
    """Return the files besides the model that preprocessing and postprocessing may read."""
    folders = [settings_folder(project.model.path)]
    if takes_tokens(project) and hold_tokenizer(project).content:
        folders.append(tokenizer_folder(project))
    files = [folder / name for folder in folders if folder for name in SETTINGS_FILES]
    for layer in project.config.postprocessing.layers:
        files += sorted(project.path(layer).glob("*"))
    files += task_of(project).settings_files().values()
    if project.task_code:
        files += project.task_code.data_files
    return [file for file in files if file.is_file()]


def _fingerprint(project: Project, ignored_keys: Mapping[str, bool | set[str]]) -> str:
    return cache_key(
        VERSION,
        [version(library) for library in _LIBRARIES],
        project.model.content_hash(),
        project.config.model_dump(exclude=dict(ignored_keys)),
        hold_tokenizer(project).content if takes_tokens(project) else None,
        project.task_code.digest if project.task_code else None,
        values_key((file.name, file) for file in _files_read(project)),
    )


def project_fingerprint(project: Project) -> str:
    """Return a key that changes with anything that decides the answers, or which are right."""
    return _fingerprint(project, _KEYS_WITHOUT_EFFECT)


def inputs_fingerprint(project: Project) -> str:
    """Return that key without the config's later steps, for what depends only on the inputs."""
    return _fingerprint(project, _KEYS_WITHOUT_EFFECT | dict.fromkeys(_KEYS_AFTER_INPUTS, True))
