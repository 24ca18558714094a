"""Noticing that a model's files have changed while they are in use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpux_tui.base.errors import GpuxError, ModelError
from gpux_tui.base.files import Stamp, digest, stamp
from gpux_tui.model.reading import Model


class ModelChanged(ModelError):
    """A model's file has changed, so whatever is loaded from now on would be another model."""

    def __init__(self, path: Path) -> None:
        how = "changed" if path.exists() else "was removed"
        super().__init__(
            f"{path} {how} after it was opened.", "Try again when nothing is writing to the file."
        )


def _digest_or_none(path: Path) -> str | None:
    with suppress(OSError):
        return digest(path)
    return None


class ModelGuard:
    """Checks that a model's files are still what they were.

    That matters because every fresh worker opens the files by name, and a running one maps its
    external weights.
    """

    def __init__(self, model: Model | None = None) -> None:
        """Start guarding the files of `model`, as they were when it was read."""
        self.stamps: dict[Path, Stamp | None] = {}
        self._digests: dict[Path, str | None] = {}
        if model:
            for piece in model.pieces:
                self.stamps[piece.path] = piece.source.version
            self.add(model.files, by_content=True)

    def add(self, files: Iterable[Path], by_content: bool = False) -> None:
        """Guard these files too. One that is guarded already keeps its earlier stamp."""
        self.stamps = {file: stamp(file) for file in files} | self.stamps
        if by_content:
            self.remember_content()

    def remember_content(self) -> None:
        """Hash the files, so that one that is only touched or restored counts as unchanged."""
        digests = {file: _digest_or_none(file) for file in self.stamps if file not in self._digests}
        self.check()
        self._digests |= digests

    def check(self) -> None:
        """Raise ModelChanged if any of the files has changed."""
        for file, old_stamp in self.stamps.items():
            new_stamp = stamp(file)
            if new_stamp == old_stamp:
                continue
            if new_stamp is None or not self._has_same_content(file):
                raise ModelChanged(file)
            self.stamps[file] = new_stamp

    def _has_same_content(self, file: Path) -> bool:
        return file in self._digests and _digest_or_none(file) == self._digests[file]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check the files after the block. If it failed, a change is the likelier cause."""
        try:
            yield
        except GpuxError:
            self.check()
            raise
        self.check()
