"""The texts and pictures on which a converted checkpoint is checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# An item has "text", "text" and "text_pair", or the path of an "image" or of "audio".
RawItem = dict[str, str]

SENTENCES = (
    "The train to Zürich left at 7:45, and nobody on it had slept.",
    "What a waste of an evening!",
    "Add the flour slowly, stir until the dough is smooth, and let it rest for an hour or two.",
)
_AWKWARD_TEXT = "  ÉCOLE naïve,\tİstanbul 東京 🙂 ＡＢＣ\n"
_WORDS_WITHOUT_LIMIT = 600
_MAX_WORDS = 2**17
_EXCESS_WORDS = 16
_PICTURE_SIZES = ((331, 250), (200, 301), (641, 480))
_HALF_TRANSPARENT = 128


class RawSample(NamedTuple):
    """One item as a user gives it, with the name of any prompt to put before it."""

    item: RawItem
    prompt: str | None = None


def long_text(word_count: int) -> str:
    """Return a text in which no stretch repeats, so that a cut in the wrong place shows."""
    vocabulary = " ".join(SENTENCES).split()
    return " ".join(np.random.default_rng(0).choice(vocabulary, word_count))


def _overlong_text(max_length: int | None) -> str:
    word_count = min(max_length or _WORDS_WITHOUT_LIMIT, _MAX_WORDS)
    return long_text(word_count + _EXCESS_WORDS)


def single_texts(max_length: int | None) -> list[RawItem]:
    """Return a sentence, a word, awkward characters, and a text of over `max_length` tokens."""
    texts = (SENTENCES[0], "Yes.", _AWKWARD_TEXT, _overlong_text(max_length))
    return [{"text": text} for text in texts]


def text_pairs(max_length: int | None) -> list[RawItem]:
    """Return pairs of texts, among them one that is too long on each side."""
    overlong = _overlong_text(max_length)
    pairs = (
        (SENTENCES[1], SENTENCES[2]),
        (_AWKWARD_TEXT, SENTENCES[0]),
        (SENTENCES[1], overlong),
        (overlong, SENTENCES[2]),
    )
    return [{"text": first, "text_pair": second} for first, second in pairs]


def _draw_picture(width: int, height: int) -> Any:
    """Draw slopes, rings and grain, so that any change of filter or crop shows."""
    from PIL import Image

    y, x = np.mgrid[:height, :width]
    rings = 127 + 120 * np.sin(np.hypot(x - width / 3, y - height / 2) / 5)
    planes = np.dstack([255 * x / width, 255 * y / height, rings])
    grain = np.random.default_rng(0).normal(0, 12, planes.shape)
    return Image.fromarray((planes + grain).clip(0, 255).astype(np.uint8))


def write_pictures(folder: Path) -> list[RawItem]:
    """Save three pictures of different sizes, of which the first is half transparent."""
    items = []
    for index, (width, height) in enumerate(_PICTURE_SIZES):
        picture = _draw_picture(width, height)
        if index == 0:
            picture.putalpha(_HALF_TRANSPARENT)
        file = folder / f"picture{width}.png"
        picture.save(file)
        items.append({"image": str(file)})
    return items


def with_prompts(items: Sequence[RawItem], prompts: Sequence[str]) -> list[RawSample]:
    """Return each item with no prompt, and then the first and the last with each prompt."""
    samples = [RawSample(item) for item in items]
    for prompt in prompts:
        samples.append(RawSample(items[0], prompt))
        samples.append(RawSample(items[-1], prompt))
    return samples
