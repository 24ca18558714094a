"""The texts and pictures on which an encoder is checked, and the library's answers to them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .common import SENTENCES, Arrays
from .originals import Original, RawSample, TextOriginal

_AWKWARD = "  ÉCOLE naïve,\tİstanbul 東京 🙂 ＡＢＣ\n"
_PICTURES = ((331, 250), (200, 301), (641, 480))  # width and height
_LONGEST_TOKENIZED = 2**17


def long_text(words: int) -> str:
    """No stretch of it repeats, so a cut in the wrong place shows."""
    vocabulary = " ".join(SENTENCES).split()
    return " ".join(np.random.default_rng(0).choice(vocabulary, words))


def text_samples(original: TextOriginal) -> list[RawSample]:
    short, other = SENTENCES[1:]
    long = long_text(min(original.request.max_length or 600, _LONGEST_TOKENIZED) + 16)
    items = []
    if original.takes_one_text:
        items += [{"text": text} for text in (SENTENCES[0], "Yes.", _AWKWARD, long)]
    if original.request.task != "embed":
        pairs = ((short, other), (_AWKWARD, SENTENCES[0]), (short, long), (long, other))
        items += [{"text": first, "text_pair": second} for first, second in pairs]
    samples = [RawSample(item) for item in items]
    for prompt in original.prompts:
        samples += [RawSample(items[0], prompt), RawSample(items[-1], prompt)]
    return samples


def _padded(rows: list[Arrays], pad_id: int) -> Arrays:
    length = max(row["input_ids"].shape[1] for row in rows)
    batch = {}
    for name in rows[0]:
        fill = pad_id if name == "input_ids" else 0
        batch[name] = np.full((len(rows), length), fill, np.int64)
        for index, row in enumerate(rows):
            batch[name][index, : row[name].shape[1]] = row[name][0]
    return batch


def text_batches(original: TextOriginal, longest: int) -> list[Arrays]:
    """Return a padded batch, one word, a pair, and a text of `longest` tokens."""
    pad_ids = (
        getattr(original.network.config, "pad_token_id", None),
        original.tokenizer.pad_token_id,
    )
    pad_id = next((each for each in pad_ids if isinstance(each, int) and each >= 0), 0)
    rows = [original.encode({"text": text}, longest) for text in SENTENCES]
    items = (
        {"text": "Yes."},
        {"text": SENTENCES[1], "text_pair": SENTENCES[2]},
        {"text": long_text(longest)},
    )
    return [_padded(rows, pad_id), *(original.encode(item, longest) for item in items)]


def _picture(width: int, height: int) -> Any:
    """Slopes, rings and grain, so that any change of filter or crop shows."""
    from PIL import Image

    y, x = np.mgrid[:height, :width]
    rings = 127 + 120 * np.sin(np.hypot(x - width / 3, y - height / 2) / 5)
    planes = np.dstack([255 * x / width, 255 * y / height, rings])
    grain = np.random.default_rng(0).normal(0, 12, planes.shape)
    return Image.fromarray((planes + grain).clip(0, 255).astype(np.uint8))


def image_samples(folder: Path) -> list[RawSample]:
    """The first picture is half transparent."""
    samples: list[RawSample] = []
    for width, height in _PICTURES:
        file = folder / f"picture{width}.png"
        picture = _picture(width, height)
        if not samples:
            picture.putalpha(128)
        picture.save(file)
        samples.append(RawSample({"image": str(file)}))
    return samples


def image_batches(original: Original, samples: list[RawSample]) -> list[Arrays]:
    """Return a batch of two pictures, and one picture of another size."""
    first, second, third = (original.feeds(sample)["pixel_values"] for sample in samples)
    pair = [first, second if second.shape == first.shape else first]
    return [{"pixel_values": np.concatenate(pair)}, {"pixel_values": third}]


def save_samples(original: Original, samples: list[RawSample], longest: int) -> None:
    """A text of over `longest` tokens is only tokenized, since it would take too much memory."""
    import torch

    folder = original.request.folder
    for number, sample in enumerate(samples):
        feeds = original.feeds(sample)
        arrays: dict[str, Any] = {f"input:{name}": array for name, array in feeds.items()}
        if "input_ids" not in feeds or feeds["input_ids"].shape[1] <= longest:
            with torch.no_grad():
                arrays["output:answer"] = original.answer(sample)
        np.savez(folder / f"sample{number}.npz", **arrays)
    (folder / "samples.json").write_text(json.dumps([sample._asdict() for sample in samples]))
