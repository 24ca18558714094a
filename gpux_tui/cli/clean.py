from pathlib import Path

from gpux_tui.base.text import format_size
from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, show


def clean(as_json: JsonFlag = False) -> None:
    """Delete all caches, and temporary files left by killed commands. Caches rebuild on use."""
    from gpux_tui.base.caches import delete_unused, empty_caches
    from gpux_tui.base.drafts import PREFIX
    from gpux_tui.base.home import data_path
    from gpux_tui.project.location import known_projects
    from gpux_tui.project.shared_folder import builds_in

    stores = [data_path(name) for name in ("models", "samples")]
    projects = {Path.cwd(), *(config.parent for _, config in known_projects())}
    projects.update(data_path("samples").glob("[!.]*"))
    stores += [builds for folder in projects for builds in builds_in(folder)]
    size = empty_caches() + sum(delete_unused(store, f"{PREFIX}*") for store in stores)
    print_json({"freed_bytes": size}) if as_json else show(f"Freed {format_size(size)}.")
