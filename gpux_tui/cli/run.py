"""gpux run"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_ms
from gpux_tui.cli.options import (
    ConfigOption,
    InputOption,
    JsonFlag,
    ProjectArgument,
    ProviderOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import print_json, project_job, say

if TYPE_CHECKING:
    from gpux_tui.base.jobs import Job
    from gpux_tui.inputs.workloads import Inputs
    from gpux_tui.project.project import Project
    from gpux_tui.workers.session import Outputs


@dataclass(frozen=True)
class _InputSource:
    """The input that the options give. At most one of the fields is set."""

    text: str | tuple[str, str] | None = None
    piped: bytes | None = None
    typed: str | None = None

    def possible_files(self) -> list[str | None]:
        """Return each text that may name an input file. Stdin may be a file, or name one."""
        from gpux_tui.inputs.sources import MAX_PATH_LENGTH

        if self.piped is None:
            return [self.typed]
        return ["-", self.piped[:MAX_PATH_LENGTH].decode(errors="ignore")]


def _choose_source(
    given: str | None, file: str | None, text: str | None, pair: str | None
) -> _InputSource:
    from gpux_tui.inputs.contents import read_piped_input

    sources = [source for source in (given, file, text) if source is not None]
    if len(sources) > 1:
        raise InputError(
            "There is more than one input.", "Give only one of --input, --file and --text."
        )
    if pair is not None:
        first = given if text is None else text
        if first is None:
            raise InputError("--pair is the second of two texts.", "Give the first with --text.")
        return _InputSource(text=(first, pair))
    if text is not None:
        return _InputSource(text=text)
    if "-" in (given, file):
        return _InputSource(piped=read_piped_input(sys.stdin.buffer))
    if file:
        return _InputSource(typed=f"@{file}")
    return _InputSource(typed=given)


def _read_inputs(project: Project, source: _InputSource, may_generate: bool, job: Job) -> Inputs:
    from gpux_tui.inputs.sources import from_piped, from_text, from_typed
    from gpux_tui.inputs.workloads import given_inputs, make_inputs

    if source.text is not None:
        feeds = from_text(project, source.text, job)
    elif source.piped is not None:
        feeds = from_piped(project, source.piped, job)
    elif source.typed is not None:
        feeds = from_typed(project, source.typed, job, words_are_text=True)
    elif may_generate or not project.model.inputs:
        return make_inputs(project, {}, job=job)
    else:
        raise InputError(
            "There is no input.", "Give JSON or text with --input, or a file with --file."
        )
    return given_inputs(project, feeds, job)


def _say_top_labels(project: Project, outputs: Outputs, count: int) -> None:
    from gpux_tui.outputs.ranking import top_k

    for name, rows in top_k(outputs, project.config.outputs, count).items():
        for ranking in rows:
            labels = [f"{label} {probability:.1%}" for label, probability in ranking]
            say(f"{name}: {'  '.join(labels)}")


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
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a model once, and print its outputs as JSON."""
    from gpux_tui.api.timing import plain_benchmark
    from gpux_tui.base.files import write_atomically
    from gpux_tui.outputs.saving import output_format
    from gpux_tui.outputs.summaries import json_ready
    from gpux_tui.project.protection import protect
    from gpux_tui.session.resolve import chosen_target
    from gpux_tui.session.runner import open_on_provider
    from gpux_tui.session.trace import finish_trace, traced
    from gpux_tui.session.working_inputs import run_inputs
    from gpux_tui.tasks.opening import task_of

    source = _choose_source(given, file, text, pair)
    if output == Path("-"):
        output = None
    with project_job(project, config, trust=trust) as (opened, job):
        protect(output, opened, inputs=source.possible_files(), targets=[provider])
        encode = output_format(output, None if benchmark else opened.model.outputs)
        opened = opened.at_size(chosen_target(opened, provider).size)
        inputs = _read_inputs(opened, source, may_generate=benchmark, job=job)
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
    if top and not benchmark:
        _say_top_labels(opened, outputs, top)
    summary = f"Ran on {runner.plan.description} in {format_ms(elapsed_ms)}{inputs.remark}."
    if trace:
        summary += f" Trace: {trace}"
    say(summary, "dim")
    if not benchmark and task_of(opened).finds_boxes:
        say("These are the model's raw tensors. For boxes, give the image to gpux predict.", "dim")
    if not benchmark and task_of(opened).transcribes:
        say("These are the model's raw tensors. For text, give the audio to gpux predict.", "dim")
