"""Finding the column of a table that has a role, such as the text, the label or an input."""

from collections.abc import Mapping

from gpux_tui.base.advice import Advice, Assignment, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import escape_bytes, listing, suggest
from gpux_tui.config.values import ROLES
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.tables import Table
from gpux_tui.project.project import Project

# A remedy suggests a column that has one of these names, but none is ever taken unasked.
_USUAL_NAMES = {
    "text": ("sentence", "review", "content", "query", "question", "premise", "message"),
    "text_pair": ("sentence2", "text2", "question2", "document", "passage", "hypothesis"),
    "image": ("path", "file", "filename", "picture", "img"),
    "audio": ("wav", "recording", "clip", "file", "path"),
    "label": ("class", "target", "sentiment", "score", "category", "species"),
}
_PANDAS_INDEXES = ("Unnamed: 0", "__index_level_0__")


def roles_of(project: Project) -> list[str]:
    input_names = [port.name for port in project.model.inputs]
    return list(dict.fromkeys([*ROLES, *input_names]))


def column_setting(role: str, name: str) -> Assignment:
    return Setting.COLUMN.set_to(f"{role}={name}")


class Columns:
    """It remembers which columns have been given a role.

    The columns in `named` must be in the table. Those in `preferred` are taken if they are.
    """

    def __init__(
        self, project: Project, table: Table, named: Mapping[str, str], preferred: Mapping[str, str]
    ) -> None:
        roles = roles_of(project)
        for role in named:
            if role not in roles:
                cause = f'"{role}" is neither a kind of column nor an input.'
                raise InputError(cause, suggest(role, roles))
        self.named = named
        self.names = table.names
        self._preferred = preferred
        self._file_name = table.path.name
        self._by_folded_heading: dict[str, list[str]] = {}
        for name, heading in zip(self.names, table.header, strict=True):
            self._by_folded_heading.setdefault(fold(escape_bytes(heading)), []).append(name)
        self.used: set[str] = set()
        self.label = self.find("label")
        if not self.label and table.declared_classes("labels"):
            self.label = self.find("label", "labels")

    def _take(self, role: str, name: str) -> str | None:
        found = self._by_folded_heading.get(fold(name), [])
        if name in self.names and role in self.named:
            found = [name]
        if len(found) > 1:
            raise InputError(
                f"{self._file_name} has {len(found)} columns that could be {role}: "
                f"{listing(found)}.",
                Advice("Choose one, like: ", column_setting(role, found[-1])),
            )
        self.used.update(found)
        return found[0] if found else None

    def _require(self, role: str, name: str) -> str:
        found = self._take(role, name)
        if found is None:
            cause = f'{self._file_name} has no column "{name}".'
            raise InputError(cause, suggest(name, filter(None, self.names)))
        return found

    def find(self, role: str, *other_names: str) -> str | None:
        """Take the column that is named for a role, or else one with the role's own name."""
        if role in self.named:
            # An empty name says that there is no such column.
            return self._require(role, self.named[role]) if self.named[role] else None
        has_other_role = {fold(name) for name in self.named.values()}
        for name in (self._preferred.get(role), role, *other_names):
            if not name or fold(name) in has_other_role:
                continue
            if found := self._take(role, name):
                return found
        return None

    def find_all(self, role: str) -> list[str]:
        """Take the columns of an input, which may be named as a list such as "a,b,c"."""
        written = self.named.get(role) or self._preferred.get(role, "")
        if "," in written and written not in self.names:
            return [self._require(role, name.strip()) for name in written.split(",")]
        found = self.find(role)
        return [found] if found else []

    @property
    def unused(self) -> list[str]:
        """Return the columns that have a heading and no role."""
        without_heading = (*self._by_folded_heading.get("", ()), *_PANDAS_INDEXES)
        return [name for name in self.names if not (name in self.used or name in without_heading)]

    def likeliest(self, role: str) -> str | None:
        """Return the unused column to suggest for a role."""
        unused = self.unused
        for usual in (role, *_USUAL_NAMES.get(role, ())):
            for name in unused:
                if fold(usual) in fold(name):
                    return name
        if not unused:
            return None
        return unused[-1] if role == "label" else unused[0]

    def likely_pair(self) -> Assignment | None:
        """Return the setting for an unused column that is named like the second text of a pair."""
        for name in self.unused:
            if fold(name).replace(" ", "") in _USUAL_NAMES["text_pair"]:
                return column_setting("text_pair", name)
        return None

    def lacking(self, role: str) -> InputError:
        names = listing([f'"{name[:40]}"' for name in self.names], 8) or "none"
        example = Advice(column_setting(role, self.likeliest(role) or "NAME"))
        if role == "text" and (pair := self.likely_pair()):
            example = Advice(example, " ", pair)
        return InputError(
            f'{self._file_name} has no column "{role}". Its columns are: {names}.',
            "Name the column to use, like " + example + ", or add a header if the file has none.",
        )
