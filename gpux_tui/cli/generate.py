"""gpux generate"""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_ms, format_rate, plural, printable_stream
from gpux_tui.cli.options import ConfigOption, JsonFlag, TargetOption
from gpux_tui.cli.terminal import print_json, say, terminal_job

if TYPE_CHECKING:
    from gpux_tui.generation.completion import Completion
    from gpux_tui.generation.language_model import LanguageModel


def _write(text: str) -> None:
    sys.stdout.write(printable_stream(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def _prompt_tokens(
    model: "LanguageModel", text: str, system: str | None, continues: bool
) -> list[int]:
    if continues:
        if system:
            raise InputError(
                "--system needs a chat template.", "Put the system message in the prompt instead."
            )
        return model.text_prompt(text)
    messages = [{"role": "user", "content": text}]
    if system is not None:
        messages.insert(0, {"role": "system", "content": system})
    return model.chat_prompt(messages)


def _why_cut_off(model: "LanguageModel", completion: "Completion") -> str:
    if completion.max_tokens == completion.settings.max_tokens:
        return "Raise --max-tokens for a longer answer."
    if limit := model.limit_of(model.project.model):
        return f"The answer ends here, since {limit.cause}. {limit.remedy}".strip()
    return "The context is full."


def _closing_note(model: "LanguageModel", completion: "Completion", target: str) -> str:
    sentences = [
        f"{plural(len(completion.token_ids), 'token')} on {target}: the first after "
        f"{format_ms(completion.ttft_ms)}, then {format_rate(completion.tokens_per_second)}."
    ]
    if completion.settings.temperature:
        sentences.append(f"The seed was {completion.settings.seed}.")
    if completion.finish_reason == "length":
        sentences.append(_why_cut_off(model, completion))
    return " ".join(sentences)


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
    from gpux_tui.inputs.contents import read_piped_text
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
            if not raw and not model.chats:
                say("The model has no chat template, so it continues the prompt.", "dim")
            continues = raw or not model.chats
            tokens = _prompt_tokens(model, text, system, continues)
            completion = Completion(model, tokens, settings, continues)
            runner = stack.enter_context(open_runner(model.project, target, job))
            # This first run shows whether the provider can generate, and falls back if not.
            runner.generator(job)
        # A progress bar would be drawn over the text.
        with terminal_job(shows_progress=False) as job:
            if as_json:
                completion.run(runner, job)
            else:
                completion.run(runner, job, on_text=_write)

    if as_json:
        print_json(completion.summary() | {"target": str(runner.plan.target)})
        return
    if not completion.text.endswith("\n"):
        _write("\n")
    say(_closing_note(model, completion, runner.plan.description), "dim")
