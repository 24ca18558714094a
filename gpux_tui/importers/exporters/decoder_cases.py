"""The probabilities that transformers gives along texts, for a decoder to be compared with."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from .cases import save_case
from .decoder_graphs import NEW_LENGTH
from .request import DecoderOptions
from .samples import SENTENCES
from .source_model import Sizes
from .thresholds import rope_switch

_SHORT_LENGTH = 12
LONG_LENGTH = 300  # A prompt of this many tokens takes more than one run.
PAST_THRESHOLD = 40
_PROSE_REPEATS = 12
_COMPARED_TOKENS = 32  # This many of the likeliest tokens are compared at each position.


def prose_tokens(tokenizer: Any) -> list[int]:
    prose = " ".join(SENTENCES * _PROSE_REPEATS)
    return list(tokenizer(prose)["input_ids"][:LONG_LENGTH])


def _log_probabilities(model: Any, tokens: list[int]) -> Any:
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)


def _case_lengths(thresholds: Collection[int], options: DecoderOptions) -> list[int]:
    """Return the lengths of the texts to check.

    gpux-tui reads a text in pieces, and its last tokens one by one. So one text ends just after
    each threshold, to cross it while decoding, and another ends well after it.
    """
    lengths = [_SHORT_LENGTH, LONG_LENGTH]
    for threshold in thresholds:
        lengths.append(threshold + options["decoded"])
        lengths.append(threshold + PAST_THRESHOLD)
    return sorted({min(length, options["context"]) for length in lengths})


def write_cases(
    folder: Path,
    model: Any,
    first_tokens: list[int],
    thresholds: Collection[int],
    options: DecoderOptions,
) -> list[Sizes]:
    """Save the next token's probabilities along texts, and return the sizes of those cases.

    Each text begins with `first_tokens`, and goes on with random ones.
    """
    lengths = _case_lengths(thresholds, options)
    vocabulary_size = model.get_input_embeddings().num_embeddings
    random_tokens = np.random.default_rng(0).integers(vocabulary_size, size=lengths[-1])
    tokens = first_tokens + random_tokens.tolist()
    switch = rope_switch(model.config)
    for number, length in enumerate(lengths):
        # The last token is only predicted, and never read.
        read_count = length - 1
        expected = _log_probabilities(model, tokens[:read_count])
        if switch and switch < read_count <= switch + options["decoded"]:
            # The switch is crossed while decoding, so the earlier tokens had the short factors.
            expected[:switch] = _log_probabilities(model, tokens[:switch])
        likeliest = expected.topk(min(_COMPARED_TOKENS, expected.shape[-1]))
        inputs = {"tokens": np.array(tokens[:length]), "picks": likeliest.indices.numpy()}
        save_case(folder / f"case{number}.npz", inputs, {"picked": likeliest.values.numpy()})
    return [{NEW_LENGTH: length} for length in lengths]
