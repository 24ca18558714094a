"""embed: a vector for each item. A pair of texts gets both, and their cosine as its score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.project.project import Project
from gpux_tui.tasks.pooling import Pooler
from gpux_tui.tasks.task import Answer, Answers, Task, plain_float
from gpux_tui.workers.session import Outputs

_SAME_FROM = 0.98  # the cosine, unless tolerance.min_cosine gives one
_TINY = 1e-12


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), _TINY))


def cosine(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.asarray((_unit(ours) * _unit(theirs)).sum(-1))


class Embed(Task):
    fields = ("embedding",)

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        # A text model's pooler_output is trained for another job, and an image model's is not.
        hidden = ("last_hidden", "token_embed") if takes_tokens(project) else ("pooler",)
        self._port = self._output("sentence_embed", "_embeds", *hidden, "embed")
        self._pooler = Pooler(project)

    def parts(self, item: Item) -> list[Item]:
        return list(item) if isinstance(item, tuple) else [item]

    def read(self, outputs: Outputs, feeds: Feeds, rows: int) -> Answers:
        port, value = self._port, outputs[self._port.name]
        if isinstance(value, np.ndarray) and value.ndim == 1 == rows:
            value = value[None]
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.shape[:1] != (rows,):
            raise self._misfit(port, value, "a vector, or one for each token, for each item")
        vectors = self._pooler.vectors(value, feeds)
        if self.settings.normalize:
            vectors = _unit(vectors)
        return {"embedding": vectors[:, : self.settings.truncate_dim]}

    def combine(self, parts: Sequence[Answer]) -> Answer:
        if len(parts) == 1:
            return parts[0]
        first, second = (part["embedding"] for part in parts)
        return {"embedding": first, "score": cosine(first, second), "embedding_pair": second}

    def prediction(self, answer: Answer, top: int = 0) -> dict[str, Any]:
        return {name: each if each.ndim else plain_float(each) for name, each in answer.items()}

    def vector(self, answer: Answer) -> np.ndarray:
        first = answer["embedding"]
        return np.stack([first, answer["embedding_pair"]]) if "score" in answer else first

    def summary(self, answer: Answer) -> str:
        if "score" in answer:
            return f"similarity {answer['score']:.4f}"
        vector = answer["embedding"]
        return f"{len(vector)} values: {' '.join(f'{value:.3f}' for value in vector[:3])} …"

    def contrast(self, answer: Answer, expected: Answer) -> str:
        near = min(float(cosine(answer[n], expected[n])) for n in expected if n != "score")
        return f"{self.summary(answer)}, " * ("score" in answer) + f"cosine {near:.4f}"

    def labels(
        self, dataset: Dataset, rows: Sequence[Row], expected: Answers, job: Job
    ) -> np.ndarray:
        if "score" in expected:
            return super().labels(dataset, rows, expected, job)
        if any(row.label for row in rows):
            job.warn(
                "The labels are not used: embed is measured on pairs of texts with a score. "
                "If the file has a second text, name it with --column text_pair=NAME."
            )
        return np.full(len(rows), np.nan)

    def agrees(self, answers: Answers, expected: Answers) -> np.ndarray:
        least = self.project.config.tolerance.min_cosine
        least = min(_SAME_FROM if least is None else least, 1 - 1e-6)
        sides = [(answers[name], expected[name]) for name in expected if name != "score"]
        same = [(cosine(a, b) >= least) | (a == b).all(-1) for a, b in sides]
        return np.asarray(np.all(same, axis=0))
