"""Sizes for a model's dynamic dimensions.

A dimension goes by its name in the model, or by input and axis (`x.0`), which is the only name
of one that the model leaves blank.
"""

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten, suggest
from gpux_tui.model.types import Port

Dims = dict[str, int]
# The sizes of a generation, which a race takes as it takes dimensions.
PROMPT_TOKENS, NEW_TOKENS = LENGTHS = ("prompt_tokens", "new_tokens")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_TOTAL = ("total_sequence_length", "past_sequence_length + sequence_length")
_USUAL_SIZES = (
    (r"batch|^(n|b|bs)$", 1),
    (r"past|cache", 16),
    (r"height|width|^(h|w)$|image_size", 224),
    (r"channel|^c$", 3),
    (r"samples", 16000),
    (r"seq|token|length|^(t|l|s)$", 128),
)
_STATE = re.compile(r"state|hidden|cell|(^|_)[hc]x?\d*($|_)", re.IGNORECASE)
_CACHE = re.compile(r"^past([._]?\d|$)|past_?[kv]|(k|key|v|value)_?cache|cache_?[kv]")


def _evaluate(expression: str, dims: Mapping[str, int]) -> int | None:
    """The value of a name such as `past + 1`, if it is arithmetic on known dimensions."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return dims[node.id if isinstance(node, ast.Name) else ""]

    try:
        tree = ast.parse(expression[:200].strip(), mode="eval").body
        return max(value(tree), 0) if isinstance(tree, ast.BinOp) else None
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def dynamic_axes(inputs: Iterable[Port]) -> Iterable[tuple[Port, int, str]]:
    """Each dynamic axis, with the name of its dimension."""
    for port in inputs:
        for axis, size in enumerate(port.type.shape or ()):
            if not isinstance(size, int):
                yield port, axis, size or f"{port.name}.{axis}"


def _formulas(inputs: Sequence[Port]) -> dict[str, str]:
    named = {name: 1 for port, axis, name in dynamic_axes(inputs) if name != f"{port.name}.{axis}"}
    formulas = {name: _TOTAL[1] if name == _TOTAL[0] else name for name in named}
    return {name: text for name, text in formulas.items() if _evaluate(text, named) is not None}


def free_dims(inputs: Sequence[Port]) -> list[str]:
    """The dimensions that the user chooses, without those that follow from others."""
    heads = (port.type.shape[-1] for port in inputs if port.head_size and port.type.shape)
    derived = {*_formulas(inputs), *heads}
    return list(dict.fromkeys(name for _, _, name in dynamic_axes(inputs) if name not in derived))


def is_batch(name: str) -> bool:
    return bool(re.search(_USUAL_SIZES[0][0], name.lower()))


def _size_by_name(name: str | int | None) -> int | None:
    text = str(name or "").lower()
    return next((size for pattern, size in _USUAL_SIZES if re.search(pattern, text)), None)


def cache_length(port: Port) -> str | None:
    """The dimension that counts the positions in a decoder's cache, if the input is one."""
    shape = port.type.shape or ()
    for size in () if "mask" in port.name else shape:
        if isinstance(size, str) and size.startswith("past") and size.isidentifier():
            return size
    if not _CACHE.search(port.name.lower()) or len(shape) < 3:
        return None
    inner = {axis: name for _, axis, name in dynamic_axes([port]) if axis and not is_batch(name)}
    named = (name for name in inner.values() if re.search("seq|len", name.lower()))
    return next(named, inner.get(len(shape) - 2))


def _holds_batch(port: Port, axis: int, others_have_batch: bool) -> bool:
    """Whether it is the middle axis of a recurrent state, which is [layers, batch, hidden]."""
    shape = port.type.shape or ()
    if len(shape) != 3 or axis != 1 or _size_by_name(shape[1]) or not isinstance(shape[0], int):
        return False
    return bool(_STATE.search(port.name)) or (others_have_batch and shape[0] > 1 and not shape[1])


def _usual_size(port: Port, axis: int, name: str, batch: int) -> int:
    shape = port.type.shape or ()
    if port.head_size and axis == len(shape) - 1:
        return port.head_size
    if name == cache_length(port) and _size_by_name(shape[axis]) != 128:
        return 16
    if size := _size_by_name(shape[axis]):
        return batch if size == 1 else size
    if axis == 0:
        return batch
    if len(shape) == 4:
        return 3 if axis == 1 and shape[3] not in (1, 3) else 224
    return 128 if port.type.dtype.startswith("int") else 16


def canonical_dims(inputs: Sequence[Port], given: Mapping[str, int]) -> Dims:
    """The given sizes under the model's own names. Raises for a name that it lacks."""
    names = {name: name for _, _, name in dynamic_axes(inputs)}
    aliases = {f"{port.name}.{axis}": name for port, axis, name in dynamic_axes(inputs)}
    ports = {port.name: port for port in inputs}
    dims = {}
    for name, size in given.items():
        if name in ports and name not in names:  # a shape of one axis
            name = f"{name}.0"
        input_name, _, axis = name.rpartition(".")
        port = ports.get(input_name) if axis.isdecimal() else None
        shape = port.type.shape if port else ()
        if name in names or name in aliases or shape is None:
            dims[names.get(name) or aliases.get(name, name)] = size
        elif not (shape and int(axis) < len(shape)):
            remedy = suggest(name, names) if names else "All its dimensions are fixed."
            raise InputError(f'The model has no dynamic dimension "{name}".', remedy)
        elif shape[int(axis)] != size:
            fixed = f"Axis {axis} of {input_name} is fixed at {shape[int(axis)]}."
            raise InputError(fixed, f"It cannot be {size}.")
    return dims


def resolve_dims(inputs: Sequence[Port], given: Mapping[str, int], batch: int = 1) -> Dims:
    """A size for every dynamic dimension: the given one, else a usual one."""
    chosen = canonical_dims(inputs, given)
    formulas = _formulas(inputs)
    # A decoder whose mask is "past + 1" long takes one token at a time.
    stepwise = any(re.fullmatch(r"past\w*\s*\+\s*1", text) for text in formulas.values())
    dims: Dims = {}
    for port, axis, name in dynamic_axes(inputs):
        one_token = stepwise and name.endswith("sequence_length") and "past" not in name
        dims.setdefault(name, 1 if one_token else _usual_size(port, axis, name, batch))
    dims |= chosen
    firsts = {name: dims[name] for _, axis, name in dynamic_axes(inputs) if axis == 0}
    for port, axis, name in dynamic_axes(inputs):
        if name not in chosen and name not in firsts and _holds_batch(port, axis, bool(firsts)):
            dims[name] = next(iter(firsts.values()), batch)
    for name, text in formulas.items():
        if name not in chosen:
            dims[name] = _evaluate(text, dims) or 0
    return dims


def input_shapes(inputs: Iterable[Port], dims: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """The shape of each input whose every dimension has a size."""
    shapes = {}
    for port in inputs:
        declared = port.type.shape
        if declared is None:
            axes = (f"{port.name}.{axis}" for axis in itertools.count())
            declared = tuple(itertools.takewhile(dims.__contains__, axes))
            if not declared:
                continue
        sizes = [
            size if isinstance(size, int) else dims.get(size or f"{port.name}.{axis}", -1)
            for axis, size in enumerate(declared)
        ]
        if -1 not in sizes:
            shapes[port.name] = tuple(sizes)
    return shapes


def parse_dims(texts: Iterable[str]) -> dict[str, list[int]]:
    """`batch=1,8` gives sizes to sweep, and `x=1x4` an input's whole shape."""
    dims: dict[str, list[int]] = {}
    for text in texts:
        name, _, sizes = (part.strip() for part in text.rpartition("="))
        numbers = [part.strip() for part in re.split("[,x×]", sizes)]
        is_shape = bool(re.search("[x×]", sizes))
        readable = all(number.isdecimal() and len(number) <= 18 for number in numbers)
        if not name or not readable or (is_shape and "," in sizes):
            raise InputError(
                f'Cannot read the dimension "{shorten(text)}".',
                "Write NAME=N, NAME=N,N for a sweep, or INPUT=NxN for a whole shape.",
            )
        if is_shape:
            dims |= {f"{name}.{axis}": [int(number)] for axis, number in enumerate(numbers)}
        else:
            dims[name] = list(dict.fromkeys(map(int, numbers)))
    return dims


def parse_single_dims(texts: Iterable[str]) -> Dims:
    dims = parse_dims(texts)
    for name, sizes in dims.items():
        if len(sizes) > 1:
            raise InputError(
                f"{name} can have only one size here.", "Only bench sweeps over sizes."
            )
    return {name: sizes[0] for name, sizes in dims.items()}


def sweep(dims: Mapping[str, Sequence[int]]) -> list[Dims]:
    count = math.prod(map(len, dims.values()))
    if count > limits.SWEEP_SHAPES:
        raise InputError(
            f"The sweep has {count} shapes, over the limit of {limits.SWEEP_SHAPES}.",
            "Give fewer sizes.",
        )
    return [dict(zip(dims, sizes, strict=True)) for sizes in itertools.product(*dims.values())]


def dims_of(inputs: Iterable[Port], feeds: Mapping[str, object]) -> Dims:
    """The sizes that real inputs give to the dynamic dimensions."""
    return {
        name: shape[axis]
        for port, axis, name in dynamic_axes(inputs)
        if len(shape := getattr(feeds.get(port.name), "shape", ())) > axis
    }
