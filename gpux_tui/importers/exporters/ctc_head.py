"""The head of a speech model that gives a token, or a blank, for each frame of a waveform."""

from typing import Any

import numpy as np

from .dynamic_axes import Axes
from .head import Head
from .originals import Original, known_architecture
from .pretrained import SAFE_OPTIONS, is_used_in_inference
from .request import ExportRequest
from .samples import RawSample
from .sounds import SoundOriginal

_MIN_MARGIN = 1e-3  # Rounding may swap two tokens whose logits are closer than this.
_MAX_SPELLED_TOKENS = 40


class CtcHead(Head):
    """It exports the logits of each frame, and answers with the text of the likeliest tokens."""

    def load(self, request: ExportRequest) -> Original:
        from transformers import AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(request.source, **SAFE_OPTIONS)
        return SoundOriginal(request, known_architecture(request.source))

    def needs(self, weight_name: str) -> bool:
        return is_used_in_inference(weight_name)

    def outputs(self) -> dict[str, Axes]:
        return {"logits": {0: "batch", 1: "frames"}}

    def _spelling(self, frames: int, vocabulary_size: int) -> list[int]:
        """Return a token for each frame, with repeats, blanks and breaks between words."""
        tokenizer = self._tokenizer
        blank = tokenizer.pad_token_id
        special = {*tokenizer.all_special_ids, tokenizer.word_delimiter_token_id}
        ordinary = [
            token
            for text, token in sorted(tokenizer.get_vocab().items())
            if token not in special and token < vocabulary_size and not text.startswith(("<", "["))
        ]
        chosen = np.random.default_rng(0).permutation(ordinary)[:_MAX_SPELLED_TOKENS].tolist()
        tokens: list[int] = []
        for index, token in enumerate(chosen):
            is_letter = tokenizer.convert_ids_to_tokens(token).isalpha()
            if is_letter and index % 3 == 2 and tokenizer.word_delimiter_token_id < vocabulary_size:
                tokens.append(tokenizer.word_delimiter_token_id)
            tokens += [token, token, blank, token]
        return (tokens + [blank] * frames)[:frames]

    def answer(self, sample: RawSample) -> dict[str, Any]:
        """A made-up sound has no words, so the answer also has the text of made-up tokens."""
        logits = self.original.run(sample)["logits"][0]
        best, second = logits.topk(2).values.T
        text = None
        if (best - second).min() > _MIN_MARGIN:
            text = self._tokenizer.decode(logits.argmax(-1))
        spelling = self._spelling(*logits.shape)
        return {"text": text, "spelling": spelling, "spelled": self._tokenizer.decode(spelling)}
