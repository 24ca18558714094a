"""Data for the user's own task, which gets every cell of a row, and not just one item."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import suggest
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.columns import Columns, roles_of
from gpux_tui.datasets.dataset import DataRequest, Dataset, Row
from gpux_tui.datasets.item_reader import ItemReader
from gpux_tui.datasets.lines import FileVersion
from gpux_tui.datasets.modalities import Modality, usual_columns
from gpux_tui.datasets.tables import Table, TableRecord
from gpux_tui.inputs.items import Item, Upload
from gpux_tui.inputs.rows import RowItem, SentFile, file_cells
from gpux_tui.project.project import Project

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def _with_aliases(cells: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    """Give a cell also under the name that the task asks for, as `image=path` says."""
    return {**cells, **{alias: cells[name] for alias, name in aliases.items() if name in cells}}


class WholeRows(Dataset):
    """With `reads_items`, the task has no preprocess, so each row also has its usual item."""

    def __init__(
        self, project: Project, request: DataRequest, job: Job, whole: bool, reads_items: bool
    ) -> None:
        self._reads_items = reads_items
        self._aliases = dict(project.config.evaluation.columns)
        # The one column of a text file is then named "text".
        modalities = usual_columns(project) if reads_items else {"text": Modality.TEXT}
        super().__init__(project, modalities, request, job, whole)
        self.columns = None  # The task finds its own labels.
        if self.table is None:
            self._aliases |= request.columns
        if request.labels or request.labels_are:
            job.warn("The task file reads the labels, so the settings for them have no effect.")

    def _list_files(self) -> list[Path]:
        """Return files of every kind, since the task may read any."""
        if self._reads_items:
            return super()._list_files()
        files = []
        for file in sorted(self.path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in file.relative_to(self.path).parts)
            if file.is_file() and not is_hidden and file.name.lower() not in _SYSTEM_FILES:
                files.append(file)
        if not files:
            raise InputError(f"There are no files in {self.path}.", "Put one there for each row.")
        return files

    def _find_columns(
        self,
        project: Project,
        modalities: Mapping[str, Modality],
        table: Table,
        named: Mapping[str, str],
    ) -> str:
        roles = roles_of(project) if self._reads_items else []
        by_folded_name = {fold(name): name for name in table.names}
        for alias, name in named.items():
            found = name if name in table.names else by_folded_name.get(fold(name))
            if found:
                self._aliases[alias] = found
            elif alias not in roles:
                cause = f'{self.path.name} has no column "{name}".'
                raise InputError(cause, suggest(name, table.names))
        if not self._reads_items:
            return ""
        of_roles = {role: name for role, name in named.items() if role in roles}
        return super()._find_columns(project, modalities, table, of_roles)

    def _table_row(self, table: Table, record: TableRecord) -> Row:
        if self._reads_items:
            return super()._table_row(table, record)
        problem = record.problem_with(record.cells)
        place = table.place(record.line)
        return Row(place, None, record.cells, record.line, None, problem, record.done)

    def rows(self) -> Iterator[Row]:
        folder = (self.table.folder if self.table else self.path).absolute()
        for row in super().rows():
            if row.problem:
                yield row
                continue
            cells = row.cells
            if self.table is None:
                cells = {**file_cells(cells["file"]), **cells}
            usual = row.item if self._reads_items else None
            yield replace(row, item=RowItem(_with_aliases(cells, self._aliases), folder, usual))


@dataclass(frozen=True)
class _OneRow(Table):
    cells: dict[str, Any] = field(default_factory=dict)

    def records(self) -> Iterator[TableRecord]:
        yield TableRecord(1, self.cells)


def usual_item(project: Project, row: RowItem) -> Item:
    """Return what gpux.yml's preprocessing takes of a row, as it would of a row in a data file."""
    if row.usual is not None:
        item: Item = row.usual
        return item
    for cell in row.cells.values():
        if isinstance(cell, SentFile):
            return Upload(cell.name, cell.content) if row.is_request else cell.content
    table = _OneRow(
        row.folder / "The row", FileVersion(0, 0), list(row.cells), cells=dict(row.cells)
    )
    columns = Columns(project, table, {}, project.config.evaluation.columns)
    item = ItemReader(project, usual_columns(project), table, columns).item(row.cells)
    if isinstance(item, Path) and row.is_request and not project.config.serving.allow_paths:
        raise InputError("The server does not read files.", "Send the file itself.")
    return item
