"""An explanation as the Bench pane shows it."""

from collections.abc import Callable

from rich.text import Text

from gpux_tui.causes.explanation import Explanation
from gpux_tui.causes.report import cause_title, closing_lines, headline
from gpux_tui.profile.report import describe_trace
from gpux_tui.ui.bars import safe, toned


def explanation_lines(explanation: Explanation, in_keys: Callable[[str], str]) -> list[Text]:
    """`in_keys` rewords advice for the pane."""
    lines = [safe(in_keys(headline(explanation)), "bold")]
    trace = explanation.trace
    if trace and trace.divergence:
        node = trace.divergence.node
        lines.append(toned(f'Its tensors differ. Press y again to go to "{node}".', "warning"))
    for cause in explanation.causes:
        level = "warning" if cause.delta_ms > 0 else "success"
        lines += [Text(), toned(cause_title(cause, explanation), level)]
        lines.append(Text(" ").join([safe(cause.finding), toned(in_keys(cause.remedy), "primary")]))
    lines.append(Text())
    lines += [safe(in_keys(line)) for line in closing_lines(explanation)]
    if trace:
        lines += [safe(in_keys(line)) for line in describe_trace(trace)]
    return lines
