"""gpux inspect"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import format_shape
from gpux_tui.cli.options import ConfigOption, DimsOption, JsonFlag, ProjectArgument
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


def _show_summary(project: Project, model: Model, cost: ModelCost) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.model.analysis.describing import describe_model, describe_ports, op_rows

    show(f"{project.name} {project.config.version}  {model.path}")
    show(*describe_model(model, cost), "")
    show(table(("", "name", "type", "shape"), describe_ports(model), wrap=("name", "shape")), "")
    show(table(("operator", "nodes", "parameters", "MACs", "activations"), op_rows(cost)))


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


def _inspect_model(
    project: Project, model: Model, query: str, with_nodes: bool, with_weights: bool, as_json: bool
) -> None:
    """Describe an ONNX model, and optionally the nodes that match a query and their weights."""
    from gpux_tui.model.analysis.cost import measure_cost
    from gpux_tui.model.analysis.describing import node_record, weight_record, weight_statistics
    from gpux_tui.model.analysis.scopes import search
    from gpux_tui.project.info import inspection

    cost = measure_cost(model)
    nodes = search(model.graph, query) if with_nodes or with_weights else []
    weights = weight_statistics(nodes) if with_weights else []
    if as_json:
        result = inspection(project, model, cost)
        if with_nodes:
            result["nodes"] = [node_record(node, cost) for node in nodes]
        if with_weights:
            result["weights"] = [weight_record(tensor, figures) for tensor, figures in weights]
        print_json(result)
        return
    _show_summary(project, model, cost)
    if with_weights:
        _show_weights(weights)
    if with_nodes and nodes:
        _show_nodes(nodes)
    elif query:
        show("", f'No node matches "{query}".')


def inspect(
    project: ProjectArgument = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="FILE", help="An ONNX or .pte file.")
    ] = None,
    config: ConfigOption = None,
    dim: DimsOption = None,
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
    has_graph_options = bool(dim) or nodes or weights or find is not None
    if not (project or model or config or has_graph_options):
        providers(as_json=as_json)
        return
    name = model or project
    if name and Path(name).suffix.lower() == ".pte":
        if has_graph_options:
            raise typer.BadParameter("A .pte file has no graph for these options.")
        _inspect_program(Path(name), as_json)
        return
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.project.project import open_project

    with terminal_job() as job:
        opened = open_project(name, job, config, tolerate=True)
    dims = opened.dims(parse_single_dims(dim or ()))
    _inspect_model(
        opened,
        opened.model.with_dims(dims),
        query=find or "",
        with_nodes=nodes or bool(find),
        with_weights=weights,
        as_json=as_json,
    )
