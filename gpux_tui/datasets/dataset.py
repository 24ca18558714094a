"""The user's data: a table or a folder, as rows that each hold an item and perhaps a label."""

import itertools
import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import escape_bytes, shorten
from gpux_tui.datasets.columns import Columns, roles_of
from gpux_tui.datasets.modalities import Modality
from gpux_tui.datasets.tables import TABLE_SUFFIXES, Table, TableRecord, fold, open_table
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.sources import files_in
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.project.project import Project


@dataclass(frozen=True)
class DataRequest:
    """Whatever is left unset comes from the config's `evaluation` section."""

    data: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    labels_are: str | None = None
    limit: int | None = None


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # for messages, such as "reviews.csv, line 5"
    item: Item | None
    cells: Mapping[str, Any] = field(default_factory=dict)
    line: int | None = None
    label: Any = None
    problem: str | None = None  # why it has no item
    done: float | None = None  # the share of the data up to here


def _read_pairs(texts: Iterable[str], example: str) -> dict[str, str]:
    """Flags such as text=sentence."""
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise InputError(f'Cannot read "{shorten(text)}".', f"Write it like {example}.")
        pairs[name.strip()] = value.strip()
    return pairs


def typed_request(
    data: str | None,
    columns: Iterable[str] | None = None,
    limit: int | None = None,
    labels: Iterable[str] | None = None,
    labels_are: str | None = None,
) -> DataRequest:
    if labels_are not in (None, "names", "numbers"):
        raise InputError(f'Labels cannot be "{shorten(labels_are)}".', "Give names or numbers.")
    named = _read_pairs(columns or (), "text=sentence")
    return DataRequest(data, named, _read_pairs(labels or (), "pos=POSITIVE"), labels_are, limit)


def names_data(project: Project, typed: str) -> bool:
    """Whether what was typed for one input names a table or a folder of them."""
    name = typed.removeprefix("@")
    path = project.find_file(name)
    if os.path.isdir(path):  # noqa: PTH112 (it takes any text)
        return name != typed or "/" in name or (bool(name) and not reads_text(project))
    is_name = name != typed or " " not in name or os.path.isfile(path)  # noqa: PTH113
    return is_name and name.lower().endswith(TABLE_SUFFIXES)


def spread(count: int, most: int) -> Sequence[int]:
    """At most `most` places among `count`, evenly apart."""
    most = min(most, count)
    return [(2 * place + 1) * count // (2 * most) for place in range(most)]


def sample(count: int, most: int) -> Sequence[int]:
    """One place from each of `most` equal parts. A fixed step would follow any pattern."""
    most, seeded = min(most, count), random.Random(0)
    bounds = (part * count // max(most, 1) for part in range(most + 1))
    return [low + int(seeded.random() * (high - low)) for low, high in itertools.pairwise(bounds)]


class Dataset:
    def __init__(
        self,
        project: Project,
        modalities: Mapping[str, Modality],
        request: DataRequest,
        job: Job,
        whole: bool = False,
    ) -> None:
        """`modalities` are the task's columns. With `whole`, the config's limit does not apply."""
        stored = project.config.evaluation
        own = project.path(stored.data) if stored.data else None
        path = project.find_file(request.data) if request.data else own
        if path is None:
            raise InputError(
                "There is no data.", Advice("Name a file or a folder with ", Setting.DATA, ".")
            )
        if request.limit is not None and request.limit < 1:
            raise InputError(
                f"The limit cannot be {request.limit}.", "Set a limit of at least 1 row."
            )
        is_own = own is not None and path.resolve() == own.resolve()
        self.path = path
        self.limit = request.limit or (stored.limit if is_own and not whole else None)
        self.label_classes = {**stored.labels, **request.labels}
        self.labels_are = request.labels_are or stored.labels_are
        self.table: Table | None = None
        self.columns: Columns | None = None
        if path.is_dir():
            self._files = files_in(path)
            has_classes = any(file.parent != path for file in self._files)
            self.header = self.names = ["file", "label"][: 1 + has_classes]
            return
        named = {**(stored.columns if is_own else {}), **request.columns}
        roles = [role for role in roles_of(project) if role != "image" or role in modalities]
        wanted = [*(named.get(role, role) for role in roles), *stored.columns.values()]
        lone = named.get("text", "text") if "text" in modalities else named.get("image", "image")
        wanted = [fold(part) for name in wanted for part in name.split(",") if part]
        self.table = table = open_table(path, wanted, lone)
        if not table.header:
            raise self._empty()
        self.header, self.names = table.header, table.names
        self.columns = Columns(project, modalities, table, named, stored.columns)
        if self.columns.remark and not is_own:
            job.warn(self.columns.remark)

    def _empty(self) -> InputError:
        return InputError(f"{self.path.name} has no rows.", "Check that it is the right file.")

    def _file_row(self, index: int) -> Row:
        file = self._files[index]
        relative = file.relative_to(self.path)
        label = relative.parts[0] if len(relative.parts) > 1 else None
        cells = dict(zip(self.names, (relative.as_posix(), label or ""), strict=False))
        done = (index + 1) / len(self._files)
        return Row(f"{self.path.name}/{relative.as_posix()}", file, cells, None, label, None, done)

    def _table_row(self, record: TableRecord, columns: Columns) -> Row:
        item, problem = None, record.problem_with(columns.inputs)
        try:
            item = None if problem else columns.item(record.cells)
        except InputError as error:
            problem = str(error)
        label = columns.label_in(record.cells)
        if isinstance(label, str):
            label = escape_bytes(label)
        place = f"{self.path.name}, line {record.line}"
        return Row(place, item, record.cells, record.line, label, problem, record.done)

    def rows(self) -> Iterator[Row]:
        """In the file's order, one at a time."""
        if not (self.table and self.columns):
            yield from map(self._file_row, sample(len(self._files), self.limit or len(self._files)))
            return
        count = sum(1 for _ in self.table.records()) if self.limit else 0
        chosen, index = set(sample(count, self.limit or 0)), None
        for index, record in enumerate(self.table.records()):
            if index in chosen or not self.limit:
                yield self._table_row(record, self.columns)
        if index is None:
            raise self._empty()
