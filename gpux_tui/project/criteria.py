"""The keys of a config that decide which answers are right, and edits to them during long work."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing
from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import check_file
from gpux_tui.config.schema import Config

Criteria = Mapping[str, Any]  # by dotted key
_SECTIONS = {"model", "evaluation", "tolerance"}


def criteria_of(config: Config) -> dict[str, Any]:
    sections = config.model_dump(include=_SECTIONS)
    return {f"{name}.{key}": value for name in sections for key, value in sections[name].items()}


def edited_criteria(text: str, known: Sequence[Criteria]) -> dict[str, Any]:
    """Return the keys whose value in a config's text is none of the known ones."""
    config = check_file(Document(text))
    if config is None:
        raise GpuxError(
            "The config now has errors, so nothing was saved.",
            "See them with gpux validate, then try again.",
        )
    found = criteria_of(config).items()
    return {key: value for key, value in found if all(each[key] != value for each in known)}


def changed_meanwhile(edited: Criteria, finding: str = "was not judged by that") -> GpuxError:
    return GpuxError(
        f"{listing(list(edited))} changed in the config meanwhile, and the winner {finding}.",
        "Nothing was saved. Run it again.",
    )
