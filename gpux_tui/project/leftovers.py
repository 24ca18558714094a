"""Where killed commands leave their drafts, and deleting those."""

from pathlib import Path

from gpux_tui.base.caches import delete_dead_drafts, delete_unused
from gpux_tui.base.drafts import PREFIX
from gpux_tui.base.home import data_path
from gpux_tui.project.location import known_projects
from gpux_tui.project.shared_folder import CASES, STATE, builds_in


def delete_leftovers() -> int:
    """Look here, one folder down, in every known project and in our own folders.

    Gives the bytes freed.
    """
    here = Path.cwd()
    projects = {here, *(config.parent for _, config in known_projects())}
    projects.update(data_path("samples").glob("[!.]*"))
    stores = [data_path("models"), data_path("samples")]
    shared = {data_path(), data_path("history"), *here.glob("[!.]*/"), *projects}
    for project in projects:
        stores += builds_in(project)
        for name in (CASES, STATE):
            shared.update([project / name, *project.glob(f"{name}/[!.]*/")])
    freed = sum(delete_unused(store, f"{PREFIX}*") for store in stores)
    return freed + sum(map(delete_dead_drafts, shared))
