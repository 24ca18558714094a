"""A session that was built for a range of shapes, and still answers the others."""

import threading
from dataclasses import replace
from typing import Any

from ...spec import SessionSpec
from .session import OrtSession


class RangedSession(OrtSession):
    """A session that sends the shapes outside its range to a second, unbounded session.

    TensorRT refuses a shape outside its profile, and also a profile that misses an input of one of
    its partitions. A session without a profile takes both, and builds engines as shapes arrive.
    """

    def __init__(self, spec: SessionSpec) -> None:
        self._unbounded_spec = _without_range(spec)
        self._unbounded: OrtSession | None = None
        self._load_lock = threading.Lock()
        try:
            super().__init__(spec)
        except Exception:
            if not spec.shape_range:
                raise
            super().__init__(self._unbounded_spec)

    def _is_in_range(self, feeds: dict[str, Any]) -> bool:
        for name, (min_shape, max_shape) in self.spec.shape_range.items():
            shape = getattr(feeds.get(name), "shape", ())
            for min_size, size, max_size in zip(min_shape, shape, max_shape, strict=False):
                if not min_size <= size <= max_size:
                    return False
        return True

    def for_inputs(self, feeds: dict[str, Any]) -> OrtSession:
        if self._is_in_range(feeds):
            return self
        with self._load_lock:
            if self._unbounded is None:
                self._unbounded = OrtSession(self._unbounded_spec)
            return self._unbounded


def _without_range(spec: SessionSpec) -> SessionSpec:
    options = {key: value for key, value in spec.options.items() if key not in spec.range_options}
    return replace(spec, options=options, shape_range={}, range_options=[])
