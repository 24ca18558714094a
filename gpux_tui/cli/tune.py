"""The `tune` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.limits import IMAGE_SIDE
from gpux_tui.cli.advice import in_flags
from gpux_tui.cli.evaluate import typed_limits
from gpux_tui.cli.options import (
    ColumnsOption,
    ConfigOption,
    DataOption,
    DimsOption,
    JsonFlag,
    LabelFormOption,
    LabelsOption,
    LimitOption,
    MaxDropOption,
    MaxKlOption,
    MetricOption,
    MinAgreementOption,
    PrivateFlag,
    ProjectArgument,
    ReportOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import print_json, project_job, say, show

if TYPE_CHECKING:
    from gpux_tui.tune.result import TuneResult


def _show_result(result: "TuneResult", as_json: bool) -> None:
    from gpux_tui.cli.tables import show_charts, table
    from gpux_tui.tune import report
    from gpux_tui.tune.chart import trade_off_chart

    if as_json:
        print_json(result)
        return
    columns = report.columns(result)
    rows = []
    for candidate in result.candidates:
        rows.append([in_flags(cell_text(candidate)) for cell_text in columns.values()])
    show(table(list(columns), rows, wrap=("target", "outcome")), "")
    show_charts([trade_off_chart(result)])
    show(*result.notes, "", report.conclusion(result))
    if result.best.target != "cpu":
        show(*report.describe(result.best, result))


def tune(
    project: ProjectArgument = None,
    data: DataOption = None,
    metric: MetricOption = None,
    max_drop: MaxDropOption = None,
    min_agreement: MinAgreementOption = None,
    max_kl: MaxKlOption = None,
    column: ColumnsOption = None,
    label: LabelsOption = None,
    labels_are: LabelFormOption = None,
    limit: LimitOption = None,
    dim: DimsOption = None,
    min_cosine: Annotated[
        float | None,
        typer.Option(
            min=-1, max=1, help="The minimum cosine similarity with the original's outputs."
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(
            "--inputs",
            "--input",
            "-i",
            metavar="PATH",
            help=(
                "A file or folder of real inputs on which to compare outputs, if there is no data."
            ),
        ),
    ] = None,
    calibration: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Calibration inputs for static int8. By default, a part of the data is used.",
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(min=1, help="The time limit in seconds [90; for generate and detect, 300]."),
    ] = None,
    goal: Annotated[
        str, typer.Option(help="latency, throughput, cpu, memory or size.")
    ] = "latency",
    fixed: Annotated[
        bool, typer.Option("--fixed", help="Also try a variant that is fixed to this shape.")
    ] = False,
    size: Annotated[
        list[int] | None,
        typer.Option(
            min=1, max=IMAGE_SIDE, help="Also try images of this size. It may be repeated."
        ),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Search only this environment, such as another machine."),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Save the winner and the limit in gpux.yml.")
    ] = False,
    output: ReportOption = None,
    include_private: PrivateFlag = False,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Search providers, variants and threads for the fastest config that is still accurate."""
    from gpux_tui.bench.export import history_reads
    from gpux_tui.datasets.dataset import typed_request
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.project.rewriting import rewrite_config
    from gpux_tui.reports.saving import ReportFile
    from gpux_tui.tune.options import TuneOptions, budget_of
    from gpux_tui.tune.saving import write_result
    from gpux_tui.tune.search import search
    from gpux_tui.tune.search_report import read_setup, search_report

    options = TuneOptions(
        dims=parse_single_dims(dim or ()),
        min_cosine=min_cosine,
        inputs=inputs,
        calibration=calibration,
        budget=budget,
        goal=goal,
        fixed=fixed,
        sizes=size or (),
        request=typed_request(data, column, limit, label, labels_are, metric),
        limits=typed_limits(max_drop, min_agreement, max_kl),
        env=env,
    )
    file = ReportFile(output, include_private) if output else None

    def deliver(result: "TuneResult") -> None:
        _show_result(result, as_json)
        if file:
            file.write(result, lambda: search_report(result, setup, include_private))

    best_so_far: list[TuneResult | None] = [None]
    try:
        with project_job(project, config, trust=trust) as (opened, job):
            if file:
                file.check(opened, inputs=[data, inputs, calibration], reads=history_reads())
                setup = read_setup(opened, options, job)
            # Without a terminal, progress is shown only now and then, so this says what to expect.
            say(f"Tuning {opened.name} for about {budget_of(opened, options):g} s.", "dim")
            result = search(opened, options, job, on_best_so_far=best_so_far.append)
    except KeyboardInterrupt:
        if best_so_far[-1]:
            deliver(best_so_far[-1])
        raise
    deliver(result)
    has_changes = options.sets_evaluation or not result.keeps_present
    if write and has_changes:
        rewrite_config(opened, lambda text: write_result(text, result))
        say(f"Saved in {opened.location.config_path}.")
