"""A decoder with a key-value cache: which input is which, and how large the cache is."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_shape, listing
from gpux_tui.engine.spec import Decoder
from gpux_tui.model.protos import names_used
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import cache_length, dynamic_axes, is_batch
from gpux_tui.model.signature.attention import cache_window, rope_switch
from gpux_tui.model.types import Port, byte_size

# This limit on the tokens in one run bounds the logits, and lets other requests take a turn.
_MAX_CHUNK_TOKENS = 256
_MAX_WHOLE_PROMPT_TOKENS = 1024
_SWITCH = "use_cache_branch"
_KNOWN_INPUTS = ("input_ids", "attention_mask", "position_ids", _SWITCH)
_FROM_ENCODER = re.compile("encoder|cross")
_ENCODER_OUTPUTS = {"encoder_hidden_states": "last_hidden_state"}
# Each of these kinds of model is recognized by the name of an input.
_UNSUPPORTED_KINDS = {
    "A speech model": r"input_features|input_values|audio",
    "A vision-language model": r"pixel_values|image|inputs_embeds",
    "An encoder-decoder model": r"encoder|decoder_input_ids|cross",
}
_RECURRENT_STATE = re.compile(r"past.*(conv|recurrent|ssm)")
_LENGTH_ARITHMETIC = ("Cast", "Gather", "ReduceSum", "Shape", "Sub")
_ATTENTION_LENGTH_INPUTS = (5, 6)  # These are GroupQueryAttention's.
_CONVERT_REMEDY = "Export the checkpoint with gpux convert."
_MERGED_REMEDY = (
    "Take both parts from one export, with its merged decoder, or export the checkpoint with "
    "gpux convert."
)


class NoDecoder(GpuxError):
    """The model cannot generate text."""


def unsupported(kind: str) -> NoDecoder:
    """Return the error for a kind of model that cannot generate, such as "A speech model"."""
    return NoDecoder(
        f"{kind} is not supported for generation.",
        "For now, generation supports only decoder-only text models.",
    )


def read_decoder(model: Model) -> Decoder:
    """Work out how to generate with a model. Raise NoDecoder, with the reason, if it cannot."""
    _check_kind(model)
    return _read_roles(model, model.inputs, model.outputs)


def is_merged(decoder: Model) -> bool:
    """Tell whether an input switches between a branch with a cache and one without."""
    return any(port.name == _SWITCH for port in decoder.inputs)


def read_decoder_part(decoder: Model, encoder: Model) -> Decoder:
    """Work out how a decoder gets its encoder's work. Raise NoDecoder if the two do not fit."""
    attended = [port for port in decoder.inputs if _FROM_ENCODER.search(port.name)]
    if not attended:
        raise NoDecoder(
            f"{decoder.path.name} takes nothing from an encoder.",
            "Name the checkpoint's decoder in model.decoder, and its encoder in model.source.",
        )
    encoder_outputs = {port.name for port in encoder.outputs}
    own_outputs = {port.name for port in decoder.outputs}
    from_encoder = {}
    from_first_run = {}
    for port in attended:
        names = (port.name, _present_name(port.name), _ENCODER_OUTPUTS.get(port.name))
        if found := next((name for name in names if name in encoder_outputs), None):
            from_encoder[port.name] = found
        elif is_merged(decoder) and _present_name(port.name) in own_outputs:
            from_first_run[port.name] = _present_name(port.name)
        else:
            cause = f'{decoder.path.name} needs "{port.name}", which {encoder.path.name} lacks.'
            raise NoDecoder(cause, _MERGED_REMEDY)
    inputs = [port for port in decoder.inputs if port not in attended]
    if not any(map(cache_length, inputs)):
        raise NoDecoder(f"{decoder.path.name} has no key-value cache.", _MERGED_REMEDY)
    outputs = [port for port in decoder.outputs if not _FROM_ENCODER.search(port.name)]
    roles = _read_roles(decoder, inputs, outputs)
    shapes = {port.name: _cache_shape(port) for port in attended if port.name in from_first_run}
    return replace(
        roles,
        shapes=roles.shapes | shapes,
        in_place=roles.in_place and not from_first_run,
        from_encoder=from_encoder,
        from_first_run=from_first_run,
    )


def _read_roles(model: Model, ports: list[Port], outputs: list[Port]) -> Decoder:
    """Read a decoder from those of its inputs and outputs that have to do with its own text."""
    caches = [port for port in ports if cache_length(port)]
    inputs = {port.name: port for port in ports if port not in caches}
    logits = next((port for port in outputs if "logits" in port.name), None)
    if "input_ids" not in inputs or not caches or logits is None:
        raise NoDecoder(
            "The model cannot generate, since it lacks input_ids, logits or a key-value cache.",
            "Export the checkpoint with gpux convert, or choose a file with past_key_values.",
        )
    unknown_inputs = [name for name in inputs if name not in _KNOWN_INPUTS]
    if unknown_inputs:
        raise unsupported(f"A model with the inputs {listing(unknown_inputs)}")
    dtypes = {port.name: port.type.dtype for port in model.inputs}
    if "bfloat16" in dtypes.values() or logits.type.dtype == "bfloat16":
        raise unsupported("A model with bfloat16 inputs or outputs")

    def if_present(name: str) -> str | None:
        return name if name in inputs else None

    max_first_tokens, max_later_tokens = _token_limits(inputs)
    return Decoder(
        ids="input_ids",
        mask=if_present("attention_mask"),
        positions=if_present("position_ids"),
        switch=if_present(_SWITCH),
        logits=logits.name,
        presents=_match_presents(outputs, caches),
        shapes={port.name: _cache_shape(port) for port in caches},
        dtypes=dtypes,
        in_place="attention_mask" in inputs and _writes_in_place(model, caches),
        pads_mask=_only_counts_mask(model),
        max_first_tokens=max_first_tokens,
        max_later_tokens=max_later_tokens,
        has_all_logits=_has_all_logits(logits),
        rope_switch=rope_switch(model),
        min_capacity=cache_window(model),
    )


def find_decoder(model: Model) -> Decoder | None:
    try:
        return read_decoder(model)
    except NoDecoder:
        return None


def cache_bytes_per_token(decoder: Decoder) -> int:
    total = 0
    for name in decoder.presents:
        elements = -math.prod(decoder.shapes[name])  # The shape has -1 for the length.
        total += byte_size(decoder.dtypes[name], elements) or 0
    return total


def _check_kind(model: Model) -> None:
    for kind, pattern in _UNSUPPORTED_KINDS.items():
        if any(re.search(pattern, port.name) for port in model.inputs):
            raise unsupported(kind)
    states = [port.name for port in model.inputs if _RECURRENT_STATE.search(port.name)]
    if states:
        raise unsupported(f"A model with a recurrent state ({listing(states, 2)})")


def _token_limits(inputs: Mapping[str, Port]) -> tuple[int, int]:
    """Return the most tokens that a sequence's first run takes, and the most for a later run."""
    ids_shape = inputs["input_ids"].type.shape or ()
    if ids_shape[1:] == (1,):
        return 1, 1
    if _SWITCH in inputs:
        # The branch of a merged model that has a cache was traced with one token.
        return _MAX_WHOLE_PROMPT_TOKENS, 1
    return _MAX_CHUNK_TOKENS, _MAX_CHUNK_TOKENS


def _has_all_logits(logits: Port) -> bool:
    """Tell whether there are logits for every token, and not only for the last."""
    shape = logits.type.shape or ()
    if len(shape) == 2:
        return False
    return len(shape) < 2 or shape[1] != 1


def _cache_shape(port: Port) -> list[int]:
    """Return the shape of a cache input for one sequence, with -1 for its length."""
    sizes = list(port.type.shape or ())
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
            raise NoDecoder(cause, _CONVERT_REMEDY)
    return [size for size in sizes if isinstance(size, int)]


def _present_name(cache_input: str) -> str:
    return re.sub("past(_key_values)?", "present", cache_input)


def _match_presents(ports: list[Port], caches: list[Port]) -> dict[str, str]:
    """Map each cache input to its output, by name where the names match, and else in order."""
    inputs = [port.name for port in caches]
    outputs = [port.name for port in ports if re.search("present|cache|past", port.name)]
    if len(outputs) != len(inputs):
        cause = f"The model has {len(inputs)} cache inputs, but {len(outputs)} cache outputs."
        raise NoDecoder(cause, _CONVERT_REMEDY)
    expected_outputs = [_present_name(name) for name in inputs]
    if set(expected_outputs) == set(outputs):
        outputs = expected_outputs
    return dict(zip(inputs, outputs, strict=True))


def _writes_in_place(model: Model, caches: list[Port]) -> bool:
    """Tell whether the cache can be one buffer that is longer than what it holds.

    Only GroupQueryAttention takes such a buffer.
    """
    names = {port.name for port in caches}
    readers = {node.op_type for node in model.skeleton.graph.node if names.intersection(node.input)}
    return readers == {"GroupQueryAttention"}


def _only_counts_mask(model: Model) -> bool:
    """Tell whether the mask does nothing but give GroupQueryAttention its lengths."""
    from_mask = {"attention_mask"}
    for node in model.skeleton.graph.node:
        if node.op_type == "GroupQueryAttention":
            for position, name in enumerate(node.input):
                if name in from_mask and position not in _ATTENTION_LENGTH_INPUTS:
                    return False
        elif from_mask.intersection(names_used(node)):
            if node.op_type not in _LENGTH_ARITHMETIC:
                return False
            from_mask.update(node.output)
    return True
