from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.text import format_size
from gpux_tui.cli.options import InstallFlag, JsonFlag, KeepProgramFlag, PythonOption
from gpux_tui.cli.terminal import print_json, say, show, terminal_job


def pull(
    repository: Annotated[
        str, typer.Argument(metavar="REPO", help="A repository, such as Xenova/all-MiniLM-L6-v2.")
    ],
    file: Annotated[
        str | None,
        typer.Option(
            "--file",
            "-f",
            help="The ONNX file to fetch; by default, the one with the plainest name.",
        ),
    ] = None,
    choose: Annotated[bool, typer.Option("--choose", help="Pick the file from a list.")] = False,
    list_only: Annotated[bool, typer.Option("--list", help="Only list its ONNX files.")] = False,
    folder: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder for the project.")
    ] = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit.")] = None,
    python: PythonOption = None,
    install: InstallFlag = False,
    keep_program: KeepProgramFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Fetch a model from the Hugging Face hub as a project, exporting it if it has no ONNX file."""
    from gpux_tui.importers import hub
    from gpux_tui.importers.downloads import look_up

    offer = look_up(repository, revision)
    lines = [
        f"{i:3}  {name}  {format_size(offer.files[name])}" for i, name in enumerate(offer.models, 1)
    ]
    if list_only:
        if as_json:
            print_json({"files": {name: offer.files[name] for name in offer.models}})
        else:
            show(*lines or ["It has no ONNX file, so pull would export one."])
        return
    if choose and lines:
        say("\n".join(lines))
        number = typer.prompt("File", default=1, type=int, err=True)
        file = offer.models[number - 1] if 1 <= number <= len(offer.models) else str(number)
    with terminal_job() as job:
        pulled = hub.pull(offer, hub.PullRequest(file, folder, python, install, keep_program), job)
    if as_json:
        print_json(pulled)
        return
    task = f"Its task is {pulled.task}. " if pulled.task else ""
    show(f"{'Exported' if pulled.exported else 'Pulled'} {pulled.file} into {pulled.folder}")
    if pulled.original:
        show(f"The settings that it lacks come from its original, {pulled.original}.")
    show(
        *(check.describe("the original") for check in pulled.checks),
        f"{task}Open it with: gpux-tui {folder or pulled.name}",
    )
    if keep_program:
        show(f"Compare it with PyTorch: gpux bench {folder or pulled.name} -t cpu -t torch")
    elif not file and len(offer.models) > 1:
        say(f"The repository has {len(offer.models)} ONNX files; --choose lists them.", "dim")
