"""A misspelt step of preprocessing or postprocessing must not be left out in silence."""

from collections.abc import Iterator
from itertools import islice

from gpux_tui.base.text import nearest, shorten
from gpux_tui.config.document import MAX_SUGGESTIONS, Document
from gpux_tui.config.reference import keys_at
from gpux_tui.config.schema import Config
from gpux_tui.config.yaml_tree import YamlNode


def refuse_misspelt_steps(document: Document, config: Config) -> Config:
    """Return the config with a reason in `unsupported` for each key that looks misspelt.

    The project then still opens, but it gives no answers without a step that was meant to be there.
    """
    for name in ("preprocessing", "postprocessing"):
        if reasons := _describe_misspellings(document, name):
            section = getattr(config, name)
            section = section.model_copy(update={"unsupported": section.unsupported + reasons})
            config = config.model_copy(update={name: section})
    return config


def _describe_misspellings(document: Document, section: str) -> list[str]:
    key, node = document.find((section,))
    if key is None:
        return []
    reasons = []
    for name, known in islice(_unknown_keys(node, (section,)), MAX_SUGGESTIONS):
        if meant := nearest(name, known):
            reasons.append(f'The key "{shorten(name)}" is not known, and may stand for "{meant}".')
    return reasons


def _unknown_keys(node: YamlNode, path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Yield each unknown key that has a value, with the keys that are known where it stands."""
    if not node.entries:
        return
    known = keys_at(path)
    if not known:  # The user chooses the keys of this section.
        return
    for name, entry in node.entries.items():
        if name in known:
            yield from _unknown_keys(entry.value, (*path, name))
        elif not entry.value.is_null:
            yield name, known
