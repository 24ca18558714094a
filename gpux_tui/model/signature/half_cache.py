"""The precision of a language model's cache and attention."""

from gpux_tui.model.graph import input_at
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import find_decoder

_PAST_KEY_INPUT = 3


def half_cache_ports(model: Model) -> list[str]:
    """Return the inputs and outputs of a decoder's cache that are float16."""
    decoder = find_decoder(model)
    if decoder is None:
        return []
    inputs = [name for name in decoder.presents if decoder.dtypes[name] == "float16"]
    outputs = [decoder.presents[name] for name in inputs]
    return inputs + outputs


def halved_cache_ports(model: Model, original: Model) -> list[str]:
    """Return the ports of the cache that are float16 in the model, and float32 in its original."""
    if model is original:
        return []
    ports = (*original.inputs, *original.outputs)
    float32 = {port.name for port in ports if port.type.dtype == "float32"}
    return [name for name in half_cache_ports(model) if name in float32]


def has_float32_attention(model: Model) -> bool:
    """Return whether GroupQueryAttention reads a float32 cache."""
    if "GroupQueryAttention" not in model.ops:
        return False
    for node in model.declared_graph.walk():
        if node.op_type == "GroupQueryAttention":
            past_key = input_at(node, _PAST_KEY_INPUT)
            if past_key and past_key.dtype == "float32":
                return True
    return False
