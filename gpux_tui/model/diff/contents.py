"""What a node holds, apart from its names and its wiring: attributes and weights."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any, NamedTuple

from onnx import defs, helper

from gpux_tui.base.errors import ModelError
from gpux_tui.base.jobs import Job
from gpux_tui.model.graph import Graph, Node
from gpux_tui.model.tensors import Tensor
from gpux_tui.model.types import as_text


class WeightKey(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    digest: bytes | None  # It is None if the values cannot be read.


class Contents:
    """Gives equal contents the same number, in either model. Each weight is read once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._numbers: dict[Hashable, int] = {}
        self._weights: dict[Tensor, WeightKey] = {}
        self.unreadable: list[Tensor] = []

    def number(self, content: Hashable) -> int:
        return self._numbers.setdefault(content, len(self._numbers))

    def weight(self, tensor: Tensor) -> WeightKey:
        if tensor not in self._weights:
            self._job.check()
            try:
                digest = tensor.digest()
            except ModelError:
                digest = None
                self.unreadable.append(tensor)
            self._weights[tensor] = WeightKey(tensor.dtype, tensor.shape, digest)
        return self._weights[tensor]

    def attribute(self, value: Any) -> Hashable:
        """Return a key that is equal for equal values of an attribute, NaN included."""
        if isinstance(value, Tensor):
            return self.weight(value)
        if isinstance(value, list) and value and isinstance(value[0], Tensor):
            return tuple(self.weight(tensor) for tensor in value)
        return repr(value)


@cache
def _schema_defaults(op_type: str, domain: str, opset: int) -> dict[str, Any]:
    if not defs.has(op_type, domain):
        return {}
    try:
        schema = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        # ONNX Runtime has some operators, such as LayerNormalization, in earlier opsets too.
        schema = defs.get_schema(op_type, domain)
    defaults = {}
    for name, attribute in schema.attributes.items():
        if attribute.default_value.name:
            value = helper.get_attribute_value(attribute.default_value)
            defaults[name] = as_text(value) if isinstance(value, bytes) else value
    return defaults


def domain_of(node: Node) -> str:
    """Return a node's domain, which is empty for ONNX's own under either of its names."""
    return "" if node.domain == "ai.onnx" else node.domain


def default_attributes(node: Node, opsets: Mapping[str, int]) -> dict[str, Any]:
    domain = domain_of(node)
    return _schema_defaults(node.op_type, domain, opsets.get(domain or "ai.onnx", 1))


def stated_attributes(node: Node, opsets: Mapping[str, int]) -> dict[str, Any]:
    """Return the attributes that are neither bodies nor at their defaults."""
    attributes = node.attributes
    if not attributes:
        return attributes
    defaults = default_attributes(node, opsets)
    return {
        name: value
        for name, value in attributes.items()
        if not isinstance(value, Graph)
        and f"{name}[0]" not in node.bodies
        and value != defaults.get(name)
    }
