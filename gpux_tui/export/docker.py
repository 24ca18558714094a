"""A Dockerfile that serves an exported folder."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.export.wheel import write_wheel
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.installer import cuda_major_of, cuda_packages, has_gpu_before_turing
from gpux_tui.providers.probe import Installation

PORT = 8080
_WHEEL_NAME = re.compile(r"gpux_tui-[\w.+!-]+\.whl")
# It has no room for a secret: no query, and no user but that of ssh, which takes no password.
_GIT_URL = re.compile(
    r"git\+(https?://|ssh://([\w.-]+@)?)([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?"
    r"/[\w.~%+/-]+(@[\w.%+/-]+)?(#(egg|subdirectory)=[\w./-]+(&(egg|subdirectory)=[\w./-]+)?)?",
    re.ASCII,
)
_MAY_HOLD_SECRET = re.compile(r"://[^/]*@|://[^/]*:.*@|[?#]")
_OLDEST_PYTHON = (3, 11)  # that gpux-tui runs on
_PYTHON_WITH_ALL_WHEELS = (3, 12)  # of every provider that runs on Linux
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
    """No message repeats a URL, since it may hold a token."""
    if source is None or _GIT_URL.fullmatch(source):
        return
    if source.startswith("git+") and _MAY_HOLD_SECRET.search(source):
        raise GpuxError(
            "The URL in --source seems to hold a token or a password, which the Dockerfile and its "
            "image would keep.",
            "Give the URL without it, or leave out --source to put a wheel in the export.",
        )
    is_url = "://" in source or ("@" in source and not Path(source).is_file())
    if is_url or not _WHEEL_NAME.fullmatch(Path(source).name):
        raise GpuxError(
            "--source is neither a wheel of gpux-tui on this machine nor a git URL.",
            "Give a file like gpux_tui-0.2.0-py3-none-any.whl, or git+https://HOST/PATH@TAG.",
        )
    require_file(Path(source))


def _python_version(provider: Provider, measured: Installation) -> str:
    """A Python in which the provider's wheel ran has that wheel, which ours may not."""
    has_wheel = provider.packages[0].partition("[")[0] in measured.packages
    version = tuple(map(int, re.findall(r"\d+", measured.python or "")[:2]))
    if not has_wheel or version < _OLDEST_PYTHON:
        version = _PYTHON_WITH_ALL_WHEELS
    return "{}.{}".format(*version)


def _runtime_packages(provider: Provider, versions: Mapping[str, str]) -> list[str]:
    """At the versions that were measured, where they are known."""
    packages = [each for each in provider.packages if "win32" not in each]
    if "cuda" in provider.preload:
        wheel = versions.get("onnxruntime-gpu")
        cuda = 12 if not wheel and has_gpu_before_turing() else cuda_major_of(wheel)
        # The image may run on any card, and CUDA 12 is what the older ones need.
        packages = cuda_packages(provider, cuda, for_old_gpus=True)
    pinned = []
    for package in packages:
        name = re.split("[<>=]", package)[0]
        version = versions.get(name.partition("[")[0])
        is_runtime = name.startswith("onnxruntime")
        pinned.append(f"{name}=={version}" if version and is_runtime else package)
    return pinned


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
    folder: Path, tag: str, provider: Provider, measured: Installation, source: str | None
) -> list[str]:
    """`measured` is where the provider ran, if it did. Gives what does not carry over."""
    notes = []
    if "linux" not in provider.platforms:
        notes.append(f"{provider.title} is not available on Linux, so a container runs on CPU.")
        provider = PROVIDERS["cpu"]
        measured = Installation()
    text = _TEMPLATE.format(
        tag=tag.lower(),
        gpus="--gpus all " * (provider.vendor == "NVIDIA"),
        port=PORT,
        python=_python_version(provider, measured),
        install="\n".join(_install(folder, source, _runtime_packages(provider, measured.packages))),
        health=json.dumps(["python", "-c", _HEALTH]),
        serve=json.dumps([*_SERVE, "--no-watch", "--cases"]),
    )
    (folder / "Dockerfile").write_text(text, encoding="utf-8")
    if provider.name not in ("cpu", "cuda", "tensorrt", "openvino"):
        notes.append(f"The Dockerfile installs no system libraries for {provider.title}. Add them.")
    return notes
