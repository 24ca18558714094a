import shutil

from gpux_tui.base.text import format_size
from gpux_tui.cli.common import JsonFlag, VerboseFlag, print_json, show


def clean(as_json: JsonFlag = False, verbose: VerboseFlag = False) -> None:
    """Delete cached variants, engines and probes. They are made again when needed."""
    from gpux_tui.base.home import cache_path

    folders = [cache_path(name) for name in ("variants", "engines", "probes", "requests")]
    size = sum(
        file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file()
    )
    for folder in filter(lambda folder: folder.is_dir(), folders):
        shutil.rmtree(folder)
    print_json({"freed_bytes": size}) if as_json else show(f"Freed {format_size(size)}.")
