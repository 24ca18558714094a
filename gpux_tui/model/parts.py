"""A model whose encoder and decoder are separate files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten, suggest
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims, dynamic_axes, own_dims
from gpux_tui.model.signature.decoders import NoDecoder, read_decoder_part
from gpux_tui.model.types import Port, ValueType

# These are what the worker gives for a window of audio.
_OUTPUTS = (
    Port("tokens", ValueType("int64", (1, "tokens"))),
    Port("log_probs", ValueType("float32", (1, "tokens"))),
    Port("no_speech", ValueType("float32", (1,))),
)


def _with_one_row(port: Port) -> Port:
    if not port.type.shape:
        return port
    return replace(port, type=replace(port.type, shape=(1, *port.type.shape[1:])))


def _step_dims(decoder: Model, encoder: Model) -> Dims:
    """Return the sizes at which a decoder reads one token, and attends to this encoder's work."""
    try:
        roles = read_decoder_part(decoder, encoder)
    except NoDecoder:  # Parts that do not fit can still be browsed.
        return {}
    given = {
        name: encoder.graph.values[output].type.sizes or ()
        for name, output in roles.from_encoder.items()
    }
    # A merged decoder makes its cache from hidden states of the shape [batch, frames, width].
    frames = next((sizes[1] for sizes in given.values() if len(sizes) == 3), None)
    dims = {}
    for port, axis, name in dynamic_axes(decoder.inputs):
        if port.name == roles.ids and axis == 1:
            dims[name] = 1
        elif axis < len(given.get(port.name, ())):
            dims[name] = given[port.name][axis]
        elif port.name in roles.from_first_run and axis > 0 and frames:
            dims[name] = frames
    return dims


class EncoderDecoderModel(Model):
    """Its inputs, outputs, files and counts are those of the whole. Its graph is the encoder's.

    Whatever works on a graph must take each of `parts` in turn.
    """

    def __init__(self, encoder: Model, decoder: Model) -> None:
        super().__init__(encoder.skeleton, encoder.source, encoder.dims)
        self.parts = {"encoder": encoder, "decoder": decoder}
        self.inputs = [_with_one_row(port) for port in encoder.inputs]
        self.outputs = list(_OUTPUTS)
        self.sidecars = encoder.sidecars + decoder.sidecars
        self._operators = encoder._operators + decoder._operators

    def with_dims(self, dims: Mapping[str, int]) -> Model:
        """Give each part the sizes that it knows. The decoder's others are those of one step."""
        encoder, decoder = self.pieces
        canonical_dims([*encoder.inputs, *decoder.inputs], dims)  # This refuses an unknown name.
        encoder = encoder.with_dims(own_dims(encoder.inputs, dims))
        decoder_dims = _step_dims(decoder, encoder) | own_dims(decoder.inputs, dims)
        return EncoderDecoderModel(encoder, decoder.with_dims(decoder_dims))

    @property
    def parameters(self) -> int:
        return sum(part.parameters for part in self.parts.values())

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts.values() for file in part.files]


def chosen_parts(model: Model, part: str | None) -> list[str]:
    """Return the part that the user named, or else all of them. A model of one file has none."""
    if part is None:
        return list(model.parts)
    if not model.parts:
        cause = f"{model.path.name} is one graph, which has no parts."
        raise InputError(cause, Advice("Leave out ", Setting.PART, "."))
    if part not in model.parts:
        raise InputError(f'The model has no part "{shorten(part)}".', suggest(part, model.parts))
    return [part]


def one_graph(model: Model, part: str | None) -> Model:
    """Return the named part, or the model if it is one graph. Raise if there is a choice left."""
    names = chosen_parts(model, part)
    if len(names) > 1:
        remedy = Advice("Choose encoder or decoder with ", Setting.PART, ".")
        raise InputError("The model has two parts, and this works on one graph.", remedy)
    return model.parts[names[0]] if names else model
