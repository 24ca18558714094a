"""Classifiers with random weights for `tuning.py`, each with rows that it labels itself."""

import csv
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FEATURES, CLASSES, TOKENS = 16, 4, 32
CONFIG = "name: {}\ntask: classify\nmodel: {{source: model.onnx}}\n"


def _write(
    folder: Path, blocks: int, width: int, rows: int, ruined: int | None
) -> tuple[Path, Path]:
    """Residual blocks on TOKENS vectors. The `ruined` one's input has one huge, unused channel."""
    random, weights, nodes = np.random.default_rng(0), [], []

    def add(operator: str, *inputs: str | np.ndarray, name: str = "", **attributes) -> str:
        names = [each if isinstance(each, str) else f"w{len(nodes)}" for each in inputs]
        for each in inputs:
            if not isinstance(each, str):
                weights.append(numpy_helper.from_array(each, f"w{len(nodes)}"))
        nodes.append(helper.make_node(operator, names, [f"v{len(nodes)}"], name, **attributes))
        return nodes[-1].output[0]

    def matrix(height: int, breadth: int, gain: float = 1) -> np.ndarray:
        return random.standard_normal((height, breadth), np.float32) * (gain / height**0.5)

    hidden = add("MatMul", "x", matrix(FEATURES, width), name="first")
    hidden = add("Add", add("Unsqueeze", hidden, np.array([1])), matrix(TOKENS, width))
    for block in range(blocks):
        given, weight = add("Tanh", hidden), matrix(width, width, 0.5)
        if block == ruined:
            weight *= 4
            weight[0] = 0
            given = add("Add", given, np.eye(1, width, dtype=np.float32)[0] * 3000)
        hidden = add("Add", hidden, add("MatMul", given, weight, name=f"block{block}"))
    pooled = add("ReduceMean", hidden, axes=[1], keepdims=0)
    logits = add("MatMul", pooled, matrix(width, CLASSES), name="last")
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])]
        for name, size in (("x", FEATURES), (logits, CLASSES))
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "main", *ports),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    while weights:
        model.graph.initializer.add().CopyFrom(weights.pop())
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=blocks * width**2 > 2**28)
    (folder / "gpux.yml").write_text(CONFIG.format(folder.name))

    # Rows near a boundary between classes are left out, as a trained model has few of them.
    features = random.standard_normal((2 * rows, FEATURES), np.float32)
    (scores,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x": features})
    clearest = np.argsort(-np.diff(np.sort(scores)[:, -2:])[:, 0])[:rows]
    with (folder / "rows.csv").open("w", newline="") as file:
        header = [*(f"f{n}" for n in range(FEATURES)), "label"]
        csv.writer(file).writerows(
            [header, *([*features[n], scores[n].argmax()] for n in clearest)]
        )
    return folder, folder / "rows.csv"


def write_ruined(folder: Path) -> tuple[Path, Path]:
    return _write(folder, blocks=16, width=1024, rows=600, ruined=5)


def write_large(folder: Path) -> tuple[Path, Path]:
    """2 GB."""
    return _write(folder, blocks=32, width=4096, rows=100, ruined=None)
