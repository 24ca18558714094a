"""Waiting until some files have changed, and have stopped changing."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import watchfiles

from gpux_tui.base.files import Stamps, stamps

# Polling covers the mounts that send no events, and the folders that were replaced.
_POLL_MS = 500
_CONFIG_QUIET_SECONDS = 0.03
_MODEL_QUIET_SECONDS = 0.3  # A model takes a while to write.


def _differing(before: Stamps, after: Stamps) -> list[Path]:
    return [file for file in before if after[file] != before[file]]


def _settled_changes(before: Stamps, config: Path, stop: threading.Event) -> list[Path]:
    """Return the files that have changed, after waiting until they have stopped changing."""
    current = stamps(before)
    if current == before:
        return []
    while True:
        changed = _differing(before, current)
        is_only_text = all(file == config or file.suffix == ".py" for file in changed)
        if stop.wait(_CONFIG_QUIET_SECONDS if is_only_text else _MODEL_QUIET_SECONDS):
            return []
        previous = current
        current = stamps(before)
        if current == previous:
            return _differing(before, current)


def _folders_to_watch(files: Iterable[Path]) -> list[Path]:
    """Return the folders that hold the files, and those that their links lead to."""
    folders = set()
    for file in files:
        folders.add(file.parent)
        folders.add(Path(os.path.realpath(file)).parent)
    return [folder for folder in folders if folder.is_dir()]


def changes(
    seen: Callable[[], Stamps], config: Path, stop: threading.Event
) -> Iterator[list[Path]]:
    """Yield the files that differ from `seen()` whenever some do. The caller then updates `seen`.

    Folders are watched, not files, because editors save by renaming. An event only prompts a
    look at the stamps.
    """
    while not stop.is_set():
        files = list(seen())
        folders = _folders_to_watch(files) or [Path(config.anchor)]
        events = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=100,
            step=25,
            stop_event=stop,
            rust_timeout=_POLL_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        try:
            for _ in events:
                if changed := _settled_changes(seen(), config, stop):
                    yield changed
                if list(seen()) != files:
                    break  # Other files may lie in other folders, so the watch starts anew.
        except OSError:
            # A folder went away, or the system is out of watches, so this round polls.
            stop.wait(_POLL_MS / 1000)
            if changed := _settled_changes(seen(), config, stop):
                yield changed
