"""The Serve pane's two forms, and the options that they stand for."""

from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_in
from gpux_tui.datasets.dataset import typed_request
from gpux_tui.export.exporting import ExportOptions, plain_name
from gpux_tui.project.project import Project
from gpux_tui.serve.load.measuring import LoadOptions
from gpux_tui.ui.dialogs import Field, Form, read_number, read_words, written_pairs


def _written(number: float | None) -> str:
    return f"{number:g}" if number else ""


def load_form(options: LoadOptions) -> Form:
    columns = written_pairs(options.data.columns)
    return Form(
        "Load test",
        Field(
            "The highest p99 latency, in ms", _written(options.p99_ms), "none: find the capacity"
        ),
        Field("Requests a second", _written(options.rate), "none: search for the highest"),
        Field("Seconds", _written(options.budget), "60, or 10 with a rate"),
        Field("The data to send: a file or a folder", options.data.data or "", "the config's"),
        Field("Columns with other names", columns, "such as text=sentence"),
    )


def load_options(values: list[str]) -> LoadOptions:
    p99, rate, budget, data, columns = values
    return LoadOptions(
        typed_request(data or None, read_words(columns)),
        read_number(rate, "The rate"),
        read_number(p99, "The p99"),
        read_number(budget, "The number of seconds"),
    )


def export_form(project: Project) -> Form:
    return Form(
        "Export",
        Field("A new or empty folder", f"{plain_name(project)}-export"),
        Field("The form: folder, triton or ray", "folder"),
    )


def export_options(values: list[str]) -> tuple[Path, ExportOptions]:
    folder, to = values
    if not folder:
        raise GpuxError("The export has no folder.", "Press e, and name one.")
    return path_in(Path.cwd(), folder), ExportOptions(to.lower() or "folder")
