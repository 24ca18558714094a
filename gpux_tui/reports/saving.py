"""Writing a command's result to a file, in the format that the file's name ends in."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import write_atomically
from gpux_tui.base.records import to_json
from gpux_tui.project.project import Project
from gpux_tui.project.protection import Read, files_nearby, protect
from gpux_tui.reports.markdown import to_markdown
from gpux_tui.reports.privacy import without_private
from gpux_tui.reports.report import Report

SUFFIXES = (".html", ".json", ".md")


def _require_writable(path: Path) -> None:
    """Missing folders are made, so the nearest part of the path that exists decides."""
    real = Path(os.path.realpath(path))
    existing = next(part for part in (real, *real.parents) if os.path.exists(part))  # noqa: PTH110
    if existing != real and not existing.is_dir():
        raise GpuxError(f"Cannot write {path}: {existing} is not a folder.", "Choose another path.")
    if not os.access(existing, os.W_OK):
        raise GpuxError(f"Cannot write {path}: {existing} is read-only.", "Choose another path.")


@dataclass(frozen=True)
class ReportFile:
    path: Path
    include_private: bool = False

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_report(self) -> bool:
        return self.suffix in (".html", ".md")

    def check(
        self,
        project: Project | None = None,
        *,
        inputs: Iterable[str | None] = (),
        targets: Iterable[str] = (),
        reads: Iterable[Read] = (),
        suffixes: Sequence[str] = SUFFIXES,
    ) -> None:
        """Raise unless the file may be written. The arguments are those of `protect`.

        Call it before the work, so that neither a measurement nor a file is lost to a wrong name.
        """
        if project is None:
            reads = chain(reads, files_nearby(Path(os.path.realpath(self.path)).parent))
        protect(self.path, project, inputs=inputs, targets=targets, reads=reads)
        if self.suffix not in suffixes:
            choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
            raise GpuxError(f"Cannot tell a format from {self.path.name}.", f"End it in {choices}.")
        _require_writable(self.path)

    def write(self, result: object, make_report: Callable[[], Report]) -> None:
        """Write the result itself as JSON, or else its report."""
        if self.is_report:
            self.write_report(make_report())
        else:
            write_atomically(self.path, to_json(result))

    def write_report(self, report: Report) -> None:
        write_atomically(self.path, self._render(report).encode())

    def _render(self, report: Report) -> str:
        if not self.include_private:
            report = without_private(report)
        if self.suffix == ".md":
            return to_markdown(report)
        from gpux_tui.reports.html import to_html  # matplotlib is slow to import.

        return to_html(report)
