"""tag: the named entities in a text, as spans with offsets into it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, shorten
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import span_labels
from gpux_tui.datasets.modalities import Modality
from gpux_tui.datasets.spans import MarkedText, Span, tagged_runs, trimmed
from gpux_tui.inputs.items import Example, Item, encode_items, encode_tokens, with_text_read
from gpux_tui.inputs.text.feeds import token_mask
from gpux_tui.inputs.text.tokenizing import ids_input
from gpux_tui.inputs.text.windows import TextWindow, WindowMaker
from gpux_tui.model.types import Port
from gpux_tui.tasks.arithmetic import plain_float, softmax
from gpux_tui.tasks.metrics.f1 import SpanF1, on_words
from gpux_tui.tasks.metrics.marks import Mark, Marks, RowMarks, overlap
from gpux_tui.tasks.task import Part, Task, TaskError, require_finite
from gpux_tui.workers.session import Outputs

_MAX_LISTED = 8


class Entity(NamedTuple):
    span: Span
    text: str
    score: float  # This is the mean probability of the tags of its words.

    def as_json(self) -> dict[str, Any]:
        start, end, label = self.span
        return {"label": label, "text": self.text, "start": start, "end": end, "score": self.score}

    def describe(self) -> str:
        return f"{shorten(self.text, 40)} ({shorten(self.span.label, 24)})"


def _spans(entities: Sequence[Entity]) -> list[Span]:
    return [entity.span for entity in entities]


def _marks(spans: Sequence[Span]) -> Marks:
    return frozenset(Mark(span.label, (span.start, span.end)) for span in spans)


def _describe(entities: Sequence[Entity]) -> str:
    return listing([entity.describe() for entity in entities], _MAX_LISTED)


def _missing_from(others: Sequence[Entity], entities: Sequence[Entity]) -> list[Entity]:
    spans = set(_spans(others))
    return [entity for entity in entities if entity.span not in spans]


class Tag(Task[list[Entity], MarkedText]):
    """Each word gets the tag of its first token, as with transformers' strategy "first"."""

    metrics = (SpanF1(_spans),)
    fields = ("entities",)
    example_item = "Ada Lovelace was born in London."
    has_classes = True

    @cached_property
    def columns(self) -> Mapping[str, Modality]:
        return {"text": Modality.TEXT, "label": Modality.SPANS}

    @cached_property
    def _port(self) -> Port:
        return self._find_output("logit")

    @cached_property
    def _tags(self) -> list[str]:
        section = self.project.config.outputs.get(self._port.name)
        return [str(label) for label in section.labels or ()] if section else []

    def require_predictions(self) -> None:
        if not self._tags:
            raise TaskError(
                f'The output "{self._port.name}" has no labels, so its tags have no meaning.',
                f"List them in outputs.{self._port.name}.labels, like [O, B-PER, I-PER].",
            )

    def preprocess(self, item: Item, job: Job) -> list[Example]:
        item = with_text_read(self.project, item)
        if isinstance(item, tuple):
            raise InputError("Entities are found in one text, not a pair.", "Leave out the second.")
        if not isinstance(item, str):
            return encode_items(self.project, [item], job)
        windows = WindowMaker(self.project).windows(item)
        examples = encode_tokens(self.project, [window.tokens for window in windows], job)
        return [
            replace(example, context=window)
            for example, window in zip(examples, windows, strict=True)
        ]

    def _ids(self, example: Example) -> np.ndarray:
        return np.asarray(example.feeds[ids_input(self.project.model.inputs).name])

    def _is_token(self, example: Example) -> np.ndarray:
        """Return which positions of an example are not padding."""
        shape = self._ids(example).shape
        if example.tokens and len(example.tokens.ids) == shape[-1]:
            return np.ones(shape, bool)
        return token_mask(self.project, example.feeds, shape)

    def _window(self, example: Example) -> TextWindow:
        if isinstance(example.context, TextWindow):
            return example.context
        # A test case holds only tensors.
        ids = self._ids(example)[self._is_token(example)]
        return WindowMaker(self.project).from_ids(ids.tolist())

    def condense(self, example: Example, outputs: Outputs) -> Outputs:
        """Keep the likeliest tag of each word, with its probability."""
        logits = outputs[self._port.name]
        is_token = self._is_token(example)
        if np.shape(logits) != (*is_token.shape, len(self._tags)):
            wanted = f"a score for each of its {len(self._tags)} labels, for each token"
            raise self._misfit(self._port, logits, wanted)
        first_tokens = [word.first_token for word in self._window(example).words]
        of_words = logits[is_token][first_tokens].astype(np.float64)
        probabilities = require_finite(softmax(of_words))
        return {"tags": probabilities.argmax(-1), "scores": probabilities.max(-1)}

    def postprocess(self, parts: Sequence[Part]) -> list[Entity]:
        """Join the words of all windows first, so that no entity is cut at a window's edge."""
        text = ""
        words = []
        tags = []
        scores = []
        for example, outputs in parts:
            window = self._window(example)
            text = window.text
            words += window.words
            tags += [self._tags[index] for index in outputs["tags"]]
            scores += outputs["scores"].tolist()

        entities = []
        for run in tagged_runs(tags, heeds_ends=False):
            span = trimmed(Span(words[run.start].start, words[run.end - 1].end, run.label), text)
            if span.start < span.end:
                score = plain_float(np.float32(fmean(scores[run.start : run.end])))
                entities.append(Entity(span, text[span.start : span.end], score))
        return entities

    def as_json(self, prediction: list[Entity], top: int = 0) -> dict[str, Any]:
        return {"entities": [entity.as_json() for entity in prediction]}

    def summary(self, prediction: list[Entity]) -> str:
        return _describe(prediction) or "no entities"

    def contrast(self, actual: list[Entity], expected: list[Entity]) -> str:
        changes = []
        if lost := _missing_from(actual, expected):
            changes.append(f"lacks {_describe(lost)}")
        if added := _missing_from(expected, actual):
            changes.append(f"adds {_describe(added)}")
        return "; ".join(changes) or self.summary(actual)

    def spans(self, prediction: list[Entity]) -> list[Span]:
        return _spans(prediction)

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: list[Entity], job: Job
    ) -> list[MarkedText | None]:
        return span_labels(dataset, rows, self._tags, job)

    def label_text(self, label: MarkedText) -> str:
        described = [f"{label.text[start:end]} ({name})" for start, end, name in label.spans]
        return listing(described, _MAX_LISTED) or "no entities"

    def agrees(self, actual: list[Entity], expected: list[Entity], scale: None) -> bool:
        return _spans(actual) == _spans(expected)

    def agreement(self, actual: list[Entity], expected: list[Entity], scale: None) -> float:
        """A long text has many entities, and one change does not spoil it."""
        return overlap(frozenset(_spans(actual)), frozenset(_spans(expected)))

    def marks(
        self, actual: list[Entity], expected: list[Entity], label: MarkedText | None, scale: None
    ) -> RowMarks:
        if label is None:
            return RowMarks(_marks(_spans(actual)), _marks(_spans(expected)))
        return RowMarks(
            _marks(on_words(_spans(actual), label.words)),
            _marks(on_words(_spans(expected), label.words)),
            _marks(label.spans),
        )
