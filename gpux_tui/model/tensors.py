"""Weights, which stay in their file until they are asked for."""

import hashlib
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from gpux_tui.base.errors import ModelError
from gpux_tui.base.files import Stamp, stamp
from gpux_tui.model.skeleton import SPAN_KEY, TensorSpan
from gpux_tui.model.types import as_text, byte_size, dtype_name

NOT_NUMERIC = ("string", "complex", "unknown")
_CHUNK_ELEMENTS = 2**20
_PLAIN_TYPES = ("float32", "int64")  # These are common, and their raw data needs no unpacking.


@dataclass(frozen=True)
class Source:
    """A source is a model's file, as it was when it was read."""

    path: Path
    version: Stamp | None

    def sidecar(self, location: str) -> Path:
        """Return the path of a file of external data, which must be in the model's folder.

        If the model is a link, its data may also be in the folder that the link leads to.
        """
        path = self.path.parent / location
        if not (_is_plain_relative_path(location) and self._is_beside_model(path)):
            raise ModelError(
                f'{self.path.name} points to external data outside its folder: "{location}".',
                "Save the model again with its data beside it.",
            )
        return path

    def _is_beside_model(self, path: Path) -> bool:
        real_path = Path(os.path.realpath(path))
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        return any(real_path.is_relative_to(folder) for folder in folders)


def _is_plain_relative_path(location: str) -> bool:
    if not location or "\0" in location:
        return False
    path = PureWindowsPath(location)  # It splits on both kinds of slash.
    return not path.anchor and ".." not in path.parts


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


class _FilePosition(NamedTuple):
    path: Path
    offset: int


class Tensor:
    """A tensor is an initializer, or the content of an attribute."""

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
        """Give the size as it is stored, so a sparse tensor counts its values only."""
        return byte_size(self.dtype, math.prod(self._proto.dims)) or 0

    def _external_data(self) -> dict[str, str]:
        """Return the entries that say where the payload is, or none if it is in the proto."""
        if self._proto.data_location != TensorProto.EXTERNAL:
            return {}
        return {entry.key: as_text(entry.value) for entry in self._proto.external_data}

    def external_extent(self) -> tuple[str, int] | None:
        """Return the external file that holds this tensor, and the size that it must reach."""
        entries = self._external_data()
        if not entries or SPAN_KEY in entries:
            return None
        offset_text = entries.get("offset", "0")
        offset = int(offset_text) if offset_text.isdecimal() else 0
        return entries.get("location", ""), offset + self.size_bytes

    def _array_position(self) -> _FilePosition | None:
        """Return where the elements lie side by side in a file, or None if they do not."""
        if extent := self.external_extent():
            location, end = extent
            return _FilePosition(self._source.sidecar(location), end - self.size_bytes)
        span_text = self._external_data().get(SPAN_KEY)
        if not span_text:
            return None
        if stamp(self._source.path) != self._source.version:
            raise ModelError(f"{self._source.path.name} has changed.", "Read it again.")
        span = TensorSpan.parse(span_text)
        if span.array_offset < 0:
            return None
        if span.array_offset + self.size_bytes > span.end:
            raise ValueError("it has fewer values than its shape requires")
        return _FilePosition(self._source.path, span.array_offset)

    def _numpy_layout(self) -> tuple[Path, int, np.dtype[Any]] | None:
        """Return the file, offset and type with which NumPy can read the values as they lie."""
        position = None if self._sparse else self._array_position()
        dtype = helper.tensor_dtype_to_np_dtype(self._proto.data_type)
        is_packed = self.size_bytes != self.size * dtype.itemsize
        if position is None or is_packed or self.size <= 1:
            return None
        return position.path, position.offset, dtype

    def _whole_proto(self) -> TensorProto:
        """Return the tensor with its payload read in."""
        entries = self._external_data()
        if not entries:
            return self._proto
        position = self._array_position()
        if position is None:
            span = TensorSpan.parse(entries[SPAN_KEY])
            encoded = _read_bytes(self._source.path, span.start, span.end - span.start)
            return TensorProto.FromString(encoded)
        raw = _read_bytes(position.path, position.offset, self.size_bytes)
        whole = TensorProto(name=self.name, dims=self._proto.dims, raw_data=raw)
        whole.data_type = self._proto.data_type
        return whole

    def numpy(self) -> np.ndarray:
        """Return the values, read-only. If the file holds them as an array, it is a view of that.

        Do not overwrite the file in place while a view is in use; replace it instead.
        """
        with self._reading():
            if layout := self._numpy_layout():
                path, offset, dtype = layout
                with path.open("rb") as file:
                    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return np.frombuffer(mapped, dtype, self.size, offset).reshape(self.shape)
            values = numpy_helper.to_array(self._whole_proto())
            if self._sparse:
                indices = Tensor(self._sparse.indices, self._source).numpy()
                values = self._to_dense(values, indices)
        values.flags.writeable = False
        return values

    def _to_dense(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Spread out a sparse tensor, whose indices are flat positions or rows of coordinates."""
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
        if self._external_data():
            with self._reading():
                self._proto.CopyFrom(self._whole_proto())
                self._proto.name = self.name  # It may have been renamed since the file was read.

    def move_to(self, file: BinaryIO, location: str) -> None:
        """Append the payload to a file of external data, and have the proto refer to that."""
        with self._reading():
            whole = self._whole_proto()
            raw = whole.raw_data or numpy_helper.from_array(numpy_helper.to_array(whole)).raw_data
        # The payload is aligned so that it can be mapped.
        padding = -file.tell() % mmap.ALLOCATIONGRANULARITY
        file.write(bytes(padding))
        moved = TensorProto(name=self.name, dims=self._proto.dims, data_type=self._proto.data_type)
        moved.data_location = TensorProto.EXTERNAL
        moved.external_data.add(key="location", value=location)
        moved.external_data.add(key="offset", value=str(file.tell()))
        moved.external_data.add(key="length", value=str(len(raw)))
        file.write(raw)
        self._proto.CopyFrom(moved)

    def _stored_chunks(self) -> Iterator[np.ndarray]:
        """Yield the values in their own type, a bounded number at a time."""
        with self._reading():
            layout = self._numpy_layout()
            if layout is None:
                whole = self.numpy().reshape(-1)
                for start in range(0, whole.size, _CHUNK_ELEMENTS):
                    yield whole[start : start + _CHUNK_ELEMENTS]
                return
            # The file is read and not mapped, so that the workbench survives its being overwritten.
            path, offset, dtype = layout
            for start in range(0, self.size, _CHUNK_ELEMENTS):
                count = min(_CHUNK_ELEMENTS, self.size - start)
                chunk = np.fromfile(path, dtype, count, offset=offset + start * dtype.itemsize)
                if chunk.size < count:
                    raise ValueError(f"{path.name} is truncated")
                yield chunk

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the values as float64, a bounded number at a time."""
        for chunk in self._stored_chunks():
            yield chunk.astype(np.float64)

    def digest(self) -> bytes:
        """Hash the values. The result is the same wherever and however they are stored."""
        if self.dtype == "string":
            return hashlib.sha256(repr(self.numpy().tolist()).encode()).digest()
        if self._proto.raw_data and not self._sparse and self.dtype in _PLAIN_TYPES:
            return hashlib.sha256(self._proto.raw_data).digest()
        digest = hashlib.sha256()
        for chunk in self._stored_chunks():
            digest.update(chunk.tobytes())
        return digest.digest()

    def statistics(self, bins: int = 24) -> WeightStatistics:
        """Compute the range, mean, share of zeros and a histogram, in bounded memory."""
        if self.dtype.startswith(NOT_NUMERIC):
            raise ModelError(f"A {self.dtype} tensor has no statistics.")
        minimum = math.inf
        maximum = -math.inf
        total = 0.0
        zero_count = 0
        nan_count = 0
        finite_count = 0
        for chunk in self.chunks():
            finite = chunk[np.isfinite(chunk)]
            minimum = finite.min(initial=minimum)
            maximum = finite.max(initial=maximum)
            total += float(finite.sum())
            finite_count += finite.size
            zero_count += int((finite == 0).sum())
            nan_count += int(np.isnan(chunk).sum())
        inf_count = self.size - finite_count - nan_count
        if not finite_count:
            return WeightStatistics(None, None, None, 0.0, nan_count, inf_count, [], [])

        edges = _histogram_edges(minimum, maximum, bins)
        counts = np.sum([np.histogram(chunk, edges)[0] for chunk in self.chunks()], axis=0)
        return WeightStatistics(
            minimum=float(minimum),
            maximum=float(maximum),
            mean=total / finite_count,
            zero_share=zero_count / self.size,
            nan_count=nan_count,
            inf_count=inf_count,
            counts=counts.tolist(),
            edges=edges.tolist(),
        )


def _read_bytes(path: Path, offset: int, count: int) -> bytes:
    return np.fromfile(path, np.uint8, count, offset=offset).tobytes()


def _histogram_edges(minimum: float, maximum: float, bins: int) -> np.ndarray:
    if maximum > minimum:
        return np.linspace(minimum, maximum, bins + 1)
    # All the values are equal, so the bins need some width around them.
    margin = max(abs(minimum) / 100, 0.5)
    return np.linspace(minimum - margin, maximum + margin, bins + 1)
