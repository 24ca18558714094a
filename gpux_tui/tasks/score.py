"""score: one number for each item, as from a cross-encoder or a regressor."""

from typing import Any

import numpy as np

from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.signature.classifiers import last_operator
from gpux_tui.project.project import Project
from gpux_tui.tasks.pooling import Pooler
from gpux_tui.tasks.task import Answer, Answers, Task, plain_float, sigmoid
from gpux_tui.workers.session import Outputs

_SAME_WITHIN = 0.05  # of the range of the reference's scores
_ROUNDING = 1e-3


class Score(Task):
    fields = ("score",)
    advice_on_one_text = (
        "Each text is scored alone. A cross-encoder needs pairs: --pair, or a text_pair column."
    )

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._port = self._output("score", "logit")
        self._pooler = Pooler(project)
        self._gives_shares = last_operator(project.model, self._port) in ("Sigmoid", "Softmax")

    def read(self, outputs: Outputs, feeds: Feeds, rows: int) -> Answers:
        activation = self.settings.activation
        value = outputs[self._port.name]
        if self.settings.layers and isinstance(value, np.ndarray):
            value = self._pooler.vectors(value, feeds)
        width = 2 if activation == "softmax" else 1  # some rerankers have a class for "relevant"
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.size != rows * width:
            wanted = "two values" if width == 2 else "one value (or two, with activation: softmax)"
            raise self._misfit(self._port, value, f"{wanted} for each item")
        values = value.reshape(rows, width).astype(np.float64)
        logits = values[:, 1] - values[:, 0] if width == 2 else values[:, 0]
        scores = sigmoid(logits) if activation in ("softmax", "sigmoid") else logits
        dtype = np.result_type(value.dtype, np.float32)
        return {"score": scores.astype(dtype), "logit": logits.astype(dtype)}

    def relevance(self, answer: Answer) -> float:
        """Return the score on a scale of 0 to 1."""
        if self._gives_shares or self.settings.activation in ("softmax", "sigmoid"):
            return plain_float(answer["score"])
        return float(sigmoid(answer["logit"].astype(np.float64)))

    def prediction(self, answer: Answer, top: int = 0) -> dict[str, Any]:
        return {"score": plain_float(answer["score"])}

    def vector(self, answer: Answer) -> np.ndarray:
        return answer["score"]

    def summary(self, answer: Answer) -> str:
        return f"score {answer['score']:.5g}"

    def agrees(self, answers: Answers, expected: Answers) -> np.ndarray:
        right = expected["score"]
        allowed = max(_SAME_WITHIN * np.ptp(right), _ROUNDING * np.abs(right).min())
        return np.asarray(np.abs(answers["score"] - right) <= allowed)
