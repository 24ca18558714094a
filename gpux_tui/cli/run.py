import sys
from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_ms
from gpux_tui.cli.options import (
    ConfigOption,
    InputOption,
    JsonFlag,
    ProjectArgument,
    ProviderOption,
)
from gpux_tui.cli.terminal import print_json, project_job, say


def run(
    project: ProjectArgument = None,
    given: InputOption = None,
    file: Annotated[
        str | None, typer.Option("--file", "-f", help="An input file; - reads stdin.")
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(help="Text for the tokenizer, even if it looks like JSON or a file name."),
    ] = None,
    pair: Annotated[str | None, typer.Option(help="The second text of a pair.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the outputs here: .json, .npy, .npz or .csv."),
    ] = None,
    config: ConfigOption = None,
    provider: ProviderOption = None,
    benchmark: Annotated[
        bool, typer.Option("--benchmark/--no-benchmark", help="Print timings instead of outputs.")
    ] = False,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs of --benchmark.")] = 100,
    warmup: Annotated[int, typer.Option(min=0, help="Warm-up runs of --benchmark.")] = 10,
    top: Annotated[int, typer.Option(min=0, help="How many of the likeliest labels to show.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Run a model once, and print its outputs as JSON."""
    from gpux_tui.api.timing import plain_benchmark
    from gpux_tui.base.files import write_atomically
    from gpux_tui.inputs.sources import from_piped, from_typed, read_piped_input
    from gpux_tui.inputs.text.feeds import encode_texts
    from gpux_tui.inputs.workloads import given_inputs, make_inputs
    from gpux_tui.outputs.ranking import top_k
    from gpux_tui.outputs.saving import output_format
    from gpux_tui.outputs.summaries import json_ready
    from gpux_tui.project.protection import protect
    from gpux_tui.session.runner import open_on_provider
    from gpux_tui.session.trace import finish_trace, traced
    from gpux_tui.session.working_inputs import run_inputs

    if sum(source is not None for source in (given, file, text)) > 1:
        raise InputError(
            "There is more than one input.", "Give only one of --input, --file and --text."
        )
    if pair is not None:
        given, text = None, given if text is None else text
        if text is None:
            raise InputError("--pair is the second of two texts.", "Give the first with --text.")
    piped = read_piped_input(sys.stdin.buffer) if "-" in (given, file) else None
    typed = f"@{file}" if file else given
    output = None if output == Path("-") else output
    with project_job(project, config) as (opened, job):
        piped_name = (piped or b"")[:4096].decode(errors="ignore")  # stdin may name a file too
        protect(output, opened, inputs=[given, file, piped_name], targets=[provider])
        encode = output_format(output, None if benchmark else opened.model.outputs)
        if text is not None:
            feeds = encode_texts(opened, [text if pair is None else (text, pair)], job)
            inputs = given_inputs(opened, feeds, job)
        elif piped is not None:
            inputs = given_inputs(opened, from_piped(opened, piped, job), job)
        elif typed is not None:
            inputs = given_inputs(opened, from_typed(opened, typed, job, words_are_text=True), job)
        elif benchmark or not opened.model.inputs:
            inputs = make_inputs(opened, {}, job=job)
        else:
            raise InputError(
                "There is no input.", "Give JSON or text with --input, or a file with --file."
            )
        with open_on_provider(opened, provider, job, traced) as runner:
            inputs, outputs, elapsed_ms = run_inputs(runner, inputs, job)
            result = outputs
            if benchmark:
                result = plain_benchmark(runner, inputs.feeds, runs, warmup, job)
            trace = finish_trace(runner, job)
    if output:
        write_atomically(output, encode(result))
    else:
        print_json(json_ready(result), indent=benchmark)
    rankings = top_k(outputs, opened.config.outputs, top) if top and not benchmark else {}
    for name, rows in rankings.items():
        for ranking in rows:
            say(f"{name}: " + "  ".join(f"{label} {share:.1%}" for label, share in ranking))
    where = f" Trace: {trace}" if trace else ""
    ran_on = runner.plan.description
    say(f"Ran on {ran_on} in {format_ms(elapsed_ms)}{inputs.remark}.{where}", "dim")
