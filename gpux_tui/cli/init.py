"""gpux init"""

from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_in
from gpux_tui.cli.options import DataOption, JsonFlag
from gpux_tui.cli.terminal import print_json, show, terminal_job


def init(
    model: Annotated[
        Path | None,
        typer.Argument(
            help="An ONNX file, or Whisper's folder. With --task, the one in gpux.yml will do."
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|./task.py",
            help="The model's task, or a Python file for your own. A new file gets a starter.",
        ),
    ] = None,
    data: DataOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing gpux.yml.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a commented gpux.yml for a model, in the current folder."""
    from gpux_tui.config.storage import read_text, save_text
    from gpux_tui.config.templates import new_config
    from gpux_tui.importers.cards import settings_for
    from gpux_tui.model.reading import read_model
    from gpux_tui.project.location import CONFIG_NAMES, Location, config_in, main_file, peek
    from gpux_tui.project.protection import model_files, protect
    from gpux_tui.tasks.catalogue import is_task_file, task_entry
    from gpux_tui.tasks.initializing import Initialized, can_add_task, initialize, typed_task

    folder = Path.cwd()
    existing = config_in(folder)
    if model is None and existing and task:
        source = peek(existing, "model", "source")
        model = path_in(folder, source) if source else None
    if model is None:
        raise typer.BadParameter("Name an ONNX file.", param_hint="MODEL")
    opened = read_model(main_file(model))
    path = existing or folder / CONFIG_NAMES[0]
    protect(path, reads=model_files(opened))
    task = typed_task(task, folder) if task else None
    adds_task = bool(existing and task and not force and can_add_task(path, opened, task))
    if existing and not force and not adds_task:
        raise GpuxError(f"{existing.name} already exists.", "To replace it, add --force.")
    with terminal_job() as job:
        if adds_task:
            text = read_text(path)
        else:
            checkpoint = settings_for(opened, folder, job)
            # These supply the steps that are missing, or else warn of them in their own words.
            supplies_steps = is_task_file(task or "") or task_entry(task).tries_settings
            noting = job.without_warnings() if supplies_steps else job
            text = new_config(opened, folder, job=noting, checkpoint=checkpoint, task=task)
        made = Initialized(text)
        if task or data:
            made = initialize(Location(path), text, task, data, job)
        save_text(path, made.text)
    if as_json:
        result: dict[str, object] = {"path": path}
        if made.task_file:
            result["task_file"] = made.task_file
        if made.found:
            result["search"] = made.found.details
        print_json(result)
        return
    if made.found:
        show(*made.found.sentences)
    done = f"Updated {path.name}." if adds_task else f"Wrote {path.name}."
    if made.wrote_starter:
        done += f" {task} is a starter to edit. Commands run it once you add --trust."
    elif made.task_file:
        done += f" {task} is left as it is. Commands run it once you add --trust."
    show(f"{done} Open it with: gpux-tui")
