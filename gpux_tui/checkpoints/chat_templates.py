"""Finding the chat template among a model's settings files."""

from gpux_tui.base import limits
from gpux_tui.base.files import read_bounded
from gpux_tui.checkpoints.checkpoint import (
    CHAT_TEMPLATE,
    PROCESSOR_TEMPLATE,
    TOKENIZER_CONFIG,
    Checkpoint,
)
from gpux_tui.checkpoints.settings_files import as_dict

NAMED_TEMPLATES = "additional_chat_templates"
# A template may be in any of these files, and the first that has one counts.
TEMPLATE_FILES = (CHAT_TEMPLATE, TOKENIZER_CONFIG, PROCESSOR_TEMPLATE)


def find_chat_template(checkpoint: Checkpoint) -> str | None:
    """Return the source of the template that transformers would use, or None if there is none."""
    file = checkpoint.folder / CHAT_TEMPLATE
    if file.is_file():
        return read_bounded(file, limits.CONFIG_BYTES).decode("utf-8-sig", "replace")
    for name in (TOKENIZER_CONFIG, PROCESSOR_TEMPLATE):
        template = _default_template(checkpoint.read(name).get("chat_template"))
        if isinstance(template, str) and template:
            return template
    return None


def _default_template(written: object) -> object:
    """Return the template named "default" from a list of templates, and a single one as it is."""
    if not isinstance(written, list):
        return written
    for entry in map(as_dict, written):
        if entry.get("name") == "default":
            return entry.get("template")
    return None


def template_names(checkpoint: Checkpoint) -> list[str]:
    """Return the names of the templates of a model that has several."""
    written = checkpoint.read(TOKENIZER_CONFIG).get("chat_template")
    if isinstance(written, list):
        return [str(as_dict(entry).get("name")) for entry in written]
    return sorted(file.stem for file in (checkpoint.folder / NAMED_TEMPLATES).glob("*.jinja"))
