"""Deleting a damaged variant or engine cache, so that the next plan makes it again."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.home import cache_path
from gpux_tui.session.plans import Plan
from gpux_tui.workers.failures import OutOfMemory

# These are ONNX Runtime's words for a file that no provider could load.
_BAD_FILE = re.compile(r"Load model from .* failed|INVALID_PROTOBUF|Deserialize tensor")
# These are TensorRT's words for an engine that it cannot read. A failed build has other words.
_BAD_ENGINE = re.compile(r"could not deserialize engine|EP Failed to Build Engine")


def _discard(folder: Path) -> bool:
    """Delete a folder, and return whether it had any files and is now gone."""
    had_files = any(folder.glob("*"))
    shutil.rmtree(folder, ignore_errors=True)
    return had_files and not folder.exists()


def _discard_engines(plan: Plan) -> bool:
    """Delete the plan's engine cache, unless it is a folder that the user chose."""
    for value in plan.spec.options.values():
        folder = Path(value)
        if folder.parent == cache_path("engines") and _discard(folder):
            return True
    return False


def _discard_variant(plan: Plan) -> bool:
    """Delete the plan's model if it is a cached variant."""
    folder = plan.artifact[0].parent
    if folder.parent != cache_path("variants"):
        return False
    return _discard(folder)


def _discard_in_each_piece(plan: Plan, discard: Callable[[Plan], bool]) -> bool:
    outcomes = [discard(piece) for piece in plan.pieces]
    return any(outcomes)


def discard_after_load(plan: Plan, error: GpuxError) -> bool:
    """Delete the cache that may have made a load fail, and return whether there was one."""
    if not isinstance(error, RunError) or _BAD_FILE.search(error.log):
        return _discard_in_each_piece(plan, _discard_variant)
    if isinstance(error, OutOfMemory):
        return False
    return _discard_in_each_piece(plan, _discard_engines)


def discard_after_run(plan: Plan, error: GpuxError) -> bool:
    """Delete the engine that made a run fail, and return whether there was one.

    TensorRT reads the engine of a dynamic model only at its first run.
    """
    if isinstance(error, RunError) and _BAD_ENGINE.search(error.log):
        return _discard_in_each_piece(plan, _discard_engines)
    return False
