"""An explanation in words, for the command and the Bench pane alike."""

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.text import format_dims, format_ms
from gpux_tui.causes.explanation import Cause, Explanation, Timing

_MAX_UNEXPLAINED_SHARE = 0.25


def format_delta(delta_ms: float) -> str:
    sign = "-" if delta_ms < 0 else "+"
    return sign + format_ms(abs(delta_ms))


def headline(explanation: Explanation) -> str:
    target = explanation.target
    reference = explanation.reference
    timing = explanation.timing
    if timing is None:
        return f"{target} runs, but {reference} does not."
    times = f"{format_ms(timing.target_ms)} against {format_ms(timing.reference_ms)}"
    if explanation.dims:
        times += f", at {format_dims(explanation.dims)}"
    if timing.verdict in ("slower", "faster"):
        size = format_ms(abs(timing.delta_ms))
        return f"{target} is {size} {timing.verdict} than {reference}: {times}."
    if timing.verdict is None or timing.is_noisy:
        cause = f"The race could not tell {target} from {reference}: {times}."
        return Advice(cause, " Raise ", Setting.BUDGET, ".")
    if explanation.causes:
        return f"{target} ties with {reference}, since its changes cancel: {times}."
    return f"{target} ties with {reference}: {times}. There is no difference to explain."


def cause_title(cause: Cause, explanation: Explanation) -> str:
    """Return a cause's time, kind and name, with its change if there are several."""
    title = f"{format_delta(cause.delta_ms)}  {cause.kind}: {cause.name}"
    if cause.part:
        title += f", in the {cause.part}"
    has_several_changes = len({each.change for each in explanation.causes}) > 1
    if has_several_changes and cause.method != "race":
        title += f", from {cause.change}"
    return title


def _rest(timing: Timing, unexplained_ms: float) -> str:
    explained = format_delta(timing.delta_ms - unexplained_ms)
    share = abs(unexplained_ms / timing.delta_ms)
    text = f"The causes add up to {explained} of {format_delta(timing.delta_ms)}"
    if share <= _MAX_UNEXPLAINED_SHARE:
        return text + "."
    cause = (
        f"{text}, so {format_delta(unexplained_ms)} ({share:.0%}) is unexplained. It is noise, or "
        "time that no single kernel accounts for."
    )
    return Advice(cause, " For less noise, raise ", Setting.BUDGET, ".")


def closing_lines(explanation: Explanation) -> list[str]:
    """Return how much the causes explain, and the notes."""
    timing = explanation.timing
    unexplained_ms = explanation.unexplained_ms
    if timing and unexplained_ms is not None and timing.verdict in ("slower", "faster"):
        return [_rest(timing, unexplained_ms), *explanation.notes]
    return explanation.notes
