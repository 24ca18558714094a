"""Running the framework's model at several sizes."""

import sys
import traceback
from collections.abc import Iterator

import numpy as np

from .common import (
    FIRST_BATCH,
    FIRST_LENGTH,
    Input,
    Refusal,
    SizeCase,
    Sizes,
    SourceModel,
    check_known,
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


def run_case(loaded: SourceModel, sizes: Sizes) -> SizeCase:
    rng = np.random.default_rng(0)
    known = {**sizes, **{text: size_of(sizes) for text, size_of in loaded.derived.items()}}
    feeds = {
        name: make_array(
            name, spec, [s if isinstance(s, int) else known[s] for s in spec.shape], rng
        )
        for name, spec in loaded.inputs.items()
    }
    return SizeCase(sizes, feeds, loaded.run(feeds))


def first_sizes(loaded: SourceModel, chosen: Sizes) -> Sizes:
    sizes = dict(loaded.sizes)
    for spec in loaded.inputs.values():
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in loaded.derived:
                sizes.setdefault(size, FIRST_LENGTH if axis else FIRST_BATCH)
    check_known(list(chosen), list(sizes), "dynamic dimension")
    return {**sizes, **chosen}


def other_sizes(loaded: SourceModel, first: Sizes) -> Iterator[Sizes]:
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


def run_cases(loaded: SourceModel, chosen: Sizes) -> list[SizeCase]:
    sizes = first_sizes(loaded, chosen)
    try:
        first = run_case(loaded, sizes)
    except Exception as error:
        at = "".join(f" {name}={size}" for name, size in sizes.items())
        raise Refusal(
            f"The model does not run in {loaded.framework}{at and ' at' + at}: {summary(error)}.",
            "Set input shapes that the model accepts with --shape or --dim.",
        ) from error
    for other in other_sizes(loaded, sizes):
        try:
            return [first, run_case(loaded, other)]
        except Exception:  # a model need not take every size
            traceback.print_exc()
    return [first]
