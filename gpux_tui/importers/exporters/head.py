"""All that depends on the task when an encoder is exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from .dynamic_axes import Axes
from .originals import (
    ImageOriginal,
    Original,
    SentenceOriginal,
    TextOriginal,
    known_architecture,
)
from .pretrained import require_weights
from .request import EncoderOptions, ExportRequest
from .samples import RawItem, RawSample
from .source_model import Arrays
from .timm_models import TimmOriginal

Tensors = dict[str, Any]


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
