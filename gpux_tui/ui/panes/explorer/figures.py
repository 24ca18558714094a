"""The columns of figures that the views of a graph share: cost, precision and time."""

from rich.text import Text

from gpux_tui.base.text import format_ms, printable
from gpux_tui.model.analysis.cost import Cost
from gpux_tui.model.analysis.describing import cost_cells
from gpux_tui.model.analysis.scopes import Scope
from gpux_tui.model.graph import Node
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.sensitivity import format_sensitivity
from gpux_tui.providers.catalogue import short_name
from gpux_tui.ui.panes.explorer.survey import Survey
from gpux_widgets.charts import thin_bar
from gpux_widgets.palette import colour_of
from gpux_widgets.table import Column

SENSITIVITY_COLUMNS = (Column("precision", 9), Column("sensitivity", 11, right=True))
_BAR_WIDTH = 6
_MIN_TIME_WIDTH = 9
_MAX_TIME_WIDTH = 16


def time_columns(survey: Survey) -> list[Column]:
    """Return a column for each profile, with its target as the title."""
    columns = []
    for profile in survey.profiles:
        width = min(max(len(profile.target), _MIN_TIME_WIDTH), _MAX_TIME_WIDTH)
        columns.append(Column(printable(profile.target), width, right=True, keeps_end=True))
    return columns


def figure_columns(survey: Survey) -> list[Column]:
    columns = [
        Column("params", 6, right=True, spare=2),
        Column("MACs", 6, right=True, spare=1),
        Column("cost", _BAR_WIDTH, spare=3 if survey.profiles else 1),
        Column("activ.", 8, right=True, spare=5),
    ]
    if survey.sensitivity:
        columns += SENSITIVITY_COLUMNS
    if survey.profiles:
        columns += time_columns(survey)
        columns.append(Column("time", _BAR_WIDTH, spare=1))
        if len(survey.profiles[0].placement) > 1:
            columns.append(Column("ran on", 8))
    return columns


def cost_figures(survey: Survey, cost: Cost) -> list[Text | str]:
    """Return the cells of a cost, with a bar for its share of the model's arithmetic.

    In a model with no arithmetic, the bar shows the share of the weights.
    """
    total = survey.cost.total
    share = cost.macs / total.macs if total.macs else cost.parameters / (total.parameters or 1)
    parameters, macs, activations = cost_cells(cost)
    return [parameters, macs, Text(thin_bar(share, _BAR_WIDTH), colour_of(0)), activations]


def sensitivity_figures(survey: Survey, item: Node | Scope | str) -> list[str]:
    """Return the cells for `SENSITIVITY_COLUMNS`, or none if the layers have not been ranked."""
    if not survey.sensitivity:
        return []
    if not isinstance(item, Node):
        return ["", ""]
    layer = survey.layers.get(item)
    sensitivity = format_sensitivity(layer.sensitivity) if layer else ""
    return [survey.precision_of(item), sensitivity]


def time_bar(survey: Survey, elapsed_ms: float) -> Text:
    """Draw a time as a share of the first profile's total."""
    share = elapsed_ms / (survey.profiles[0].scopes.sum_ms or 1)
    return Text(thin_bar(share, _BAR_WIDTH), colour_of(1))


def merged_text(kernel: Kernel) -> str:
    """Say why a node has no time of its own, when this kernel ran it together with others."""
    return "partition" if kernel.partition else "fused?"


def _kernel_of(survey: Survey, item: Node | Scope, profile_index: int) -> Kernel | None:
    if isinstance(item, Node):
        return survey.profiles[profile_index].by_node.get(item)
    return None


def _time_text(survey: Survey, item: Node | Scope, profile_index: int) -> str:
    elapsed_ms = survey.time_of(item, profile_index)
    kernel = _kernel_of(survey, item, profile_index)
    if kernel is None:
        return format_ms(elapsed_ms) if elapsed_ms else ""
    if kernel.owner is not item:
        return merged_text(kernel)
    if kernel.guess:
        return f"{format_ms(elapsed_ms)}?"
    return format_ms(elapsed_ms)


def figures_of(survey: Survey, item: Node | Scope) -> list[Text | str]:
    """Return the cells of a node or a scope for `figure_columns`."""
    cells = cost_figures(survey, survey.cost_of(item))
    cells += sensitivity_figures(survey, item)
    if survey.profiles:
        cells += [_time_text(survey, item, index) for index in range(len(survey.profiles))]
        cells.append(time_bar(survey, survey.time_of(item, 0)))
        kernel = _kernel_of(survey, item, 0)
        cells.append(short_name(kernel.provider) if kernel else "")
    return cells
