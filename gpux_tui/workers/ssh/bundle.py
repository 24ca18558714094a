"""The engine as one zip file, which Python can run and import from."""

import io
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gpux_tui import engine

_MAIN = b"from gpux_engine.boot import main\nmain()\n"


@cache
def engine_bundle() -> bytes:
    """Return the content of the zip file.

    The same source always gives the same bytes, since their hash says whether a host has them.
    """
    folder = Path(engine.__file__).parent
    members = {"__main__.py": _MAIN}
    for file in sorted(folder.rglob("*.py")):
        relative_path = file.relative_to(folder).as_posix()
        members[f"gpux_engine/{relative_path}"] = file.read_bytes()
    nvml = find_spec("pynvml")  # It is one file of plain Python.
    assert nvml is not None and nvml.origin is not None
    members["libraries/pynvml.py"] = Path(nvml.origin).read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)  # This has a fixed date, where a name would get today's.
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
