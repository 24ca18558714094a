"""The images and tensors of many rows, which wait on disk between one target and the next."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import getitem
from typing import Any

from gpux_tui.base.value_store import ValueStore
from gpux_tui.datasets.cells import cell_size
from gpux_tui.inputs.items import EmbeddedFile, Item
from gpux_tui.inputs.rows import RowItem

_MIN_STORED_SIZE = 32  # Fewer values take no more memory than a reference to them.


class _StoredValues(Mapping[str, Any]):
    """A row's values by name. Each is read again whenever it is asked for."""

    __slots__ = ("_readers",)

    def __init__(self, readers: dict[str, Callable[[], Any]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> Any:
        return self._readers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


class ItemStore:
    """Its file is deleted with the last item that it has kept."""

    def __init__(self) -> None:
        self._values = ValueStore("rows")

    def _store(self, value: Any) -> Callable[[], Any]:
        self._values.append(value)
        return partial(getitem, self._values, len(self._values) - 1)

    def keep(self, item: Item | None) -> Any:
        """Return an item that gives the same example, and takes little memory."""
        if isinstance(item, EmbeddedFile):
            return EmbeddedFile(item.name, self._store(item.read()))
        if isinstance(item, RowItem):
            return replace(item, cells=self.keep(item.cells), usual=self.keep(item.usual))
        if isinstance(item, dict) and cell_size(item) >= _MIN_STORED_SIZE * len(item):
            return _StoredValues({name: self._store(value) for name, value in item.items()})
        return item
