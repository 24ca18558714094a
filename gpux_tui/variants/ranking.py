"""Measuring how much each layer changes a model's outputs when it alone has the lower precision.

One model holds both forms of every layer, each pair behind an If. So there is one session to
load, and the error is that of the real kernels.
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

from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import cache_length
from gpux_tui.model.signature.decoders import find_decoder
from gpux_tui.variants.bodies import BodyEditor, as_body
from gpux_tui.variants.layers import layer_names, weight_of, weights_by_name, why_no_layers
from gpux_tui.variants.methods import Method
from gpux_tui.variants.probing import open_session, read_inputs
from gpux_tui.variants.recipes import Layer, Ranking
from gpux_tui.variants.rewiring import rename, sort_nodes
from gpux_tui.variants.unsigned import make_unsigned

_MAX_INPUTS = 16
_TIME_BUDGET_SECONDS = 6  # No further input is begun after this.
_MAX_ERROR = 1e6  # This stands for NaN too.


def _make_switchable(node: NodeProto, switch: str, method: Method, editor: BodyEditor) -> None:
    """Replace a layer with an If, which runs it in the lower precision when the switch is on."""
    original = as_body([node])
    converted = as_body([node])
    editor.replace(converted, method.convert(editor.extract(converted)))
    outputs = [info.name for info in original.output]
    branches: dict[str, Any] = {"then_branch": converted, "else_branch": original}
    for branch, body in branches.items():
        rename(body, {name: f"{name}/{branch}" for name in outputs})
        sort_nodes(body)
    node.CopyFrom(helper.make_node("If", [switch], outputs, **branches))


def _add_switches(proto: ModelProto, nodes: list[NodeProto], method: Method) -> dict[str, Layer]:
    """Give each layer a boolean input that lowers its precision. Return the layers by input."""
    weights = weights_by_name(proto.graph)
    editor = BodyEditor(proto, method.source)
    layers = {}
    for node in nodes:
        names = layer_names(node)
        switch = f"lowers/{names[0]}"  # Tied weights share their names, and so their switch.
        weight_count = math.prod(weight_of(node, weights).dims)
        layers[switch] = Layer(names=names, op=node.op_type, weights=weight_count)
        _make_switchable(node, switch, method, editor)
    for switch in layers:
        proto.graph.input.append(helper.make_tensor_value_info(switch, TensorProto.BOOL, []))
    return layers


def _output_error(actual_outputs: Sequence[Any], expected_outputs: Sequence[Any]) -> float:
    """Return the largest distance of a float output from the expected one, relative to its norm."""
    max_error = 0.0
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f":
            continue
        if actual.shape != expected.shape:
            return 1.0
        is_finite = np.isfinite(expected)
        reference = expected[is_finite].astype(np.float64)
        distance = np.linalg.norm(actual[is_finite] - reference)
        error = float(distance / (np.linalg.norm(reference) or 1))
        if math.isnan(error) or error > _MAX_ERROR:
            error = _MAX_ERROR
        max_error = max(max_error, error)
    return max_error


def _cache_error(actual_outputs: Sequence[Any], expected_outputs: Sequence[Any]) -> float:
    """Return the root mean square of the outputs' errors. A decoder reads them all together."""
    pairs = zip(actual_outputs, expected_outputs, strict=True)
    errors = [_output_error([actual], [expected]) for actual, expected in pairs]
    return math.sqrt(np.mean(np.square(errors)))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _token_error_from(expected_logits: np.ndarray) -> Callable[[Sequence[Any]], float]:
    """Return a function that gives the error of a run whose only output is the logits.

    The error is the root of twice the KL divergence, which is about how far a token's probability
    moves.
    """
    log_probabilities = _log_softmax(expected_logits)
    probabilities = np.exp(log_probabilities)

    def token_error(outputs: Sequence[Any]) -> float:
        log_ratios = log_probabilities - _log_softmax(outputs[0])
        kl = float((probabilities * log_ratios).sum(-1).mean())
        if math.isnan(kl) or kl >= _MAX_ERROR:
            return _MAX_ERROR
        return math.sqrt(2 * max(kl, 0))

    return token_error


def _logits_name(model: Model) -> str | None:
    """Return the output that scores the next token, if the model is a decoder."""
    if decoder := find_decoder(model):
        return decoder.logits
    # A decoder that attends to an encoder cannot generate alone, but it has a cache too.
    has_cache = any(map(cache_length, model.inputs))
    return next((port.name for port in model.outputs if has_cache and "logits" in port.name), None)


def _measure_errors(
    session: Any, model: Model, switches: list[str], inputs: Sequence[Path]
) -> list[list[float]]:
    """Turn on one switch at a time. Return a row of errors for each input there was time for."""
    all_off = dict.fromkeys(switches, np.array(False))
    input_names = [port.name for port in model.inputs]
    logits = _logits_name(model)
    output_names = [logits] if logits else None
    gives_cache = all(port.name.startswith("present") for port in model.outputs)
    outputs_error = _cache_error if gives_cache else _output_error

    rows = []
    started = time.monotonic()
    for feeds in itertools.islice(read_inputs(inputs, input_names), _MAX_INPUTS):
        expected = session.run(output_names, feeds | all_off)
        if logits:
            error_of = _token_error_from(expected[0])
        else:
            error_of = partial(outputs_error, expected_outputs=expected)
        errors = []
        for number, switch in enumerate(switches, start=1):
            print(f"layer {number} of {len(switches)}", flush=True)
            one_on = all_off | {switch: np.array(True)}
            errors.append(error_of(session.run(output_names, feeds | one_on)))
        rows.append(errors)
        if time.monotonic() - started > _TIME_BUDGET_SECONDS:
            break
    return rows


def rank(method: Method, inputs: Sequence[Path]) -> Ranking:
    """Rank the layers of the main graph by their sensitivity to a method's lower precision."""
    proto = method.prepare()
    if not method.layers(proto.graph):
        raise ValueError(why_no_layers(proto.graph, "layer that this precision changes"))
    method.calibrate(proto, inputs)
    layers = _add_switches(proto, method.layers_to_convert(proto.graph), method)
    make_unsigned(proto, method.source)  # Saturation on this processor must not count as error.

    session = open_session(proto, method.source)
    errors = _measure_errors(session, method.model, list(layers), inputs)
    for layer, mean_error in zip(layers.values(), np.mean(errors, axis=0), strict=True):
        layer.sensitivity = float(mean_error)
    ranked = sorted(layers.values(), key=lambda layer: layer.sensitivity, reverse=True)
    return Ranking(layers=ranked, inputs=len(errors))
