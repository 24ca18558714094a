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
    """The same bytes for the same source, since its hash says whether it must be copied."""
    folder = Path(engine.__file__).parent
    members = {"__main__.py": _MAIN}
    for file in sorted(folder.rglob("*.py")):
        members[f"gpux_engine/{file.relative_to(folder).as_posix()}"] = file.read_bytes()
    nvml = find_spec("pynvml")  # one file of plain Python
    assert nvml and nvml.origin
    members["libraries/pynvml.py"] = Path(nvml.origin).read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
