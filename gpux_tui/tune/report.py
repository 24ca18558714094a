"""A search in words and as a table, the same in the pane and on the command line."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gpux_tui.base.advice import Advice
from gpux_tui.base.text import UNKNOWN, format_ms, format_size
from gpux_tui.compare.scores import Scores, format_points, format_span
from gpux_tui.providers.targets import parse_target
from gpux_tui.tune.measure import accuracy_measure, original_scores
from gpux_tui.tune.result import Candidate, Standings, TuneResult
from gpux_tui.tune.search_space import NO_SKIP_LAYER_NORM

CellText = Callable[[Candidate], str]
_COST_CELLS: dict[str, CellText] = {
    "CPU time": lambda candidate: format_ms(candidate.cpu_ms),
    "memory": lambda candidate: format_size(candidate.peak_memory_bytes),
}


def short_name(candidate: Candidate) -> str:
    """Name a candidate without the paths and lists that would fill a row."""
    target = parse_target(candidate.target)
    has_plain_layer_norm = target.options == NO_SKIP_LAYER_NORM
    shortened = replace(target, variant=None, keep=None, data=None)
    for part in target.parts:
        shortened = shortened.with_part(part, variant=None, keep=None)
    if has_plain_layer_norm:
        shortened = replace(shortened, options={})
    provider, _, other_keys = str(shortened).partition(":")
    parts = [f"{provider} {target.variant}" if target.variant else provider]
    if target.keep:
        parts.append(f"{len(target.kept)} kept")
    for part, keys in target.parts.items():
        if keys.variant:
            parts.append(f"{part} {keys.variant}")
        if keys.keep:
            parts.append(f"{len(target.for_part(part).kept)} kept")
    if other_keys:
        parts.append(other_keys)
    if has_plain_layer_norm:
        parts.append("plain LayerNorm")
    return ", ".join(parts)


def format_speedup(speedup: float | None) -> str:
    return f"{speedup:.2f}×" if speedup else UNKNOWN


def _format_cosine(candidate: Candidate) -> str:
    return UNKNOWN if candidate.cosine is None else f"{candidate.cosine:.6f}"


def _outcome(candidate: Candidate) -> str:
    if candidate.status == "best":
        return "★ best"
    if candidate.reason:
        return Advice(f"{candidate.status}: ", candidate.reason)
    return candidate.status


def columns(standings: Standings) -> dict[str, CellText]:
    """Return the table's headings, each with the function that gives a candidate's cell."""
    targets = [candidate.target for candidate in standings.candidates]
    cells: dict[str, CellText] = {
        "#": lambda candidate: str(targets.index(candidate.target) + 1),
        "target": short_name,
        "speed-up": lambda candidate: format_speedup(candidate.speedup),
        "p50": lambda candidate: format_ms(candidate.median_ms),
        "size": lambda candidate: format_size(candidate.size_bytes),
    }
    if name := standings.race_goal.column:
        cells[name] = _COST_CELLS[name]
        cells["saving"] = lambda candidate: format_speedup(candidate.saving)
    if original_scores(standings):
        measure = accuracy_measure(standings)
        cells[measure.name] = measure.text_of
    else:
        cells["cosine"] = _format_cosine
    cells["outcome"] = _outcome
    return cells


def _doubts(scores: Scores, limits: dict[str, float]) -> Iterator[str]:
    """Say where passing scores have a confidence interval that reaches past a limit."""
    if scores.sure or not scores.passes:
        return
    # No number of rows could prove a limit that allows nothing, so such a limit is left out.
    max_drop = limits.get("max_drop")
    loss = scores.loss_interval
    if max_drop and loss and loss[1] > max_drop:
        unit = "percent" if scores.drop_is_relative else "points"
        yield (
            f"The confidence interval of the drop, {format_span(loss)} {unit}, reaches past the "
            f"limit of {format_points(max_drop)}. More rows would narrow it."
        )
    min_agreement = limits.get("min_agreement", 0)
    if scores.agreement_interval and min_agreement < 1:
        low, high = scores.agreement_interval
        if low < min_agreement:
            yield (
                f"The confidence interval of the agreement, {low:.1%} to {high:.1%}, reaches "
                f"past the limit of {min_agreement:.1%}. More rows would narrow it."
            )


def _interval_text(candidate: Candidate) -> str:
    if candidate.interval is None:
        return ""
    low, high = candidate.interval
    return f" ({low:.2f} to {high:.2f})"


def _describe_costs(candidate: Candidate) -> str:
    text = (
        f"It needs {format_ms(candidate.cpu_ms)} of processor time for a run, and at most "
        f"{format_size(candidate.peak_memory_bytes)} of memory."
    )
    if candidate.saving:
        text += f" The saving is {format_speedup(candidate.saving)}{_interval_text(candidate)}."
    return text


def _describe_speed(candidate: Candidate) -> str:
    speed = format_speedup(candidate.speedup)
    if not candidate.saving:
        speed += _interval_text(candidate)
    caveat = "" if candidate.verdict else ", in a short screening"
    return (
        f"It runs at {speed} the original's speed on CPU{caveat}. A run takes "
        f"{format_ms(candidate.median_ms)}, and its size is {format_size(candidate.size_bytes)}."
    )


def describe(candidate: Candidate, standings: Standings) -> Iterator[str]:
    """Yield sentences with all that is known of a candidate, except for its target."""
    if candidate.reason:
        full_stop = "" if candidate.reason.endswith(".") else "."
        yield Advice(f"It is {candidate.status}: ", candidate.reason, full_stop)
    if candidate.speedup:
        yield _describe_speed(candidate)
    if candidate.cpu_ms:
        yield _describe_costs(candidate)
    if candidate.repair:
        yield candidate.repair
    if candidate.grade:
        yield f"Search: {candidate.grade.summary}."
    if candidate.confirmation:
        yield f"Held out: {candidate.confirmation.summary}."
    if candidate.grade:
        yield from _doubts(candidate.last_scores, standings.limits)
    elif candidate.cosine is not None:
        cosine = _format_cosine(candidate)
        yield f"Its lowest cosine similarity with the original's outputs is {cosine}."


def _why_present_stays(result: TuneResult) -> str:
    if len(result.candidates) == 1:
        return f"There was no other config to try than {result.present}."
    others = [other for other in result.candidates[1:] if other.target != result.present]
    untried = [other for other in others if other.is_untried]
    if not untried:
        return f"Nothing beats what you have: {result.present}."
    if len(untried) < len(others):
        return f"Nothing that was tried beats what you have: {result.present}."
    return f"No other config was tried, so there may be a better one than {result.present}."


def _cost_reference(result: TuneResult) -> Candidate:
    """Return the original, or what the config runs now if the original is itself the best."""
    original = result.candidates[0]
    if result.best.target != original.target:
        return original
    measured = (one for one in result.candidates if one.target == result.present and one.saving)
    return next(measured, original)


def _describe_gain(result: TuneResult) -> str:
    original = result.candidates[0]
    device = "CPU" if original.target == "cpu" else original.target
    gain = f"{result.best.speedup or 1:.2f}× as fast as the original on {device}"
    if result.speedup_over_present and result.present != original.target:
        gain += f", and {result.speedup_over_present:.2f}× as fast as {result.present}"
    if result.goal == "size":
        best_size = format_size(result.best.size_bytes)
        return f"{best_size} in place of {format_size(original.size_bytes)}, and {gain}"
    if name := result.race_goal.column:
        cost = _COST_CELLS[name]
        replaced = _cost_reference(result)
        return f"{cost(result.best)} of {name} in place of {cost(replaced)}, and {gain}"
    return gain


def _describe_accuracy(candidate: Candidate) -> str | None:
    scores = candidate.last_scores
    if scores.kl_p99 is not None:
        return f"KL {scores.kl:.2g} and the same next token {scores.agreement:.0%} of the time"
    if scores.loss is not None and scores.drop_is_relative:
        worse = "no worse" if scores.loss <= 0 else f"{scores.loss:.2%} worse"
        return f"{scores.metric} {worse}"
    if scores.drop is not None:
        metric = scores.metric_info
        change = "drop" if metric is None or metric.higher_is_better else f"rise in {metric.name}"
        loss = scores.loss or 0
        return f"a {change} of {format_points(loss)} points" if loss > 0 else f"no {change}"
    if scores.agreement is not None:
        return f"agreement {scores.agreement:.1%}"
    if candidate.cosine is not None:
        return f"cosine {_format_cosine(candidate)}"
    return None


def conclusion(result: TuneResult, best_name: str | None = None) -> str:
    """Sum up a search in one sentence. The best is named by its whole target by default."""
    if result.keeps_present:
        return _why_present_stays(result)
    title = "Best so far" if result.stopped else "Best"
    sentence = f"{title}: {best_name or result.best.target}, {_describe_gain(result)}"
    if accuracy := _describe_accuracy(result.best):
        sentence += f", with {accuracy}"
    return f"{sentence}."
