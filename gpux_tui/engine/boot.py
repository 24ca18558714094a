"""Start a worker: `python boot.py`, or on another machine `python engine.zip`.

With the argument `task_worker`, it runs the user's own task in place of models.

The package is loaded by its path. Putting its parent on `sys.path` would hide this environment's
ONNX Runtime behind the one that is installed beside the product.
"""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

_STDIN = 0
_STDOUT = 1
_STDERR = 2


def _load_package() -> None:
    """Make this folder importable as `gpux_engine`, and only under that name."""
    folder = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder.resolve()]
    spec = importlib.util.spec_from_file_location(
        "gpux_engine", folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)


def main() -> None:
    # Libraries print to stdout, so replies go to a private copy of it, and stdout goes to stderr.
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)
    # On Windows, loading a DLL can hang for as long as another thread is reading stdin.
    requests = os.fdopen(os.dup(_STDIN), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    module = "task_worker" if sys.argv[1:] == ["task_worker"] else "worker"
    worker = importlib.import_module(f"gpux_engine.{module}")
    worker.serve(requests, replies)


if __name__ == "__main__":
    _load_package()
    main()
