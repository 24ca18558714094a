"""The judge on data: its verdicts over many seeds, its false alarms, and its memory.

judging.py [SEEDS]
"""

import subprocess
import sys
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import psutil
from common import GPUX, scratch

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
import misjudged_models
from judging_in_process import evaluate, evaluate_file, evaluator_of

SEEDS = int(sys.argv[1]) if len(sys.argv) > 1 else 20
ROWS = 5000
FEATURES = 32


def verdicts(folder: Path) -> None:
    for case in misjudged_models.CASES:
        passed: Counter[str] = Counter()
        for seed in range(SEEDS):
            project = folder / f"{case.__name__}_{seed}"
            project.mkdir()
            case(project, np.random.default_rng(seed))
            evaluator = evaluator_of(open_project(str(project), Job()))
            for model in ("close", "wrong"):
                passed[model] += evaluate_file(evaluator, project / f"{model}.onnx").passes
        print(
            f"{case.__name__}: of {SEEDS}, {passed['close']} close and {passed['wrong']} wrong pass"
        )


def write_classifier(folder: Path, class_count: int) -> np.ndarray:
    """Write rows that lie around the centres of their classes, and return those centres."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(FEATURES, class_count))
    centres /= np.linalg.norm(centres, axis=0)
    labels = np.arange(ROWS) % class_count
    features = centres.T[labels] + random.normal(0, 0.23, (ROWS, FEATURES))
    folder.mkdir()
    graph = misjudged_models.linear(FEATURES, "logits", class_count)
    weights = {"w": centres, "b": np.zeros(class_count)}
    misjudged_models.write_models(folder, random, graph, weights, {})
    header = ",".join([*(f"x{index}" for index in range(FEATURES)), "label"])
    rows = [[*row, label] for row, label in zip(features.round(3), labels, strict=True)]
    misjudged_models.write_project(folder, "task: classify", header, rows)
    return centres


def false_alarms(folder: Path) -> None:
    """Noise in the weights changes answers as int8 does, and harms no class in particular."""
    centres = write_classifier(folder, 1000)
    evaluator = evaluator_of(open_project(str(folder), Job()))
    results = []
    for seed in range(5 * SEEDS):
        noisy = centres + np.random.default_rng(seed).normal(0, 0.01, centres.shape)
        results.append(evaluate(evaluator, lambda feeds, w=noisy: {"logits": feeds["x"] @ w}))
    agreement = np.mean([scores.agreement for scores in results])
    within_limit = [scores for scores in results if scores.drop <= 0.01]
    alarms = [scores.reason for scores in within_limit if not scores.passes]
    print(f"1,000 classes, agreement {agreement:.1%}: {len(alarms)} of {len(within_limit)} fail")
    print(*alarms, sep="\n")


def peak_megabytes(folder: Path, class_count: int) -> float:
    """Return the peak of `eval` and its workers together."""
    write_classifier(folder, class_count)
    command = [*GPUX, "eval", "-t", "cpu", "-t", "cpu:model=close.onnx", "--json"]
    with chdir(folder):
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"eval failed in {folder}")
    return peak / 2**20


def main() -> None:
    with scratch() as folder:
        few = peak_megabytes(folder / "few", 20)
        many = peak_megabytes(folder / "many", 20_000)
        print(f"20,000 classes: {many:.0f} MB, {many / few:.2f}× that of 20 classes")
        verdicts(folder)
        false_alarms(folder / "noise")


if __name__ == "__main__":
    main()
