"""Deleting a damaged variant or engine cache, so that the next plan makes it again."""

import re
import shutil
from pathlib import Path

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.home import cache_path
from gpux_tui.session.plans import Plan
from gpux_tui.workers.failures import OutOfMemory

# ONNX Runtime's words for a file that no provider could load.
_BAD_FILE = re.compile(r"Load model from .* failed|INVALID_PROTOBUF|Deserialize tensor")
# TensorRT's for an engine that it cannot read. A build that fails is reported in other words.
_BAD_ENGINE = re.compile(r"could not deserialize engine|EP Failed to Build Engine")


def _discard(folder: Path) -> bool:
    """Whether there was anything in it, and it is gone."""
    had_files = any(folder.glob("*"))
    shutil.rmtree(folder, ignore_errors=True)
    return had_files and not folder.exists()


def _discard_engines(plan: Plan) -> bool:
    """A cache that the user's own option names is left alone."""
    named = {Path(value) for value in plan.spec.options.values()}
    return any(_discard(folder) for folder in named if folder.parent == cache_path("engines"))


def discard_after_load(plan: Plan, error: GpuxError) -> bool:
    """Whether something cached that may have made the load fail was deleted."""
    folder = plan.artifact[0].parent
    is_bad_file = not isinstance(error, RunError) or _BAD_FILE.search(error.log)
    if is_bad_file:
        return folder.parent == cache_path("variants") and _discard(folder)
    return not isinstance(error, OutOfMemory) and _discard_engines(plan)


def discard_after_run(plan: Plan, error: GpuxError) -> bool:
    """TensorRT reads the engine of a dynamic model only at its first run."""
    is_bad_engine = isinstance(error, RunError) and _BAD_ENGINE.search(error.log)
    return bool(is_bad_engine) and _discard_engines(plan)
