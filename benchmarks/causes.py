"""Whether `why` names a planted slowdown first, and how much of the difference it explains.

    python benchmarks/causes.py [CASE ...]

It uses the environments openvino and webgpu of your own GPUX_HOME, and skips the cases that need
one which is missing.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from common import gpux, minilm, write_chain
from onnx import TensorProto, helper, numpy_helper


class Case(NamedTuple):
    name: str
    kind: str  # The first cause must be of this kind, and have `word` in its name or message.
    word: str
    target: str
    reference: str = "cpu"
    plant: Callable[[onnx.ModelProto], None] | None = None
    file: str | None = "onnx/model.onnx"  # This is MiniLM's. None is a chain of small products.


def follow(model: onnx.ModelProto, ending: str, steps: list[tuple[str, list[str], dict]]) -> None:
    """Put a chain of nodes after every node whose name has this ending."""
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if not node.name.endswith(ending):
            continue
        result = node.output[0]
        names = [f"{result}/{index}" for index in range(len(steps))] + [result]
        node.output[0] = names[0]
        for index, (op, constants, attributes) in enumerate(steps):
            inputs = [names[index], *constants]
            name = f"{node.name or result}_{index}"
            nodes.append(helper.make_node(op, inputs, [names[index + 1]], name, **attributes))
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    model.graph.ClearField("node")
    model.graph.node.extend(copies)


def add_constant(model: onnx.ModelProto, name: str, value: np.ndarray) -> None:
    model.graph.initializer.append(numpy_helper.from_array(value, name))


def forget_names(model: onnx.ModelProto) -> None:
    """Give every node and inner tensor a name that says nothing."""
    graph = model.graph
    graph.ClearField("value_info")
    made = [name for node in graph.node for name in node.output]
    renamed = {name: f"t{index}" for index, name in enumerate(made)}
    for output in graph.output:
        del renamed[output.name]
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]


def add_useless_work(model: onnx.ModelProto) -> None:
    follow(model, "attention/self/Softmax", [("Asin", [], {}), ("Sin", [], {})])
    forget_names(model)


def add_conversions(model: onnx.ModelProto) -> None:
    casts = [("Cast", [], {"to": TensorProto.DOUBLE}), ("Abs", [], {})]
    add_constant(model, "scale", np.float32(1 / 255))
    add_constant(model, "zero", np.uint8(0))
    pair = [("QuantizeLinear", ["scale", "zero"], {}), ("DequantizeLinear", ["scale", "zero"], {})]
    casts.append(("Cast", [], {"to": TensorProto.FLOAT}))
    follow(model, "attention/self/Softmax", (pair + casts) * 4)


def break_fusions(model: onnx.ModelProto) -> None:
    """A tensor that is also an output cannot be fused away."""
    for node in model.graph.node:
        if node.op_type in ("Erf", "Pow"):
            model.graph.output.append(helper.make_empty_tensor_value_info(node.output[0]))


def add_selu(model: onnx.ModelProto) -> None:
    """WebGPU has no kernel for Selu."""
    follow(model, "", [("Selu", [], {})])


def widen_one_layer(model: onnx.ModelProto) -> None:
    """Pad one feed-forward block with zeros to four times its width, which keeps the answers."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        is_first = node.name.startswith("/encoder/layer.3/intermediate/dense/")
        is_second = node.name == "/encoder/layer.3/output/dense/MatMul"
        if not (is_first or is_second):
            continue
        for name in weights.keys() & set(node.input):
            values = numpy_helper.to_array(weights[name])
            padding = [(0, 3 * size if size == 1536 else 0) for size in values.shape]
            weights[name].CopyFrom(numpy_helper.from_array(np.pad(values, padding), name))
    model.graph.ClearField("value_info")


PLANTED = "cpu:model=planted.onnx"
INT8 = "onnx/model_quantized.onnx"
CASES = [
    Case("threads", "threads", "threads=1", "cpu:threads=1,optimize=extended"),
    Case("optimization", "optimization", "optimize=none", "cpu:optimize=none"),
    Case("extra", "extra", "in ×6", PLANTED, plant=add_useless_work),
    Case("conversion", "conversion", "Cast", PLANTED, plant=add_conversions),
    Case("fusion", "fusion", "was lost", PLANTED, plant=break_fusions),
    Case("kernel", "kernel", "encoder/layer.3", PLANTED, plant=widen_one_layer),
    Case("fallback", "fallback", "Selu", "webgpu:model=planted.onnx", "webgpu", add_selu, None),
    Case("openvino", "kernel", "gains nothing from 8 bits", "openvino", file=INT8),
]


def run(case: Case) -> None:
    path = minilm(case.file) if case.file else write_chain(Path("chain.onnx"), 24, 32)
    if case.plant:
        model = onnx.load(path)
        case.plant(model)
        onnx.save(model, "planted.onnx")
    started = time.perf_counter()
    found = gpux("why", path, "-t", case.target, "--against", case.reference)
    seconds = time.perf_counter() - started
    ratio = found["target_ms"] / found["reference_ms"]
    if not found["causes"]:
        print(f"{case.name}: {ratio:.2f}× the time, {found['verdict']}, MISSED")
        return
    first = found["causes"][0]
    is_named = first["kind"] == case.kind and case.word in first["name"] + first["message"]
    explained = 1 - found["unexplained_ms"] / found["delta_ms"]
    print(
        f"{case.name}: {ratio:.2f}× the time, {'named first' if is_named else 'MISSED'}, "
        f"{explained:.0%} explained, in {seconds:.0f} s"
    )
    for cause in found["causes"]:
        print(f"    {cause['delta_ms']:+.2f} ms {cause['kind']}: {cause['message']}", flush=True)


def main() -> None:
    installed = gpux("providers")
    ready = {state["name"] for state in installed["providers"] if state["status"] == "ready"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for case in CASES:
            if sys.argv[1:] and case.name not in sys.argv[1:]:
                continue
            if case.target.partition(":")[0] in ready:
                run(case)
            else:
                print(f"{case.name}: skipped, since its provider is not ready")


if __name__ == "__main__":
    main()
