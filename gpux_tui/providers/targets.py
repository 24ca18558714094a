"""A target: one way to run a model, written `PROVIDER[@ENV][:key=value,…]`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import parse_size, shorten, suggest
from gpux_tui.providers.catalogue import PRECISIONS, find_provider
from gpux_tui.providers.dialects import FALSE_WORDS, TRUE_WORDS

AUTO = "auto"
OPTIMIZE_LEVELS = ("all", "extended", "basic", "none")
IO_LOCATIONS = ("host", "device")
INT8_GPTQ = "int8-gptq"
PLAIN_STATIC = ("int8-minmax", "int8-entropy", "int8-percentile")
CALIBRATED = (*PLAIN_STATIC, INT8_GPTQ)
INT8_ROWS = "int8-rows"
ROWS_GPTQ = "int8-rows-gptq"
ROW_SCALED = (INT8_ROWS, ROWS_GPTQ)
DYNAMIC_INT8 = ("int8", "int8-narrow", *ROW_SCALED)
GPTQ = "int4-gptq"
INT4 = ("int4", GPTQ)
BLOCK_WEIGHTS = ("int8-weights", *INT4)
ROUNDED_BY_GPTQ = (INT8_GPTQ, ROWS_GPTQ, GPTQ)
NEEDS_INPUTS = (*PLAIN_STATIC, *ROUNDED_BY_GPTQ)
PRECISION_STEPS = ("fp16", *DYNAMIC_INT8, *CALIBRATED, *BLOCK_WEIGHTS)
# The steps are applied in this order, however they are written.
VARIANT_STEPS = ("fixed", "optimized", "clamped", "fused", *PRECISION_STEPS)
# This marks a provider's own option, where one of our keys has the same name.
_OPTION_PREFIX = "opt."
_MAX_DIGITS = 8
_KEY_VALUE = re.compile(
    r"""
    \s*+ ([^=,\s]++) \s*+ = \s*+
    ( "(?:[^"]|"")*+" | '(?:[^']|'')*+'  # A quote is doubled inside a quoted value.
    | [^,'"][^,]*+                       # Any other value ends at a comma.
    )
    \s*+ (?:,|\Z)
    """,
    re.VERBOSE,
)


def _integer_reader(minimum: int, maximum: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and len(text) <= _MAX_DIGITS and minimum <= int(text) <= maximum):
            raise ValueError(f"Give a whole number from {minimum} to {maximum}.")
        return int(text)

    return read


def _read_choice(text: str, choices: Sequence[str]) -> str:
    if text.lower() not in choices:
        raise ValueError(suggest(text, choices))
    return text.lower()


def _read_boolean(text: str) -> bool:
    return _read_choice(text, TRUE_WORDS + FALSE_WORDS) in TRUE_WORDS


def read_precision(text: str) -> str:
    """Read a precision, also in spellings such as float16, f16 and bfloat16."""
    name = re.sub(r"^(float|f)(?=\d)", "fp", text.lower()).replace("bfloat", "bf")
    return _read_choice(name, PRECISIONS)


def read_variant(text: str) -> str:
    steps = {_read_choice(step.strip(), VARIANT_STEPS) for step in text.split("+")}
    if len(steps.intersection(PRECISION_STEPS)) > 1:
        if "fp16" in steps and steps.intersection(BLOCK_WEIGHTS):
            raise ValueError("A variant can have one precision only. Add precision=fp16 instead.")
        raise ValueError("A variant can have one precision only.")
    return "+".join(step for step in VARIANT_STEPS if step in steps)


def layer_name(node: str) -> str:
    """Return a node's name as `keep` writes it, where + stands between names."""
    return node.replace("+", "_").strip()


def read_layers(text: str) -> str:
    names = [name.strip() for name in text.split("+")]
    if not all(names):
        raise ValueError("Give the names of nodes, joined by +.")
    return "+".join(dict.fromkeys(names))


def read_block(text: str) -> int:
    if text not in ("16", "32", "64", "128", "256"):
        raise ValueError("Choose a block of 16, 32, 64, 128 or 256 weights.")
    return int(text)


def _read_path(text: str) -> str:
    return text.replace(os.sep, "/")


def read_size(text: str) -> str:
    parse_size(text)  # It raises if the text is not a size.
    return text.replace(" ", "").upper()


# These are our own keys, each with the function that reads its value or raises ValueError.
# They are fields of Target and of runtime.gpu.
KEYS: dict[str, Callable[[str], Any]] = {
    "model": _read_path,
    "variant": read_variant,
    "keep": read_layers,
    "block": read_block,
    "data": _read_path,
    "size": _integer_reader(1, limits.IMAGE_SIDE),
    "precision": read_precision,
    "device": str,
    "threads": _integer_reader(0, limits.THREADS),
    "spin": _read_boolean,
    "arena": _read_boolean,
    "optimize": partial(_read_choice, choices=OPTIMIZE_LEVELS),
    "memory": read_size,
    "cuda_graph": _read_boolean,
    "io": partial(_read_choice, choices=IO_LOCATIONS),
    "streams": _integer_reader(1, limits.STREAMS),
}
PARTS = ("encoder", "decoder")
# A part of a model may have these keys of its own, as in decoder.variant=int8.
PART_KEYS = ("model", "variant", "keep", "block")
DOTTED_KEYS = tuple(f"{part}.{key}" for part in PARTS for key in PART_KEYS)


@dataclass(frozen=True)
class PartKeys:
    model: str | None = None
    variant: str | None = None
    keep: str | None = None
    block: int | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Target:
    """A target is one way to run a model. A key that is None is left to the provider."""

    provider: str
    env: str | None = None
    model: str | None = None
    variant: str | None = None
    keep: str | None = None
    block: int | None = None
    data: str | None = None
    size: int | None = None
    precision: str | None = None
    device: str | None = None
    threads: int | None = None
    spin: bool | None = None
    arena: bool | None = None
    optimize: str | None = None
    memory: str | None = None
    cuda_graph: bool | None = None
    io: str | None = None
    streams: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    encoder: PartKeys = PartKeys()
    decoder: PartKeys = PartKeys()
    # Only a target that the user named, and not a project's file, may load a file that runs code.
    trusted: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        text = self.provider
        if self.env:
            text += f"@{self.env}"
        settings = self.settings | self.part_settings
        pairs = [(key, as_setting(value)) for key, value in settings.items()]
        pairs += [(_option_key(name), value) for name, value in self.options.items()]
        if pairs:
            text += ":" + ",".join(f"{key}={_quote(value)}" for key, value in pairs)
        return text

    @property
    def settings(self) -> dict[str, Any]:
        """Give the keys that are set, with their values."""
        values = {key: getattr(self, key) for key in KEYS}
        return {key: value for key, value in values.items() if value is not None}

    @property
    def parts(self) -> dict[str, PartKeys]:
        return {"encoder": self.encoder, "decoder": self.decoder}

    @property
    def part_settings(self) -> dict[str, Any]:
        """Give the parts' keys that are set, by names such as decoder.variant."""
        return {
            f"{part}.{key}": value
            for part, keys in self.parts.items()
            for key, value in keys.settings.items()
        }

    @property
    def stand_ins(self) -> list[str]:
        """List the files that run in place of the model or of its parts."""
        return [name for name in (self.model, self.encoder.model, self.decoder.model) if name]

    def with_part(self, part: str, **keys: Any) -> "Target":
        """Return the target with other values for some keys of one part."""
        changes: dict[str, Any] = {part: replace(self.parts[part], **keys)}
        return replace(self, **changes)

    def for_part(self, part: str) -> "Target":
        """Return the target that runs one part, as if that were a model by itself."""
        own = self.parts[part]
        plain = replace(self, encoder=PartKeys(), decoder=PartKeys(), **own.settings)
        # The keys that the parts share are for whichever of them has a use for them.
        if not plain.has_step(*BLOCK_WEIGHTS):
            plain = replace(plain, block=own.block)
        if not plain.has_step(*PRECISION_STEPS) and not plain.precision:
            plain = replace(plain, data=None)
        return plain

    @property
    def kept(self) -> list[str]:
        """List the layers that `keep` names."""
        return self.keep.split("+") if self.keep else []

    def has_step(self, *steps: str) -> bool:
        """Tell whether the variant, or that of a part, has any of these steps."""
        variants = (self.variant, self.encoder.variant, self.decoder.variant)
        variant_steps = "+".join(filter(None, variants)).split("+")
        return any(step in variant_steps for step in steps)

    def served(self) -> "Target":
        """Return the target as a server runs it, where threads spin only if it asks for that.

        Spinning threads would take the cores that handle requests.
        """
        return replace(self, spin=bool(self.spin))


CPU_TARGET = Target("cpu")


def as_setting(value: object) -> str:
    """Format a value as a target's text has it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _option_key(name: str) -> str:
    """Return the key under which a provider's own option is written."""
    if name in KEYS or name in DOTTED_KEYS or name.startswith(_OPTION_PREFIX):
        return _OPTION_PREFIX + name
    return name


def _quote(value: str) -> str:
    if re.fullmatch(r"""[^\s,'"]+""", value):
        return value
    quote = "'" if '"' in value else '"'
    return quote + value.replace(quote, quote * 2) + quote


def _unquote(value: str) -> str:
    quote = value[:1]
    if len(value) > 1 and quote in "'\"" and value.endswith(quote):
        return value[1:-1].replace(quote * 2, quote)
    return value


def _split_settings(settings: str, target_text: str) -> Iterator[tuple[str, str]]:
    """Yield each key and its unquoted value, from the part of a target after the colon."""
    position = 0
    while position < len(settings):
        match = _KEY_VALUE.match(settings, position)
        if match is None:
            rest = shorten(settings[position:])
            raise GpuxError(
                f'Cannot read "{rest}" in the target "{shorten(target_text)}".',
                "Write key=value, and quote a value that has commas.",
            )
        position = match.end()
        yield match[1], _unquote(match[2].rstrip())


def _read_value(key: str, value: str) -> Any:
    try:
        return KEYS[key.rpartition(".")[2]](value)
    except ValueError as error:
        raise GpuxError(f'{key} cannot be "{shorten(value)}".', str(error)) from error


def _refuse_unknown_part_key(key: str) -> None:
    part, _, _ = key.partition(".")
    if part in PARTS and key not in DOTTED_KEYS:
        choices = ", ".join(f"{part}.{name}" for name in PART_KEYS)
        raise GpuxError(f'A target has no key "{shorten(key)}".', f"Choose from: {choices}.")


def with_settings(target: Target, settings: Mapping[str, Any]) -> Target:
    """Return the target with other values for some keys, which may be those of parts."""
    for name, value in settings.items():
        part, _, key = name.rpartition(".")
        target = target.with_part(part, **{key: value}) if part else replace(target, **{key: value})
    return target


def parse_target(text: str) -> Target:
    head, _, settings = text.strip().partition(":")
    name, _, env = head.partition("@")
    name = name.strip()
    provider = AUTO if name.lower() == AUTO else find_provider(name).name
    keys: dict[str, Any] = {}
    options: dict[str, str] = {}
    for key, value in _split_settings(settings, text):
        option = key.removeprefix(_OPTION_PREFIX)
        _refuse_unknown_part_key(key)
        is_ours = key in KEYS or key in DOTTED_KEYS
        is_repeated = key in keys if is_ours else option in options
        if is_repeated:
            raise GpuxError(f'The target "{shorten(text)}" sets {key} twice.', "Keep one.")
        if is_ours:
            keys[key] = _read_value(key, value)
        else:
            options[option] = value
    return with_settings(Target(provider, env.strip() or None, options=options), keys)


def split_targets(line: str) -> list[str]:
    """Split a line into its targets, at the spaces that are outside quotes."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line)
