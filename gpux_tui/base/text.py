"""Numbers for people, and outside text made safe to show."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ANSI_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNDECODED = re.compile("[\udc80-\udcff]")
_SIZE = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)
UNKNOWN = "–"


def printable(text: object) -> str:
    """One line of text with its control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], str(text))


def printable_lines(text: str) -> str:
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(map(printable, lines))


def printable_stream(text: str) -> str:
    """A piece of a longer text, whose tabs and line ends stay."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in "\t\n" else printable(found[0]), text)


def escape_bytes(text: str) -> str:
    r"""Spell each byte that was not UTF-8 like \xe9, so that JSON can hold it."""
    if text.isascii():
        return text
    return _UNDECODED.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:x}", text)


def strip_colour(text: str) -> str:
    return _ANSI_COLOUR.sub("", text)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&~]|(?<!\w)_)", r"\\\1", printable(text))


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    head, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in (headers, *rows))
    return [head, "|---" * len(headers) + "|", *body]


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:200].lower(), by_lowercase, n=1, cutoff=0.65)
    return by_lowercase[close[0]] if close else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    near = nearest(word, known)
    return f'Did you mean "{near}"?' if near else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name: the near one, else those to choose from."""
    names = list(dict.fromkeys(known))
    choices = f"Choose from: {listing(names, 14)}." if names else "There is none to choose from."
    return did_you_mean(word, names) or choices


def listing(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parse_size(text: str) -> int:
    """Bytes in a size such as `2GB` or `512 mib`. Units are powers of 1024, as in GPUX."""
    found = _SIZE.fullmatch(text.strip())
    size = float(found[1]) * 1024 ** " kmgt".index((found[2] or " ").lower()) if found else 0
    if not 1 <= size < 2**63:
        raise ValueError(f'"{shorten(text)}" is not a size. Write it like 2GB or 512MB.')
    return int(size)


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= step
    return f"{value:.3g}{unit}"


def format_size(size: float | None) -> str:
    return UNKNOWN if size is None else _scaled(size, 1024, (" B", " KB", " MB", " GB", " TB"))


def format_count(count: float | None) -> str:
    return UNKNOWN if count is None else _scaled(count, 1000, ("", "k", "M", "G", "T"))


def format_rate(tokens_per_second: float | None) -> str:
    return f"{format_count(tokens_per_second)} tokens/s"


def format_ms(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    return _scaled(milliseconds * 1000, 1000, (" µs", " ms", " s"))


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "rank unknown"
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    return f"[{sizes}]" if shape else "scalar"


def format_dims(dims: Mapping[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in dims.items())
