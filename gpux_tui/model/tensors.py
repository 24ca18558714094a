"""Weights, which stay in their file until they are asked for."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import Stamp, stamp
from gpux_tui.model.skeleton import SPAN_KEY
from gpux_tui.model.types import as_text, byte_size, dtype_name

_CHUNK_ELEMENTS = 2**20


@dataclass(frozen=True)
class Source:
    """A model's file, as it was when it was read."""

    path: Path
    version: Stamp | None

    def sidecar(self, location: str) -> Path:
        """The path of external data. A link may lead elsewhere only as the model's own does."""
        path = self.path.parent / location
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        written = PureWindowsPath(location)  # it splits on both kinds of slash
        escapes = not location or "\0" in location or written.anchor or ".." in written.parts
        if escapes or not any(Path(os.path.realpath(path)).is_relative_to(f) for f in folders):
            raise ModelError(
                f'{self.path.name} points to external data outside its folder: "{location}".',
                "Save the model again with its data beside it.",
            )
        return path


NOT_NUMERIC = ("string", "complex", "unknown")


@dataclass(frozen=True)
class WeightStatistics:
    minimum: float | None
    maximum: float | None
    mean: float | None
    zero_share: float
    nan_count: int
    inf_count: int
    counts: list[int]
    edges: list[float]


class Tensor:
    """An initializer, or a tensor in an attribute."""

    __slots__ = ("_proto", "_source", "_sparse", "dtype", "name", "shape")

    def __init__(self, proto: TensorProto | SparseTensorProto, source: Source) -> None:
        self._sparse = proto if isinstance(proto, SparseTensorProto) else None
        self._proto = proto.values if isinstance(proto, SparseTensorProto) else proto
        self._source = source
        self.name = as_text(self._proto.name)
        self.dtype = dtype_name(self._proto.data_type)
        self.shape: tuple[int, ...] = tuple(proto.dims)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}{list(self.shape)})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        """As stored: a sparse tensor counts its values only."""
        return byte_size(self.dtype, math.prod(self._proto.dims)) or 0

    def _notes(self) -> dict[str, str]:
        if self._proto.data_location != TensorProto.EXTERNAL:
            return {}
        return {entry.key: as_text(entry.value) for entry in self._proto.external_data}

    def external_extent(self) -> tuple[str, int] | None:
        """The external file that holds this tensor, and the size that the file must reach."""
        notes = self._notes()
        if not notes or SPAN_KEY in notes:
            return None
        offset = notes.get("offset", "0")
        return notes.get("location", ""), int(offset if offset.isdecimal() else 0) + self.size_bytes

    def _plain_bytes(self) -> tuple[Path, int] | None:
        """The file and offset at which the elements lie side by side, if they do."""
        if extent := self.external_extent():
            return self._source.sidecar(extent[0]), extent[1] - self.size_bytes
        if span := self._notes().get(SPAN_KEY):
            if stamp(self._source.path) != self._source.version:
                raise ModelError(f"{self._source.path.name} has changed.", "Read it again.")
            _, end, offset = map(int, span.split(","))
            if offset >= 0 and offset + self.size_bytes > end:
                raise ValueError("it has fewer values than its shape requires")
            return (self._source.path, offset) if offset >= 0 else None
        return None

    def _viewable(self) -> tuple[Path, int, np.dtype[Any]] | None:
        place = None if self._sparse else self._plain_bytes()
        dtype = helper.tensor_dtype_to_np_dtype(self._proto.data_type)
        unpacked = self.size > 1 and self.size_bytes == self.size * dtype.itemsize
        return (*place, dtype) if place and unpacked else None

    def _whole_proto(self) -> TensorProto:
        """The tensor with its payload read in."""
        if not self._notes():
            return self._proto
        place = self._plain_bytes()
        if place is None:
            start, end, _ = map(int, self._notes()[SPAN_KEY].split(","))
            return TensorProto.FromString(
                np.fromfile(self._source.path, "u1", end - start, offset=start).tobytes()
            )
        raw = np.fromfile(place[0], "u1", self.size_bytes, offset=place[1]).tobytes()
        whole = TensorProto(name=self.name, dims=self._proto.dims, raw_data=raw)
        whole.data_type = self._proto.data_type
        return whole

    def numpy(self) -> np.ndarray:
        """The values, read-only. Where the file holds them as an array, it is a view of the file.

        Do not overwrite the file in place while a view is in use; replace it instead.
        """
        with self._reading():
            if view := self._viewable():
                path, offset, dtype = view
                with path.open("rb") as file:
                    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return np.frombuffer(mapped, dtype, self.size, offset).reshape(self.shape)
            values = numpy_helper.to_array(self._whole_proto())
            if self._sparse:
                values = self._scatter(values, Tensor(self._sparse.indices, self._source).numpy())
        values.flags.writeable = False
        return values

    def _scatter(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """A sparse tensor's indices are either flat positions or rows of coordinates."""
        dense = np.zeros(self.shape, values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError, LookupError, MemoryError, DecodeError) as error:
            cause = f'Cannot read the tensor "{self.name}": {error}.'
            raise ModelError(cause, "Check the model's files.") from error

    def load_into_proto(self) -> None:
        """Put the payload back into the proto that this tensor wraps."""
        if self._notes():
            with self._reading():
                self._proto.CopyFrom(self._whole_proto())
                self._proto.name = self.name  # it may have been renamed since the file was read

    def move_to(self, file: BinaryIO, location: str) -> None:
        """Append the payload to a file of external data, and have the proto refer to that."""
        with self._reading():
            whole = self._whole_proto()
            raw = whole.raw_data or numpy_helper.from_array(numpy_helper.to_array(whole)).raw_data
        file.write(bytes(-file.tell() % mmap.ALLOCATIONGRANULARITY))  # so that it can be mapped
        moved = TensorProto(name=self.name, dims=self._proto.dims, data_type=self._proto.data_type)
        moved.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", file.tell()), ("length", len(raw))):
            moved.external_data.add(key=key, value=str(value))
        file.write(raw)
        self._proto.CopyFrom(moved)

    def _chunks(self) -> Iterator[np.ndarray]:
        with self._reading():
            view = self._viewable()
            if view is None:
                whole = self.numpy().reshape(-1)
                for start in range(0, whole.size, _CHUNK_ELEMENTS):
                    yield whole[start : start + _CHUNK_ELEMENTS].astype(np.float64)
                return
            # Read, not mapped: the workbench must survive a file that is being overwritten.
            path, offset, dtype = view
            for start in range(0, self.size, _CHUNK_ELEMENTS):
                count = min(_CHUNK_ELEMENTS, self.size - start)
                chunk = np.fromfile(path, dtype, count, offset=offset + start * dtype.itemsize)
                if chunk.size < count:
                    raise ValueError(f"{path.name} is truncated")
                yield chunk.astype(np.float64)

    def statistics(self, bins: int = 24) -> WeightStatistics:
        """Range, mean, zeros and a histogram, in bounded memory."""
        if self.dtype.startswith(NOT_NUMERIC):
            raise ModelError(f"A {self.dtype} tensor has no statistics.")
        low, high, total = math.inf, -math.inf, 0.0
        zeros = nans = finites = 0
        for chunk in self._chunks():
            finite = chunk[np.isfinite(chunk)]
            low, high = finite.min(initial=low), finite.max(initial=high)
            total += float(finite.sum())
            finites += finite.size
            zeros += int((finite == 0).sum())
            nans += int(np.isnan(chunk).sum())
        infs = self.size - finites - nans
        if not finites:
            return WeightStatistics(None, None, None, 0.0, nans, infs, [], [])
        margin = 0 if high > low else max(abs(low) / 100, 0.5)
        edges = np.linspace(low - margin, high + margin, bins + 1)
        counts = np.sum([np.histogram(chunk, edges)[0] for chunk in self._chunks()], axis=0)
        return WeightStatistics(
            float(low),
            float(high),
            total / finites,
            zeros / self.size,
            nans,
            infs,
            counts.tolist(),
            edges.tolist(),
        )
