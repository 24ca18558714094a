"""What a model says about the sizes that it takes: in its metadata, and in its operators."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence

from gpux_tui.base.errors import GpuxError
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims
from gpux_tui.model.signature.roles import uses

_IMAGE_SIZE_KEYS = ("imgsz", "img_size", "image_size", "input_size", "input_shape")
_SLIDING = re.compile("Conv|Pool|Pad|STFT")
_KEEPS_FEATURES = dict.fromkeys(
    ("Binarizer", "Cast", "Identity", "Imputer", "Normalizer", "Scaler"), (0,)
)


def stated_dims(model: Model) -> Dims:
    """The sizes that the model itself gives for dimensions that it declares dynamic."""
    return _image_dims(model) | _feature_dims(model)


def _feature_count(node: Node) -> int:
    """How many columns an operator of classical machine learning reads, or 0 if it does not say."""
    if node.domain != "ai.onnx.ml":
        return 0
    attributes = node.attributes
    counts = {name: len(held) for name, held in attributes.items() if isinstance(held, list)}
    if counts.get("nodes_featureids"):
        return int(max(attributes["nodes_featureids"])) + 1
    if counts.get("support_vectors"):
        vectors = attributes.get("n_supports") or sum(attributes.get("vectors_per_class", ()))
        return counts["support_vectors"] // max(int(vectors), 1)
    if node.op_type in ("LinearClassifier", "LinearRegressor", "SVMRegressor"):
        rows = counts.get("intercepts") or attributes.get("targets") or 1
        return counts.get("coefficients", 0) // int(rows)
    lists = ("offset", "scale", "imputed_value_floats", "imputed_value_int64s")
    count = max(counts.get(name, 0) for name in lists)
    return count if count > 1 else 0  # one number serves every column


def _feature_dims(model: Model) -> Dims:
    """Some of these operators run without an error on too few columns."""
    dims = {}
    for port in model.inputs if "ai.onnx.ml" in model.opsets else ():
        shape = port.type.shape or ()
        if len(shape) == 2 and not isinstance(name := shape[1], int):
            found = uses(model.declared_graph.values[port.name], _KEEPS_FEATURES)
            if count := max((_feature_count(node) for node, _ in found), default=0):
                dims[name or f"{port.name}.1"] = count
    return dims


def _image_dims(model: Model) -> Dims:
    """The height and width of an image input, where the exporter recorded them."""
    text = next((model.metadata[key] for key in _IMAGE_SIZE_KEYS if key in model.metadata), "")
    numbers = [int(number) for number in re.findall(r"-?\d{1,9}", text[:100])]
    sides = [number for number in numbers if 4 < number <= 16384][-2:]  # not batch or channels
    image = next((port for port in model.inputs if len(port.type.shape or ()) == 4), None)
    if not sides or image is None:
        return {}
    shape = image.type.shape or ()
    axes = (1, 2) if shape[3] in (1, 3, 4) else (2, 3)
    return {
        size or f"{image.name}.{axis}": side
        for axis, side in zip(axes, (sides[0], sides[-1]), strict=True)
        if not isinstance(size := shape[axis], int)
    }


def has_window(op_type: str) -> bool:
    """Whether the operator needs an input of some least length."""
    return bool(_SLIDING.search(op_type))


def sizes_wanted_by(node: Node) -> list[int]:
    """The sizes in a node's weights and constants, one of which its input may have to match."""
    tensors = [value.tensor for value in node.inputs if value and value.tensor]
    if has_window(node.op_type):  # only its channels have to match
        group = node.attributes.get("group", 1)
        return [tensor.shape[1] * group for tensor in tensors if len(tensor.shape) > 2]
    sizes = [_feature_count(node)]
    for tensor in tensors:
        if tensor.dtype != "int64" or tensor.size > 8:
            sizes += tensor.shape
            continue
        with contextlib.suppress(GpuxError):
            values = [size for size in tensor.numpy().reshape(-1).tolist() if size > 1]
            sizes += [*values, math.prod(values)]
    return [size for size in sizes if size > 1]


def sizes_that_scale(size: int, axes: int, clash: Sequence[int]) -> list[int]:
    """Sizes for some equal axes that would turn one length of a failed broadcast into the other."""
    short, long = sorted(clash)
    # A vision transformer puts a class token before its patches.
    ratios = [(long - extra) / (short - extra) for extra in (0, 1) if short > extra]
    sizes = [size * ratio ** (way / axes) for way in (1, -1) for ratio in ratios]
    sizes.sort(key=lambda each: not math.isclose(each, round(each)))  # exact ones first
    return [round(each) for each in sizes if each > 1]


def operand_sizes(model: Model, dims: Mapping[str, int]) -> dict[tuple[int, int], set[int]]:
    """The sizes that meet when a node broadcasts, by its place and the axis from the end."""
    met: dict[tuple[int, int], set[int]] = {}
    for place, node in enumerate(model.with_dims(dims).graph.walk()):
        for value in filter(None, node.inputs):
            for axis, size in enumerate(reversed(value.type.sizes or ())):
                met.setdefault((place, axis), set()).add(size)
    return met
