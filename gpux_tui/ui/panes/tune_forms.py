"""The Tune pane's forms, and the options that they stand for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath

from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.opening import has_data
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_dims
from gpux_tui.config.values import read_drop, read_share
from gpux_tui.datasets.dataset import DataRequest, typed_request
from gpux_tui.model.shapes.dimensions import parse_single_dims
from gpux_tui.project.project import Project
from gpux_tui.tasks.catalogue import NO_TASK
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.options import TuneOptions
from gpux_tui.ui.dialogs import Field, Form, read_number, read_words, written_pairs


def judged_by(options: TuneOptions, project: Project | None) -> str:
    """Say in a few words what a search with these options would judge candidates by."""
    if options.min_cosine is not None:
        return f"cosine ≥ {options.min_cosine}"
    data = options.request.data
    if project and not data:
        data = project.config.evaluation.data
    has_any_data = bool(data) or (project is not None and has_data(project))
    if options.compares_tensors or not has_any_data:
        return "the tolerance in gpux.yml"
    name = PurePath(data).name if data else "the built-in text"
    metric = task_of(project).metric_info(options.request.metric) if project else None
    limits = options.limits.describe(metric)
    return ", ".join(part for part in (name, limits) if part)


def _format_number(number: float | None) -> str:
    return str(number) if number else ""


def _format_percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:g}%"


def _read_optional(read: Callable[[str], float], text: str) -> float | None:
    if not text:
        return None
    try:
        return read(text)
    except ValueError as error:
        raise InputError(str(error)) from error


def _read_limits(drop: str, agreement: str) -> Limits:
    return Limits(
        max_drop=_read_optional(read_drop, drop),
        min_agreement=_read_optional(read_share, agreement),
    )


def _rows_form(options: TuneOptions) -> Form:
    request = options.request
    max_drop = _format_percent(options.limits.max_drop)
    min_agreement = _format_percent(options.limits.min_agreement)
    return Form(
        "Judge on data",
        Field(
            "A table (CSV, JSON, Parquet, .xlsx, .npz), a text file or a folder",
            request.data or "",
            "from gpux.yml",
        ),
        Field(
            "The maximum drop in accuracy (or the task's metric)", max_drop, "from gpux.yml, or 1%"
        ),
        Field("The minimum agreement with the original", min_agreement, "such as 99%"),
        Field("Columns with other names", written_pairs(request.columns), "such as text=sentence"),
        Field(
            "Classes that labels stand for", written_pairs(request.labels), "such as pos=POSITIVE"
        ),
        Field("The metric", request.metric or "", "the model's default, or such as macro_f1"),
    )


def _with_rows(options: TuneOptions, values: list[str]) -> TuneOptions:
    data, drop, agreement, columns, labels, metric = values
    request = typed_request(
        data or None, columns=read_words(columns), labels=read_words(labels), metric=metric
    )
    options = replace(options, request=request, limits=_read_limits(drop, agreement))
    if options.sets_evaluation:
        # Data replaces a cosine and inputs that were set before.
        return replace(options, min_cosine=None, inputs=None)
    return options


def _text_form(options: TuneOptions) -> Form:
    data = options.request.data or ""
    limits = options.limits
    return Form(
        "Judge on text",
        Field("A .txt file, a table or a folder", data, "from gpux.yml, or the built-in text"),
        Field(
            "The maximum mean KL divergence",
            _format_number(limits.max_kl),
            "from gpux.yml, or 0.05",
        ),
        Field("The maximum rise in perplexity", _format_percent(limits.max_drop), "such as 5%"),
        Field("The minimum agreement on the next token", _format_percent(limits.min_agreement)),
    )


def _with_text(options: TuneOptions, values: list[str]) -> TuneOptions:
    data, kl, drop, agreement = values
    limits = replace(_read_limits(drop, agreement), max_kl=read_number(kl, "The divergence"))
    request = DataRequest(data or None)
    # There is always the built-in text, so even an empty form replaces a cosine and inputs.
    return replace(options, request=request, limits=limits, min_cosine=None, inputs=None)


@dataclass(frozen=True)
class DataForm:
    """The form that asks for one kind of data, and the words that lead a user to it."""

    build: Callable[[TuneOptions], Form]
    apply: Callable[[TuneOptions, list[str]], TuneOptions]
    invitation: str


_DATA_FORMS = {
    "rows": DataForm(
        _rows_form,
        _with_rows,
        "Press s to search providers, variants and threads. "
        "Press d to change the data or the limit, or o to set the goal.",
    ),
    "text": DataForm(
        _text_form,
        _with_text,
        "Press s to search weights of 4 and 8 bits, providers and threads. "
        "Press d to set the text and the maximum KL divergence, or o to set the goal.",
    ),
}
_INVITATION_WITHOUT_DATA = (
    "Press s to search providers, variants and threads. Quantized models need a way to be judged: "
    "press d to name your data, or o to set a minimum cosine similarity."
)


def data_form_for(project: Project | None) -> DataForm:
    entry = project.task_entry if project else NO_TASK
    return _DATA_FORMS[entry.data_kind]


def invitation(project: Project | None) -> str:
    """Return what the empty pane says."""
    if project and has_data(project):
        return data_form_for(project).invitation
    return _INVITATION_WITHOUT_DATA


def options_form(options: TuneOptions) -> Form:
    return Form(
        "Tune",
        Field(
            "Without data: the minimum cosine similarity to the original's outputs",
            _format_number(options.min_cosine),
            "from gpux.yml; try 0.98",
        ),
        Field("Dimensions", format_dims(options.dims), "from gpux.yml, or from the data"),
        Field(
            "Without data: real inputs, as a folder or a file", options.inputs or "", "generated"
        ),
        Field(
            "A calibration folder, for static int8", options.calibration or "", "a part of the data"
        ),
        Field("Goal: latency, throughput, cpu, memory or size", options.goal),
        Field(
            "Seconds that the search may take",
            _format_number(options.budget),
            "from gpux.yml, or 90 (300 to generate)",
        ),
        Field("One environment, such as another machine", options.env or "", "all that are here"),
    )


def with_options(options: TuneOptions, values: list[str]) -> TuneOptions:
    cosine, dims, inputs, calibration, goal, budget, env = values
    options = replace(
        options,
        dims=parse_single_dims(dims.split()),
        min_cosine=read_number(cosine, "The cosine", maximum=1),
        inputs=inputs or None,
        calibration=calibration or None,
        budget=read_number(budget, "The budget"),
        goal=goal or "latency",
        env=env or None,
    )
    if options.compares_tensors:
        # A cosine or inputs replace data that was set before.
        return replace(options, request=DataRequest(), limits=Limits())
    return options
