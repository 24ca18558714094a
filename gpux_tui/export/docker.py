"""A Dockerfile that serves an exported folder."""

import json
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.base.text import shorten
from gpux_tui.export.wheel import write_wheel
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.installer import cuda_major_of

PORT = 8080
_WHEEL_NAME = re.compile(r"gpux_tui-[\w.+!-]+\.whl")
_GIT_URL = re.compile(r"git\+(https?|ssh)://[!-~]+")
_PIP = ["pip", "install", "--no-cache-dir"]
_HEALTH = f"import urllib.request as u; u.urlopen('http://127.0.0.1:{PORT}/health', timeout=4)"
_SERVE = ["gpux", "serve", "/model", "--host", "0.0.0.0", "--port", str(PORT)]
_GET_GIT = "apt-get update && apt-get install -y --no-install-recommends git ca-certificates"
_TEMPLATE = """\
# docker build -t {tag} .
# docker run {gpus}-p 127.0.0.1:{port}:{port} -e GPUX_TOKEN {tag}
FROM python:{python}-slim

{install}

RUN useradd --create-home gpux
COPY --chown=gpux . /model
USER gpux
WORKDIR /model

EXPOSE {port}
HEALTHCHECK --start-period=120s CMD {health}
# --cases replays the test cases, and stops if this machine gives different answers.
CMD {serve}
"""


def check_source(source: str | None) -> None:
    if source is None or _GIT_URL.fullmatch(source):
        return
    if not _WHEEL_NAME.fullmatch(Path(source).name) or "://" in source:
        raise GpuxError(
            f'"{shorten(source)}" is neither a wheel of gpux-tui nor a git URL.',
            "Give a file like gpux_tui-0.2.0-py3-none-any.whl, or git+https://HOST/PATH@TAG.",
        )
    require_file(Path(source))


def _runtime_packages(provider: Provider, versions: Mapping[str, str]) -> list[str]:
    """At the versions that were measured, where they are known."""
    cuda, packages = cuda_major_of(versions.get("onnxruntime-gpu")), []
    for written in (each for each in provider.packages if "win32" not in each):
        package = written.format(cuda=cuda)
        version = versions.get(package.partition("[")[0])
        packages.append(f"{package}=={version}" if version else package)
    return packages


def _install(folder: Path, source: str | None, packages: list[str]) -> list[str]:
    if source and _GIT_URL.fullmatch(source):
        lines, product = [f"RUN {_GET_GIT}"], source
    else:
        wheel = Path(shutil.copy(source, folder)) if source else write_wheel(folder)
        lines, product = [f"COPY {wheel.name} /tmp/"], f"/tmp/{wheel.name}"
    if any(re.fullmatch("onnxruntime(==.*)?", package) for package in packages):
        return [*lines, f"RUN {json.dumps([*_PIP, product, *packages])}"]
    return [
        *lines,
        f"RUN {json.dumps([*_PIP, product])}",
        "# ONNX Runtime's wheels overwrite each other, so the default one is uninstalled first.",
        "RUN pip uninstall -y onnxruntime",
        f"RUN {json.dumps([*_PIP, *packages])}",
    ]


def write_dockerfile(
    folder: Path, tag: str, provider: Provider, versions: Mapping[str, str], source: str | None
) -> list[str]:
    """Gives what does not carry over."""
    notes = []
    if "linux" not in provider.platforms:
        notes.append(f"{provider.title} is not available on Linux, so a container runs on CPU.")
        provider = PROVIDERS["cpu"]
    text = _TEMPLATE.format(
        tag=tag.lower(),
        gpus="--gpus all " * (provider.vendor == "NVIDIA"),
        port=PORT,
        python="{}.{}".format(*sys.version_info),
        install="\n".join(_install(folder, source, _runtime_packages(provider, versions))),
        health=json.dumps(["python", "-c", _HEALTH]),
        serve=json.dumps([*_SERVE, "--no-watch", "--cases"]),
    )
    (folder / "Dockerfile").write_text(text, encoding="utf-8")
    if provider.name not in ("cpu", "cuda", "tensorrt", "openvino"):
        notes.append(f"The Dockerfile installs no system libraries for {provider.title}. Add them.")
    return notes
