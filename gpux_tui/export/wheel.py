"""Making a wheel of gpux-tui from its installed files, since no package index has one."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

import gpux_widgets
from gpux_tui.base.errors import GpuxError
from gpux_tui.project.location import shipped_samples

_TAG = "py3-none-any"
_WHEEL_METADATA = f"Wheel-Version: 1.0\nGenerator: gpux-tui\nRoot-Is-Purelib: true\nTag: {_TAG}\n"


def _is_hidden_or_cached(path: Path) -> bool:
    return any(part == "__pycache__" or part.startswith(".") for part in path.parts)


def _package_files() -> dict[str, bytes]:
    """Return the content of the code and the samples, by their paths in the wheel."""
    folders = {
        "gpux_tui": Path(__file__).parents[1],
        "gpux_tui/sample_models": shipped_samples(),
        "gpux_widgets": Path(gpux_widgets.__file__).parent,
    }
    files = {}
    for prefix, folder in folders.items():
        for path in sorted(folder.rglob("*")):
            relative = path.relative_to(folder)
            if path.is_file() and not _is_hidden_or_cached(relative):
                files[f"{prefix}/{relative.as_posix()}"] = path.read_bytes()
    return files


def _metadata_files(installed: Distribution, dist_info: str) -> dict[str, bytes]:
    files = {}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        text = installed.read_text(name)
        if text is not None:
            files[f"{dist_info}/{name}"] = text.encode()
    files[f"{dist_info}/WHEEL"] = _WHEEL_METADATA.encode()
    return files


def _record(files: dict[str, bytes], record_path: str) -> bytes:
    """Return the wheel's RECORD, which lists each file with its hash and its size."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for path, content in files.items():
        digest = hashlib.sha256(content).digest()
        encoded = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        writer.writerow([path, f"sha256={encoded}", len(content)])
    writer.writerow([record_path, "", ""])
    return buffer.getvalue().encode()


def write_wheel(folder: Path) -> Path:
    """Write the wheel into a folder, and return its path."""
    try:
        installed = distribution("gpux-tui")
    except PackageNotFoundError:
        cause = "gpux-tui is not installed in this Python, so a wheel cannot be built from it."
        raise GpuxError(cause, "Name a wheel or a git URL with --source.") from None
    stem = f"gpux_tui-{installed.version}"
    dist_info = f"{stem}.dist-info"
    files = _package_files() | _metadata_files(installed, dist_info)
    record_path = f"{dist_info}/RECORD"
    files[record_path] = _record(files, record_path)

    wheel_path = folder / f"{stem}-{_TAG}.whl"
    with zipfile.ZipFile(wheel_path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return wheel_path
