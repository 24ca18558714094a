"""The dynamic axes of a network's inputs, which are those that vary among its checked batches."""

from collections.abc import Sequence

from .default_names import plain_axis_name
from .source_model import Arrays

Axes = dict[int, str]  # It gives the name of each dynamic axis of a tensor.
_LENGTH_OF_INPUT = {"input_values": "samples", "input_features": "frames", "input_points": "points"}
_CHOICES_RANK = 3


def _role(name: str, rank: int, axis: int) -> str:
    if axis == 0:
        return "batch"
    if name.startswith("pixel") and axis >= rank - 2:
        return "width" if axis == rank - 1 else "height"
    if name == "input_ids" and rank == _CHOICES_RANK and axis == 1:
        return "choices"
    return _LENGTH_OF_INPUT.get(name, "sequence")


def _new_name(name: str, rank: int, axis: int, taken: Sequence[str]) -> str:
    role = _role(name, rank, axis)
    if role not in taken:
        return role
    if axis == 0:
        # A model may compare any number of texts with any number of pictures or sounds.
        return "image_batch" if name.startswith("pixel") else "audio_batch"
    return plain_axis_name(name, axis)


def varying_axes(batches: Sequence[Arrays]) -> dict[str, Axes]:
    """Return the dynamic axes of each input. Axes whose sizes are always equal share a name."""
    dimensions: dict[tuple[int, ...], str] = {}
    axes: dict[str, Axes] = {}
    for name, example in batches[0].items():
        axes[name] = {}
        for axis in range(example.ndim):
            sizes = tuple(batch[name].shape[axis] for batch in batches)
            if len(set(sizes)) == 1:
                continue
            if sizes not in dimensions:
                dimensions[sizes] = _new_name(name, example.ndim, axis, list(dimensions.values()))
            axes[name][axis] = dimensions[sizes]
    return axes
