"""gpux clean"""

from gpux_tui.base.text import format_size
from gpux_tui.cli.options import JsonFlag
from gpux_tui.cli.terminal import print_json, show


def clean(as_json: JsonFlag = False) -> None:
    """Delete all caches, and temporary files left by killed commands. Caches rebuild on use."""
    from gpux_tui.base.caches import empty_caches
    from gpux_tui.project.leftovers import delete_leftovers

    freed = empty_caches() + delete_leftovers()
    if as_json:
        print_json({"freed_bytes": freed})
    else:
        show(f"Freed {format_size(freed)}.")
