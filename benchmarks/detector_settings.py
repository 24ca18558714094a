"""The mAP of the settings that `init` finds for a detector, beside those of its own metadata.

Usage: python benchmarks/detector_settings.py MODEL.onnx DATA...
"""

import contextlib
import sys
import time
from pathlib import Path

import onnx
from common import gpux, scratch


def mean_average_precision(project: str, data: Path) -> float:
    [target] = gpux("eval", project, "--data", data, "-t", "cpu")["targets"]
    return target["value"]


def main(model: Path, all_data: list[Path]) -> None:
    stripped = onnx.load(model)
    has_metadata = bool(stripped.metadata_props)
    del stripped.metadata_props[:]
    for data in all_data:
        with scratch() as folder, contextlib.chdir(folder):
            onnx.save(stripped, "model.onnx")
            start = time.perf_counter()
            found = gpux("init", "model.onnx", "--task", "detect", "--data", data)
            seconds = time.perf_counter() - start
            print(f"{model.name} on {data.name}: init took {seconds:.0f} s")
            for choice in found["search"]["choices"]:
                print(f"  {choice['name']}: {choice['value']} ({choice['outcome']})")
            print(f"  mAP {mean_average_precision('.', data):.3f}")
        if has_metadata:
            print(f"  mAP {mean_average_precision(str(model), data):.3f} by its metadata")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), [Path(name).resolve() for name in sys.argv[2:]])
