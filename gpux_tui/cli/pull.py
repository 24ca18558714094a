"""gpux pull"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import format_size
from gpux_tui.cli.options import InstallFlag, JsonFlag, KeepHeadFlag, KeepProgramFlag, PythonOption
from gpux_tui.cli.terminal import print_json, say, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.importers.downloads import HubRepository
    from gpux_tui.importers.hub import Pulled


def _numbered_files(repository: "HubRepository") -> list[str]:
    return [
        f"{number:3}  {file}  {format_size(repository.files[file])}"
        for number, file in enumerate(repository.onnx_files, start=1)
    ]


def _list_files(repository: "HubRepository", as_json: bool) -> None:
    if as_json:
        print_json({"files": {file: repository.files[file] for file in repository.onnx_files}})
    elif repository.onnx_files:
        show(*_numbered_files(repository))
    else:
        show("It has no ONNX file, so pull would export one.")


def _ask_for_file(repository: "HubRepository") -> str:
    say("\n".join(_numbered_files(repository)))
    number: int = typer.prompt("File", default=1, type=int, err=True)
    if 1 <= number <= len(repository.onnx_files):
        return repository.onnx_files[number - 1]
    # The pull refuses this as it does any file that the repository lacks.
    return str(number)


def _show_pulled(pulled: "Pulled", project: Path | str) -> None:
    verb = "Exported" if pulled.exported else "Pulled"
    files = f"{pulled.file} and {pulled.decoder}" if pulled.decoder else pulled.file
    show(f"{verb} {files} into {pulled.folder}")
    if pulled.original:
        show(f"The settings that it lacks come from its original, {pulled.original}.")
    for check in pulled.checks:
        show(check.describe("the original"))
    task_note = f"Its task is {pulled.task}. " if pulled.task else ""
    show(f"{task_note}Open it with: gpux-tui {project}")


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
    keep_head: KeepHeadFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Fetch a model from the Hugging Face hub as a project, exporting it if it has no ONNX file."""
    from gpux_tui.importers import hub
    from gpux_tui.importers.downloads import look_up

    hub_repository = look_up(repository, revision)
    if list_only:
        _list_files(hub_repository, as_json)
        return
    file_count = len(hub_repository.onnx_files)
    if choose and file_count > 0:
        file = _ask_for_file(hub_repository)
    request = hub.PullRequest(file, folder, python, install, keep_program, keep_head)
    with terminal_job() as job:
        pulled = hub.pull(hub_repository, request, job)
    if as_json:
        print_json(pulled)
        return
    project = folder or pulled.name
    _show_pulled(pulled, project)
    if keep_program:
        show(f"Compare it with PyTorch: gpux bench {project} -t cpu -t torch")
    elif not (file or pulled.exported) and file_count > (2 if pulled.decoder else 1):
        say(f"The repository has {file_count} ONNX files; --choose lists them.", "dim")
