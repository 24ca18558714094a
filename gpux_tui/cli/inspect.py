"""gpux inspect"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpux_tui.base.text import format_shape
from gpux_tui.cli.options import ConfigOption, DimsOption, JsonFlag, PartOption, ProjectArgument
from gpux_tui.cli.providers import providers
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.model.analysis.cost import ModelCost
    from gpux_tui.model.graph import Node
    from gpux_tui.model.reading import Model
    from gpux_tui.model.tensors import Tensor, WeightStatistics
    from gpux_tui.project.project import Project


def _inspect_program(path: Path, as_json: bool) -> None:
    from gpux_tui.model.executorch import describe_program, program_record

    if as_json:
        print_json(program_record(path))
    else:
        show(*describe_program(path))


def _show_ports(model: Model) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.model.analysis.describing import describe_ports

    show(table(("", "name", "type", "shape"), describe_ports(model), wrap=("name", "shape")))


def _show_summary(title: str, model: Model, cost: ModelCost) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.model.analysis.describing import describe_model, op_rows

    show(f"{title}  {model.path}")
    show(*describe_model(model, cost), "")
    _show_ports(model)
    show("", table(("operator", "nodes", "parameters", "MACs", "activations"), op_rows(cost)))


def _show_weights(weights: list[tuple[Tensor, WeightStatistics]]) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.model.analysis.describing import describe_weight

    rows = [
        (tensor.name, tensor.dtype, format_shape(tensor.shape), describe_weight(statistics))
        for tensor, statistics in weights
    ]
    show("", table(("weight", "type", "shape", "values"), rows, wrap=("weight", "values")))


def _show_nodes(nodes: list[Node]) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.model.analysis.describing import value_text

    rows = []
    for node in nodes:
        outputs = ", ".join(value_text(output) for output in node.outputs)
        rows.append((node.label, node.op_type, outputs))
    show("", table(("node", "operator", "outputs"), rows, wrap=("node", "outputs")))


@dataclass(frozen=True)
class _Details:
    """What to list besides the summary."""

    query: str
    with_nodes: bool
    with_weights: bool

    def nodes_in(self, model: Model) -> list[Node]:
        from gpux_tui.model.analysis.scopes import search

        return search(model.graph, self.query) if self.with_nodes or self.with_weights else []


def _graph_json(project: Project, model: Model, details: _Details) -> dict[str, Any]:
    from gpux_tui.model.analysis.cost import measure_cost
    from gpux_tui.model.analysis.describing import node_record, weight_record, weight_statistics
    from gpux_tui.project.info import graph_inspection

    cost = measure_cost(model)
    nodes = details.nodes_in(model)
    result = graph_inspection(project, model, cost)
    if details.with_nodes:
        result["nodes"] = [node_record(node, cost) for node in nodes]
    if details.with_weights:
        result["weights"] = [weight_record(*weight) for weight in weight_statistics(nodes)]
    return result


def _model_json(project: Project, model: Model, details: _Details) -> dict[str, Any]:
    from gpux_tui.project.info import whole_inspection

    if not model.parts:
        return _graph_json(project, model, details)
    parts = {
        name: _graph_json(project.part(name), part, details) for name, part in model.parts.items()
    }
    return whole_inspection(project, parts)


def _show_graph(title: str, model: Model, details: _Details) -> None:
    from gpux_tui.model.analysis.cost import measure_cost
    from gpux_tui.model.analysis.describing import weight_statistics

    nodes = details.nodes_in(model)
    _show_summary(title, model, measure_cost(model))
    if details.with_weights:
        _show_weights(weight_statistics(nodes))
    if details.with_nodes and nodes:
        _show_nodes(nodes)
    elif details.query:
        show("", f'No node matches "{details.query}".')


def _show_model(project: Project, model: Model, details: _Details) -> None:
    from gpux_tui.model.analysis.describing import describe_whole

    title = f"{project.name} {project.config.version}"
    if not model.parts:
        _show_graph(title, model, details)
        return
    show(title, describe_whole(model), "")
    _show_ports(model)
    for name, part in model.parts.items():
        show("", "")
        _show_graph(f"The {name}", part, details)


def inspect(
    project: ProjectArgument = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="FILE", help="An ONNX or .pte file.")
    ] = None,
    config: ConfigOption = None,
    dim: DimsOption = None,
    part: PartOption = None,
    nodes: Annotated[bool, typer.Option("--nodes", help="List every node too.")] = False,
    find: Annotated[
        str | None, typer.Option(help="List the nodes with this name, operator or tensor.")
    ] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Read the weights, and show each one's statistics.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Describe a model without loading its weights. With no arguments, show the providers."""
    has_graph_options = bool(dim or part) or nodes or weights or find is not None
    if not (project or model or config or has_graph_options):
        providers(as_json=as_json)
        return
    name = model or project
    if name and Path(name).suffix.lower() == ".pte":
        if has_graph_options:
            raise typer.BadParameter("A .pte file has no graph for these options.")
        _inspect_program(Path(name), as_json)
        return
    from gpux_tui.model.parts import one_graph
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.project.project import open_project

    with terminal_job() as job:
        opened = open_project(name, job, config, tolerate=True)
    sized = opened.sized_model(parse_single_dims(dim or ()))
    if part:
        sized = one_graph(sized, part)
        opened = opened.part(part)
    details = _Details(find or "", with_nodes=nodes or bool(find), with_weights=weights)
    if as_json:
        print_json(_model_json(opened, sized, details))
    else:
        _show_model(opened, sized, details)
