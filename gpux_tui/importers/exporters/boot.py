"""Start an export: `python boot.py FOLDER`. The package is loaded by its path, as a worker's is."""

import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    # Python puts this folder first, where a neighbour could hide one of the framework's modules.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = types.ModuleType("gpux_exporters")
    package.__path__ = [str(here)]
    sys.modules["gpux_exporters"] = package
    importlib.import_module("gpux_exporters.exporting").main(Path(sys.argv[1]))
