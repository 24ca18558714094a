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
from gpux_tui.profile.report import describe_profile
from gpux_tui.profile.sensitivity import format_sensitivity
from gpux_tui.providers.catalogue import short_name
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.explorer.survey import Survey
from gpux_tui.ui.panes.explorer.views import ViewItem
from gpux_widgets.boxes import Neighbour, draw_neighbourhood
from gpux_widgets.charts import Chart, Series, draw

_MOST_LISTED = 24
_DRAWING_WIDTH = 42
_CONSOLE = Console()


def _fact(label: str, text: object) -> Text:
    return Text.assemble((f"{printable(label)} ", "dim"), safe(text))


def _cost_lines(cost: Cost) -> Iterator[Text]:
    figures = {
        "weights": f"{format_count(cost.parameters)}, {format_size(cost.parameter_bytes)}"
        if cost.parameters
        else "",
        "MACs": macs_text(cost),
        "activations": activations_text(cost),
    }
    if any(figures.values()):
        yield Text("  ").join(_fact(label, text) for label, text in figures.items() if text)
    if cost.macs_left_out:
        yield safe(
            f"The MACs leave out {plural(cost.macs_left_out, 'node')} of unknown shape.", "dim"
        )


def _overview(survey: Survey) -> Iterator[Text]:
    lines = describe_model(survey.model, survey.cost)
    yield from map(safe, lines[:2])
    yield from (
        _fact(f"{side:3}", f"{name}  {dtype} {shape}")
        for side, name, dtype, shape in describe_ports(survey.model)
    )
    yield from map(safe, lines[2:])
    yield _fact(
        "operators", listing([f"{op} ×{count}" for op, count in survey.model.ops.items()], 12)
    )
    if survey.original:
        yield safe(
            f"Optimized; the original has {plural(survey.original.node_count, 'node')}.",
            "bold",
        )
    for profile in survey.profiles:
        yield safe(f"Profile on {profile.target}", "bold")
        yield from map(safe, describe_profile(profile))


def _edge(value: Value) -> str:
    return printable(compact_shape(value).replace("rank unknown", "?"))


def _neighbourhood(node: Node, width: int) -> list[Text]:
    def source(value: Value) -> str:
        return (
            "weight" if value.tensor else value.producer.op_type if value.producer else value.name
        )

    before = [
        Neighbour(printable(source(value)), _edge(value))
        for value in node.inputs[:_MOST_LISTED]
        if value
    ]
    after = []
    for value in node.outputs[:_MOST_LISTED]:
        ends = [user.op_type for user in value.users[:_MOST_LISTED]] + ["output"] * (
            value in node.graph.outputs
        )
        after += [Neighbour(printable(end), _edge(value)) for end in ends]
    return draw_neighbourhood(printable(node.op_type), before, after, width)


def _attribute_text(value: object) -> str:
    if isinstance(value, Graph):
        return f"a graph of {plural(len(value.nodes), 'node')}; Enter opens it"
    return shorten(str(value[:40] if isinstance(value, list) else value), 200)


def _kernel_text(kernel: Kernel) -> str:
    text = f"{format_ms(kernel.time_ms)} on {short_name(kernel.provider)}"
    if kernel.partition:
        return f"{text}, for its whole partition of {plural(len(kernel.members), 'node')}"
    members = listing([node.op_type for node in reversed(kernel.members)])
    return f"{text}, as {kernel.op}, which is guessed to be {members}" if kernel.guess else text


def _ports(node: Node, is_brief: bool) -> Iterator[Text]:
    """Briefly, without the tensors' names, and with one line for each kind."""
    inputs = [value for value in node.inputs[:_MOST_LISTED] if value]
    kinds = {
        "in ": [value for value in inputs if not value.tensor],
        "weights (w)": [value for value in inputs if value.tensor],
        "out": node.outputs[:_MOST_LISTED],
    }
    for kind, values in kinds.items():
        if not is_brief:
            yield from (_fact(kind, f"{value_text(value)}  {value.name}") for value in values)
        elif values:
            yield _fact(kind, ",  ".join(map(value_text, values)))


def _facts(survey: Survey, node: Node, is_brief: bool) -> Iterator[Text]:
    if survey.sensitivity and (layer := survey.layers.get(node)):
        shared = f", with {plural(len(layer.names) - 1, 'other node')}" * (len(layer.names) > 1)
        yield _fact("precision", f"{layer.precision}{shared}")
        yield _fact("sensitivity", format_sensitivity(layer.sensitivity))
        yield safe(survey.sensitivity.summary, "dim")
    yield from _ports(node, is_brief)
    attributes = [_fact(name, _attribute_text(value)) for name, value in node.attributes.items()]
    yield from [Text("  ").join(attributes)] if is_brief and attributes else attributes
    if node.function:
        yield _fact("function", _attribute_text(node.function))
    yield from _cost_lines(survey.cost_of(node))
    for profile in survey.profiles:
        kernel = profile.by_node.get(node)
        yield _fact(
            profile.target,
            _kernel_text(kernel)
            if kernel
            else "no kernel of its own: folded, fused or not reached",
        )
    yield from (_fact("from", line) for line in ([] if is_brief else origin(node)))


def _node(survey: Survey, node: Node, width: int, is_tall: bool) -> Iterator[Text]:
    """The drawing goes beside the facts or above them. A small screen has only the facts."""
    operator = f"{node.domain} {node.op_type}".strip()
    yield Text.assemble(safe(node.label, "bold"), "  ", safe(operator, "dim"))
    facts = list(_facts(survey, node, not is_tall))
    if width >= 2 * _DRAWING_WIDTH + 10:
        drawing = _neighbourhood(node, _DRAWING_WIDTH)
        wrapped = [line for fact in facts for line in fact.wrap(_CONSOLE, width - _DRAWING_WIDTH)]
        for left, right in itertools.zip_longest(drawing, wrapped, fillvalue=Text()):
            yield Text.assemble(left, " " * (_DRAWING_WIDTH - left.cell_len), right)
    else:
        yield from [*_neighbourhood(node, width), *facts] if is_tall else facts


def _group(title: str, cost: Cost, on_enter: str) -> Iterator[Text]:
    yield safe(title, "bold")
    yield safe(f"{plural(cost.nodes, 'node')}; Enter {on_enter}")
    yield from _cost_lines(cost)


def details(survey: Survey, item: ViewItem, is_tall: bool, width: int) -> Iterator[Text]:
    if isinstance(item, Kernel) and item.owner:
        item = item.owner
    if isinstance(item, Node):
        yield from _node(survey, item, width, is_tall)
    elif isinstance(item, Kernel):
        yield safe(item.name, "bold")
        yield safe(_kernel_text(item) + ("" if item.members else "; ONNX Runtime added it"))
    elif item is survey.layout(survey.model.graph).root:
        yield from _overview(survey)
    elif isinstance(item, Scope):
        title = item.path or "A body. Press Backspace to leave it."
        if item.repeats:
            title = f"{item.path}/{item.name}: {item.repeats} blocks alike, shown with their totals"
        yield from _group(title, survey.cost_of(item), "opens or closes it")
    else:
        yield from _group(item, survey.cost.by_op.get(item, Cost()), "lists them")


def weight_details(found: list[tuple[Tensor, WeightStatistics]], width: int) -> Iterator[Text]:
    for tensor, figures in found:
        yield safe(f"{tensor.name}  {tensor.dtype} {format_shape(tensor.shape)}", "bold")
        yield safe(describe_weight(figures))
        if tensor.size > 1:
            yield from draw(
                Chart("", [Series("", 0, figures.edges[:-1], figures.counts)], "bars"), width, 6
            )
