"""Formatting numbers and names for people, and making untrusted text safe to show."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ANSI_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Python's "surrogateescape" keeps a byte that is not UTF-8 as one of these.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_MARKDOWN_SYNTAX = re.compile(r"([\\`*|<>\[\]&~]|(?<![^\W_])_)")
_SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?|\.\d+)\s*(?:(?P<unit>[kmgt])i?)?b?", re.IGNORECASE)
_UNIT_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_MAX_COMPARED_LENGTH = 200
_MIN_SIMILARITY = 0.65
_MAX_CHOICES = 14
UNKNOWN = "–"


def _escape_control(match: re.Match[str]) -> str:
    quoted = ascii(match[0])
    return quoted[1:-1]


def printable(text: object) -> str:
    """Return the text as one line, with its control characters escaped."""
    return _CONTROL.sub(_escape_control, str(text))


def printable_lines(text: str) -> str:
    """Escape control characters, but keep the lines and turn tabs into spaces."""
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(printable(line) for line in lines)


def printable_stream(text: str) -> str:
    """Escape the control characters in a piece of a longer text, except tabs and line ends."""

    def escape(match: re.Match[str]) -> str:
        if match[0] in "\t\n":
            return match[0]
        return _escape_control(match)

    return _CONTROL.sub(escape, text)


def escape_bytes(text: str) -> str:
    r"""Spell each byte that was not UTF-8 like \xe9, so that JSON can hold it."""
    if text.isascii():
        return text
    return _UNDECODED_BYTE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:x}", text)


def strip_colour(text: str) -> str:
    return _ANSI_COLOUR.sub("", text)


def markdown_text(text: str) -> str:
    """Escape the text so that Markdown shows it as it is."""
    return _MARKDOWN_SYNTAX.sub(r"\\\1", printable(text))


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(markdown_text(cell) for cell in cells) + " |"


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the lines of a Markdown table."""
    rule = "|---" * len(headers) + "|"
    body = [_markdown_row(row) for row in rows]
    return [_markdown_row(headers), rule, *body]


def shorten(text: str, width: int = 60) -> str:
    if len(text) <= width:
        return text
    return text[: width - 1] + "…"


def shorten_middle(text: str, width: int) -> str:
    """Keep both ends, which tell long targets apart."""
    if len(text) <= width:
        return text
    end_length = width // 2
    return text[: width - end_length - 1] + "…" + text[-end_length:]


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that is most like the word, or None if none is close."""
    by_lowercase = {name.lower(): name for name in known}
    word = word[:_MAX_COMPARED_LENGTH].lower()
    matches = difflib.get_close_matches(word, by_lowercase, n=1, cutoff=_MIN_SIMILARITY)
    return by_lowercase[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    name = nearest(word, known)
    return f'Did you mean "{name}"?' if name else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a remedy for an unknown name: a similar name, or else those to choose from."""
    names = list(dict.fromkeys(known))
    if not names:
        return "There is none to choose from."
    return did_you_mean(word, names) or f"Choose from: {listing(names, _MAX_CHOICES)}."


def listing(names: Sequence[str], max_names: int = 6) -> str:
    """Join the first names with commas, and count the rest: "a, b and 3 more"."""
    shown = ", ".join(names[:max_names])
    if len(names) > max_names:
        return f"{shown} and {len(names) - max_names} more"
    return shown


def plural(count: float, noun: str, irregular: str | None = None) -> str:
    """Write a count with its noun: "1 row", "1,200 classes" or "0.5 points".

    Give `irregular` for a plural that the spelling does not predict, such as "axes".
    """
    number = f"{count:,g}" if isinstance(count, float) else f"{count:,}"
    if number == "1":
        return f"1 {noun}"
    return f"{number} {irregular or _regular_plural(noun)}"


def _regular_plural(noun: str) -> str:
    if noun.endswith(("s", "x", "ch", "sh")):
        return noun + "es"
    if noun.endswith("y") and not noun.endswith(("ay", "ey", "oy", "uy")):
        return noun.removesuffix("y") + "ies"
    return noun + "s"


def parse_size(text: str) -> int:
    """Return the bytes in a size such as `2GB` or `512 mib`.

    Units are powers of 1024, as in GPUX.
    """
    match = _SIZE.fullmatch(text.strip())
    if match:
        unit = match["unit"] or ""
        size = float(match["number"]) * _UNIT_BYTES[unit.lower()]
        if 1 <= size < 2**63:
            return int(size)
    raise ValueError(f'"{shorten(text)}" is not a size. Write it like 2GB or 512MB.')


def _format_scaled(value: float, step: int, units: Sequence[str]) -> str:
    """Write three significant digits, in the first unit that keeps them below 1,000."""
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= step
    return f"{value:.3g}{unit}"


def format_size(size: float | None) -> str:
    if size is None:
        return UNKNOWN
    return _format_scaled(size, 1024, (" B", " KB", " MB", " GB", " TB"))


def format_count(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    return _format_scaled(count, 1000, ("", "k", "M", "G", "T"))


def format_rate(tokens_per_second: float | None) -> str:
    return f"{format_count(tokens_per_second)} tokens/s"


def format_speed(times_real_time: float | None) -> str:
    """Write how many seconds of audio are done in a second, like 24.3×."""
    return UNKNOWN if times_real_time is None else f"{format_count(times_real_time)}×"


def format_ms(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    return _format_scaled(milliseconds * 1000, 1000, (" µs", " ms", " s"))


def format_duration(seconds: float) -> str:
    """Write a time in a recording like 1:05, or 2:01:05."""
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "rank unknown"
    if not shape:
        return "scalar"
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    return f"[{sizes}]"


def format_dims(dims: Mapping[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in dims.items())
