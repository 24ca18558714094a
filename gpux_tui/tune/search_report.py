"""A search as a report to share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import UNKNOWN, format_dims, plural
from gpux_tui.bench.conditions import read_conditions
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine, choose_environment, probe_machine
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.reports.invocation import (
    Invocation,
    invocation_of,
)
from gpux_tui.reports.privacy import private_rows
from gpux_tui.reports.report import (
    Bar,
    BarChart,
    Block,
    Bullets,
    CodeBlock,
    Facts,
    Paragraph,
    Plots,
    Report,
    ReportSection,
    ReportTable,
    Tone,
)
from gpux_tui.reports.sections import (
    REPEAT,
    date_text,
    list_section,
    machine_section,
    runtime_fact,
    with_short_targets,
)
from gpux_tui.tune import report
from gpux_tui.tune.chart import trade_off_chart
from gpux_tui.tune.options import TuneOptions, searched_env
from gpux_tui.tune.result import Candidate, TuneResult
from gpux_tui.workers.descriptions import summarise_hardware
from gpux_widgets.palette import GOOD_STYLE, PLAIN_STYLE

_TONES: dict[str, Tone] = {"best": "good", "rejected": "bad"}
_UNHIGHLIGHTED_COLUMNS = ("#", "target", "outcome")


@dataclass(frozen=True)
class SearchSetup:
    """What a report needs besides the result. It is read first, since files may change later."""

    project: str
    invocation: Invocation
    date: str
    model: str
    conditions: dict[str, Any]
    machine: Machine
    hardware: str  # This describes the searched machine, which may be another one.


def read_setup(project: Project, options: TuneOptions, job: Job) -> SearchSetup:
    # Another machine is probed only once a target names it.
    environment, _ = choose_environment(Target("cpu", searched_env(project, options)), job)
    return SearchSetup(
        project=project.name,
        invocation=invocation_of("tune", project, options.as_flags()),
        date=date_text(),
        model=project.model.path.name,
        conditions=read_conditions(project, []),
        machine=probe_machine(job),
        hardware=summarise_hardware(environment.host.hardware()),
    )


def _runtimes(result: TuneResult, setup: SearchSetup) -> Iterator[tuple[str, str]]:
    for candidate in result.candidates:
        target = parse_target(candidate.target)
        if candidate.speedup is None or target.provider not in PROVIDERS:
            continue
        state = setup.machine.state_of(target.provider, target.env)
        host = f"{state.host} ({setup.hardware})" if state.host else None
        yield runtime_fact(target.provider, state.runtime or UNKNOWN, state.env, host)


def _tone(result: TuneResult) -> Tone:
    if result.stopped:
        return "warning"
    return "plain" if result.keeps_present else "good"


def _highlights(result: TuneResult) -> list[tuple[str, str]]:
    highlights = []
    for heading, cell_text in report.columns(result).items():
        if heading not in _UNHIGHLIGHTED_COLUMNS and cell_text(result.best) != UNKNOWN:
            highlights.append((heading, cell_text(result.best)))
    return highlights


def _candidates_section(result: TuneResult) -> ReportSection:
    columns = report.columns(result)
    rows = []
    tones = {}
    for index, candidate in enumerate(result.candidates):
        rows.append([cell_text(candidate) for cell_text in columns.values()])
        tones[index] = _TONES.get(candidate.status, "plain")
    method = f"Speed-ups are against the original model on {result.candidates[0].target}."
    if result.dims:
        method += f" The timed sizes were {format_dims(result.dims)}."
    table = ReportTable(list(columns), rows, tones)
    return ReportSection("Candidates", [table, Paragraph(method, is_aside=True)])


def _finalists(result: TuneResult) -> Iterator[tuple[str, Candidate]]:
    """Yield the candidates of the final race, each with its number and name."""
    for number, candidate in enumerate(result.candidates, 1):
        if candidate.status in ("finalist", "best"):
            yield f"{number}. {report.short_name(candidate)}", candidate


def _final_race_chart(result: TuneResult) -> BarChart:
    bars = []
    for name, candidate in _finalists(result):
        if candidate.gain and candidate.verdict:
            style = GOOD_STYLE if candidate.status == "best" else PLAIN_STYLE
            text = report.format_speedup(candidate.gain)
            bars.append(Bar(name, candidate.gain, text, style, candidate.interval))
    title = f"{result.race_goal.ratio.capitalize()} in the final race"
    return BarChart(title, bars, "{:g}×".format, mark=1)


def _best_section(result: TuneResult) -> ReportSection:
    blocks: list[Block] = [CodeBlock(result.best.target)]
    if facts := list(report.describe(result.best, result)):
        blocks.append(Bullets(facts))
    if result.settings:
        needed = ", ".join(f"{key}: {value}" for key, value in result.settings.items())
        blocks.append(Paragraph(f"Saving it also sets {needed}.", is_aside=True))
    title = "The present target" if result.keeps_present else "The best target"
    return ReportSection(title, blocks)


def _finalists_section(result: TuneResult) -> ReportSection:
    facts = []
    for name, candidate in _finalists(result):
        if candidate.target != result.best.target:
            facts.append((name, "\n".join(report.describe(candidate, result))))
    return ReportSection("Other finalists", [Facts(facts)] if facts else [])


def search_report(result: TuneResult, setup: SearchSetup, include_private: bool = False) -> Report:
    size = f"{plural(len(result.candidates), 'candidate')} in {result.seconds:.0f} s"
    if result.stopped:
        size = f"Stopped after {size}"
    all_scores = [scores for candidate in result.candidates for scores in candidate.all_scores]
    shared = Report(
        title=f"Tuning of {setup.project}",
        subtitle=f"{size}, with the goal {result.goal}, {setup.date}",
        verdict=report.conclusion(result, report.short_name(result.best)),
        tone=_tone(result),
        highlights=_highlights(result),
        sections=[
            _candidates_section(result),
            ReportSection("Plots", [Plots([trade_off_chart(result), _final_race_chart(result)])]),
            _best_section(result),
            _finalists_section(result),
            list_section("Notes", result.notes),
            machine_section(setup.conditions, setup.model, _runtimes(result, setup)),
            ReportSection(REPEAT, setup.invocation.blocks(include_private)),
        ],
        private=private_rows(all_scores),
    )
    # The table has short names already, so only the targets that sentences name need shortening.
    sentences = " ".join([shared.verdict, *result.notes])
    named = [candidate.target for candidate in result.candidates if candidate.target in sentences]
    return with_short_targets(shared, named)
