"""The input shapes that the user gives with --shape."""

from collections.abc import Sequence

from .errors import ExportError
from .request import ExportRequest
from .source_model import Shape, SourceInput


def given_dimensions(request: ExportRequest) -> set[str]:
    """Return the names that the user gave to dynamic dimensions."""
    names: set[str] = set()
    for given in request.shapes.values():
        names.update(size for size in given["shape"] if isinstance(size, str))
    return names


def given_inputs(request: ExportRequest) -> dict[str, SourceInput]:
    """Return the inputs of a model whose file declares none."""
    return {
        name: SourceInput(given["shape"], given["dtype"] or "float32")
        for name, given in request.shapes.items()
    }


def _fits(shape: Shape, declared: Sequence[int | None] | None) -> bool:
    if declared is None:
        return True
    if len(declared) != len(shape):
        return False
    return all(fixed is None or fixed == size for fixed, size in zip(declared, shape, strict=True))


def given_shape(
    request: ExportRequest, name: str, declared: Sequence[int | None] | None, dtype: str
) -> Shape | None:
    """Return any shape that the user gave for an input, which must fit what the file declares."""
    if name not in request.shapes:
        return None
    given = request.shapes[name]
    shape: Shape = given["shape"]
    if not _fits(shape, declared) or given["dtype"] not in (None, dtype):
        sizes = ", ".join("?" if size is None else str(size) for size in declared or [])
        raise ExportError(
            f'--shape does not fit "{name}", which the file declares as {dtype} [{sizes}].',
            "Keep the fixed sizes as they are; you can choose only those marked ?.",
        )
    return shape
