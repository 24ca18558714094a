"""predict against sentence-transformers, and its memory on a long file.

Usage: python benchmarks/predicting.py STSB.CSV PYTHON
STSB.CSV has the columns text and text_pair. PYTHON has sentence-transformers, onnx and onnxscript.
"""

import csv
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from common import GPUX, gpux, scratch, with_range

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROUNDS = 5
# Each loads the model, warms it up, and prints the seconds that the sentences then take.
TIMED = """
import sys, time, numpy
model, file, output = sys.argv[1:]
sentences = open(file, encoding="utf-8").read().splitlines()
{load}
embed(sentences[:64])
start = time.perf_counter()
embeddings = embed(sentences)
print(time.perf_counter() - start)
numpy.save(output, embeddings)
"""
PEER = """
from sentence_transformers import SentenceTransformer
embed = SentenceTransformer(model, device="cpu").encode
"""
OURS = """
from gpux_tui import GPUXRuntime
runtime = GPUXRuntime(model, "cpu")
embed = lambda texts: [each["embedding"] for each in runtime.predict(texts)]
"""


def script_seconds(python: str, load: str, *arguments: object) -> tuple[float, float]:
    """Once the model is loaded, and in all."""
    command = [python, "-c", TIMED.format(load=load), *map(str, arguments)]
    start = time.perf_counter()
    loaded = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return loaded, time.perf_counter() - start


def predict(project: Path, data: Path, output: Path, watch: bool = False) -> tuple[float, float]:
    """Seconds of the whole command, and the peak megabytes of it and its worker together."""
    command = [*GPUX, "predict", project, "--data", data, "-t", "cpu", "-o", output]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
    while watch and process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.1)
    if process.wait():
        raise SystemExit("predict failed")
    return time.perf_counter() - start, peak / 2**20


def main(table: str, python: str) -> None:
    with Path(table).open(encoding="utf-8", newline="") as file:
        sentences = [row[key] for row in csv.DictReader(file) for key in ("text", "text_pair")]
    with scratch() as folder:
        project, data = folder / "project", folder / "sentences.txt"
        gpux("pull", MODEL, "-o", project, "--python", python)
        data.write_text("\n".join(sentences), encoding="utf-8")
        theirs, ours = folder / "theirs.npy", folder / "ours.npy"
        rounds = [
            (
                *script_seconds(python, PEER, MODEL, data, theirs),
                script_seconds(sys.executable, OURS, project, data, ours)[0],
                predict(project, data, ours)[0],
            )
            for _ in range(ROUNDS)
        ]
        peer_loaded, peer_whole, loaded, whole = np.transpose(rounds)
        print(f"{len(sentences):,} sentences take the loaded peer {with_range(peer_loaded)} s")
        print(f"Speed of GPUXRuntime.predict, both loaded: {with_range(peer_loaded / loaded)}")
        print(f"Speed of gpux predict, both with start-up: {with_range(peer_whole / whole)}")
        print(f"The same, against the loaded peer: {with_range(peer_loaded / whole)}")
        print(f"Largest difference in a value: {np.abs(np.load(theirs) - np.load(ours)).max():.2g}")
        peaks = []
        for count in (10_000, 100_000):
            lines = zip(range(count), itertools.cycle(sentences))
            data.write_text("".join(f"{n} {text}\n" for n, text in lines), encoding="utf-8")
            peaks.append(predict(project, data, ours, watch=True)[1])
            print(f"{count:,} rows: {peaks[-1]:.0f} MB at the peak", flush=True)
        print(f"Memory at 100,000 rows is {peaks[1] / peaks[0]:.2f} times that at 10,000")


if __name__ == "__main__":
    main(*sys.argv[1:])
