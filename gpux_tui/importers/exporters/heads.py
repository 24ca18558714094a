"""All that depends on the task when an encoder is exported: one class for each task.

To export models for another task, add a subclass of `Head`, and list it in `HEADS`.
"""

import copy
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import numpy as np

from .dynamic_axes import Axes
from .errors import ExportError
from .originals import (
    PER_ITEM,
    PER_TOKEN,
    ImageOriginal,
    Original,
    SentenceOriginal,
    TextOriginal,
    known_architecture,
)
from .pretrained import read_config, require_weights
from .request import EncoderOptions, ExportRequest
from .samples import RawItem, RawSample, long_text, text_pairs
from .source_model import Arrays
from .timm_models import TimmOriginal

Tensors = dict[str, Any]
_TAGGED_WORDS = 60
_CHECKED_BOXES = 20
_MIN_SCORE_GAP = 1e-5  # Rounding may move a score by a good part of this.
_USUAL_WINDOW = 512  # A project reads this many tokens at once if the model sets no length.


class Head(ABC):
    """How a task's checkpoint is loaded, what is exported of it, and what it should answer."""

    # This class of sentence-transformers loads a checkpoint that has modules. If it is None,
    # transformers loads every checkpoint.
    sentence_class: str | None = None
    # The numbers under these keys of a JSON answer may be off by so much, and others by rounding.
    max_errors: Mapping[str, float] = {}

    def __init__(self, request: ExportRequest) -> None:
        self.options: EncoderOptions = request.options
        self.original = self.load(request)
        require_weights([name for name in self.original.missing_weights if self.needs(name)])

    def load(self, request: ExportRequest) -> Original:
        if request.format == "timm":
            return TimmOriginal(request, class_name="")
        architecture = known_architecture(request.source)
        if self.options["has_modules"] and self.sentence_class:
            return SentenceOriginal(request, self.sentence_class)
        if self.options["takes_images"]:
            return ImageOriginal(request, self.transformers_class(architecture))
        return TextOriginal(request, self.transformers_class(architecture))

    def transformers_class(self, architecture: str) -> str:
        """Name the class that loads the checkpoint: the one that saved it, or an Auto class."""
        return architecture

    def needs(self, weight_name: str) -> bool:
        """Return whether a checkpoint that lacks this weight must be refused."""
        return True

    def batches(self) -> list[Arrays]:
        """Return the inputs on which the network is checked. It is exported on the first."""
        return self.original.batches()

    @abstractmethod
    def outputs(self) -> dict[str, Axes]:
        """Return the outputs to export, by their names in transformers, with their dynamic axes."""

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        """Compute the outputs to export. `network` is the original's, or a shrunken copy."""
        result = network(**inputs, return_dict=True)
        return {name: result[name] for name in self.outputs()}

    def items(self) -> list[RawItem]:
        """Return the raw items on which the project is compared with the original."""
        return self.original.single_items()

    @abstractmethod
    def answer(self, sample: RawSample) -> Any:
        """Return the original library's answer, as a NumPy array, any JSON value or None."""

    def postprocessing(self, answer: Any) -> dict[str, Any]:
        """Return any keys that the project needs in place of its own, to give this answer."""
        return {}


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


class TagHead(Head):
    """It exports the logits of each token, and answers with the entities of the pipeline."""

    def outputs(self) -> dict[str, Axes]:
        return {"logits": PER_TOKEN}

    def items(self) -> list[RawItem]:
        """Return texts that fit one window, since the pipeline truncates a longer one."""
        texts = [item["text"] for item in self.original.single_items()]
        texts.append(long_text(_TAGGED_WORDS))
        # By mistake, the pipeline may join words at a tab, a line break or a dotted capital I.
        items = [{"text": re.sub(r"\s", " ", text).replace("İ", "I")} for text in texts]
        return [item for item in items if self._fits(item)]

    def _fits(self, item: RawItem) -> bool:
        token_count = len(self._tokenizer(item["text"])["input_ids"])
        return token_count <= (self.options["max_length"] or _USUAL_WINDOW)

    @property
    def _tokenizer(self) -> Any:
        if not isinstance(self.original, TextOriginal):
            cause = "The model tags more than plain text."
            raise ExportError(cause, "Export it yourself as a .pt2 program.")
        return self.original.tokenizer

    def _pipeline(self) -> Any:
        import transformers

        # The pipeline knows only the prefixes B and I, so it is given the labels in those terms.
        network = copy.copy(self.original.network)
        network.config = copy.deepcopy(network.config)
        names = network.config.id2label
        network.config.id2label = {index: _as_iob(name) for index, name in names.items()}

        class Pipeline(transformers.TokenClassificationPipeline):  # type: ignore[misc]
            def aggregate_words(self, entities: Any, aggregation_strategy: Any) -> Any:
                # By mistake, it starts a word at each token of a first character that has several.
                for previous, token in itertools.pairwise(entities):
                    if token["start"] < previous["end"]:
                        token["is_subword"] = True
                return super().aggregate_words(entities, aggregation_strategy)

        return Pipeline(
            model=network, tokenizer=self._tokenizer, aggregation_strategy="first", device="cpu"
        )

    def answer(self, sample: RawSample) -> dict[str, Any]:
        text = sample.item["text"]
        entities = []
        for found in self._pipeline()(text):
            # Some tokenizers count the space before a word as part of it.
            written = text[found["start"] : found["end"]]
            words = written.strip()
            if not words:
                continue
            start = found["start"] + written.index(words)
            entity = {"label": found["entity_group"], "text": words, "score": found["score"]}
            entities.append(entity | {"start": start, "end": start + len(words)})
        return {"entities": entities}


class DetectHead(Head):
    """It exports each query's logits and box, and answers with the image processor's boxes.

    A made-up picture has no objects, so the answer is the best few boxes, however faint.
    """

    max_errors: Mapping[str, float] = {"box": 0.25, "score": 0.001}

    def outputs(self) -> dict[str, Axes]:
        return {"logits": PER_ITEM, "pred_boxes": PER_ITEM}

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        import torch

        if not torch.compiler.is_exporting():
            return super().forward(network, inputs)
        # Deformable DETR calls these two with its sizes, which they would fix in the graph.
        with patch.multiple(torch, linspace=_dynamic_linspace, as_tensor=torch.tensor):
            return super().forward(network, inputs)

    def _boxes(self, sample: RawSample) -> Any:
        from PIL import Image

        assert isinstance(self.original, ImageOriginal)
        with Image.open(sample.item["image"]) as picture:
            sizes = [(picture.height, picture.width)]
        outputs = self.original.run(sample)
        return self.original.processor.post_process_object_detection(outputs, 0, sizes)[0]

    def answer(self, sample: RawSample) -> dict[str, Any] | None:
        found = self._boxes(sample)
        scores, order = found["scores"].sort(descending=True)
        # The answer ends at the widest gap, so that rounding brings no other box into it.
        gaps = -scores[: _CHECKED_BOXES + 1].diff()
        if not len(gaps) or gaps.max() < _MIN_SCORE_GAP:
            return None
        names = self.original.network.config.id2label
        has_names = "id2label" in read_config(self.original.request.source)
        detections = []
        for index in order[: gaps.argmax() + 1]:
            number = int(found["labels"][index])
            label = str(names.get(number, number) if has_names else number)
            box = found["boxes"][index]
            detections.append({"label": label, "score": found["scores"][index], "box": box})
        return {"detections": detections}

    def postprocessing(self, answer: Any) -> dict[str, Any]:
        return {"score_threshold": 0, "max_detections": len(answer["detections"])}


def _dynamic_linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
    import torch

    indices = torch.arange(steps, **options)
    return start + indices * (end - start) / indices[-1].clamp(min=1)


def _as_iob(tag: str) -> str:
    if re.match("[BSU]-.", tag, re.IGNORECASE):
        return f"B-{tag[2:]}"
    if re.match("[IEL]-.", tag, re.IGNORECASE):
        return f"I-{tag[2:]}"
    return f"I-{tag}"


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
}
