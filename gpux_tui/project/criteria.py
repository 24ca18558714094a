"""The keys of a config that decide which answers are right, and edits to them during long work."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing
from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import check_file
from gpux_tui.config.schema import Config

Criteria = Mapping[str, Any]  # The keys are dotted, like evaluation.max_drop.
_SECTIONS = {"model", "evaluation", "tolerance"}


def criteria_of(config: Config) -> dict[str, Any]:
    criteria = {}
    for section, values in config.model_dump(include=_SECTIONS).items():
        for key, value in values.items():
            criteria[f"{section}.{key}"] = value
    return criteria


def edited_criteria(text: str, known: Sequence[Criteria]) -> dict[str, Any]:
    """Return the keys whose value in a config's text is none of the known ones."""
    config = check_file(Document(text))
    if config is None:
        raise GpuxError(
            "The config now has errors, so nothing was saved.",
            "See them with gpux validate, then try again.",
        )
    edited = {}
    for key, value in criteria_of(config).items():
        if all(criteria[key] != value for criteria in known):
            edited[key] = value
    return edited


def changed_meanwhile(edited: Criteria, finding: str = "was not judged by that") -> GpuxError:
    """Return the error for a winner that is not saved, since its criteria were edited."""
    return GpuxError(
        f"{listing(list(edited))} changed in the config meanwhile, and the winner {finding}.",
        "Nothing was saved. Run it again.",
    )
