"""Which columns of a table hold a model's inputs and the labels."""

import shlex
from collections.abc import Callable, Mapping
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import escape_bytes, listing, plural, suggest
from gpux_tui.config.values import ROLES
from gpux_tui.datasets.cells import is_blank, is_number
from gpux_tui.datasets.modalities import Modality
from gpux_tui.datasets.tables import Table, fold
from gpux_tui.inputs.casting import parse_json
from gpux_tui.inputs.items import Item, row_size
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

Cells = Mapping[str, Any]
_USUAL_NAMES = {
    "text": ("sentence", "review", "content", "query", "question", "premise", "message"),
    "text_pair": ("sentence2", "text2", "question2", "document", "passage", "hypothesis"),
    "image": ("path", "file", "filename", "picture"),
    "label": ("class", "target", "sentiment", "score", "category", "species"),
}


def roles_of(project: Project) -> list[str]:
    return list(dict.fromkeys([*ROLES, *(port.name for port in project.model.inputs)]))


def flag(role: str, name: str) -> str:
    return f"--column {shlex.quote(f'{role}={name}')}"


class Columns:
    """`named` must be in the table. `preferred` are taken where they are."""

    def __init__(
        self,
        project: Project,
        modalities: Mapping[str, Modality],
        table: Table,
        named: Mapping[str, str],
        preferred: Mapping[str, str],
    ) -> None:
        self._project, self._table = project, table
        self._modalities = modalities
        self._named, self._preferred = named, preferred
        self._names, self._known = table.names, set(table.names)
        self._by_fold: dict[str, list[str]] = {}
        for name, heading in zip(self._names, table.header, strict=True):
            self._by_fold.setdefault(fold(escape_bytes(heading)), []).append(name)
        for role in named:
            if role not in (roles := roles_of(project)):
                cause = f'"{role}" is neither a kind of column nor an input.'
                raise InputError(cause, suggest(role, roles))
        self.used: set[str] = set()
        self.label = self._find("label")
        self.remark = ""  # on what had to be assumed
        self.item: Callable[[Cells], Item] = self._choose_reader()
        self.inputs = self.used - {self.label}

    def _matching(self, role: str, name: str) -> str | None:
        found = self._by_fold.get(fold(name), [])
        if name in self._names and role in self._named:
            found = [name]
        if len(found) > 1:
            raise InputError(
                f"{self._table.path.name} has {len(found)} columns that could be {role}: "
                f"{listing(found)}.",
                f"Choose one, like: {flag(role, found[-1])}",
            )
        self.used.update(found)
        return found[0] if found else None

    def _required(self, role: str, name: str) -> str:
        if (found := self._matching(role, name)) is None:
            cause = f'{self._table.path.name} has no column "{name}".'
            raise InputError(cause, suggest(name, filter(None, self._names)))
        return found

    def _find(self, role: str) -> str | None:
        if role in self._named:  # an empty name says that there is none
            return self._required(role, self._named[role]) if self._named[role] else None
        names = filter(None, (self._preferred.get(role), role))
        taken = {fold(name) for name in self._named.values()}
        found = (self._matching(role, name) for name in names if fold(name) not in taken)
        return next(filter(None, found), None)

    def label_in(self, row: Cells) -> Any:
        """In JSONL, labels may begin below the lines that the columns were found in."""
        if self.label or "label" in self._named:
            return row.get(self.label) if self.label else None
        late = row.keys() - self._known
        return next((row[name] for name in late if fold(name) == "label"), None)

    @property
    def unused(self) -> list[str]:
        """Without those that have no heading, such as the index that pandas writes."""
        unnamed = (*self._by_fold.get("", ()), "Unnamed: 0")
        return [name for name in self._names if name not in self.used and name not in unnamed]

    def likeliest(self, role: str) -> str | None:
        """Of the unused columns, the one to name in a remedy."""
        for usual in (role, *_USUAL_NAMES.get(role, ())):
            for name in self.unused:
                if fold(usual) in fold(name):
                    return name
        return next(iter(self.unused[:: -1 if role == "label" else 1]), None)

    def _pair_flag(self) -> str:
        usual = _USUAL_NAMES["text_pair"]
        names = (name for name in self.unused if fold(name).replace(" ", "") in usual)
        return next((flag("text_pair", name) for name in names), "")

    def _lacking(self, role: str) -> InputError:
        has = listing([f'"{name[:40]}"' for name in self._names], 8) or "none"
        flags = [flag(role, self.likeliest(role) or "NAME"), self._pair_flag() * (role == "text")]
        return InputError(
            f'{self._table.path.name} has no column "{role}". Its columns are: {has}.',
            f"Name the column to use, like {' '.join(flags).strip()}, or add a header if the file "
            "has none.",
        )

    def _choose_reader(self) -> Callable[[Cells], Item]:
        project = self._project
        ports = project.model.inputs
        if "text" in self._modalities and (text := self._find("text")):
            if "text_pair" not in self._modalities:
                return lambda row: _text(row, text)
            pair = self._find("text_pair")
            if not pair and "text_pair" not in self._named and (second := self._pair_flag()):
                self.remark = (
                    f"Each row is treated as a single text. For pairs of texts, add {second}"
                )
            return lambda row: (_text(row, text), _text(row, pair)) if pair else _text(row, text)
        takes_image = "image" in self._modalities
        is_pixels = "," in self._named.get("image", "")  # a column for each, of an input so named
        if takes_image and not is_pixels and (image := self._find("image")):
            return lambda row: self._image(row, image)
        columns = {port.name: self._columns_of(port) for port in ports}
        sections = project.config.inputs
        spare = {name for name, section in sections.items() if not section.required}
        if missing := [port for port in ports if not columns[port.name] and port.name not in spare]:
            if reads_text(project) or len(ports) > 1:
                raise self._lacking("text" if reads_text(project) else missing[0].name)
            if takes_image and len(self.unused) < (row_size(ports[0]) or 16) // 2:
                raise self._lacking("image")
            columns = {ports[0].name: self._features(ports[0])}
        given = [(port, columns[port.name]) for port in ports if columns.get(port.name)]
        return lambda row: {port.name: self._values(row, port, names) for port, names in given}

    def _columns_of(self, port: Port) -> list[str]:
        written = self._named.get(port.name) or self._preferred.get(port.name, "")
        if "," in written and written not in self._names:
            return [self._required(port.name, name.strip()) for name in written.split(",")]
        return [found] if (found := self._find(port.name)) else []

    def _features(self, port: Port) -> list[str]:
        """Every column that is left, for a model with one input."""
        names, size, file = self.unused, row_size(port), self._table.path.name
        counts = [str(number) for number in range(len(names))]  # as pandas heads a plain array
        if names and all(map(is_number, names)) and names != counts:
            raise InputError(f"{file} has no header.", "Add a first row that names its columns.")
        if names and size in (None, len(names)):
            self.used.update(names)
            if len(names) > 1:
                self.remark = (
                    f'The model does not name its features, so "{port.name}" takes them in the '
                    f"file's order: {listing(names)}. Set another order with "
                    f"{flag(port.name, 'A,B,C')}."
                )
            return names
        in_order = (
            f"the columns in order, like: {flag(port.name, ','.join(names[:size][:3]) + ',…')}"
        )
        remedy = f"Name {in_order}"
        if size == len(names) - 1 and not self.label:
            label = self.likeliest("label") or ""
            remedy = (
                f"If one column contains labels, add {flag('label', label)}. Otherwise, name "
                f"{in_order}"
            )
        cause = f'"{port.name}" takes {plural(size or 1, "value")}, and {file} has '
        raise InputError(f"{cause}{plural(len(names), 'column')} for it: {listing(names)}.", remedy)

    def _image(self, row: Cells, name: str) -> Item:
        cell = row.get(name)
        if isinstance(cell, list) or _text(row, name).lstrip().startswith("["):
            port = self._project.model.inputs[0]
            return {port.name: self._values(row, port, [name])}
        return path_in(self._table.path.parent, _text(row, name).strip().replace("\\", "/"))

    def _values(self, row: Cells, port: Port, names: list[str]) -> Any:
        def value(name: str) -> Any:
            if name not in row:
                raise InputError(f'It has no "{name}".')
            cell = row[name]
            if isinstance(cell, list | dict) or port.type.dtype == "string":
                return cell
            try:
                if isinstance(cell, str) and cell.lstrip().startswith("["):
                    return parse_json(cell)
                return self._table.number(cell, name)
            except InputError as error:
                raise InputError(f'In "{name}": {error.cause}', error.remedy) from error

        values = [value(name) for name in names]
        return values if len(values) > 1 else values[0]


def _text(row: Cells, name: str) -> str:
    cell = row.get(name)
    if is_blank(cell):
        raise InputError(f'Its "{name}" is empty.')
    if isinstance(cell, list | dict):
        raise InputError(f'Its "{name}" is not text.')
    return str(cell)
