"""Measuring whether 8-bit products saturate, which a processor's flags only suggest."""

from collections.abc import Mapping

import numpy as np

WEIGHT_TYPES = ("int8", "uint8")
_ZERO_POINTS = {"int8": 0, "uint8": 128}
_DEPTH = 64
_WEIGHT = 127
# Every pair of products is too large for 16 bits, so saturation halves the sum.
SAMPLE = np.full((4, _DEPTH), 255, np.float32)
_RIGHT_SUM = _DEPTH * 255 * _WEIGHT
_MAX_ERROR = 0.05  # which allows for bfloat16


def probe_model() -> bytes:
    """For each type of weight, one product as an integer operator and one in QDQ form."""
    from onnx import TensorProto, helper, numpy_helper

    stored: dict[str, np.ndarray] = {"one": np.array(1, np.float32), "zero": np.array(0, np.uint8)}
    node = helper.make_node
    nodes = [node("QuantizeLinear", ["x", "one", "zero"], ["q"])]
    outputs = []
    for dtype, zero_point in _ZERO_POINTS.items():
        weight, zero = f"{dtype}_weight", f"{dtype}_zero"
        stored[weight] = np.full((_DEPTH, _DEPTH), zero_point + _WEIGHT, dtype)
        stored[zero] = np.array(zero_point, dtype)
        nodes += [
            node("MatMulInteger", ["q", weight, "zero", zero], [f"{dtype}_sum"]),
            node("Cast", [f"{dtype}_sum"], [f"{dtype}_integer"], to=TensorProto.FLOAT),
            node("DequantizeLinear", ["q", "one", "zero"], [f"{dtype}_x"]),
            node("DequantizeLinear", [weight, "one", zero], [f"{dtype}_w"]),
            node("MatMul", [f"{dtype}_x", f"{dtype}_w"], [f"{dtype}_qdq"]),
        ]
        outputs += [f"{dtype}_integer", f"{dtype}_qdq"]
    x, *results = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, SAMPLE.shape)
        for name in ("x", *outputs)
    )
    weights = [numpy_helper.from_array(values, name) for name, values in stored.items()]
    graph = helper.make_graph(nodes, "saturation", [x], results, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def saturating_types(outputs: Mapping[str, np.ndarray]) -> list[str]:
    """The types of weight for which the probe model's answer to SAMPLE is wrong."""
    wrong = [n for n, sums in outputs.items() if not np.allclose(sums, _RIGHT_SUM, _MAX_ERROR)]
    return [dtype for dtype in WEIGHT_TYPES if any(name.startswith(dtype) for name in wrong)]
