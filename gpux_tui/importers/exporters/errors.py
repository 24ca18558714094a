"""Failures of an export, in words for the user."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_SUMMARY_LINES = 3
_SUMMARY_CHARACTERS = 400


class ExportError(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy


def summarize(error: BaseException) -> str:
    """Return the innermost cause in one line. Exporters wrap it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip()]
    if lines and "TorchScript interpreter" in lines[0]:
        # The cause follows a traceback of its own.
        lines = lines[-1:]
    words = " ".join(lines[:_SUMMARY_LINES]).split()
    summary = " ".join(words)[:_SUMMARY_CHARACTERS] or type(error).__name__
    return summary.rstrip(".")


@contextmanager
def explaining_failure(what_failed: str, remedy: str) -> Iterator[None]:
    """Turn any error of a framework in the block into an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"{what_failed}: {summarize(error)}.", remedy) from error


def require_known(names: Iterable[str], known: Sequence[str], noun: str) -> None:
    """Refuse a name that the model does not have. `noun` says what it names, such as "input"."""
    for name in names:
        if name not in known:
            choices = f"Choose from: {', '.join(known)}." if known else "It has none."
            raise ExportError(f'The model has no {noun} "{name}".', choices)
