"""In what two matched nodes differ, and in what two models differ outside their nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper

from gpux_tui.base.text import format_shape, shorten
from gpux_tui.model.diff.contents import Contents, default_attributes, domain_of, stated_attributes
from gpux_tui.model.diff.differences import Detail
from gpux_tui.model.diff.matching import Matching
from gpux_tui.model.diff.precision import data_inputs, precision_of
from gpux_tui.model.diff.rewiring import rewired_operands
from gpux_tui.model.diff.wiring import COMMUTATIVE, INPUT, OUTPUT, Operand, Vertex, Wiring
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import NOT_NUMERIC, Tensor
from gpux_tui.model.types import Port, as_text, dtype_name

_MAX_SHOWN_ELEMENTS = 8
_MAX_REWIRED = 8
_NONE = "none"


def operator_of(node: Node) -> str:
    domain = domain_of(node)
    return f"{domain}:{node.op_type}" if domain else node.op_type


def _tensor_text(tensor: Tensor, contents: Contents) -> str:
    if tensor.size <= _MAX_SHOWN_ELEMENTS and contents.weight(tensor).digest:
        values = ", ".join(str(value) for value in tensor.numpy().flat)
        return shorten(f"[{values}]" if tensor.shape else values)
    return f"{tensor.dtype} {format_shape(tensor.shape)}"


def _attribute_text(name: str, value: Any, contents: Contents) -> str:
    if name == "to" and isinstance(value, int):  # This is the element type of a Cast.
        return dtype_name(value)
    if value is None:
        return _NONE
    if isinstance(value, Tensor):
        return _tensor_text(value, contents)
    if isinstance(value, float):
        return str(np.float32(value))
    return shorten(str(value))


def _outputs_text(node: Node) -> str:
    return shorten(str(node.output_positions))


def _largest_gap(a: Tensor, b: Tensor) -> float | None:
    if a.dtype.startswith(NOT_NUMERIC):
        return None
    gap = 0.0
    with np.errstate(invalid="ignore"):
        for chunk_a, chunk_b in zip(a.chunks(), b.chunks(), strict=True):
            gap = float(np.fmax.reduce(np.abs(chunk_a - chunk_b), initial=gap))
    return gap


def precision_details(a: Node, b: Node) -> list[Detail]:
    before = precision_of(a)
    after = precision_of(b)
    if before and after and before != after:
        return [Detail("precision", "", before, after)]
    return []


class PairComparer:
    """Lists the details in which two matched vertices differ."""

    def __init__(self, matching: Matching, contents: Contents) -> None:
        self._matching = matching
        self._contents = contents
        self._has_same_opsets = matching.a.model.opsets == matching.b.model.opsets

    def details(self, a: Vertex, b: Vertex) -> list[Detail]:
        found = []
        in_a = a.operands
        in_b = b.operands
        is_same_operator = True
        if a.node and b.node:
            if not a.is_conversion:
                found += precision_details(a.node, b.node)
            is_same_operator = a.op == b.op and domain_of(a.node) == domain_of(b.node)
            if not is_same_operator:
                found.append(Detail("operator", "", operator_of(a.node), operator_of(b.node)))
                in_a = _data_operands(a.node, self._matching.a)
                in_b = _data_operands(b.node, self._matching.b)
            has_same_attributes = a.exact == b.exact and self._has_same_opsets
            if a.family == b.family and not has_same_attributes:
                found += self._attributes(a.node, b.node, is_same_operator)
            if is_same_operator and a.node.output_positions != b.node.output_positions:
                found.append(Detail("outputs", "", _outputs_text(a.node), _outputs_text(b.node)))
        # Another operator may keep the same weights in another layout, and take other settings.
        if is_same_operator:
            has_new_precision = any(detail.kind == "precision" for detail in found)
            found += self._weights(a, b, has_new_precision)
        else:
            in_a = [operand for operand in in_a if operand.source]
            in_b = [operand for operand in in_b if operand.source]
        if is_same_operator or len(in_a) == len(in_b):
            found += self._inputs(a.op, in_a, in_b)
        if found and a.node and b.node:
            found += _shape_details(a.node, b.node)
        return found

    def _attributes(self, a: Node, b: Node, is_same_operator: bool) -> Iterator[Detail]:
        opsets_a = self._matching.a.model.opsets
        opsets_b = self._matching.b.model.opsets
        stated_a = stated_attributes(a, opsets_a)
        stated_b = stated_attributes(b, opsets_b)
        all_a = default_attributes(a, opsets_a) | stated_a
        all_b = default_attributes(b, opsets_b) | stated_b
        names = all_a.keys() & all_b.keys()
        if is_same_operator:
            names |= stated_a.keys() | stated_b.keys()
        contents = self._contents
        for name in sorted(names):
            before = all_a.get(name)
            after = all_b.get(name)
            if isinstance(before, Tensor) and isinstance(after, Tensor):
                yield from self._weight(name, before, after)
            elif contents.attribute(before) != contents.attribute(after):
                texts = [_attribute_text(name, value, contents) for value in (before, after)]
                yield Detail("attribute", name, texts[0], texts[1])

    def _weights(self, a: Vertex, b: Vertex, has_new_precision: bool) -> Iterator[Detail]:
        if a.weights == b.weights:
            return
        in_b = b.operands
        if a.op in COMMUTATIVE and _starts_with_weight(a) != _starts_with_weight(b):
            in_b = in_b[::-1]
        for operand_a, operand_b in zip(a.operands, in_b, strict=False):
            before = _weight_of(operand_a)
            after = _weight_of(operand_b)
            if before is None or after is None or operand_a.value is None:
                continue
            is_converted = before.dtype != after.dtype and before.shape == after.shape
            if not (has_new_precision and is_converted):
                yield from self._weight(operand_a.value.name, before, after)

    def _weight(self, name: str, a: Tensor, b: Tensor) -> Iterator[Detail]:
        key_a = self._contents.weight(a)
        key_b = self._contents.weight(b)
        if a.dtype != b.dtype:
            yield Detail("precision", name, a.dtype, b.dtype)
        if a.shape != b.shape:
            yield Detail("shape", name, format_shape(a.shape), format_shape(b.shape))
        is_comparable = a.dtype == b.dtype and a.shape == b.shape
        if is_comparable and key_a.digest and key_b.digest and key_a.digest != key_b.digest:
            texts = _tensor_text(a, self._contents), _tensor_text(b, self._contents)
            yield Detail("weights", name, *texts, largest_gap=_largest_gap(a, b))

    def _inputs(self, op: str, in_a: list[Operand], in_b: list[Operand]) -> Iterator[Detail]:
        rewired = rewired_operands(op, in_a, in_b, self._matching.partners)
        for position, before, after in rewired[:_MAX_REWIRED]:
            yield Detail("input", str(position), _operand_text(before), _operand_text(after))


def _starts_with_weight(vertex: Vertex) -> bool:
    return bool(vertex.operands) and vertex.operands[0].source is None


def _weight_of(operand: Operand) -> Tensor | None:
    return operand.value.tensor if operand.value and operand.source is None else None


def _data_operands(node: Node, wiring: Wiring) -> list[Operand]:
    return [wiring.operand_of(value) for value in data_inputs(node)]


def _operand_text(operand: Operand) -> str:
    return operand.value.name if operand.value else _NONE


def _shape_details(a: Node, b: Node) -> list[Detail]:
    """Compare the first outputs. Only a node that has changed is asked, as shapes spread."""
    before = a.outputs[0].type.sizes if a.outputs else None
    after = b.outputs[0].type.sizes if b.outputs else None
    if before is None or after is None or before == after:
        return []
    return [Detail("shape", "of the output", format_shape(before), format_shape(after))]


def _port_text(port: Port) -> str:
    return f"{port.type.name} {format_shape(port.type.shape)}"


def _port_details(
    direction: str, ports_a: list[Port], ports_b: list[Port], matching: Matching
) -> Iterator[Detail]:
    in_a = dict(zip(matching.a.ports.get(("", direction), []), ports_a, strict=True))
    in_b = dict(zip(matching.b.ports.get(("", direction), []), ports_b, strict=True))
    for vertex, port in in_a.items():
        partner = matching.partners.get(vertex)
        if partner is None:
            yield Detail(direction, port.name, _port_text(port), _NONE)
            continue
        other = in_b[partner]
        if port.name != other.name:
            yield Detail(f"{direction} name", "", port.name, other.name)
        if port.type != other.type:
            yield Detail(direction, port.name, _port_text(port), _port_text(other))
    for vertex, port in in_b.items():
        if vertex not in matching.partners:
            yield Detail(direction, port.name, _NONE, _port_text(port))
    order_a = [matching.partners[vertex] for vertex in in_a if vertex in matching.partners]
    order_b = [vertex for vertex in in_b if vertex in matching.partners]
    if order_a != order_b:
        names_a = shorten(", ".join(port.name for port in ports_a))
        names_b = shorten(", ".join(port.name for port in ports_b))
        yield Detail(f"{direction} order", "", names_a, names_b)


def _used_domains(wiring: Wiring) -> set[str]:
    return {domain_of(node) or "ai.onnx" for node in wiring.by_node}


def _function_defaults(model: Model) -> dict[str, str]:
    return {
        f"{as_text(function.name)}.{as_text(default.name)}": str(
            helper.get_attribute_value(default)
        )
        for function in model.skeleton.functions
        for default in function.attribute_proto
    }


def model_details(matching: Matching) -> list[Detail]:
    """Compare the inputs, the outputs, the opsets that nodes use, and functions' defaults."""
    a = matching.a.model
    b = matching.b.model
    details = [
        *_port_details(INPUT, a.inputs, b.inputs, matching),
        *_port_details(OUTPUT, a.outputs, b.outputs, matching),
    ]
    for domain in sorted(_used_domains(matching.a) | _used_domains(matching.b)):
        before = str(a.opsets.get(domain, _NONE))
        after = str(b.opsets.get(domain, _NONE))
        if before != after:
            details.append(Detail("opset", domain, before, after))
    defaults_b = _function_defaults(b)
    for name, before in _function_defaults(a).items():
        after = defaults_b.get(name, _NONE)
        if before != after:
            details.append(Detail("default", name, shorten(before), shorten(after)))
    return details
