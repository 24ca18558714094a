"""The head of a model that tags tokens."""

import copy
import itertools
import re
from typing import Any

from .dynamic_axes import Axes
from .errors import ExportError
from .head import Head
from .originals import (
    PER_TOKEN,
    TextOriginal,
)
from .samples import RawItem, RawSample, long_text

_TAGGED_WORDS = 60
_USUAL_WINDOW = 512  # A project reads this many tokens at once if the model sets no length.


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


def _as_iob(tag: str) -> str:
    if re.match("[BSU]-.", tag, re.IGNORECASE):
        return f"B-{tag[2:]}"
    if re.match("[IEL]-.", tag, re.IGNORECASE):
        return f"I-{tag[2:]}"
    return f"I-{tag}"
