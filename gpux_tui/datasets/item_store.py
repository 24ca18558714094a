"""The images and tensors of many rows, which wait on disk between one target and the next."""

import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import cache_path
from gpux_tui.base.spool import Spool
from gpux_tui.datasets.cells import cell_size
from gpux_tui.inputs.items import EmbeddedImage, Item
from gpux_tui.inputs.rows import RowItem

_MAX_MEMORY_BYTES = 8 * 2**20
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
    """Its file has no name, so no one else can write what it loads. It goes with the last item."""

    def __init__(self) -> None:
        self._spool = Spool()
        weakref.finalize(self, self._spool.close)

    def _load(self, start: int, size: int) -> Any:
        return pickle.loads(self._spool.read(start, size))

    def _store(self, value: Any) -> Callable[[], Any]:
        start = self._spool.size
        try:
            if start > _MAX_MEMORY_BYTES:
                self._spool.move_to_disk()
            self._spool.append(pickle.dumps(value))
        except OSError as error:
            raise GpuxError(
                f"Cannot keep the rows in {cache_path()}: {error.strerror}.",
                Advice("Free some space there, or use fewer rows with ", Setting.LIMIT, "."),
            ) from error
        return partial(self._load, start, self._spool.size - start)

    def keep(self, item: Item | None) -> Any:
        """Return an item that gives the same example, and takes little memory."""
        if isinstance(item, EmbeddedImage):
            return EmbeddedImage(item.name, self._store(item.read()))
        if isinstance(item, RowItem):
            return replace(item, cells=self.keep(item.cells), usual=self.keep(item.usual))
        if isinstance(item, dict) and cell_size(item) >= _MIN_STORED_SIZE * len(item):
            return _StoredValues({name: self._store(value) for name, value in item.items()})
        return item
