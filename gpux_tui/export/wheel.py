"""This product as a wheel, made from its installed files. No index has it under its name."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import gpux_widgets
from gpux_tui.base.errors import GpuxError
from gpux_tui.project.location import shipped_samples

_TAG = "py3-none-any"
_WHEEL = f"Wheel-Version: 1.0\nGenerator: gpux-tui\nRoot-Is-Purelib: true\nTag: {_TAG}\n"


def _files() -> dict[str, bytes]:
    folders = {
        "gpux_tui": Path(__file__).parents[1],
        "gpux_tui/sample_models": shipped_samples(),
        "gpux_widgets": Path(gpux_widgets.__file__).parent,
    }
    found = {}
    for name, folder in folders.items():
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            inner = path.relative_to(folder)
            if not any(part == "__pycache__" or part.startswith(".") for part in inner.parts):
                found[f"{name}/{inner.as_posix()}"] = path.read_bytes()
    return found


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    lines = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        lines.writerow([name, f"sha256={digest}", len(content)])
    lines.writerow([own_name, "", ""])
    return buffer.getvalue().encode()


def write_wheel(folder: Path) -> Path:
    try:
        installed = distribution("gpux-tui")
    except PackageNotFoundError:
        cause = "gpux-tui is not installed in this Python, so a wheel cannot be built from it."
        raise GpuxError(cause, "Name a wheel or a git URL with --source.") from None
    stem, files = f"gpux_tui-{installed.version}", _files()
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if (text := installed.read_text(name)) is not None:
            files[f"{stem}.dist-info/{name}"] = text.encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)
    path = folder / f"{stem}-{_TAG}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path
