"""Activations such as SiLU, which give about zero for every input below some floor.

A convolution's result often reaches much further below that floor than above zero. Leaving that
part out of its range costs nothing, and makes each 8-bit step smaller.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto

from gpux_tui.variants.layers import attributes_of
from gpux_tui.variants.rewiring import only_readers


class Gate(NamedTuple):
    function: Callable[[np.ndarray], np.ndarray]
    floor: float


def _hard_gate(alpha: float, beta: float) -> Gate:
    return Gate(lambda x: x * (alpha * x + beta).clip(0, 1), floor=min(-beta / alpha, 0))


# At this floor, a sigmoid in 8 bits has already become zero.
_SILU = Gate(lambda x: x * (1 + np.tanh(x / 2)) / 2, floor=-6.5)


def _gate_of(name: str, readers: Sequence[NodeProto]) -> Gate | None:
    operators = [node.op_type for node in readers]
    if operators == ["HardSwish"]:
        return _hard_gate(1 / 6, 0.5)
    if len(readers) != 2:
        return None
    gate, product = readers
    if product.op_type != "Mul" or set(product.input) != {name, gate.output[0]}:
        return None
    if gate.op_type == "Sigmoid":
        return _SILU
    attributes = attributes_of(gate)
    alpha = attributes.get("alpha", 0.2)
    if gate.op_type == "HardSigmoid" and alpha > 0:
        return _hard_gate(alpha, attributes.get("beta", 0.5))
    return None


def find_gates(graph: GraphProto) -> dict[str, Gate]:
    """Return the gate of each value that nothing else reads."""
    readers = only_readers(graph)
    gates = {}
    for name, nodes in readers.items():
        gate = _gate_of(name, nodes)
        # A sigmoid that has another use may need the values below the floor.
        is_private = all(len(readers.get(node.output[0], ())) == 1 for node in nodes[:-1])
        if gate and is_private:
            gates[name] = gate
    return gates
