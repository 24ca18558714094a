"""score: one number for each item, as from a cross-encoder or a regressor."""

from typing import Any

import numpy as np

from gpux_tui.data.casting import Feeds
from gpux_tui.tasks.task import Answer, Answers, Task, plain_float, sigmoid, softmax
from gpux_tui.workers.session import Outputs

_SAME_WITHIN = 0.05  # of the range of the reference's scores
_ROUNDING = 1e-3


class Score(Task):
    fields = ("score",)
    advice_on_one_text = (
        "Each text is scored alone. A cross-encoder needs pairs: --pair, or a text_pair column."
    )

    def read(self, outputs: Outputs, feeds: Feeds, rows: int) -> Answers:
        port, activation = self._output("score", "logit"), self.settings.activation
        value = outputs[port.name]
        width = 2 if activation == "softmax" else 1  # some rerankers have a class for "relevant"
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.size != rows * width:
            wanted = "two values" if width == 2 else "one value (or two, with activation: softmax)"
            raise self._misfit(port, value, f"{wanted} for each item")
        scores = value.reshape(rows, width).astype(np.float64)
        if activation in ("softmax", "sigmoid"):
            scores = softmax(scores) if width == 2 else sigmoid(scores)
        return {"score": scores[:, -1].astype(np.result_type(value.dtype, np.float32))}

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
