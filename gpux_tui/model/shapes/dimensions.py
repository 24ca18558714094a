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
# A benchmark of generation takes these sizes in the same way as it takes dimensions.
PROMPT_TOKENS = "prompt_tokens"
NEW_TOKENS = "new_tokens"

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_MAX_FORMULA_LENGTH = 200
_IMPLIED_FORMULAS = {"total_sequence_length": "past_sequence_length + sequence_length"}
_PAST_PLUS_ONE = re.compile(r"past\w*\s*\+\s*1")
_MAX_SIZE_DIGITS = 18

_DEFAULT_CACHE_LENGTH = 16
_DEFAULT_IMAGE_SIDE = 224
_DEFAULT_CHANNELS = 3
_DEFAULT_SEQUENCE_LENGTH = 128
_DEFAULT_OTHER_SIZE = 16
_BATCH_NAME = r"batch|^(n|b|bs)$"
# The first pattern that a dimension's name matches gives its default size.
_DEFAULT_SIZES = (
    (_BATCH_NAME, 1),
    (r"past|cache", _DEFAULT_CACHE_LENGTH),
    (r"height|width|^(h|w)$|image_size", _DEFAULT_IMAGE_SIDE),
    (r"channel|^c$", _DEFAULT_CHANNELS),
    (r"samples", 16000),
    (r"seq|token|length|^(t|l|s)$", _DEFAULT_SEQUENCE_LENGTH),
)
_STATE_INPUT = re.compile(r"state|hidden|cell|(^|_)[hc]x?\d*($|_)", re.IGNORECASE)
_CACHE_INPUT = re.compile(r"^past([._]?\d|$)|past_?[kv]|(k|key|v|value)_?cache|cache_?[kv]")


def _evaluate(expression: str, dims: Mapping[str, int]) -> int | None:
    """Return the value of a name such as `past + 1`, if it is arithmetic on known dimensions."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Name):
            return dims[node.id]
        raise ValueError("the expression is not arithmetic")

    try:
        tree = ast.parse(expression[:_MAX_FORMULA_LENGTH].strip(), mode="eval").body
        return max(value(tree), 0) if isinstance(tree, ast.BinOp) else None
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def axis_name(port: Port, axis: int) -> str:
    """Return the name that any dimension can go by, such as `x.0`."""
    return f"{port.name}.{axis}"


def dynamic_axes(inputs: Iterable[Port]) -> Iterable[tuple[Port, int, str]]:
    """Yield the input, the axis and the dimension's name for each dynamic axis."""
    for port in inputs:
        for axis, size in enumerate(port.type.shape or ()):
            if not isinstance(size, int):
                yield port, axis, size or axis_name(port, axis)


def _formulas(inputs: Sequence[Port]) -> dict[str, str]:
    """Return the formula of each dimension that follows from others, by its name."""
    names = [name for port, axis, name in dynamic_axes(inputs) if name != axis_name(port, axis)]
    trial_sizes = dict.fromkeys(names, 1)
    formulas = {}
    for name in trial_sizes:
        formula = _IMPLIED_FORMULAS.get(name, name)
        if _evaluate(formula, trial_sizes) is not None:
            formulas[name] = formula
    return formulas


def free_dims(inputs: Sequence[Port]) -> list[str]:
    """Return the dimensions that the user chooses, without those that follow from others."""
    head_sizes = (port.type.shape[-1] for port in inputs if port.head_size and port.type.shape)
    derived = {*_formulas(inputs), *head_sizes}
    return list(dict.fromkeys(name for _, _, name in dynamic_axes(inputs) if name not in derived))


def is_batch(name: str) -> bool:
    return bool(re.search(_BATCH_NAME, name.lower()))


def _size_by_name(name: str | int | None) -> int | None:
    text = str(name or "").lower()
    for pattern, size in _DEFAULT_SIZES:
        if re.search(pattern, text):
            return size
    return None


def cache_length(port: Port) -> str | None:
    """Return the dimension that counts the positions in a decoder's cache, if the input is one."""
    shape = port.type.shape or ()
    if "mask" not in port.name:
        for size in shape:
            if isinstance(size, str) and size.startswith("past") and size.isidentifier():
                return size
    if not _CACHE_INPUT.search(port.name.lower()) or len(shape) < 3:
        return None
    candidates = {
        axis: name for _, axis, name in dynamic_axes([port]) if axis > 0 and not is_batch(name)
    }
    for name in candidates.values():
        if re.search("seq|len", name.lower()):
            return name
    return candidates.get(len(shape) - 2)  # A cache usually ends in [positions, head size].


def _is_state_batch_axis(port: Port, axis: int, others_have_batch: bool) -> bool:
    """Tell whether it is the middle axis of a recurrent state, which is [layers, batch, hidden]."""
    shape = port.type.shape or ()
    if len(shape) != 3 or axis != 1:
        return False
    layers, middle, _ = shape
    if not isinstance(layers, int) or _size_by_name(middle):
        return False
    if _STATE_INPUT.search(port.name):
        return True
    return others_have_batch and layers > 1 and not middle


def _default_size(port: Port, axis: int, name: str, batch: int) -> int:
    shape = port.type.shape or ()
    if port.head_size and axis == len(shape) - 1:
        return port.head_size
    named_size = _size_by_name(shape[axis])
    if name == cache_length(port) and named_size != _DEFAULT_SEQUENCE_LENGTH:
        return _DEFAULT_CACHE_LENGTH
    if named_size:
        return batch if is_batch(str(shape[axis])) else named_size
    if axis == 0:
        return batch
    if len(shape) == 4:  # It is taken for a batch of images.
        has_channels_last = shape[3] in (1, 3)
        return _DEFAULT_CHANNELS if axis == 1 and not has_channels_last else _DEFAULT_IMAGE_SIDE
    return _DEFAULT_SEQUENCE_LENGTH if port.type.dtype.startswith("int") else _DEFAULT_OTHER_SIZE


def canonical_dims(inputs: Sequence[Port], sizes: Mapping[str, int]) -> Dims:
    """Return the sizes under the model's own names. Raise for a name that the model lacks."""
    names = dict.fromkeys(name for _, _, name in dynamic_axes(inputs))
    aliases = {axis_name(port, axis): name for port, axis, name in dynamic_axes(inputs)}
    ports = {port.name: port for port in inputs}
    dims = {}
    for name, size in sizes.items():
        if name in ports and name not in names:  # `x=4` is the whole shape of a 1-D input.
            name = axis_name(ports[name], 0)
        if name in names:
            dims[name] = size
            continue
        if name in aliases:
            dims[aliases[name]] = size
            continue

        input_name, _, axis = name.rpartition(".")
        port = ports.get(input_name) if axis.isdecimal() else None
        shape = port.type.shape if port else ()
        if shape is None:  # An input of unknown rank may have any axis.
            dims[name] = size
        elif not shape or int(axis) >= len(shape):
            remedy = suggest(name, names) if names else "All its dimensions are fixed."
            raise InputError(f'The model has no dynamic dimension "{name}".', remedy)
        elif shape[int(axis)] != size:
            cause = f"Axis {axis} of {input_name} is fixed at {shape[int(axis)]}."
            raise InputError(cause, f"It cannot be {size}.")
    return dims


def own_dims(inputs: Sequence[Port], sizes: Mapping[str, int]) -> Dims:
    """Return those of the sizes that name one of these inputs or their dimensions."""
    names = {name for _, _, name in dynamic_axes(inputs)}
    names.update(port.name for port in inputs)
    return {
        name: size
        for name, size in sizes.items()
        if name in names or name.rpartition(".")[0] in names
    }


def _default_dims(inputs: Sequence[Port], formulas: Mapping[str, str], batch: int) -> Dims:
    # A decoder whose mask is "past + 1" long takes one token at a time.
    takes_one_token = any(_PAST_PLUS_ONE.fullmatch(formula) for formula in formulas.values())
    dims: Dims = {}
    for port, axis, name in dynamic_axes(inputs):
        if name in dims:
            continue
        counts_new_tokens = name.endswith("sequence_length") and "past" not in name
        if takes_one_token and counts_new_tokens:
            dims[name] = 1
        else:
            dims[name] = _default_size(port, axis, name, batch)
    return dims


def resolve_dims(inputs: Sequence[Port], sizes: Mapping[str, int], batch: int = 1) -> Dims:
    """Return a size for every dynamic dimension: the one in `sizes`, or else a default."""
    chosen = canonical_dims(inputs, sizes)
    formulas = _formulas(inputs)
    dims = _default_dims(inputs, formulas, batch) | chosen

    # A recurrent state has the batch size of the other inputs.
    leading_names = [name for _, axis, name in dynamic_axes(inputs) if axis == 0]
    state_batch = dims[leading_names[0]] if leading_names else batch
    for port, axis, name in dynamic_axes(inputs):
        is_settled = name in chosen or name in leading_names
        if not is_settled and _is_state_batch_axis(port, axis, bool(leading_names)):
            dims[name] = state_batch

    for name, formula in formulas.items():
        if name not in chosen:
            dims[name] = _evaluate(formula, dims) or 0
    return dims


def input_shapes(inputs: Iterable[Port], dims: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each input whose every dimension has a size."""
    shapes = {}
    for port in inputs:
        declared = port.type.shape
        if declared is None:
            declared = _sized_axes(port, dims)
            if not declared:
                continue
        sizes = [
            size if isinstance(size, int) else dims.get(size or axis_name(port, axis), -1)
            for axis, size in enumerate(declared)
        ]
        if -1 not in sizes:
            shapes[port.name] = tuple(sizes)
    return shapes


def _sized_axes(port: Port, dims: Mapping[str, int]) -> tuple[str, ...]:
    """Return the names `x.0`, `x.1` and so on, for as long as `dims` has them."""
    names: list[str] = []
    while axis_name(port, len(names)) in dims:
        names.append(axis_name(port, len(names)))
    return tuple(names)


def parse_dims(texts: Iterable[str]) -> dict[str, list[int]]:
    """Parse texts like `batch=1,8`, which gives sizes to sweep, and `x=1x4`, a whole shape."""
    dims: dict[str, list[int]] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        name = name.strip()
        numbers = [part.strip() for part in re.split("[,x×]", sizes)]
        is_shape = bool(re.search("[x×]", sizes))
        are_sizes = all(part.isdecimal() and len(part) <= _MAX_SIZE_DIGITS for part in numbers)
        if not name or not are_sizes or (is_shape and "," in sizes):
            raise InputError(
                f'Cannot read the dimension "{shorten(text)}".',
                "Write NAME=N, NAME=N,N for a sweep, or INPUT=NxN for a whole shape.",
            )
        if is_shape:
            dims |= {f"{name}.{axis}": [int(number)] for axis, number in enumerate(numbers)}
        else:
            dims[name] = list(dict.fromkeys(int(number) for number in numbers))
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
    """Return every combination of the sizes."""
    count = math.prod(len(sizes) for sizes in dims.values())
    if count > limits.SWEEP_SHAPES:
        raise InputError(
            f"The sweep has {count} shapes, over the limit of {limits.SWEEP_SHAPES}.",
            "Give fewer sizes.",
        )
    return [dict(zip(dims, sizes, strict=True)) for sizes in itertools.product(*dims.values())]


def dims_of(inputs: Iterable[Port], feeds: Mapping[str, object]) -> Dims:
    """Return the sizes that real inputs give to the dynamic dimensions."""
    dims = {}
    for port, axis, name in dynamic_axes(inputs):
        shape = getattr(feeds.get(port.name), "shape", ())
        if axis < len(shape):
            dims[name] = shape[axis]
    return dims
