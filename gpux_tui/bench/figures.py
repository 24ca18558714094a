"""The figures by which each kind of workload is reported, in tables, files and charts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpux_tui.base.text import format_count, format_ms, format_speed
from gpux_tui.model.shapes.dimensions import NEW_TOKENS, PROMPT_TOKENS

Distribution = Literal["latency", "warm-up by run", "warm-up", "between tokens", "first token"]


class SweptFigure(NamedTuple):
    """A figure that is drawn against the dimension that a sweep varies."""

    title: str
    field: str  # This is a field of `RaceRow`.
    format: Callable[[float], str]


@dataclass(frozen=True)
class Figures:
    """What is shown for one kind of workload, besides the figures that every kind has."""

    columns: tuple[str, ...]  # These are keys of `report.COLUMNS`.
    distributions: tuple[Distribution, ...]  # The main chart comes first.
    swept: tuple[SweptFigure, ...]
    # These sizes are among a row's `dims`, but are no dimensions of the model.
    workload_sizes: tuple[str, ...] = ()
    extra_csv_fields: tuple[str, ...] = ()  # These are attributes of `RaceRow`.
    own_input: str | None = None  # This describes the input, if the workload makes its own.


SINGLE_RUNS = Figures(
    columns=("p50", "p95", "p99", "runs/s", "first"),
    distributions=("latency", "warm-up by run", "warm-up"),
    swept=(
        SweptFigure("Latency", "median_ms", format_ms),
        SweptFigure("Items a second", "items_per_s", format_count),
    ),
)
GENERATIONS = Figures(
    columns=("TTFT", "prompt/s", "tokens/s", "gap p99", "KL"),
    distributions=("between tokens", "first token"),
    swept=(
        SweptFigure("Time to first token", "ttft_ms", format_ms),
        SweptFigure("Tokens a second", "tokens_per_second", format_count),
    ),
    workload_sizes=(PROMPT_TOKENS, NEW_TOKENS),
    extra_csv_fields=(
        "ttft_ms",
        "prompt_tokens_per_second",
        "tokens_per_second",
        "between_tokens_p50_ms",
        "between_tokens_p95_ms",
        "between_tokens_p99_ms",
        "kl",
    ),
    own_input="a prompt from the built-in text",
)
AUDIO = Figures(
    columns=("p50", "p95", "real time", "encoder", "decoder", "first"),
    distributions=SINGLE_RUNS.distributions,
    swept=(
        SweptFigure("Latency", "median_ms", format_ms),
        SweptFigure("Times real time", "times_real_time", format_speed),
    ),
    extra_csv_fields=("audio_seconds", "times_real_time", "encoder_share", "decoder_share"),
)
ALL_FIGURES = (SINGLE_RUNS, GENERATIONS, AUDIO)


def figures_for(dims: Mapping[str, int]) -> Figures:
    """Recognize a workload by its sizes, which even a row that failed or is waiting has."""
    for figures in ALL_FIGURES:
        if figures.workload_sizes and all(name in dims for name in figures.workload_sizes):
            return figures
    return SINGLE_RUNS
