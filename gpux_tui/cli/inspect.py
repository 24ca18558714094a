from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.text import format_shape
from gpux_tui.cli.options import ConfigOption, DimsOption, JsonFlag, ProjectArgument
from gpux_tui.cli.providers import providers
from gpux_tui.cli.terminal import print_json, show, terminal_job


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
    if not (project or model or config or dim or nodes or weights or find is not None):
        providers(as_json=as_json)
        return
    if (path := Path(model or project or "")).suffix.lower() == ".pte":
        from gpux_tui.model.executorch import describe_program, program_record

        if dim or nodes or weights or find is not None:
            raise typer.BadParameter("A .pte file has no graph for these options.")
        print_json(program_record(path)) if as_json else show(*describe_program(path))
        return
    from gpux_tui.model.analysis.cost import measure_cost
    from gpux_tui.model.analysis.describing import (
        describe_model,
        describe_ports,
        describe_weight,
        node_record,
        op_rows,
        value_text,
        weight_record,
        weight_statistics,
    )
    from gpux_tui.model.analysis.scopes import search
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.project.info import inspection
    from gpux_tui.project.project import open_project

    with terminal_job() as job:
        opened = open_project(model or project, job, config, tolerate=True)
    shaped = opened.model.with_dims(opened.dims(parse_single_dims(dim or ())))
    cost = measure_cost(shaped)
    listed = search(shaped.graph, find or "") if nodes or find else None
    measured = weight_statistics(search(shaped.graph, find or "")) if weights else None
    if as_json:
        result = inspection(opened, shaped, cost)
        if listed is not None:
            result["nodes"] = [node_record(node, cost) for node in listed]
        if measured is not None:
            result["weights"] = [weight_record(*each) for each in measured]
        print_json(result)
        return
    from gpux_tui.cli.tables import table

    show(f"{opened.name} {opened.config.version}  {shaped.path}", *describe_model(shaped, cost), "")
    show(table(("", "name", "type", "shape"), describe_ports(shaped), wrap=("name", "shape")), "")
    show(table(("operator", "nodes", "parameters", "MACs", "activations"), op_rows(cost)))
    if measured is not None:
        rows_of_weights = [
            (t.name, t.dtype, format_shape(t.shape), describe_weight(s)) for t, s in measured
        ]
        show(
            "",
            table(
                ("weight", "type", "shape", "values"), rows_of_weights, wrap=("weight", "values")
            ),
        )
    if listed:
        rows = [(n.label, n.op_type, ", ".join(map(value_text, n.outputs))) for n in listed]
        show("", table(("node", "operator", "outputs"), rows, wrap=("node", "outputs")))
    elif find:
        show("", f'No node matches "{find}".')
