"""Measuring whether 8-bit products saturate, which a processor's flags only suggest."""

from collections.abc import Mapping

import numpy as np

_ZERO_POINTS = {"int8": 0, "uint8": 128}  # The keys are the types of weight that are tried.
_DEPTH = 64
_WEIGHT = 127
_ACTIVATION = 255
# Every pair of products is too large for 16 bits, so saturation halves the sum.
SAMPLE = np.full((4, _DEPTH), _ACTIVATION, np.float32)
_EXPECTED_SUM = _DEPTH * _ACTIVATION * _WEIGHT
_MAX_RELATIVE_ERROR = 0.05  # This allows for bfloat16.


def probe_model() -> bytes:
    """Build a model with two products for each type of weight: an integer one, and one in QDQ."""
    from onnx import TensorProto, helper, numpy_helper

    constants: dict[str, np.ndarray] = {
        "one": np.array(1, np.float32),
        "zero": np.array(0, np.uint8),
    }
    nodes = [helper.make_node("QuantizeLinear", ["x", "one", "zero"], ["q"])]
    output_names = []
    for dtype, zero_point in _ZERO_POINTS.items():
        weight = f"{dtype}_weight"
        zero = f"{dtype}_zero"
        constants[weight] = np.full((_DEPTH, _DEPTH), zero_point + _WEIGHT, dtype)
        constants[zero] = np.array(zero_point, dtype)
        nodes += [
            helper.make_node("MatMulInteger", ["q", weight, "zero", zero], [f"{dtype}_sum"]),
            helper.make_node("Cast", [f"{dtype}_sum"], [f"{dtype}_integer"], to=TensorProto.FLOAT),
            helper.make_node("DequantizeLinear", ["q", "one", "zero"], [f"{dtype}_x"]),
            helper.make_node("DequantizeLinear", [weight, "one", zero], [f"{dtype}_w"]),
            helper.make_node("MatMul", [f"{dtype}_x", f"{dtype}_w"], [f"{dtype}_qdq"]),
        ]
        output_names += [f"{dtype}_integer", f"{dtype}_qdq"]

    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, SAMPLE.shape)]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, SAMPLE.shape)
        for name in output_names
    ]
    weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "saturation", inputs, outputs, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def saturating_types(outputs: Mapping[str, np.ndarray]) -> list[str]:
    """Return the types of weight for which the probe model's answer to SAMPLE is wrong."""
    wrong_outputs = [
        name
        for name, sums in outputs.items()
        if not np.allclose(sums, _EXPECTED_SUM, rtol=_MAX_RELATIVE_ERROR)
    ]
    return [
        dtype for dtype in _ZERO_POINTS if any(name.startswith(dtype) for name in wrong_outputs)
    ]
