"""What a model says about the sizes that it takes: in its metadata, and in its operators."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence

from gpux_tui.base.errors import GpuxError
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, axis_name
from gpux_tui.model.signature.roles import uses

_IMAGE_SIZE_KEYS = ("imgsz", "img_size", "image_size", "input_size", "input_shape")
_MAX_METADATA_LENGTH = 100
_MAX_CHANNELS = 4
_MAX_IMAGE_SIDE = 16384
_MAX_RANK = 8
_WINDOWED_OPERATOR = re.compile("Conv|Pool|Pad|STFT")
_KEEPS_FEATURES = dict.fromkeys(
    ("Binarizer", "Cast", "Identity", "Imputer", "Normalizer", "Scaler"), (0,)
)
_PER_FEATURE_ATTRIBUTES = ("offset", "scale", "imputed_value_floats", "imputed_value_int64s")


def stated_dims(model: Model) -> Dims:
    """Return the sizes that the model itself gives for dimensions that it declares dynamic."""
    return _image_dims(model) | _feature_dims(model)


def _feature_count(node: Node) -> int:
    """Count the columns that a classical machine-learning operator reads, or 0 if unknown."""
    if node.domain != "ai.onnx.ml":
        return 0
    attributes = node.attributes
    lengths = {name: len(value) for name, value in attributes.items() if isinstance(value, list)}
    if lengths.get("nodes_featureids"):
        return int(max(attributes["nodes_featureids"])) + 1
    if lengths.get("support_vectors"):
        vectors = attributes.get("n_supports") or sum(attributes.get("vectors_per_class", ()))
        return lengths["support_vectors"] // max(int(vectors), 1)
    if node.op_type in ("LinearClassifier", "LinearRegressor", "SVMRegressor"):
        rows = lengths.get("intercepts") or attributes.get("targets") or 1
        return lengths.get("coefficients", 0) // int(rows)
    count = max(lengths.get(name, 0) for name in _PER_FEATURE_ATTRIBUTES)
    return count if count > 1 else 0  # A single number serves any number of columns.


def _feature_dims(model: Model) -> Dims:
    """Return the width of each table input, as the classical operators that read it imply it.

    A trial run cannot find it, since some of them run without an error on too few columns.
    """
    if "ai.onnx.ml" not in model.opsets:
        return {}
    dims = {}
    for port in model.inputs:
        shape = port.type.shape or ()
        if len(shape) != 2:
            continue
        width = shape[1]
        if isinstance(width, int):
            continue
        readers = uses(model.declared_graph.values[port.name], _KEEPS_FEATURES)
        count = max((_feature_count(use.node) for use in readers), default=0)
        if count:
            dims[width or axis_name(port, 1)] = count
    return dims


def recorded_image_size(model: Model) -> tuple[int, int] | None:
    """Return the height and width in the model's metadata, if the exporter recorded them."""
    texts = [model.metadata[key] for key in _IMAGE_SIZE_KEYS if key in model.metadata]
    if not texts:
        return None
    numbers = [int(text) for text in re.findall(r"-?\d{1,9}", texts[0][:_MAX_METADATA_LENGTH])]
    # Smaller numbers are the batch size or the channels.
    sides = [number for number in numbers if _MAX_CHANNELS < number <= _MAX_IMAGE_SIDE]
    if not sides:
        return None
    if len(sides) == 1:
        return sides[0], sides[0]
    return sides[-2], sides[-1]


def _image_dims(model: Model) -> Dims:
    """Return the recorded height and width, as sizes for the first input with four axes."""
    image_size = recorded_image_size(model)
    image = next((port for port in model.inputs if len(port.type.shape or ()) == 4), None)
    if image_size is None or image is None:
        return {}
    shape = image.type.shape or ()
    has_channels_last = shape[3] in (1, 3, 4)
    axes = (1, 2) if has_channels_last else (2, 3)
    dims = {}
    for axis, side in zip(axes, image_size, strict=True):
        declared = shape[axis]
        if not isinstance(declared, int):
            dims[declared or axis_name(image, axis)] = side
    return dims


def has_window(op_type: str) -> bool:
    """Tell whether the operator needs an input of some minimum length."""
    return bool(_WINDOWED_OPERATOR.search(op_type))


def sizes_wanted_by(node: Node) -> list[int]:
    """Return the sizes in a node's weights and constants, one of which its input may need."""
    tensors = [value.tensor for value in node.inputs if value and value.tensor]
    if has_window(node.op_type):  # Only its channels have to match.
        group = node.attributes.get("group", 1)
        return [tensor.shape[1] * group for tensor in tensors if len(tensor.shape) > 2]
    sizes = [_feature_count(node)]
    for tensor in tensors:
        may_be_shape = tensor.dtype == "int64" and tensor.size <= _MAX_RANK
        if not may_be_shape:
            sizes += tensor.shape
            continue
        with contextlib.suppress(GpuxError):
            shape = [size for size in tensor.numpy().reshape(-1).tolist() if size > 1]
            sizes += [*shape, math.prod(shape)]
    return [size for size in sizes if size > 1]


def sizes_that_scale(size: int, axis_count: int, clashing_lengths: Sequence[int]) -> list[int]:
    """Return sizes that might mend a failed broadcast, the exact ones first.

    Each would turn one of the two clashing lengths into the other, if `axis_count` axes that now
    have `size` took it instead.
    """
    short, long = sorted(clashing_lengths)
    # A vision transformer puts a class token before its patches.
    ratios = [(long - extra) / (short - extra) for extra in (0, 1) if short > extra]
    larger = [size * ratio ** (1 / axis_count) for ratio in ratios]
    smaller = [size * ratio ** (-1 / axis_count) for ratio in ratios]
    candidates = larger + smaller
    candidates.sort(key=lambda candidate: not math.isclose(candidate, round(candidate)))
    return [round(candidate) for candidate in candidates if candidate > 1]


def operand_sizes(model: Model, dims: Mapping[str, int]) -> dict[tuple[int, int], set[int]]:
    """Return the sizes that meet when a node broadcasts, by its index and the axis from the end."""
    sizes: dict[tuple[int, int], set[int]] = {}
    for index, node in enumerate(model.with_dims(dims).graph.walk()):
        for value in node.inputs:
            if value is None:
                continue
            for axis, size in enumerate(reversed(value.type.sizes or ())):
                sizes.setdefault((index, axis), set()).add(size)
    return sizes
