"""A target: one way to run a model, written `PROVIDER[@ENV][:key=value,…]`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import parse_size, shorten, suggest
from gpux_tui.providers.catalogue import PRECISIONS, find_provider

AUTO = "auto"
OPTIMIZE_LEVELS = ("all", "extended", "basic", "none")
IO_PLACES = ("host", "device")
CALIBRATED = ("int8-minmax", "int8-entropy", "int8-percentile")
DYNAMIC_INT8 = ("int8", "int8-narrow")
GPTQ = "int4-gptq"
INT4 = ("int4", GPTQ)
BLOCK_WEIGHTS = ("int8-weights", *INT4)
NEEDS_INPUTS = (*CALIBRATED, GPTQ)
PRECISION_STEPS = ("fp16", *DYNAMIC_INT8, *CALIBRATED, *BLOCK_WEIGHTS)
# In the order in which they are applied, however they are written.
VARIANT_STEPS = ("fixed", "optimized", "clamped", "fused", *PRECISION_STEPS)
_OPTION = "opt."
_PAIR = re.compile(
    r"""\s*+([^=,\s]++)\s*+=\s*+("(?:[^"]|"")*+"|'(?:[^']|'')*+'|[^,'"][^,]*+)\s*+(?:,|\Z)"""
)


def _whole(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and len(text) < 9 and least <= int(text) <= most):
            raise ValueError(f"Give a whole number from {least} to {most}.")
        return int(text)

    return read


def _choice(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(suggest(text, choices))
        return text.lower()

    return read


def _switch(text: str) -> bool:
    word = _choice("true", "on", "yes", "1", "false", "off", "no", "0")(text)
    return word in ("true", "on", "yes", "1")


def read_precision(text: str) -> str:
    spelled = re.sub(r"^(float|f)(?=\d)", "fp", text.lower()).replace("bfloat", "bf")
    return _choice(*PRECISIONS)(spelled)


def read_variant(text: str) -> str:
    steps = {_choice(*VARIANT_STEPS)(step.strip()) for step in text.split("+")}
    if len(steps.intersection(PRECISION_STEPS)) > 1:
        if "fp16" in steps and steps.intersection(BLOCK_WEIGHTS):
            raise ValueError("A variant can have one precision only. Add precision=fp16 instead.")
        raise ValueError("A variant can have one precision only.")
    return "+".join(step for step in VARIANT_STEPS if step in steps)


def layer_name(node: str) -> str:
    """A node's name as `keep` writes it, where + stands between names."""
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


def _path(text: str) -> str:
    return text.replace(os.sep, "/")


def read_size(text: str) -> str:
    parse_size(text)
    return text.replace(" ", "").upper()


# Our own keys, each with what reads its value. They are fields of Target and of runtime.gpu.
KEYS: dict[str, Callable[[str], Any]] = {
    "model": _path,
    "variant": read_variant,
    "keep": read_layers,
    "block": read_block,
    "data": _path,
    "precision": read_precision,
    "device": str,
    "threads": _whole(0, limits.THREADS),
    "spin": _switch,
    "optimize": _choice(*OPTIMIZE_LEVELS),
    "memory": read_size,
    "cuda_graph": _switch,
    "io": _choice(*IO_PLACES),
    "streams": _whole(1, limits.STREAMS),
}


@dataclass(frozen=True)
class Target:
    """A key that is None is left to the provider."""

    provider: str
    env: str | None = None
    model: str | None = None
    variant: str | None = None
    keep: str | None = None
    block: int | None = None
    data: str | None = None
    precision: str | None = None
    device: str | None = None
    threads: int | None = None
    spin: bool | None = None
    optimize: str | None = None
    memory: str | None = None
    cuda_graph: bool | None = None
    io: str | None = None
    streams: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    # Only a target that the user named, and not a project's file, may load a file that runs code.
    trusted: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        pairs = [(key, as_setting(value)) for key, value in self.settings.items()]
        pairs += [(_written_option(name), value) for name, value in self.options.items()]
        settings = ",".join(f"{key}={_quote(value)}" for key, value in pairs)
        return self.provider + (f"@{self.env}" if self.env else "") + (settings and f":{settings}")

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that are set."""
        return {key: value for key in KEYS if (value := getattr(self, key)) is not None}

    @property
    def kept(self) -> list[str]:
        return self.keep.split("+") if self.keep else []

    def has_step(self, *steps: str) -> bool:
        return not {*steps}.isdisjoint((self.variant or "").split("+"))

    def served(self) -> "Target":
        """As a server runs it: spinning threads would take the cores that handle requests."""
        return replace(self, spin=bool(self.spin))


CPU_TARGET = Target("cpu")


def as_setting(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _written_option(name: str) -> str:
    return _OPTION + name if name in KEYS or name.startswith(_OPTION) else name


def _quote(value: str) -> str:
    if re.fullmatch(r"""[^\s,'"]+""", value):
        return value
    mark = "'" if '"' in value else '"'
    return mark + value.replace(mark, mark * 2) + mark


def _unquote(value: str) -> str:
    mark = value[:1]
    if len(value) > 1 and mark in "'\"" and value.endswith(mark):
        return value[1:-1].replace(mark * 2, mark)
    return value


def parse_target(text: str) -> Target:
    head, _, settings = text.strip().partition(":")
    name, _, env = (part.strip() for part in head.partition("@"))
    provider = AUTO if name.lower() == AUTO else find_provider(name).name
    keys: dict[str, Any] = {}
    options: dict[str, str] = {}
    position = 0
    while position < len(settings):
        pair = _PAIR.match(settings, position)
        if pair is None:
            raise GpuxError(
                f'Cannot read "{shorten(settings[position:])}" in the target "{shorten(text)}".',
                "Write key=value, and quote a value that has commas.",
            )
        position = pair.end()
        key, value = pair[1], _unquote(pair[2].rstrip())
        option = key.removeprefix(_OPTION)
        if key in keys or (key not in KEYS and option in options):
            raise GpuxError(f'The target "{shorten(text)}" sets {key} twice.', "Keep one.")
        if key not in KEYS:
            options[option] = value
            continue
        try:
            keys[key] = KEYS[key](value)
        except ValueError as error:
            raise GpuxError(f'{key} cannot be "{shorten(value)}".', str(error)) from error
    return Target(provider, env or None, **keys, options=options)


def split_targets(line: str) -> list[str]:
    """The targets typed on one line, apart by spaces outside quotes."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line)
