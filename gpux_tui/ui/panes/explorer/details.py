"""What is shown beside the selected row."""

import itertools
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from gpux_tui.base.text import (
    format_count,
    format_ms,
    format_shape,
    format_size,
    listing,
    plural,
    printable,
    shorten,
)
from gpux_tui.model.analysis.cost import Cost
from gpux_tui.model.analysis.describing import (
    activations_text,
    compact_shape,
    describe_model,
    describe_ports,
    describe_weight,
    macs_text,
    value_text,
)
from gpux_tui.model.analysis.scopes import Scope, origin
from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.tensors import Tensor, WeightStatistics
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.limit.describing import describe_limit
from gpux_tui.profile.limit.roofline import Step
from gpux_tui.profile.profiler import Profile
from gpux_tui.profile.report import describe_profile
from gpux_tui.profile.sensitivity import format_sensitivity
from gpux_tui.providers.catalogue import short_name
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.explorer.diff_view import diff_details
from gpux_tui.ui.panes.explorer.limit_details import profile_details, step_details
from gpux_tui.ui.panes.explorer.survey import Survey
from gpux_tui.ui.panes.explorer.views import DiffItem, ViewItem
from gpux_widgets.boxes import Neighbour, draw_neighbourhood
from gpux_widgets.charts import Chart, Series, draw

_MAX_LISTED = 24  # No more than this many of a node's inputs, outputs or users are shown.
_MAX_OPERATORS = 12
_MAX_ATTRIBUTE_ITEMS = 40
_MAX_ATTRIBUTE_LENGTH = 200
_DRAWING_WIDTH = 42
_MIN_WIDTH_FOR_TWO_COLUMNS = 2 * _DRAWING_WIDTH + 10
_HISTOGRAM_HEIGHT = 6
_CONSOLE = Console()


def _fact(label: str, text: object) -> Text:
    return Text.assemble((f"{printable(label)} ", "dim"), safe(text))


def _cost_lines(cost: Cost) -> Iterator[Text]:
    figures = {}
    if cost.parameters:
        figures["weights"] = f"{format_count(cost.parameters)}, {format_size(cost.parameter_bytes)}"
    figures["MACs"] = macs_text(cost)
    figures["activations"] = activations_text(cost)
    facts = [_fact(label, text) for label, text in figures.items() if text]
    if facts:
        yield Text("  ").join(facts)
    if cost.macs_left_out:
        left_out = plural(cost.macs_left_out, "node")
        yield safe(f"The MACs leave out {left_out} of unknown shape.", "dim")


def _model_details(survey: Survey) -> Iterator[Text]:
    description = [safe(line) for line in describe_model(survey.model, survey.cost)]
    yield from description[:2]
    for side, name, dtype, shape in describe_ports(survey.model):
        yield _fact(f"{side:3}", f"{name}  {dtype} {shape}")
    yield from description[2:]
    operators = [f"{op} ×{count}" for op, count in survey.model.ops.items()]
    yield _fact("operators", listing(operators, _MAX_OPERATORS))
    if survey.original:
        original_nodes = plural(survey.original.node_count, "node")
        yield safe(f"Optimized; the original has {original_nodes}.", "bold")
    for profile in survey.profiles:
        yield safe(f"Profile on {profile.target}", "bold")
        for line in describe_profile(profile):
            yield safe(line)
        if profile.limit:
            yield from map(safe, describe_limit(profile.limit))


def _listed_inputs(node: Node) -> list[Value]:
    """Return a node's first inputs, without the optional ones that it leaves out."""
    return [value for value in node.inputs[:_MAX_LISTED] if value]


def _neighbour(title: str, value: Value) -> Neighbour:
    shape = compact_shape(value).replace("rank unknown", "?")
    return Neighbour(printable(title), printable(shape))


def _source_title(value: Value) -> str:
    if value.tensor:
        return "weight"
    if value.producer:
        return value.producer.op_type
    return value.name


def _neighbourhood(node: Node, width: int) -> list[Text]:
    before = [_neighbour(_source_title(value), value) for value in _listed_inputs(node)]
    after = []
    for value in node.outputs[:_MAX_LISTED]:
        after += [_neighbour(user.op_type, value) for user in value.users[:_MAX_LISTED]]
        if value in node.graph.outputs:
            after.append(_neighbour("output", value))
    return draw_neighbourhood(printable(node.op_type), before, after, width)


def _attribute_text(value: object) -> str:
    if isinstance(value, Graph):
        return f"a graph of {plural(len(value.nodes), 'node')}; Enter opens it"
    if isinstance(value, list):
        value = value[:_MAX_ATTRIBUTE_ITEMS]
    return shorten(str(value), _MAX_ATTRIBUTE_LENGTH)


def _kernel_text(kernel: Kernel) -> str:
    text = f"{format_ms(kernel.time_ms)} on {short_name(kernel.provider)}"
    if kernel.partition:
        return f"{text}, for its whole partition of {plural(len(kernel.members), 'node')}"
    if kernel.bound:
        text += f", bound by {kernel.bound}"
    if kernel.guess:
        members = listing([node.op_type for node in reversed(kernel.members)])
        return f"{text}, as {kernel.op}, which is guessed to be {members}"
    return text


def _sensitivity_facts(survey: Survey, node: Node) -> Iterator[Text]:
    layer = survey.layers.get(node)
    if survey.sensitivity is None or layer is None:
        return
    precision = layer.precision
    if len(layer.names) > 1:
        precision += f", with {plural(len(layer.names) - 1, 'other node')}"
    yield _fact("precision", precision)
    yield _fact("sensitivity", format_sensitivity(layer.sensitivity))
    yield safe(survey.sensitivity.summary, "dim")


def _port_facts(node: Node, is_brief: bool) -> Iterator[Text]:
    """Describe a node's tensors. The brief form has one line for each kind, and no names."""
    inputs = _listed_inputs(node)
    values_by_kind = {
        "in ": [value for value in inputs if not value.tensor],
        "weights (w)": [value for value in inputs if value.tensor],
        "out": node.outputs[:_MAX_LISTED],
    }
    for kind, values in values_by_kind.items():
        if not is_brief:
            for value in values:
                yield _fact(kind, f"{value_text(value)}  {value.name}")
        elif values:
            yield _fact(kind, ",  ".join(value_text(value) for value in values))


def _node_facts(survey: Survey, node: Node, is_brief: bool) -> Iterator[Text]:
    yield from _sensitivity_facts(survey, node)
    yield from _port_facts(node, is_brief)
    attributes = [_fact(name, _attribute_text(value)) for name, value in node.attributes.items()]
    if is_brief and attributes:
        yield Text("  ").join(attributes)
    else:
        yield from attributes
    if node.function:
        yield _fact("function", _attribute_text(node.function))
    yield from _cost_lines(survey.cost_of(node))
    for profile in survey.profiles:
        if kernel := profile.by_node.get(node):
            yield _fact(profile.target, _kernel_text(kernel))
        else:
            yield _fact(profile.target, "no kernel of its own: folded, fused or not reached")
    if not is_brief:
        for line in origin(node):
            yield _fact("from", line)


def _side_by_side(drawing: list[Text], facts: list[Text], width: int) -> Iterator[Text]:
    wrapped: list[Text] = []
    for fact in facts:
        wrapped += fact.wrap(_CONSOLE, width - _DRAWING_WIDTH)
    for left, right in itertools.zip_longest(drawing, wrapped, fillvalue=Text()):
        yield Text.assemble(left, " " * (_DRAWING_WIDTH - left.cell_len), right)


def _node_details(survey: Survey, node: Node, width: int, is_tall: bool) -> Iterator[Text]:
    """Describe a node, with a drawing of its neighbours beside or above if there is room."""
    operator = f"{node.domain} {node.op_type}".strip()
    yield Text.assemble(safe(node.label, "bold"), "  ", safe(operator, "dim"))
    facts = list(_node_facts(survey, node, is_brief=not is_tall))
    if width >= _MIN_WIDTH_FOR_TWO_COLUMNS:
        yield from _side_by_side(_neighbourhood(node, _DRAWING_WIDTH), facts, width)
        return
    if is_tall:
        yield from _neighbourhood(node, width)
    yield from facts


def _kernel_details(kernel: Kernel) -> Iterator[Text]:
    text = _kernel_text(kernel)
    if not kernel.members:
        text += "; ONNX Runtime added it"
    yield safe(kernel.name, "bold")
    yield safe(text)


def _scope_title(scope: Scope) -> str:
    if scope.repeats:
        return f"{scope.path}/{scope.name}: {scope.repeats} blocks alike, shown with their totals"
    return scope.path or "A body. Press Backspace to leave it."


def _group_details(title: str, cost: Cost, on_enter: str) -> Iterator[Text]:
    yield safe(title, "bold")
    yield safe(f"{plural(cost.nodes, 'node')}; Enter {on_enter}")
    yield from _cost_lines(cost)


def details(survey: Survey, item: ViewItem, is_tall: bool, width: int) -> Iterator[Text]:
    if isinstance(item, DiffItem):
        return diff_details(item)
    if isinstance(item, Profile):
        return profile_details(item, is_tall, width)
    if isinstance(item, Step):
        return step_details(survey, item, is_tall, width)
    if isinstance(item, Kernel) and item.owner:
        item = item.owner
    if isinstance(item, Node):
        return _node_details(survey, item, width, is_tall)
    if isinstance(item, Kernel):
        return _kernel_details(item)
    if item is survey.root:
        return _model_details(survey)
    if isinstance(item, Scope):
        return _group_details(_scope_title(item), survey.cost_of(item), "opens or closes it")
    return _group_details(item, survey.cost.by_op.get(item, Cost()), "lists them")


def weight_details(weights: list[tuple[Tensor, WeightStatistics]], width: int) -> Iterator[Text]:
    for tensor, statistics in weights:
        yield safe(f"{tensor.name}  {tensor.dtype} {format_shape(tensor.shape)}", "bold")
        yield safe(describe_weight(statistics))
        if tensor.size > 1:
            series = Series("", 0, statistics.edges[:-1], statistics.counts)
            yield from draw(Chart("", [series], "bars"), width, _HISTOGRAM_HEIGHT)
