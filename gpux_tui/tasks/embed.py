"""embed: a vector for each item. A pair of texts gets both, and their cosine as its score."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import score_labels
from gpux_tui.inputs.items import Example, Item
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.model.types import Port
from gpux_tui.tasks.arithmetic import cosine, plain_float, unit_length
from gpux_tui.tasks.metrics.agreement import Agreement
from gpux_tui.tasks.metrics.neighbours import NeighbourAgreement
from gpux_tui.tasks.metrics.spearman import Spearman
from gpux_tui.tasks.pooling import Pooler
from gpux_tui.tasks.standard import StandardTask
from gpux_tui.tasks.task import Part, require_finite
from gpux_tui.workers.session import Outputs

_USUAL_MIN_COSINE = 0.98
_MAX_MIN_COSINE = 1 - 1e-6  # Rounding keeps even equal vectors from reaching 1.
_LENGTH_TOLERANCE = 0.25
_VECTOR = "vector"


def _length(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector))


class Embedding(NamedTuple):
    vectors: list[np.ndarray]  # There are two for a pair of texts.

    @property
    def is_pair(self) -> bool:
        return len(self.vectors) == 2

    @property
    def similarity(self) -> float:
        return plain_float(cosine(*self.vectors))


class Embed(StandardTask[Embedding, float]):
    metrics = (Spearman[Embedding](lambda prediction: prediction.similarity),)
    fields = ("embedding",)

    @cached_property
    def _port(self) -> Port:
        # A text model's pooler_output is trained for another job, and an image model's is not.
        hidden = ("last_hidden", "token_embed") if takes_tokens(self.project) else ("pooler",)
        return self._find_output("sentence_embed", "_embeds", *hidden, "embed")

    @cached_property
    def _pooler(self) -> Pooler:
        return Pooler(self.project)

    def require_predictions(self) -> None:
        self._pooler.load_layers()

    def split(self, item: Item) -> list[Item]:
        return list(item) if isinstance(item, tuple) else [item]

    def condense(self, example: Example, outputs: Outputs) -> Outputs:
        value = outputs[self._port.name]
        is_tensor = isinstance(value, np.ndarray) and not value.dtype.hasobject
        if is_tensor and value.ndim == 1:
            value = value[None]
        if not is_tensor or value.shape[:1] != (1,):
            raise self._misfit(self._port, value, "a vector, or one for each token, for each item")
        vector = self._pooler.vector(value, example.feeds)
        if self.settings.normalize:
            vector = unit_length(vector)
        return {_VECTOR: vector[: self.settings.truncate_dim]}

    def postprocess(self, parts: Sequence[Part]) -> Embedding:
        return Embedding([require_finite(outputs[_VECTOR]) for _, outputs in parts])

    def as_json(self, prediction: Embedding, top: int = 0) -> dict[str, Any]:
        if not prediction.is_pair:
            return {"embedding": prediction.vectors[0]}
        first, second = prediction.vectors
        return {"embedding": first, "score": prediction.similarity, "embedding_pair": second}

    def as_cells(self, prediction: Embedding, top: int = 0) -> dict[str, Any]:
        cells = {}
        for name, value in self.as_json(prediction).items():
            if isinstance(value, np.ndarray):
                cells.update({f"{name}[{index}]": number for index, number in enumerate(value)})
            else:
                cells[name] = value
        return cells

    def as_array(self, prediction: Embedding) -> np.ndarray:
        return np.stack(prediction.vectors) if prediction.is_pair else prediction.vectors[0]

    def summary(self, prediction: Embedding) -> str:
        if prediction.is_pair:
            return f"similarity {prediction.similarity:.4f}"
        vector = prediction.vectors[0]
        start = " ".join(f"{value:.3f}" for value in vector[:3])
        return f"{len(vector)} values: {start} …"

    def contrast(self, actual: Embedding, expected: Embedding) -> str:
        if not self.is_same_size(actual, expected):
            return self.summary(actual)
        pairs = zip(actual.vectors, expected.vectors, strict=True)
        lowest = min(float(cosine(*pair)) for pair in pairs)
        text = f"cosine {lowest:.4f}"
        length = _length(actual.vectors[0])
        expected_length = _length(expected.vectors[0])
        if not math.isclose(length, expected_length, rel_tol=_LENGTH_TOLERANCE):
            text += f", length {length:.3g} in place of {expected_length:.3g}"
        if actual.is_pair:
            return f"{self.summary(actual)}, {text}"
        return text

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Embedding, job: Job
    ) -> Sequence[float | None]:
        if first.is_pair:
            return score_labels(dataset, rows)
        if any(row.label for row in rows):
            job.warn(
                Advice(
                    "The labels are not used: embed is measured on pairs of texts with a score. "
                    "If the file has a second text, name it with ",
                    Setting.COLUMN.set_to("text_pair=NAME"),
                    ".",
                )
            )
        return [None] * len(rows)

    def label_text(self, label: float) -> str:
        return f"{label:g}"

    def is_same_size(self, actual: Embedding, expected: Embedding) -> bool:
        return list(map(len, actual.vectors)) == list(map(len, expected.vectors))

    def _is_same_vector(self, actual: np.ndarray, expected: np.ndarray) -> bool:
        min_cosine = self.project.config.tolerance.min_cosine
        if min_cosine is None:
            min_cosine = _USUAL_MIN_COSINE
        is_near = cosine(actual, expected) >= min(min_cosine, _MAX_MIN_COSINE)
        # A search by dot product or distance depends on the lengths too.
        has_same_length = math.isclose(
            _length(actual), _length(expected), rel_tol=_LENGTH_TOLERANCE
        )
        return bool(is_near and has_same_length) or np.array_equal(actual, expected)

    def agrees(self, actual: Embedding, expected: Embedding, scale: None) -> bool:
        pairs = zip(actual.vectors, expected.vectors, strict=True)
        return all(self._is_same_vector(*pair) for pair in pairs)

    def start_agreement(self, scale: None) -> Agreement[Embedding]:
        by_cosine = partial(self.agreement, scale=scale)
        return NeighbourAgreement[Embedding](lambda prediction: prediction.vectors, by_cosine)

    def describe_agreement(self, share: float) -> str:
        return f"finds {share:.0%} of its neighbours"
