"""Find the fastest way to run an ONNX model that still gives the right answer.

The names in `__all__` are the whole public API. They load on first use, so that the command line
starts without NumPy or ONNX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpux_tui.base.version import VERSION

if TYPE_CHECKING:
    from gpux_tui.api.runtime import GPUXRuntime
    from gpux_tui.base.errors import GpuxError
    from gpux_tui.model.graph import Graph, Node, Value
    from gpux_tui.model.reading import Model, read_model
    from gpux_tui.model.tensors import Tensor
    from gpux_tui.project.info import ModelInfo
    from gpux_tui.session.info import ExecutionProvider

__version__ = VERSION
__all__ = [
    "ExecutionProvider",
    "GPUXRuntime",
    "GpuxError",
    "Graph",
    "Model",
    "ModelInfo",
    "Node",
    "Tensor",
    "Value",
    "read_model",
]

_MODULE_OF = {
    "ExecutionProvider": "session.info",
    "GPUXRuntime": "api.runtime",
    "GpuxError": "base.errors",
    "Graph": "model.graph",
    "Model": "model.reading",
    "ModelInfo": "project.info",
    "Node": "model.graph",
    "Tensor": "model.tensors",
    "Value": "model.graph",
    "read_model": "model.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_OF[name]}")
    return getattr(module, name)
