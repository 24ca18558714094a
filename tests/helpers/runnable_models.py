"""Small models whose answers a test can work out, and projects around them."""

from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import yaml
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as port
from warm_starts import is_fork_server

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project

F32, I64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
X, Y = (port(name, F32, ["batch", 4]) for name in "xy")


def save(path, nodes, inputs=(X,), outputs=(Y,), **weights):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs, tensors),
        ir_version=9,
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 2)],
    )
    draft = Path(f"{path}.draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(model.SerializeToString())
    return draft.replace(path).absolute()


def _idle_loop(source, result):
    """It takes `trips` steps to change nothing."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Max", ["held", "held"], ["next"], "idle")],
        "body",
        [port("i", I64, []), port("go", BOOL, []), port("held", F32, None)],
        [port("go_on", BOOL, []), port("next", F32, None)],
    )
    return node("Loop", ["trips", "", source], [result], "wait", body=body)


def scaler(path, factor=2, trips=0):
    """y = factor * x. With trips, it is many times slower."""
    nodes = [node("Mul", ["x", "factor"], ["scaled" if trips else "y"], "scale")]
    weights = {"factor": np.float32(factor)}
    if trips:
        nodes.append(_idle_loop("scaled", "y"))
        weights["trips"] = np.int64(trips)
    return save(path, nodes, **weights)


def waiter(path):
    """y = x, after as many steps as the request asks for."""
    return save(path, [_idle_loop("x", "y")], [X, port("trips", I64, [])])


def lookup(path):
    """y = 10 * id, for ids below 100."""
    ids, found = port("ids", I64, ["batch"]), port("y", F32, ["batch"])
    table = 10 * np.arange(100, dtype=np.float32)
    return save(
        path, [node("Gather", ["table", "ids"], ["y"], "find")], [ids], [found], table=table
    )


def foldable(path):
    """Nearly all of this model's work is folded away once its shape is fixed."""
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Mul", ["shape", "wider"], ["large"]),
        node("ConstantOfShape", ["large"], ["zeros"]),
        node("Sin", ["zeros"], ["still"]),
        node("ReduceSum", ["still"], ["nothing"]),
        node("Sub", ["nothing", "x"], ["y"]),
    ]
    return save(path, nodes, wider=np.array([1, 50_000]))


def centrer(path):
    """Each row's answer depends on the others."""
    mean = node("ReduceMean", ["x", "axes"], ["mean"])
    return save(path, [mean, node("Sub", ["x", "mean"], ["y"])], axes=np.array([0]))


def layers(path, fault=None):
    """Three times MatMul, Add and Tanh. `fault` is a layer whose bias is off."""
    random, nodes, weights = np.random.default_rng(0), [], {}
    for n, (source, result) in enumerate([("x", "h0"), ("h0", "h1"), ("h1", "y")]):
        weights[f"w{n}"] = random.normal(size=(4, 4)).astype(np.float32) / 2
        weights[f"b{n}"] = np.full(4, 0.5 if n == fault else 0.1, np.float32)
        nodes += [
            node("MatMul", [source, f"w{n}"], [f"p{n}"], f"/layer{n}/MatMul"),
            node("Add", [f"p{n}", f"b{n}"], [f"s{n}"], f"/layer{n}/Add"),
            node("Tanh", [f"s{n}"], [result], f"/layer{n}/Tanh"),
        ]
    return save(path, nodes, **weights)


def configure(model, /, **sections):
    """Write a gpux.yml beside a model, and give its folder."""
    config = {"name": "demo", "model": {"source": model.name}, **sections}
    draft = model.with_name("gpux.draft")
    draft.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    draft.replace(model.with_name("gpux.yml"))
    return model.parent


def opened(path):
    return open_project(str(path), Job())


def plain_run(model, feeds):
    """What ONNX Runtime gives with nothing of ours around it."""
    return onnxruntime.InferenceSession(str(model)).run(None, feeds)


def workers(pid=None, recursive=False):
    """The live worker processes of a process, by default this one."""
    found = []
    for child in psutil.Process(pid).children(recursive):
        try:
            if "boot.py" in " ".join(child.cmdline()) and not is_fork_server(child.pid):
                found.append(child)
        except psutil.Error:
            continue
    return found
