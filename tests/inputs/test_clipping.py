"""A long text is clipped before it is tokenized, which must change no token."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from task_models import WORDS, sentiment

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.inputs.text.clipping import clip
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.inputs.text.tokenizing import tokenize


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_clipped_text_has_the_tokens_of_the_whole(side):
    Path("tokenizer_config.json").write_text(json.dumps({"truncation_side": side}))
    project = sentiment("preprocessing: {max_length: 50}")

    @given(st.integers(0, 2**32), st.integers(1, 30_000), st.integers(1, 300))
    @settings(max_examples=25)
    def check(seed, count, gap):
        ids = np.random.default_rng(seed).integers(4, len(WORDS), count).tolist()
        (tokens,) = tokenize(project, [(" " * gap).join(WORDS[each] for each in ids)])
        assert tokens.ids == [2, *(ids[-48:] if side == "left" else ids[:48]), 3]
        assert tokens.was_clipped or tokens.whole_length == count + 2

    check()


def test_little_of_a_huge_text_is_tokenized():
    seen = []

    def count(part):
        seen.append(len(part))
        return len(part.split())

    assert len(clip("good " * 4_000_000, 512, False, count)) == sum(seen) < 50_000


@pytest.mark.parametrize("max_tokens", [512, None])
def test_a_huge_text_that_cannot_be_cut_is_refused(max_tokens):
    with pytest.raises(InputError, match="over the limit of 1,048,576"):
        clip("a" * 20_000_000, max_tokens, False, lambda part: 1)


def test_one_run_has_a_bounded_number_of_texts():
    with pytest.raises(InputError, match="10,000 texts"):
        encode_texts(sentiment(), ["a"] * (limits.LIST_ITEMS + 1))
