"""The Serve pane's two forms, and the options that they stand for."""

from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_in
from gpux_tui.datasets.dataset import typed_request
from gpux_tui.export.exporting import ExportOptions, plain_name
from gpux_tui.project.project import Project
from gpux_tui.serve.load.measuring import LoadOptions
from gpux_tui.ui.dialogs import Field, Form, read_number, read_words, written_pairs


def _number_text(number: float | None) -> str:
    return f"{number:g}" if number else ""


def load_form(options: LoadOptions) -> Form:
    p99 = _number_text(options.p99_ms)
    rate = _number_text(options.rate)
    budget = _number_text(options.budget)
    data = options.data.data or ""
    columns = written_pairs(options.data.columns)
    return Form(
        "Load test",
        Field("The highest p99 latency, in ms", p99, hint="none: find the capacity"),
        Field("Requests a second", rate, hint="none: search for the highest"),
        Field("Seconds", budget, hint="60, or 10 with a rate"),
        Field("The data to send: a file or a folder", data, hint="the config's"),
        Field("Columns with other names", columns, hint="such as text=sentence"),
    )


def load_options(values: list[str]) -> LoadOptions:
    p99, rate, budget, data, columns = values
    return LoadOptions(
        data=typed_request(data or None, read_words(columns)),
        rate=read_number(rate, "The rate"),
        p99_ms=read_number(p99, "The p99"),
        budget=read_number(budget, "The number of seconds"),
    )


def export_form(project: Project) -> Form:
    return Form(
        "Export",
        Field("A new or empty folder", f"{plain_name(project)}-export"),
        Field("The form: folder, triton or ray", "folder"),
    )


def export_options(values: list[str]) -> tuple[Path, ExportOptions]:
    folder, export_format = values
    if not folder:
        raise GpuxError("The export has no folder.", "Press e, and name one.")
    return path_in(Path.cwd(), folder), ExportOptions(export_format.lower() or "folder")
