"""ExecuTorch 1.6 and newer, on a .pte file."""

from .method import ExecuTorchProgram as load
from .method import probe_model

__all__ = ["load", "probe_model"]
