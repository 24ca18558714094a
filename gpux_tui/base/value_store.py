"""The items or predictions of many rows, which go to disk once they are large."""

import pickle
import weakref
from array import array
from collections.abc import Iterator
from typing import Any

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import cache_path
from gpux_tui.base.spool import Spool

MAX_MEMORY_BYTES = 8 * 2**20


class ValueStore:
    """A list that can only grow. Its file has no name, so no one else can write what it loads."""

    def __init__(self, contents: str) -> None:
        """An error calls the values `contents`, such as "answers"."""
        self._contents = contents
        self._spool = Spool()
        self._starts = array("q", [0])
        weakref.finalize(self, self._spool.close)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Any:
        start = self._starts[index]
        return pickle.loads(self._spool.read(start, self._starts[index + 1] - start))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def append(self, value: Any) -> None:
        try:
            if self._spool.size > MAX_MEMORY_BYTES:
                self._spool.move_to_disk()
            self._spool.append(pickle.dumps(value))
        except OSError as error:
            raise GpuxError(
                f"Cannot keep the {self._contents} in {cache_path()}: {error.strerror}.",
                Advice("Free some space there, or use fewer rows with ", Setting.LIMIT, "."),
            ) from error
        self._starts.append(self._spool.size)
