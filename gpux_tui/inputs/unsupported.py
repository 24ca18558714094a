"""A project that lacks a step of its original gives no answer in place of a wrong one."""

from collections.abc import Sequence

from gpux_tui.project.project import Project


def refusal(project: Project, section: str, reasons: Sequence[str]) -> tuple[str, str]:
    """Return the cause and the remedy for the reasons in a section's `unsupported`."""
    cause = f"{project.name} would not give the original model's answers. {' '.join(reasons)}"
    remedy = f"correct {section} in gpux.yml, and delete any entry of {section}.unsupported."
    if project.location.is_bare:
        return cause, f"Run gpux init, which looks up the original. If that does not help, {remedy}"
    return cause, f"If you know the right settings, {remedy}"
