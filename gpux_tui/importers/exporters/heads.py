"""The head for each task, and those that answer with one row of numbers.

To export models for another task, add a subclass of `Head`, and list it in `HEADS`.
"""

from typing import Any

import numpy as np

from .ctc_head import CtcHead
from .detect_head import DetectHead
from .dynamic_axes import Axes
from .head import Head, Tensors
from .originals import (
    PER_ITEM,
    PER_TOKEN,
    ImageOriginal,
    SentenceOriginal,
    TextOriginal,
)
from .request import ExportRequest
from .samples import RawItem, RawSample, text_pairs
from .tag_head import TagHead


class EmbedHead(Head):
    """It exports the hidden states or the pooled vector, and answers with an embedding."""

    sentence_class = "SentenceTransformer"

    def __init__(self, request: ExportRequest) -> None:
        super().__init__(request)
        self._output = self._choose_output()

    def transformers_class(self, architecture: str) -> str:
        # AutoModel leaves out the head that served only for pretraining.
        if not architecture or architecture.endswith(("ForMaskedLM", "ForPreTraining")):
            return "AutoModel"
        return architecture

    def needs(self, weight_name: str) -> bool:
        return "pooler" not in weight_name

    def _choose_output(self) -> str:
        original = self.original
        if isinstance(original, SentenceOriginal):
            return "last_hidden_state"
        has_projection = type(original.network).__name__.endswith("WithProjection")
        if isinstance(original, TextOriginal):
            if has_projection:
                return "text_embeds"
            return "pooler_output" if self.options["has_text_pooler"] else "last_hidden_state"
        if has_projection:
            return "image_embeds"
        has_pooler = "pooler_output" in original.run(RawSample(self.items()[0]))
        if has_pooler and not original.missing_weights:
            return "pooler_output"
        return "last_hidden_state"

    def outputs(self) -> dict[str, Axes]:
        if self._output == "last_hidden_state" and isinstance(self.original, TextOriginal):
            return {self._output: PER_TOKEN}
        return {self._output: PER_ITEM}

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        outputs = super().forward(network, inputs)
        if self._output == "pooler_output":
            # A convolutional network pools to the shape [batch, channels, 1, 1].
            outputs[self._output] = outputs[self._output].flatten(1)
        return outputs

    def answer(self, sample: RawSample) -> np.ndarray:
        if isinstance(self.original, SentenceOriginal):
            return np.asarray(self.original.encode(sample))
        states = self.original.run(sample)[self._output][0]
        return np.asarray(self._pool(states))

    def _pool(self, states: Any) -> Any:
        if states.ndim == 1:
            return states
        if states.ndim == 3:
            # These are the feature maps of a convolutional network.
            return states.mean((1, 2))
        has_class_token = self.original.network.config.model_type != "ijepa"
        if isinstance(self.original, ImageOriginal) and has_class_token:
            # The pooler would have read the class token.
            return states[0]
        return states.mean(0)


class ClassifyHead(Head):
    """It exports one row of logits for each item, and answers with their probabilities."""

    sentence_class = "CrossEncoder"

    def outputs(self) -> dict[str, Axes]:
        return {"logits": PER_ITEM}

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        # A decoder's classifier reads the last token, which it finds by the padding token's id.
        if hasattr(network, "score") and network.config.pad_token_id is None:
            return {"logits": network.score(_last_token_states(network, inputs))}
        return super().forward(network, inputs)

    def items(self) -> list[RawItem]:
        if isinstance(self.original, ImageOriginal):
            return self.original.single_items()
        pairs = text_pairs(self.options["max_length"])
        if isinstance(self.original, SentenceOriginal):
            # A CrossEncoder takes only pairs.
            return pairs
        return self.original.single_items() + pairs

    def answer(self, sample: RawSample) -> np.ndarray:
        import torch

        if not isinstance(self.original, SentenceOriginal):
            return self._activate(self.original.run(sample)["logits"][0])
        scores = self.original.predict(sample)
        gives_logits = isinstance(self.original.model.activation_fn, torch.nn.Identity)
        if gives_logits:
            return self._activate(torch.tensor(scores))
        return np.asarray(scores)

    def _activate(self, logits: Any) -> np.ndarray:
        activation = self.options["activation"]
        if activation is None:
            return np.asarray(logits.softmax(-1))
        if activation == "sigmoid":
            return np.asarray(logits.sigmoid())
        return np.asarray(logits)


class ScoreHead(ClassifyHead):
    """It answers with one score for each item, as a classifier with one label does.

    A reranker of sentence-transformers can get its score in two more ways: from a language
    model's logits for "yes" and "no", or from modules that follow the hidden states.
    """

    def __init__(self, request: ExportRequest) -> None:
        super().__init__(request)
        self._answer_tokens: list[int] = []
        self._exports_hidden_states = False
        if not isinstance(self.original, SentenceOriginal):
            return
        last_module = self.original.model[-1]
        if type(last_module).__name__ == "LogitScore":
            tokens = (last_module.true_token_id, last_module.false_token_id)
            self._answer_tokens = [token for token in tokens if token is not None]
        else:
            self._exports_hidden_states = len(self.original.model) > 1

    def outputs(self) -> dict[str, Axes]:
        if self._exports_hidden_states:
            return {"last_hidden_state": PER_TOKEN}
        return super().outputs()

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        if not self._answer_tokens:
            return super().forward(network, inputs)
        states = _last_token_states(network, inputs)
        logits = states @ network.get_output_embeddings().weight[self._answer_tokens].T
        if len(self._answer_tokens) == 1:
            return {"logits": logits}
        yes_minus_no = logits[:, :1] - logits[:, 1:]
        return {"logits": yes_minus_no}

    def answer(self, sample: RawSample) -> np.ndarray:
        if isinstance(self.original, SentenceOriginal):
            return np.atleast_1d(self.original.predict(sample))
        return super().answer(sample)


def _last_token_states(network: Any, inputs: Tensors) -> Any:
    """Return the hidden state of each row's last token, which is found by the attention mask.

    The libraries run such a model on one text, or pad on the left. The mask serves for any padding.
    """
    import torch

    states = network.base_model(**inputs)[0]
    mask = inputs["attention_mask"]
    last_positions = (mask * torch.arange(mask.shape[1])).argmax(1)
    return states[torch.arange(mask.shape[0]), last_positions]


# The keys are the names of the tasks in tasks/catalogue.py.
HEADS: dict[str, type[Head]] = {
    "classify": ClassifyHead,
    "detect": DetectHead,
    "embed": EmbedHead,
    "score": ScoreHead,
    "tag": TagHead,
    "transcribe": CtcHead,
}
