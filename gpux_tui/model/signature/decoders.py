"""A decoder with a key-value cache: which input is which, and how large the cache is."""

import math
import re

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_shape, listing
from gpux_tui.engine.spec import Decoder
from gpux_tui.model.protos import names_used
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import cache_length, dynamic_axes, is_batch
from gpux_tui.model.signature.attention import cache_window, rope_switch
from gpux_tui.model.types import Port, byte_size

TEXT_ONLY = "For now, generation supports only decoder-only text models."
_PIECE = 256  # tokens in one run, which bounds the logits and lets other requests take a turn
_WHOLE_PROMPT = 1024
_OTHER_KINDS = {
    "A speech model": r"input_features|input_values|audio",
    "A vision-language model": r"pixel_values|image|inputs_embeds",
    "An encoder-decoder model": r"encoder|decoder_input_ids|cross",
}
_RECURRENT_STATE = re.compile(r"past.*(conv|recurrent|ssm)")


class NoDecoder(GpuxError):
    """The model cannot generate text."""


def unsupported(kind: str) -> NoDecoder:
    return NoDecoder(f"{kind} is not supported for generation.", TEXT_ONLY)


def _shape(port: Port) -> list[int]:
    """For one sequence, with -1 for its length."""
    sizes = dict(enumerate(port.type.shape or ()))
    for _, axis, name in dynamic_axes([port]):
        if name == cache_length(port):
            sizes[axis] = -1
        elif axis == len(sizes) - 1 and port.head_size:
            sizes[axis] = port.head_size
        elif (axis == 0 or is_batch(name)) and "head" not in name:
            sizes[axis] = 1
        else:
            shape = format_shape(port.type.shape)
            cause = f'The size of "{name}" in the cache {port.name} {shape} is not known.'
            raise NoDecoder(cause, "Export the checkpoint with gpux convert.")
    return [size for size in sizes.values() if isinstance(size, int)]


def _presents(model: Model, caches: list[Port]) -> dict[str, str]:
    """By name where the names say so, and else in order."""
    outputs = [port.name for port in model.outputs if re.search("present|cache|past", port.name)]
    names = [re.sub("past(_key_values)?", "present", port.name) for port in caches]
    if len(outputs) != len(caches):
        cause = f"The model has {len(caches)} cache inputs, but {len(outputs)} cache outputs."
        raise NoDecoder(cause, "Export the checkpoint with gpux convert.")
    pairs = zip(caches, names if {*names} == {*outputs} else outputs, strict=True)
    return {port.name: name for port, name in pairs}


def _writes_in_place(model: Model, caches: list[Port]) -> bool:
    """Only GroupQueryAttention takes a buffer that is longer than what it holds."""
    names = {port.name for port in caches}
    readers = {node.op_type for node in model.skeleton.graph.node if names & {*node.input}}
    return readers == {"GroupQueryAttention"}


def _only_counts_mask(model: Model) -> bool:
    """Whether the mask does nothing but give GroupQueryAttention its lengths."""
    counts = {"attention_mask"}
    for node in model.skeleton.graph.node:
        if node.op_type == "GroupQueryAttention":
            if counts.intersection([*node.input[:5], *node.input[7:]]):
                return False
        elif counts.intersection(names_used(node)):
            if node.op_type not in ("Cast", "Gather", "ReduceSum", "Shape", "Sub"):
                return False
            counts.update(node.output)
    return True


def read_decoder(model: Model) -> Decoder:
    for kind, pattern in _OTHER_KINDS.items():
        if any(re.search(pattern, port.name) for port in model.inputs):
            raise unsupported(kind)
    if states := [port.name for port in model.inputs if _RECURRENT_STATE.search(port.name)]:
        raise unsupported(f"A model with a recurrent state ({listing(states, 2)})")
    caches = [port for port in model.inputs if cache_length(port)]
    others = {port.name: port for port in model.inputs if port not in caches}
    ids, mask, positions, switch = (
        others.pop(name, None)
        for name in ("input_ids", "attention_mask", "position_ids", "use_cache_branch")
    )
    logits = next((port for port in model.outputs if "logits" in port.name), None)
    if not (ids and caches and logits):
        raise NoDecoder(
            "The model cannot generate, since it lacks input_ids, logits or a key-value cache.",
            "Export the checkpoint with gpux convert, or choose a file with past_key_values.",
        )
    if others:
        raise unsupported(f"A model with the inputs {listing(list(others))}")
    dtypes = {port.name: port.type.dtype for port in model.inputs}
    if "bfloat16" in (*dtypes.values(), logits.type.dtype):
        raise unsupported("A model with bfloat16 inputs or outputs")
    takes_one = (ids.type.shape or ())[1:] == (1,)
    return Decoder(
        ids=ids.name,
        mask=mask.name if mask else None,
        positions=positions.name if positions else None,
        switch=switch.name if switch else None,
        logits=logits.name,
        presents=_presents(model, caches),
        shapes={port.name: _shape(port) for port in caches},
        dtypes=dtypes,
        in_place=bool(mask) and _writes_in_place(model, caches),
        pads_mask=_only_counts_mask(model),
        # The branch of a merged model that has a cache was traced with one token.
        most_first=1 if takes_one else _WHOLE_PROMPT if switch else _PIECE,
        most_later=1 if takes_one or switch else _PIECE,
        has_all_logits=len(shape := logits.type.shape or ()) != 2 and shape[1:2] != (1,),
        rope_switch=rope_switch(model),
        min_capacity=cache_window(model),
    )


def find_decoder(model: Model) -> Decoder | None:
    try:
        return read_decoder(model)
    except NoDecoder:
        return None


def cache_bytes_per_token(decoder: Decoder) -> int:
    shapes = decoder.shapes.items()
    return sum(byte_size(decoder.dtypes[name], -math.prod(shape)) or 0 for name, shape in shapes)
