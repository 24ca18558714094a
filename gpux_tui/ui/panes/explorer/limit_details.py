"""What is shown beside a row of the Limit view: a few words, and the roofline."""

from collections.abc import Iterator

from rich.text import Text

from gpux_tui.profile.limit.describing import describe_limit, describe_step, roofline_chart
from gpux_tui.profile.limit.roofline import Limit, Step
from gpux_tui.profile.profiler import Profile
from gpux_tui.profile.report import describe_scope_timing
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.explorer.survey import Survey
from gpux_widgets.charts import draw

_CHART_HEIGHT = 8
_TALL_CHART_HEIGHT = 14
_LINES_ABOVE_CHART = 2


def _roofline(limit: Limit, selected: Step | None, is_tall: bool, width: int) -> Iterator[Text]:
    chart = roofline_chart(limit, selected)
    yield Text.assemble((chart.title, "bold"), " ", (chart.note, "dim"))
    yield from draw(chart, width, _TALL_CHART_HEIGHT if is_tall else _CHART_HEIGHT)


def profile_details(profile: Profile, is_tall: bool, width: int) -> Iterator[Text]:
    if profile.limit is None:
        yield from map(safe, profile.notes)
        return
    lines = [*describe_limit(profile.limit), *describe_scope_timing(profile.scopes)]
    yield from map(safe, lines[:_LINES_ABOVE_CHART])
    yield from _roofline(profile.limit, None, is_tall, width)
    yield from map(safe, lines[_LINES_ABOVE_CHART:])


def step_details(survey: Survey, step: Step, is_tall: bool, width: int) -> Iterator[Text]:
    yield safe(step.name, "bold")
    yield safe(describe_step(step))
    for profile in survey.profiles:
        if profile.limit and step in profile.limit.steps:
            yield from _roofline(profile.limit, step, is_tall, width)
