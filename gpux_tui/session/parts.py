"""The plan of a model that has an encoder and a decoder, which one worker runs."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import STOP_SPINNING, SessionSpec, WhisperTokens
from gpux_tui.model.parts import EncoderDecoderModel
from gpux_tui.providers.targets import Target
from gpux_tui.session.plans import Plan


def _joined_spec(parts: Mapping[str, Plan], special: WhisperTokens | None) -> SessionSpec:
    encoder = parts["encoder"].spec
    decoder = parts["decoder"].spec
    if decoder.profile_prefix:  # Two profiles of one second would get the same name.
        decoder = replace(decoder, profile_prefix=f"{decoder.profile_prefix}-decoder")
    # Each part has threads of its own, and the encoder's must not spin while the decoder runs.
    entries = encoder.entries | STOP_SPINNING
    return replace(encoder, entries=entries, decoder_part=decoder, whisper=special)


@dataclass(frozen=True)
class PartsPlan(Plan):
    """Each of `parts` is a plan for one file, and a change to this plan is made to all of them."""

    @classmethod
    def of(cls, target: Target, parts: Mapping[str, Plan], special: WhisperTokens) -> Plan:
        encoder = parts["encoder"]
        return cls(
            target,
            [file for part in parts.values() for file in part.artifact],
            EncoderDecoderModel(encoder.model, parts["decoder"].model),
            encoder.environment,
            encoder.state,
            _joined_spec(parts, special),
            unsigned=any(part.unsigned for part in parts.values()),
            parts=parts,
        )

    @property
    def pieces(self) -> list[Plan]:
        return list(self.parts.values())

    def with_each_piece(self, change: Callable[[Plan], Plan]) -> Plan:
        parts = {name: change(part) for name, part in self.parts.items()}
        return replace(self, parts=parts, spec=_joined_spec(parts, self.spec.whisper))

    @property
    def files(self) -> list[Path]:
        return [file for part in self.pieces for file in part.files]

    def with_spec(self, **changes: Any) -> Plan:
        return self.with_each_piece(lambda part: part.with_spec(**changes))

    def with_files(self, files: Sequence[Path], **changes: Any) -> Plan:
        """Take a file in place of each of `self.files`."""
        remaining = iter(files)

        def with_own_files(part: Plan) -> Plan:
            return part.with_files(list(itertools.islice(remaining, len(part.files))), **changes)

        return self.with_each_piece(with_own_files)

    def content_key(self, job: Job) -> str:
        return cache_key([part.content_key(job) for part in self.pieces])
