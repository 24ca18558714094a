"""The size at which a model sees images, and a config for another size."""

from typing import TypeVar

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.schema import Config, PreprocessingSection
from gpux_tui.config.values import Section
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims
from gpux_tui.model.signature.images import image_input

SectionT = TypeVar("SectionT", bound=Section)
_SIZE_KEYS = ("resize", "crop", "shortest_edge", "longest_edge", "cover", "contain", "pad")
# Most networks halve an image five times, and many need each half to be whole.
_USUAL_STRIDE = 32


def _final_size(settings: PreprocessingSection) -> list[int] | None:
    """Return the width and the height that every image ends up with, if there are such."""
    return settings.custom.pad or settings.custom.crop or settings.resize


def preprocessed_dims(config: Config, model: Model) -> Dims:
    """Return the sizes that `preprocessing` gives to the dynamic dimensions of an image."""
    image = image_input(model.inputs)
    size = _final_size(config.preprocessing)
    if image is None or image.size_dims is None or size is None:
        return {}
    return dict(zip(image.size_dims, size, strict=True))


def configured_size(settings: PreprocessingSection) -> int | None:
    """Return the length that a target's `size` replaces."""
    custom = settings.custom
    if box := _final_size(settings):
        return max(box)
    if edge := custom.shortest_edge or custom.longest_edge:
        return edge
    return max(custom.cover or custom.contain or (), default=None)


def scaled_side(side: int, old_size: int, new_size: int) -> int:
    step = 1
    if side % _USUAL_STRIDE == 0 and new_size % _USUAL_STRIDE == 0:
        step = _USUAL_STRIDE
    return max(round(side * new_size / old_size / step), 1) * step


def require_resizable(config: Config, model: Model, size: int) -> int:
    """Return the configured size, or raise an error if the model cannot have this other one."""
    image = image_input(model.inputs)
    if image and image.fixed_size and max(image.fixed_size) == size:
        return size
    if image is None:
        raise GpuxError("size is for images, and the model takes none.", "Remove that key.")
    if image.size_dims is None:
        raise GpuxError(
            f"The model takes only images of {image.width}×{image.height}, not of size {size}.",
            "Export it with a dynamic height and width, as Ultralytics does with dynamic=True.",
        )
    old_size = configured_size(config.preprocessing)
    if old_size is None:
        cause = "The config does not resize images, so there is no size to change."
        raise GpuxError(cause, "Set preprocessing.resize to the model's usual size.")
    stride = config.preprocessing.custom.letterbox_stride
    if stride and size % stride:
        nearest = max(round(size / stride), 1) * stride
        raise GpuxError(f"size must be a multiple of the stride, {stride}.", f"Try {nearest}.")
    return old_size


def _scaled_section(section: SectionT, old_size: int, new_size: int) -> SectionT:
    changes: dict[str, object] = {}
    for name in _SIZE_KEYS:
        value = getattr(section, name, None)
        if isinstance(value, int):
            changes[name] = scaled_side(value, old_size, new_size)
        elif value:
            changes[name] = [scaled_side(side, old_size, new_size) for side in value]
    return section.model_copy(update=changes)


def config_at_size(config: Config, model: Model, dims: Dims, size: int) -> Config:
    """Return the config with each of an image's lengths scaled. `dims` are the project's."""
    old_size = require_resizable(config, model, size)
    if old_size == size:
        return config
    custom = _scaled_section(config.preprocessing.custom, old_size, size)
    preprocessing = _scaled_section(config.preprocessing, old_size, size)
    preprocessing = preprocessing.model_copy(update={"custom": custom})

    image = image_input(model.inputs)
    assert image and image.size_dims
    sides = {name: scaled_side(dims[name], old_size, size) for name in image.size_dims}
    # These dimensions outrank all others in a config.
    runtime = config.runtime.model_copy(update={"fixed_dims": config.runtime.fixed_dims | sides})
    return config.model_copy(update={"preprocessing": preprocessing, "runtime": runtime})
