"""The question that comes before a task file first runs."""

from gpux_tui.base.text import listing
from gpux_tui.config.task_code import TaskCode
from gpux_tui.project.trust import why_untrusted
from gpux_tui.ui.dialogs import Notice

TRUST = "Yes, run it"
# This comes first and has the focus, so that a second Enter does not consent by accident.
_DECLINE = "No"


def consent_dialog(code: TaskCode) -> Notice:
    lines = [why_untrusted(code)]
    if modules := [code.name_of(file) for file in code.sources if file != code.file]:
        lines.append(f"It imports {listing(modules)}.")
    lines += [
        "",
        "Say yes only if you wrote it or have read it. A yes is kept in your own settings, and "
        "also covers what is saved to it while it is open here.",
    ]
    return Notice(f"Run {code.file.name}?", lines, [_DECLINE, TRUST])
