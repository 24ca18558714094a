"""gpux extract, gpux operators and gpux optimize"""

from typing import Annotated

import typer

from gpux_tui.base.text import plural
from gpux_tui.cli.options import JsonFlag, ModelOutput, PartOption, ProjectArgument, TrustFlag
from gpux_tui.cli.terminal import print_json, project_job, show


def extract(
    output: ModelOutput,
    project: ProjectArgument = None,
    start: Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="TENSOR", help="A tensor that becomes an input of the new model."
        ),
    ] = None,
    end: Annotated[
        list[str] | None,
        typer.Option(
            "--to", metavar="TENSOR", help="A tensor that becomes an output of the new model."
        ),
    ] = None,
    part: PartOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Save the part of a model between given tensors as a runnable model."""
    from gpux_tui.model import extracting
    from gpux_tui.model.parts import one_graph
    from gpux_tui.project.protection import protect

    with project_job(project, tolerate=True) as (opened, _):
        protect(output, opened, is_model=True)
        saved = extracting.extract(one_graph(opened.model, part), start or (), end or (), output)
    inputs = [port.name for port in saved.inputs]
    if as_json:
        print_json({"path": saved.path, "node_count": saved.node_count, "inputs": inputs})
    else:
        nodes = plural(saved.node_count, "node")
        show(f"Wrote {output}: {nodes}, with the inputs {', '.join(inputs)}.")


def operators(
    project: ProjectArgument = None,
    types: Annotated[bool, typer.Option(help="List each operator's types too.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Print the operators that a model needs, as a config for a reduced ONNX Runtime build."""
    from gpux_tui.model.analysis.operators import operator_config

    with project_job(project, tolerate=True) as (opened, _):
        text = operator_config(opened.model, types)
    if as_json:
        print_json({"config": text})
    else:
        show(text.rstrip())


def optimize(
    output: ModelOutput,
    project: ProjectArgument = None,
    target: Annotated[
        str, typer.Option("--target", "-t", help="The target to optimize for.")
    ] = "cpu",
    part: PartOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Save the graph as ONNX Runtime optimizes it, and compare node counts with the original."""
    from gpux_tui.cli.tables import table
    from gpux_tui.model.parts import one_graph
    from gpux_tui.model.reading import read_model
    from gpux_tui.profile.profiler import save_optimized
    from gpux_tui.session.resolve import typed_target

    with project_job(project, trust=trust) as (opened, job):
        before = one_graph(opened.model, part).ops
        save_optimized(opened, typed_target(opened, target), output.absolute(), job, part)
    after = read_model(output).ops
    if as_json:
        print_json({"path": output, "ops": after, "original_ops": before})
        return
    op_types = {**before, **after}.keys()
    rows = [(op, before.get(op, 0), after.get(op, 0)) for op in op_types]
    rows.append(("all", sum(before.values()), sum(after.values())))
    show(table(("operator", "original", "optimized"), rows))
