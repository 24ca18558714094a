"""The user's data: a table or a folder, as rows that each hold an item and perhaps a label."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH112, PTH113

import itertools
import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import without_part
from gpux_tui.base.text import escape_bytes, shorten
from gpux_tui.datasets.arrays import array_shapes
from gpux_tui.datasets.boxes.image_sets import Id, ImageSet, images_in
from gpux_tui.datasets.boxes.opening import lists_images, open_image_set
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.columns import Columns, roles_of
from gpux_tui.datasets.item_reader import ItemReader
from gpux_tui.datasets.item_store import ItemStore
from gpux_tui.datasets.json_arrays import lists_objects
from gpux_tui.datasets.lines import file_version
from gpux_tui.datasets.modalities import Modality
from gpux_tui.datasets.opening import TABLE_SUFFIXES, is_folder_of_inputs, open_table
from gpux_tui.datasets.recordings import (
    metadata_table,
    recordings_in,
    require_recordings,
    transcript_beside,
)
from gpux_tui.datasets.tables import Table, TableRecord
from gpux_tui.inputs.audio.feeds import takes_audio
from gpux_tui.inputs.folders import files_in
from gpux_tui.inputs.items import Item, row_shape
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.model.signature.audio import waveform_input
from gpux_tui.project.project import Project


@dataclass(frozen=True)
class DataRequest:
    """Whatever is left unset comes from the config's `evaluation` section."""

    data: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    labels_are: str | None = None
    limit: int | None = None
    metric: str | None = None


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # Messages name the row by this, such as "reviews.csv, line 5".
    item: Item | None
    cells: Mapping[str, Any] = field(default_factory=dict)
    line: int | None = None
    label: Any = None
    problem: str | None = None  # This says why it has no item.
    done: float | None = None  # This is the share of the data up to here.
    image_id: Id | None = None  # COCO's JSON names the row's image by this.


def _read_assignments(texts: Iterable[str], example: str) -> dict[str, str]:
    """Read texts such as text=sentence."""
    assignments = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise InputError(f'Cannot read "{shorten(text)}".', f"Write it like {example}.")
        assignments[name.strip()] = value.strip()
    return assignments


def typed_request(
    data: str | None,
    columns: Iterable[str] | None = None,
    limit: int | None = None,
    labels: Iterable[str] | None = None,
    labels_are: str | None = None,
    metric: str | None = None,
) -> DataRequest:
    """Make a request from what a user typed as flags or in a form."""
    if labels_are not in (None, "names", "numbers"):
        raise InputError(f'Labels cannot be "{shorten(labels_are)}".', "Give names or numbers.")
    named_columns = _read_assignments(columns or (), "text=sentence")
    label_classes = _read_assignments(labels or (), "pos=POSITIVE")
    metric_name = metric.strip().lower().replace("-", "_") if metric else None
    return DataRequest(data, named_columns, label_classes, labels_are, limit, metric_name)


def holds_rows(project: Project, path: Path) -> bool:
    """Return whether a file that is no table holds rows of data, which one input could not be."""
    if project.task_entry.labels_boxes and lists_images(without_part(path)):
        return True
    suffix = path.suffix.lower()
    if suffix not in (".json", ".npz") or not os.path.isfile(path):
        return False
    ports = [*project.model.inputs, *project.model.optional_inputs]
    try:
        if suffix == ".json":
            takes_maps = any(port.type.container for port in ports)
            return not takes_maps and lists_objects(path, file_version(path))
        names = array_shapes(path, file_version(path)).keys() - {port.name for port in ports}
    except (InputError, OSError):  # Reading it as an input reports this.
        return False
    return "label" in map(fold, names)


def has_several_rows(project: Project, arrays: Path) -> bool:
    """Return whether the arrays of an .npz file are several rows, and not one with no batch."""
    if any(row_shape(port) == port.type.shape for port in project.model.inputs):
        return False
    shapes = array_shapes(arrays, file_version(arrays)).values()
    return any(shape and shape[0] > 1 for shape in shapes)


def names_data(project: Project, typed: str) -> bool:
    """Return whether what was typed for one input names a table or a folder of inputs."""
    is_marked_as_path = typed.startswith("@")
    name = typed.removeprefix("@")
    named = project.find_file(name)
    path = without_part(named)
    if os.path.isdir(path):
        # For a model of text, a bare word is a text even if a folder has that name.
        return is_marked_as_path or "/" in name or (bool(name) and not reads_text(project))
    is_file_name = is_marked_as_path or " " not in name or os.path.isfile(path)
    if is_file_name and str(path).lower().endswith(TABLE_SUFFIXES):
        return True
    return holds_rows(project, named)


def input_files(project: Project, path: Path) -> list[Path]:
    """Return the inputs in a folder. A detector's are the images, and not the labels among them."""
    may_take_audio = takes_audio(project) or waveform_input(project.model.inputs)
    if may_take_audio and not project.task_code and (recordings := recordings_in(path)):
        return recordings
    if not project.task_entry.labels_boxes:
        return files_in(path)
    if path.is_dir():
        return images_in(path) or files_in(path)
    image_set = open_image_set(path)
    return [image.path for image in image_set.images] if image_set else files_in(path)


def spread(count: int, max_chosen: int) -> Sequence[int]:
    """Return indices below `count` that are evenly apart: the middles of equal parts."""
    parts = min(max_chosen, count)
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


def sample(count: int, max_chosen: int) -> Sequence[int]:
    """Return a random index from each of equal parts. A fixed step would follow any pattern."""
    parts = min(max_chosen, count)
    if parts == 0:
        return []
    seeded = random.Random(0)
    bounds = [part * count // parts for part in range(parts + 1)]
    return [low + int(seeded.random() * (high - low)) for low, high in itertools.pairwise(bounds)]


def _open_for_task(
    project: Project, modalities: Mapping[str, Modality], path: Path, named: Mapping[str, str]
) -> Table:
    file_roles = ("image", "audio")
    roles = [role for role in roles_of(project) if role not in file_roles or role in modalities]
    names = [named.get(role, role) for role in roles]
    names += project.config.evaluation.columns.values()
    # The name for an input may list several columns.
    wanted = [fold(part) for name in names for part in name.split(",") if part]
    lone_role = next((role for role in ("text", "audio") if role in modalities), "image")
    tag_column = None
    if modalities.get("label") is Modality.SPANS:
        tag_column = named.get("label", "")
    return open_table(path, wanted, named.get(lone_role, lone_role), tag_column)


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
        stored_path = project.path(stored.data) if stored.data else None
        path = project.find_file(request.data) if request.data else stored_path
        if path is None:
            remedy = Advice("Name a file or a folder with ", Setting.DATA, ".")
            raise InputError("There is no data.", remedy)
        if request.limit is not None and request.limit < 1:
            cause = f"The limit cannot be {request.limit}."
            raise InputError(cause, "Set a limit of at least 1 row.")
        is_stored_data = stored_path is not None and path.resolve() == stored_path.resolve()

        self._has_transcripts = modalities.get("label") is Modality.TEXT
        if "audio" in modalities:
            path = metadata_table(path) or path
        self._project = project
        self.path = path
        self.limit = request.limit
        if is_stored_data and not whole:
            self.limit = request.limit or stored.limit
        self.label_classes = {**stored.labels, **request.labels}
        self.labels_are = request.labels_are or stored.labels_are
        # The file may name the classes that the numbers in its labels stand for.
        self.declared_classes: Sequence[str] = []
        # A folder of inputs has neither a table nor columns.
        self.table: Table | None = None
        self.columns: Columns | None = None
        self.image_set: ImageSet | None = None
        if modalities.get("label") is Modality.BOXES:
            self.image_set = open_image_set(path)
        named = dict(request.columns)
        if is_stored_data:
            named = {**stored.columns, **named}
        if self.image_set:
            self._ignores_labels = self._says_no_labels(named)
            if self.image_set.warning:
                job.warn(self.image_set.warning)
            return
        if is_folder_of_inputs(path):
            self._files = self._list_files()
            self._has_class_folders = any(file.parent != path for file in self._files)
            return

        self.table = _open_for_task(project, modalities, path, named)
        if not self.table.header:
            raise self._no_rows()
        assumption = self._find_columns(project, modalities, self.table, named)
        if self.table.warning:
            job.warn(self.table.warning)
        if assumption and not is_stored_data:
            job.warn(assumption)

    def _says_no_labels(self, named: Mapping[str, str]) -> bool:
        if any(named.values()):
            remedy = Advice("Leave out ", Setting.COLUMN, ".")
            raise InputError(f"{self.path.name} lists images, and has no columns.", remedy)
        return "label" in named

    def _list_files(self) -> list[Path]:
        if self._has_transcripts:
            return require_recordings(self.path)
        if self._project.task_entry.labels_boxes:
            return files_in(self.path)
        return input_files(self._project, self.path)

    def _find_columns(
        self,
        project: Project,
        modalities: Mapping[str, Modality],
        table: Table,
        named: Mapping[str, str],
    ) -> str:
        """Choose the columns of the items and the labels. Return what had to be assumed."""
        self.columns = Columns(project, table, named, project.config.evaluation.columns)
        self._reader = ItemReader(project, modalities, table, self.columns)
        self.declared_classes = self._reader.declared_classes
        return self._reader.assumption

    @property
    def names(self) -> list[str]:
        """Return the names of the table's columns. A folder has none."""
        return self.table.names if self.table else []

    @property
    def categories(self) -> Mapping[Id, str]:
        """Return the name of each category of boxes by its id, in order. A name may be empty."""
        if self.image_set:
            return self.image_set.categories
        return dict(enumerate(self.declared_classes))

    def _no_rows(self) -> InputError:
        return InputError(f"{self.path.name} has no rows.", "Check that it is the right file.")

    def _file_row(self, index: int) -> Row:
        file = self._files[index]
        relative = file.relative_to(self.path)
        label = relative.parts[0] if len(relative.parts) > 1 else None
        cells = {"file": relative.as_posix()}
        if self._has_transcripts:
            label = transcript_beside(file)
        elif self._has_class_folders:
            cells["label"] = label or ""
        place = f"{self.path.name}/{relative.as_posix()}"
        return Row(place, file, cells, label=label, done=(index + 1) / len(self._files))

    def _image_rows(self, image_set: ImageSet) -> Iterator[Row]:
        count = len(image_set.images)
        for index in sample(count, self.limit or count):
            image = image_set.images[index]
            separator = "/" if self.path.is_dir() else ", "
            yield Row(
                f"{self.path.name}{separator}{image.name}",
                image.path,
                {"file": image.name},
                label=None if self._ignores_labels else image.boxes,
                done=(index + 1) / count,
                image_id=image.id,
            )

    def _table_row(self, table: Table, record: TableRecord) -> Row:
        item = None
        problem = record.problem_with(self._reader.input_columns)
        if not problem:
            try:
                item = self._reader.item(record.cells)
            except InputError as error:
                problem = str(error)
        label = self._reader.label(record.cells, record.line)
        if isinstance(label, str):
            label = escape_bytes(label)
        place = table.place(record.line)
        return Row(place, item, record.cells, record.line, label, problem, record.done)

    def _chosen_records(self, table: Table) -> Iterator[TableRecord]:
        if not self.limit:
            return table.records()
        return table.records_at(sample(table.count(), self.limit))

    def rows(self) -> Iterator[Row]:
        """Yield the rows in the file's order, reading one at a time."""
        if self.image_set:
            yield from self._image_rows(self.image_set)
            return
        if self.table is None:
            count = len(self._files)
            for index in sample(count, self.limit or count):
                yield self._file_row(index)
            return
        has_rows = False
        for record in self._chosen_records(self.table):
            has_rows = True
            yield self._table_row(self.table, record)
        if not has_rows:
            raise self._no_rows()

    def kept_rows(self, job: Job) -> list[Row]:
        """Return all rows without their cells. Their images and tensors wait on disk."""
        store = ItemStore()
        kept = []
        for row in self.rows():
            job.check()
            kept.append(replace(row, item=store.keep(row.item), cells={}))
        return kept
