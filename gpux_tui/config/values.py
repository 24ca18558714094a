"""The types of the values in gpux.yml.

Scalars arrive as the text that was typed, and each field reads its own type from that. So
`version: 1.10` stays "1.10", and a label `no` stays a word.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    WithJsonSchema,
)
from pydantic_core import core_schema

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import shorten
from gpux_tui.providers.catalogue import CATALOGUE, PRECISIONS, loads_code, lookup
from gpux_tui.providers.targets import (
    AUTO,
    IO_LOCATIONS,
    OPTIMIZE_LEVELS,
    VARIANT_STEPS,
    layer_name,
    parse_target,
    read_block,
    read_layers,
    read_precision,
    read_size,
    read_variant,
)
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS, METRICS, TASKS, is_task_file

DTYPES = (
    "float32",
    "float16",
    "bfloat16",
    "float64",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint64",
    "uint32",
    "uint16",
    "uint8",
    "bool",
    "string",
)
_DTYPE_ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "long": "int64",
    "str": "string",
}
# These are the keys of TensorRT's shape profile.
PROFILES = ("min_shapes", "opt_shapes", "max_shapes")
# A column of a data file has one of these roles.
ROLES = ("text", "text_pair", "image", "audio", "label")
# These are in the order in which Pillow numbers them.
RESAMPLINGS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "opencv_linear")
POOLINGS = ("mean", "cls", "max", "last", "weighted_mean", "mean_sqrt_len")
_TASK_CHOICES = [*TASKS, "./task.py"]
_TASK_SCHEMA: dict[str, Any] = {
    "type": "string",
    "pattern": f"^({'|'.join(TASKS)}|.+[.]py)$",
    "examples": _TASK_CHOICES,
}
_MAX_SIZE_DIGITS = 18  # A longer number may not fit in 64 bits.
_MAX_PATH_LENGTH = 1000
_SHARE_DECIMALS = 12  # Rounding to these undoes the error of dividing by 100.


class UnknownValue(ValueError):
    """A value is not one of a key's choices."""

    def __init__(self, choices: Sequence[str]) -> None:
        self.choices = choices


def _one_of(
    choices: Sequence[str], normalize: Callable[[str], str] = str.lower
) -> GetPydanticSchema:
    """Return an annotation that accepts text whose normal form is one of the choices."""

    def read(text: str) -> str:
        try:
            word = normalize(text.strip())
        except ValueError:
            raise UnknownValue(choices) from None
        if word not in choices:
            raise UnknownValue(choices)
        return word

    return GetPydanticSchema(
        lambda source, handler: core_schema.no_info_after_validator_function(read, handler(source)),
        lambda _schema, _handler: {"enum": list(choices)},
    )


def _backend_names() -> list[str]:
    names = [AUTO]
    for provider in CATALOGUE:
        names += [provider.name, *provider.aliases]
    return names


def _normalize_backend(text: str) -> str:
    provider = lookup(text)
    return provider.name if provider else text.lower()


def _normalize_dtype(text: str) -> str:
    word = text.lower().removeprefix("tensor(").removesuffix(")")
    return _DTYPE_ALIASES.get(word, word)


def _read_poolings(text: str) -> str:
    modes = [mode.strip() for mode in text.lower().split("+")]
    if not set(modes) <= set(POOLINGS) or len(modes) > len(POOLINGS):
        raise UnknownValue(POOLINGS)
    return "+".join(modes)


def _read_dimension(size: object) -> object:
    """Return a number for a size, None for a dynamic dimension, or else the dimension's name."""
    if not isinstance(size, str):
        return size
    if size in ("-1", "?", "None"):
        return None
    looks_like_number = size.lstrip("-").replace(".", "").isdecimal()
    if not looks_like_number:
        return size
    if not size.isdecimal() or len(size) > _MAX_SIZE_DIGITS:
        raise ValueError(
            f"{size} is not a valid size. Write a whole number, or -1 for a dynamic dimension."
        )
    return int(size)


def _as_list(value: object) -> object:
    """Let a list be written as one value, or as several with commas between them."""
    return value.split(",") if isinstance(value, str) else value


def _joined_layers(value: object) -> object:
    """Turn a list of nodes into the form that a target has, such as "a+b"."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return "+".join(map(layer_name, value)) or None
    return value


def _as_stops(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_pair(value: object) -> object:
    return [value, value] if isinstance(value, str) else value


def _require_safe_options(options: dict[str, str]) -> dict[str, str]:
    for name in options:
        if loads_code(name):
            raise ValueError(
                f"{name} loads a library, which is not allowed in a project's config. Give it in "
                "a target that you type, as with gpux bench -t."
            )
    return options


def _require_safe_target(text: str) -> str:
    try:
        _require_safe_options(dict(parse_target(text).options))
    except GpuxError as error:
        raise ValueError(str(error)) from error
    return text


def _read_path(text: str) -> str:
    if not text.strip() or "\0" in text or len(text) > _MAX_PATH_LENGTH:
        raise ValueError(f'"{shorten(text)}" is not a path. Write one like ./model.onnx.')
    return text.replace("\\", "/")


def read_task(text: str) -> str:
    """Read the name of one of our tasks, or the path of the user's own."""
    name = text.strip()
    if is_task_file(name):
        return _read_path(name)
    if name.lower() not in TASKS:
        raise UnknownValue(_TASK_CHOICES)
    return name.lower()


def read_share(value: object) -> float:
    """Read a fraction from 0 to 1, which is written like 1% or 0.01."""
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        share = math.nan
    if text.endswith("%"):
        share /= 100
    if not 0 <= share <= 1:
        raise ValueError(
            f'"{shorten(text)}" is not a percentage or a fraction. Write it like 1% or 0.01.'
        )
    return round(share, _SHARE_DECIMALS)


def read_drop(value: object) -> float:
    if str(value).strip() in ("1", "1.0"):
        raise ValueError("1 would allow any drop. For one point of the metric, write 1%.")
    return read_share(value)


def _json_type(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


BackendName = Annotated[str, _one_of(_backend_names(), _normalize_backend)]
DType = Annotated[str, _one_of(DTYPES, _normalize_dtype)]
PrecisionName = Annotated[str, _one_of(PRECISIONS, read_precision)]
OptimizeLevel = Annotated[str, _one_of(OPTIMIZE_LEVELS)]
IoLocation = Annotated[str, _one_of(IO_LOCATIONS)]
FormatName = Annotated[str, _one_of(("onnx",))]
Goal = Annotated[str, _one_of(("latency", "throughput", "cpu", "memory"))]
Normalize = Annotated[str, _one_of(("imagenet", "clip", "unit", "symmetric", "none"))]
ChannelOrder = Annotated[str, _one_of(("rgb", "bgr"))]
CropRounding = Annotated[str, _one_of(("down", "nearest"))]
Alignment = Annotated[str, _one_of(("center", "top_left"))]
LayoutName = Annotated[str, _one_of(list(DETECTION_LAYOUTS))]
PaddingSide = Annotated[str, _one_of(("right", "left"))]
Alpha = Annotated[str, _one_of(("white", "drop"))]
Normalizer = Annotated[str, _one_of(("auto", "english", "basic", "none"))]
Resample = Annotated[str, _one_of(RESAMPLINGS)]
TaskName = Annotated[str, AfterValidator(read_task), WithJsonSchema(_TASK_SCHEMA)]
MetricName = Annotated[str, _one_of(METRICS)]
Pooling = Annotated[str, AfterValidator(_read_poolings), Field(examples=list(POOLINGS))]
Activation = Annotated[str, _one_of(("softmax", "sigmoid", "none"))]
BatchRule = Annotated[str, _one_of(("trial", "equal", "padded"))]
LabelForm = Annotated[str, _one_of(("names", "numbers"))]
Share = Annotated[float, BeforeValidator(read_share), _json_type("string", "number")]
Drop = Annotated[float, BeforeValidator(read_drop), _json_type("string", "number")]
# This is any scalar, kept as the text that was typed.
Word = Annotated[str, _json_type("string", "number", "boolean")]
FilePath = Annotated[str, AfterValidator(_read_path)]
ByteSize = Annotated[str, AfterValidator(read_size), _json_type("string", "integer")]
VariantName = Annotated[str, AfterValidator(read_variant), Field(examples=list(VARIANT_STEPS))]
Layers = Annotated[
    Annotated[str, AfterValidator(read_layers)] | None,
    BeforeValidator(_joined_layers),
    _json_type("array", "string"),
]
BlockSize = Annotated[int, BeforeValidator(lambda size: read_block(str(size)))]
Count = Annotated[int, Field(ge=1, le=2**31)]
Length = Annotated[int, Field(ge=0, le=2**62)]
Seconds = Annotated[float, Field(gt=0, le=10**6)]
Dimension = Annotated[int | str | None, BeforeValidator(_read_dimension)]
ImageSide = Annotated[int, Field(ge=1, le=limits.IMAGE_SIDE)]
WidthAndHeight = Annotated[
    list[ImageSide], Field(min_length=2, max_length=2), BeforeValidator(_as_pair)
]
Sweep = Annotated[
    list[Length], Field(min_length=1), BeforeValidator(_as_list), _json_type("integer", "array")
]
ShapesByInput = dict[str, list[Length]]
ChannelMeans = Annotated[list[float], BeforeValidator(_as_list)]
Colour = Annotated[
    list[Annotated[int, Field(ge=0, le=255)]], Field(min_length=1), BeforeValidator(_as_list)
]
ChannelDeviations = Annotated[list[Annotated[float, Field(gt=0)]], BeforeValidator(_as_list)]
ProviderOptions = Annotated[dict[str, Word], AfterValidator(_require_safe_options)]
TargetText = Annotated[str, AfterValidator(_require_safe_target)]
Stops = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=limits.STOP_CHARACTERS)]],
    Field(max_length=limits.STOPS),
    BeforeValidator(_as_stops),
    _json_type("array", "string"),
]


def key(description: str, default: Any = None, **bounds: Any) -> Any:
    """Declare a key of gpux.yml. A default of `...` makes it required."""
    return Field(default, description=description, **bounds)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
