"""How much each layer changes a model's outputs, when it alone has the lower precision.

One model holds both forms of every layer, each pair behind an If. So there is one session to
load, and the damage is that of the real kernels.
"""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from gpux_tui.model.signature.decoders import find_decoder
from gpux_tui.variants.bodies import Bodies
from gpux_tui.variants.calibrating import open_session, read_inputs
from gpux_tui.variants.layers import names_of
from gpux_tui.variants.methods import Method, as_body, weight_of
from gpux_tui.variants.recipes import Layer, Ranking
from gpux_tui.variants.rewiring import rename, sort_nodes
from gpux_tui.variants.unsigned import make_unsigned

_MOST_INPUTS = 16
_SECONDS = 6  # after which no further input is begun
_MOST_DAMAGE = 1e6  # which stands for NaN too


def _switch(proto: ModelProto, bodies: Bodies, method: Method, node: NodeProto, flag: str) -> None:
    plain, lowered = as_body([node]), as_body([node])
    bodies.put_back(lowered, method.convert(bodies.take(lowered)))
    outputs = [info.name for info in plain.output]
    branches: dict[str, Any] = {"then_branch": lowered, "else_branch": plain}
    for role, body in branches.items():
        rename(body, {name: f"{name}/{role}" for name in outputs})
        sort_nodes(body)
    node.CopyFrom(helper.make_node("If", [flag], outputs, **branches))


def _error(found: Sequence[Any], wanted: Sequence[Any]) -> float:
    """The worst output's distance from the right one, as a share of that one's length."""
    errors = [0.0]
    for ours, theirs in zip(found, wanted, strict=True):
        if isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
            if ours.shape != theirs.shape:
                return 1.0
            right = theirs[finite := np.isfinite(theirs)].astype(np.float64)
            error = float(np.linalg.norm(ours[finite] - right) / (np.linalg.norm(right) or 1))
            errors.append(error if error < _MOST_DAMAGE else _MOST_DAMAGE)
    return max(errors)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _token_error(wanted: Sequence[Any]) -> Callable[[Sequence[Any]], float]:
    """The root of twice the KL divergence, which is about how far a token's probability moves."""
    right = _log_softmax(wanted[0])
    shares = np.exp(right)

    def error(found: Sequence[Any]) -> float:
        kl = float((shares * (right - _log_softmax(found[0]))).sum(-1).mean())
        return math.sqrt(2 * max(kl, 0)) if kl < _MOST_DAMAGE else _MOST_DAMAGE

    return error


def rank(method: Method, inputs: Sequence[Path]) -> Ranking:
    proto = method.prepared()
    if not (nodes := method.layers(proto.graph)):
        raise ValueError("the model's main graph has no layer that this precision changes")
    method.calibrate(proto, inputs)
    weights = {weight.name: weight for weight in proto.graph.initializer}
    flag_of = [f"lowers/{names_of(node)[0]}" for node in nodes]  # tied weights have one
    by_flag = {
        flag: Layer(names=names_of(node), op=node.op_type, weights=math.prod(weight.dims))
        for node, flag in zip(nodes, flag_of, strict=True)
        for weight in [weight_of(node, weights)]
    }
    bodies, flags, layers = Bodies(proto, method.source), list(by_flag), list(by_flag.values())
    for node, flag in zip(nodes, flag_of, strict=True):
        _switch(proto, bodies, method, node, flag)
    proto.graph.input.extend(helper.make_tensor_value_info(f, TensorProto.BOOL, []) for f in flags)
    make_unsigned(proto, method.source)  # or saturation on this processor would count as damage
    session, off = open_session(proto, method.source), dict.fromkeys(flags, np.array(False))
    names = [port.name for port in method.model.inputs]
    outputs = [decoder.logits] if (decoder := find_decoder(method.model)) else None
    errors, began = list[list[float]](), time.monotonic()
    for feeds in itertools.islice(read_inputs(inputs, names), _MOST_INPUTS):
        right = session.run(outputs, feeds | off)
        error = _token_error(right) if decoder else partial(_error, wanted=right)
        errors.append([])
        for flag in flags:
            print(f"layer {len(errors[-1]) + 1} of {len(flags)}", flush=True)
            errors[-1].append(error(session.run(outputs, feeds | off | {flag: np.array(True)})))
        if time.monotonic() - began > _SECONDS:
            break
    for layer, damage in zip(layers, np.mean(errors, axis=0), strict=True):
        layer.sensitivity = float(damage)
    return Ranking(layers=sorted(layers, key=lambda each: -each.sensitivity), inputs=len(errors))
