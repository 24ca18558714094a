"""Running the framework's model at several sizes, and naming the dimensions that vary."""

import sys
import traceback
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from .common import (
    FIRST_BATCH,
    FIRST_LENGTH,
    WORD,
    Case,
    Input,
    Loaded,
    Refusal,
    Sizes,
    check_known,
    plain_axis_name,
    summary,
)


def make_array(name: str, spec: Input, shape: list[int], rng: np.random.Generator) -> np.ndarray:
    if spec.example is not None and spec.example.size:
        array = spec.example
        for axis, size in enumerate(shape):  # repeating the example keeps its values valid
            array = array.take(np.arange(size), axis, mode="wrap")
        return array
    if spec.dtype == "string":
        return np.full(shape, "text")
    if "mask" in name.lower():
        return np.ones(shape, spec.dtype)
    if np.dtype(spec.dtype).kind == "f":
        return rng.standard_normal(shape).astype(spec.dtype)
    return rng.integers(0, 2, shape).astype(spec.dtype)  # an index into any table


def run_case(loaded: Loaded, sizes: Sizes) -> Case:
    rng = np.random.default_rng(0)
    known = {**sizes, **{text: size_of(sizes) for text, size_of in loaded.derived.items()}}
    feeds = {
        name: make_array(
            name, spec, [s if isinstance(s, int) else known[s] for s in spec.shape], rng
        )
        for name, spec in loaded.inputs.items()
    }
    return Case(sizes, feeds, loaded.run(feeds))


def first_sizes(loaded: Loaded, chosen: Sizes) -> Sizes:
    sizes = dict(loaded.sizes)
    for spec in loaded.inputs.values():
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in loaded.derived:
                sizes.setdefault(size, FIRST_LENGTH if axis else FIRST_BATCH)
    check_known(list(chosen), list(sizes), "dynamic dimension")
    return {**sizes, **chosen}


def other_sizes(loaded: Loaded, first: Sizes) -> Iterator[Sizes]:
    """Sizes to try for a second case: all dimensions changed, then one at a time."""
    groups = [list(first), *([name] for name in first if len(first) > 1)]
    for group in groups:
        for factor in (2, 0.5):  # these keep a size divisible by a model's strides
            sizes = dict(first)
            for name in group:
                least, most = loaded.ranges.get(name, (1, sys.maxsize))
                wanted = (int(first[name] * step) for step in (factor, 1 / factor))
                allowed = (min(max(size, least), most) for size in wanted)
                sizes[name] = next((size for size in allowed if size != first[name]), first[name])
            if sizes != first:
                yield sizes


def run_cases(loaded: Loaded, chosen: Sizes) -> list[Case]:
    sizes = first_sizes(loaded, chosen)
    try:
        first = run_case(loaded, sizes)
    except Exception as error:
        at = "".join(f" {name}={size}" for name, size in sizes.items())
        raise Refusal(
            f"The model does not run in {loaded.framework}{at and ' at' + at}: {summary(error)}.",
            "Give inputs that it takes, with --shape or --dim.",
        ) from error
    for other in other_sizes(loaded, sizes):
        try:
            return [first, run_case(loaded, other)]
        except Exception:  # a model need not take every size
            traceback.print_exc()
    return [first]


def name_dimensions(graph: onnx.GraphProto, loaded: Loaded, cases: list[Case]) -> None:
    """Put our names in place of an exporter's, such as s31 and unk__6."""
    names = dict(loaded.symbols)
    inputs = [value for value in graph.input if value.name in loaded.inputs]
    for value in inputs:
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, loaded.inputs[value.name].shape, strict=False):
            if isinstance(size, str) and dim.dim_param.isidentifier():
                names[dim.dim_param] = size
    for value in (*graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = WORD.sub(lambda word: names.get(word[0], word[0]), dim.dim_param)

    def declare(value: onnx.ValueInfoProto, shape: Sequence[int | str]) -> None:
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))

    def output_axis(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        seen = [case.outputs[name].shape[axis] for case in cases]
        if dim.HasField("dim_value") and set(seen) == {dim.dim_value}:
            return int(dim.dim_value)
        if dim.dim_param and set(WORD.findall(dim.dim_param)) <= set(cases[0].sizes):
            return str(dim.dim_param)
        same = [known for known in cases[0].sizes if seen == [c.sizes[known] for c in cases]]
        return same[0] if len(same) == 1 and len(set(seen)) > 1 else plain_axis_name(name, axis)

    for value in inputs:
        declare(value, loaded.inputs[value.name].shape)
    for value in graph.output:
        dims = value.type.tensor_type.shape.dim
        ranks = {c.outputs[value.name].ndim for c in cases if value.name in c.outputs}
        if dims and ranks == {len(dims)}:
            declare(value, [output_axis(value.name, axis, dim) for axis, dim in enumerate(dims)])
