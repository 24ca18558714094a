"""gpux init"""

from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, show, terminal_job


def init(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an existing gpux.yml.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a commented gpux.yml for a model, in the current folder."""
    from gpux_tui.config.storage import save_text
    from gpux_tui.config.templates import new_config
    from gpux_tui.importers.cards import settings_for
    from gpux_tui.model.reading import read_model
    from gpux_tui.project.location import CONFIG_NAMES, config_in
    from gpux_tui.project.protection import model_files, protect

    folder = Path.cwd()
    opened = read_model(model)
    existing = config_in(folder)
    path = existing or folder / CONFIG_NAMES[0]
    protect(path, reads=model_files(opened))
    if existing and not force:
        raise GpuxError(f"{existing.name} already exists.", "To replace it, add --force.")
    with terminal_job() as job:
        checkpoint = settings_for(opened, folder, job)
        save_text(path, new_config(opened, folder, job=job, checkpoint=checkpoint))
    if as_json:
        print_json({"path": path})
    else:
        show(f"Wrote {path.name}. Open it with: gpux-tui")
