"""gpux generate"""

import sys
from contextlib import ExitStack
from typing import Annotated

import typer

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_ms, format_rate, plural, printable_stream
from gpux_tui.cli.options import ConfigOption, JsonFlag, TargetOption
from gpux_tui.cli.terminal import print_json, say, terminal_job


def _write(text: str) -> None:
    sys.stdout.write(printable_stream(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def generate(
    project: Annotated[str, typer.Argument(help="A project whose task is generate.")],
    prompt: Annotated[str, typer.Argument(help="The text, or - to read it from stdin.")],
    target: TargetOption = None,
    max_tokens: Annotated[
        int | None, typer.Option(help="The maximum number of new tokens [512].")
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(
            help="0 always picks the likeliest token; higher values sample more randomly [0]."
        ),
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(help="Sample from the likeliest tokens up to this cumulative probability."),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(help="Sample from this many of the likeliest tokens.")
    ] = None,
    min_p: Annotated[
        float | None,
        typer.Option(
            help="Sample only from tokens at least this likely, relative to the likeliest."
        ),
    ] = None,
    repetition_penalty: Annotated[
        float | None,
        typer.Option(help="Above 1, tokens that are already in the text become less likely."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    stop: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Stop before this text. Can be repeated."),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system message.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the prompt, without the chat template.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Stream a language model's answer to a prompt."""
    from gpux_tui.generation.completion import Completion, with_settings
    from gpux_tui.generation.language_model import LanguageModel
    from gpux_tui.inputs.sources import read_piped_text
    from gpux_tui.project.project import open_project
    from gpux_tui.session.runner import open_runner

    text = read_piped_text(sys.stdin.buffer) if prompt == "-" else prompt
    if not text:
        raise InputError("The prompt is empty.", "Give some text.")
    given = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "top_k": top_k,
        "min_p": min_p,
        "repetition_penalty": repetition_penalty,
        "seed": seed,
        "stop": stop or None,
    }
    with ExitStack() as stack:
        with terminal_job() as job:
            model = LanguageModel(open_project(project, job, config), job)
            settings = with_settings(model.settings, given)
            if not (raw or model.chats):
                say("The model has no chat template, so it continues the prompt.", "dim")
            if raw := raw or not model.chats:
                if system:
                    raise InputError(
                        "--system needs a chat template.",
                        "Put the system message in the prompt instead.",
                    )
                tokens = model.text_prompt(text)
            else:
                first = [{"role": "system", "content": system}] if system is not None else []
                tokens = model.chat_prompt([*first, {"role": "user", "content": text}])
            done = Completion(model, tokens, settings, continues=raw)
            runner = stack.enter_context(open_runner(model.project, target, job))
            runner.generator(job)
        with terminal_job(shows_progress=False) as job:  # a bar would be drawn over the text
            done.run(runner, job, (lambda _: None) if as_json else _write)
    if as_json:
        print_json(done.summary() | {"target": str(runner.plan.target)})
        return
    _write("" if done.text.endswith("\n") else "\n")
    notes = [
        f"{plural(len(done.token_ids), 'token')} on {runner.plan.description}: the first after "
        f"{format_ms(done.ttft_ms)}, then {format_rate(done.tokens_per_second)}."
    ]
    if settings.temperature:
        notes.append(f"The seed was {done.settings.seed}.")
    if done.finish_reason == "length":
        if done.most_tokens == settings.max_tokens:
            notes.append("Raise --max-tokens for a longer answer.")
        elif limit := model.limit_of(model.project.model):
            notes.append(f"The answer ends here, since {limit.cause}. {limit.remedy}".strip())
        else:
            notes.append("The context is full.")
    say(" ".join(notes), "dim")
