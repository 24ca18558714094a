"""A model whose encoder and decoder are separate files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpux_tui.model.reading import Model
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
        return EncoderDecoderModel(self.parts["encoder"].with_dims(dims), self.parts["decoder"])

    @property
    def parameters(self) -> int:
        return sum(part.parameters for part in self.parts.values())

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts.values() for file in part.files]
