"""A Dockerfile that serves an exported folder."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.export.wheel import write_wheel
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.installer import cuda_major_of, cuda_packages, has_gpu_before_turing
from gpux_tui.providers.probe import Installation
from gpux_tui.workers.environments import DEFAULT

PORT = 8080
_WHEEL_NAME = re.compile(r"gpux_tui-[\w.+!-]+\.whl")
# This leaves no room for a secret. It allows no query, and a user only for ssh, with no password.
_GIT_URL = re.compile(
    r"git\+(https?://|ssh://([\w.-]+@)?)([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?"
    r"/[\w.~%+/-]+(@[\w.%+/-]+)?(#(egg|subdirectory)=[\w./-]+(&(egg|subdirectory)=[\w./-]+)?)?",
    re.ASCII,
)
_MAY_HOLD_SECRET = re.compile(r"://[^/]*@|://[^/]*:.*@|[?#]")
_OLDEST_PYTHON = (3, 11)  # gpux-tui needs at least this.
_PYTHON_WITH_ALL_WHEELS = (3, 12)  # Every provider for Linux has a wheel for this.
_NEED_NO_SYSTEM_LIBRARIES = ("cpu", "cuda", "tensorrt", "openvino")
_HEALTH_URL = f"http://127.0.0.1:{PORT}/health"
_HEALTH_CHECK = f"import urllib.request as u; u.urlopen('{_HEALTH_URL}', timeout=4)"
_SERVE = ["gpux", "serve", "/model", "--host", "0.0.0.0", "--port", str(PORT)]
_INSTALL_GIT = "apt-get update && apt-get install -y --no-install-recommends git ca-certificates"
_TEMPLATE = """\
# docker build -t {tag} .
# docker run {gpus}-p 127.0.0.1:{port}:{port} -e GPUX_TOKEN {tag}
FROM python:{python}-slim

{install}

RUN useradd --create-home gpux
COPY --chown=gpux . /model
USER gpux
WORKDIR /model{task_env}

EXPOSE {port}
HEALTHCHECK --start-period=120s CMD {health}
# --cases replays the test cases, and stops if this machine gives different answers.
CMD {serve}
"""


def check_source(source: str | None) -> None:
    """Refuse a source of gpux-tui that is neither a local wheel nor a git URL without secrets.

    No message repeats a URL, since it may hold a token.
    """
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


def _without_extras(package: str) -> str:
    return package.partition("[")[0]


def _python_version(provider: Provider, measured: Installation) -> str:
    """Choose the image's Python, which must be one that the provider has a wheel for."""
    # The Python in which the provider ran has such a wheel. The current one may not.
    ran_provider = _without_extras(provider.packages[0]) in measured.packages
    numbers = re.findall(r"\d+", measured.python or "")
    version = tuple(int(number) for number in numbers[:2])
    if not ran_provider or version < _OLDEST_PYTHON:
        version = _PYTHON_WITH_ALL_WHEELS
    return f"{version[0]}.{version[1]}"


def _linux_packages(provider: Provider, versions: Mapping[str, str]) -> list[str]:
    if "cuda" not in provider.preload:
        return [package for package in provider.packages if "win32" not in package]
    runtime_version = versions.get("onnxruntime-gpu")
    cuda = cuda_major_of(runtime_version)
    if not runtime_version and has_gpu_before_turing():
        cuda = 12
    # The image may run on any card, and CUDA 12 is what the older ones need.
    return cuda_packages(provider, cuda, for_old_gpus=True)


def _pinned(package: str, versions: Mapping[str, str]) -> str:
    """Pin a package of ONNX Runtime to the version that was measured, if that is known."""
    name = re.split("[<>=]", package)[0]
    version = versions.get(_without_extras(name))
    if version and name.startswith("onnxruntime"):
        return f"{name}=={version}"
    return package


def _pip_install(*requirements: str) -> str:
    command = ["pip", "install", "--no-cache-dir", *requirements]
    return f"RUN {json.dumps(command)}"


def _prepare_source(folder: Path, source: str | None) -> tuple[str, str]:
    """Return the Dockerfile's line that makes gpux-tui installable, and what pip then installs.

    Unless the source is a git URL, this puts a wheel in the folder.
    """
    if source and _GIT_URL.fullmatch(source):
        return f"RUN {_INSTALL_GIT}", source
    wheel = Path(shutil.copy(source, folder)) if source else write_wheel(folder)
    return f"COPY {wheel.name} /tmp/", f"/tmp/{wheel.name}"


def _install_lines(folder: Path, source: str | None, packages: list[str]) -> list[str]:
    first_line, requirement = _prepare_source(folder, source)
    uses_default_runtime = any(re.fullmatch("onnxruntime(==.*)?", package) for package in packages)
    if uses_default_runtime:
        return [first_line, _pip_install(requirement, *packages)]
    return [
        first_line,
        _pip_install(requirement),
        "# ONNX Runtime's wheels overwrite each other, so the default one is uninstalled first.",
        "RUN pip uninstall -y onnxruntime",
        _pip_install(*packages),
    ]


def _add_environment(name: str | None) -> str:
    """Return a line that registers the image's own Python under the name that the task asks for."""
    if name in (None, DEFAULT):
        return ""
    command = ["gpux", "env", "add", name, "--python", "/usr/local/bin/python"]
    return f"\nRUN {json.dumps(command)}"


def write_dockerfile(
    folder: Path,
    tag: str,
    provider: Provider,
    measured: Installation,
    source: str | None,
    serve_flags: Sequence[str] = (),
    task_env: str | None = None,
) -> list[str]:
    """Write the Dockerfile, and return notes on what does not carry over to the image.

    `measured` is the installation in which the provider ran. It is empty if the provider did not.
    """
    notes = []
    if "linux" not in provider.platforms:
        notes.append(f"{provider.title} is not available on Linux, so a container runs on CPU.")
        provider = PROVIDERS["cpu"]
        measured = Installation()
    versions = measured.packages
    packages = [_pinned(package, versions) for package in _linux_packages(provider, versions)]
    text = _TEMPLATE.format(
        tag=tag.lower(),
        gpus="--gpus all " if provider.vendor == "NVIDIA" else "",
        port=PORT,
        task_env=_add_environment(task_env),
        python=_python_version(provider, measured),
        install="\n".join(_install_lines(folder, source, packages)),
        health=json.dumps(["python", "-c", _HEALTH_CHECK]),
        serve=json.dumps([*_SERVE, "--no-watch", "--cases", *serve_flags]),
    )
    (folder / "Dockerfile").write_text(text, encoding="utf-8")
    if provider.name not in _NEED_NO_SYSTEM_LIBRARIES:
        notes.append(f"The Dockerfile installs no system libraries for {provider.title}. Add them.")
    return notes
