"""This interpreter's ONNX Runtime: importing it quietly, its plugins and its libraries."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import sys
import threading
from functools import cache
from typing import Any

_RELATED_PACKAGES = ("onnxruntime", "nvidia-", "tensorrt", "openvino", "torch", "executorch")
# `cache` alone would not stop two threads from registering the same plugin at once.
_register_lock = threading.Lock()


@cache
def runtime() -> Any:
    """Import ONNX Runtime with its telemetry turned off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read at import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows builds need this instead.
    return onnxruntime


@cache
def preload(name: str) -> None:
    """Load libraries that pip installed, since their folders are not on the loader's path."""
    if name == "cuda":
        if hasattr(runtime(), "preload_dlls"):
            runtime().preload_dlls()
    elif name == "openvino":
        # Only Windows needs this. The tool exits if pip installed no libraries, which is no
        # failure, since PATH may have them.
        with contextlib.suppress(ImportError, SystemExit):
            runtime()
            tools = importlib.import_module("onnxruntime.tools.add_openvino_win_libs")
            tools.add_openvino_libs_to_path()
    elif importlib.util.find_spec(name):
        importlib.import_module(name)


def plugin_devices(module_name: str, provider: str) -> list[Any]:
    """Register a plugin, once, and list its devices.

    It is registered under the provider's name, since some plugins take the name they are given.
    """
    with _register_lock:
        return _register(module_name, provider)


@cache
def _register(module_name: str, provider: str) -> list[Any]:
    module = importlib.import_module(module_name)
    runtime().register_execution_provider_library(provider, module.get_library_path())
    return [device for device in runtime().get_ep_devices() if device.ep_name == provider]


def _related_packages() -> dict[str, str]:
    """Return the version of each installed package that can affect how a model runs."""
    versions = {}
    for package in importlib.metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        if name.startswith(_RELATED_PACKAGES):
            versions[name] = package.version
    return versions


def describe(plugins: list[str]) -> dict[str, Any]:
    """Describe what is installed, even if ONNX Runtime cannot be imported."""
    description: dict[str, Any] = {
        "python": platform.python_version(),
        "paths": [entry for entry in sys.path if entry.endswith("-packages")],
        "packages": _related_packages(),
        "plugins": [name for name in plugins if importlib.util.find_spec(name)],
    }
    try:
        description["runtime"] = runtime().__version__
        description["built_in"] = runtime().get_available_providers()
    except Exception as error:
        description["error"] = str(error)
    return description
