"""The Tune pane's two forms, and the options that they stand for."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.opening import has_data
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_dims
from gpux_tui.config.values import read_drop, read_share
from gpux_tui.datasets.dataset import DataRequest, typed_request
from gpux_tui.model.shapes.dimensions import parse_single_dims
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.options import TuneOptions
from gpux_tui.ui.dialogs import Field, Form, read_number, read_words, written_pairs


def judged_by(options: TuneOptions, project: Project | None) -> str:
    data = options.request.data or (project and project.config.evaluation.data)
    if (data or (project and has_data(project))) and not options.compares_tensors:
        name = PurePath(data).name if data else "the built-in text"
        limits = options.limits.describe(task_of(project).metric_info if project else None)
        return ", ".join(filter(None, (name, limits)))
    least = options.min_cosine
    return "the tolerance in gpux.yml" if least is None else f"cosine ≥ {least}"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:g}%"


def _share(read: Callable[[str], float], text: str) -> float | None:
    try:
        return read(text) if text else None
    except ValueError as error:
        raise InputError(str(error)) from error


def data_form(options: TuneOptions) -> Form:
    request, limits = options.request, options.limits
    return Form(
        "Judge on data",
        Field("A CSV, TSV, JSONL or .txt file, or a folder", request.data or "", "from gpux.yml"),
        Field(
            "The maximum drop in accuracy (or the task's metric)",
            _percent(limits.max_drop),
            "from gpux.yml, or 1%",
        ),
        Field(
            "The minimum agreement with the original", _percent(limits.min_agreement), "such as 99%"
        ),
        Field("Columns with other names", written_pairs(request.columns), "such as text=sentence"),
        Field(
            "Classes that labels stand for", written_pairs(request.labels), "such as pos=POSITIVE"
        ),
    )


def with_data(options: TuneOptions, values: list[str]) -> TuneOptions:
    """Data takes the place of a cosine and inputs that were set before."""
    data, drop, agreement, columns, labels = values
    request = typed_request(data or None, read_words(columns), None, read_words(labels))
    limits = Limits(_share(read_drop, drop), _share(read_share, agreement))
    chosen = replace(options, request=request, limits=limits)
    return replace(chosen, min_cosine=None, inputs=None) if chosen.sets_evaluation else chosen


def text_form(options: TuneOptions) -> Form:
    """In place of `data_form`, for a language model."""
    data, limits = options.request.data or "", options.limits
    return Form(
        "Judge on text",
        Field("A .txt file, a table or a folder", data, "from gpux.yml, or the built-in text"),
        Field("The maximum mean KL divergence", f"{limits.max_kl or ''}", "from gpux.yml, or 0.05"),
        Field("The maximum rise in perplexity", _percent(limits.max_drop), "such as 5%"),
        Field("The minimum agreement on the next token", _percent(limits.min_agreement)),
    )


def with_text(options: TuneOptions, values: list[str]) -> TuneOptions:
    data, kl, *shares = values
    chosen = with_data(options, [data, *shares, "", ""])
    limits = replace(chosen.limits, max_kl=read_number(kl, "The divergence"))
    return replace(chosen, limits=limits, min_cosine=None, inputs=None)


def options_form(options: TuneOptions) -> Form:
    return Form(
        "Tune",
        Field(
            "Without data: the minimum cosine similarity to the original's outputs",
            f"{options.min_cosine or ''}",
            "from gpux.yml; try 0.98",
        ),
        Field("Dimensions", format_dims(options.dims), "from gpux.yml, or from the data"),
        Field(
            "Without data: real inputs, as a folder or a file", options.inputs or "", "generated"
        ),
        Field(
            "A calibration folder, for static int8", options.calibration or "", "a part of the data"
        ),
        Field("Goal: latency, throughput or size", options.goal),
        Field(
            "Seconds that the search may take",
            f"{options.budget or ''}",
            "from gpux.yml, or 90 (300 to generate)",
        ),
        Field("One environment, such as another machine", options.env or "", "all that are here"),
    )


def with_options(options: TuneOptions, values: list[str]) -> TuneOptions:
    """A cosine or inputs take the place of data that was set before."""
    cosine, dims, inputs, calibration, goal, budget, env = values
    chosen = replace(
        options,
        dims=parse_single_dims(dims.split()),
        min_cosine=read_number(cosine, "The cosine", maximum=1),
        inputs=inputs or None,
        calibration=calibration or None,
        budget=read_number(budget, "The budget"),
        goal=goal or "latency",
        env=env or None,
    )
    return (
        replace(chosen, request=DataRequest(), limits=Limits())
        if chosen.compares_tensors
        else chosen
    )
