"""Reading the small text files in Linux's /proc and /sys."""

from pathlib import Path


def read_words(path: Path) -> list[str]:
    """Return the words of a file, or an empty list if this system has no such file."""
    try:
        return path.read_text(encoding="utf-8").split()
    except OSError:
        return []


def read_memory_field(path: Path, field: str) -> int | None:
    """Return the bytes in a line such as `MemTotal: 8 kB`, or None if there is no such line."""
    words = read_words(path)
    label = f"{field}:"
    if label not in words:
        return None
    kilobytes = int(words[words.index(label) + 1])
    return kilobytes * 1024
