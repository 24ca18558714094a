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
_registering = threading.Lock()  # `cache` alone lets threads that call at once all run


@cache
def runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # the switch for Windows builds
    return onnxruntime


@cache
def preload(name: str) -> None:
    """Load libraries that pip installed, since their folders are not on the loader's path."""
    if name == "cuda":
        if hasattr(runtime(), "preload_dlls"):
            runtime().preload_dlls()
    elif name == "openvino":
        # Only Windows needs it. It exits where pip installed no libraries, but PATH may have them.
        with contextlib.suppress(ImportError, SystemExit):
            runtime()
            tools = importlib.import_module("onnxruntime.tools.add_openvino_win_libs")
            tools.add_openvino_libs_to_path()
    elif importlib.util.find_spec(name):
        importlib.import_module(name)


def plugin_devices(module_name: str, provider: str) -> list[Any]:
    """Register a plugin, once, and list its devices. Some take the name they are registered as."""
    with _registering:
        return _register(module_name, provider)


@cache
def _register(module_name: str, provider: str) -> list[Any]:
    module = importlib.import_module(module_name)
    runtime().register_execution_provider_library(provider, module.get_library_path())
    return [device for device in runtime().get_ep_devices() if device.ep_name == provider]


def describe(plugins: list[str]) -> dict[str, Any]:
    """What is installed. It answers even where ONNX Runtime cannot be imported."""
    packages = {}
    for package in importlib.metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        if name.startswith(_RELATED_PACKAGES):
            packages[name] = package.version
    found: dict[str, Any] = {
        "python": platform.python_version(),
        "paths": [entry for entry in sys.path if entry.endswith("-packages")],
        "packages": packages,
        "plugins": [name for name in plugins if importlib.util.find_spec(name)],
    }
    try:
        found["runtime"] = runtime().__version__
        found["built_in"] = runtime().get_available_providers()
    except Exception as error:
        found["error"] = str(error)
    return found
