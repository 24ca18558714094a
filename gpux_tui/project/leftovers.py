"""Where killed commands leave their drafts, and deleting those."""

from pathlib import Path

from gpux_tui.base.caches import delete_dead_drafts, delete_unused
from gpux_tui.base.drafts import PREFIX
from gpux_tui.base.home import data_path
from gpux_tui.project.location import known_projects
from gpux_tui.project.shared_folder import CASES, STATE, builds_in


def delete_leftovers() -> int:
    """Delete the drafts of dead commands, and return the number of bytes freed.

    It looks here, one folder down, in every known project and in the product's own folders.
    """
    here = Path.cwd()
    projects = {here}
    projects.update(config.parent for _, config in known_projects())
    projects.update(data_path("samples").glob("[!.]*"))

    # Only the product writes to a store. The other folders may hold the user's files too.
    stores = [data_path("models"), data_path("samples")]
    other_folders = {data_path(), data_path("history"), *here.glob("[!.]*/"), *projects}
    for project in projects:
        stores.extend(builds_in(project))
        for name in (CASES, STATE):
            other_folders.add(project / name)
            other_folders.update(project.glob(f"{name}/[!.]*/"))

    freed_bytes = sum(delete_unused(store, f"{PREFIX}*") for store in stores)
    freed_bytes += sum(delete_dead_drafts(folder) for folder in other_folders)
    return freed_bytes
