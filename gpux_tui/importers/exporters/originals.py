"""An encoder in its own library, which says what the converted model must match.

An original knows its kind of input: how it becomes tensors, and which sizes those can have.
What depends on the task is in its head.
"""

import inspect
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .dynamic_axes import Axes
from .errors import ExportError
from .pretrained import (
    SAFE_OPTIONS,
    architecture_of,
    load_network,
    model_options,
    read_config,
    recording_missing_weights,
    save_tokenizer,
)
from .request import EncoderOptions, ExportRequest
from .samples import SENTENCES, RawItem, RawSample, long_text, single_texts, write_pictures
from .shrinking import ENCODER_CHECK_LENGTH, shrink_encoder
from .source_model import Arrays
from .thresholds import encoder_check_length

PER_ITEM: Axes = {0: "batch"}
PER_TOKEN: Axes = {0: "batch", 1: "sequence"}
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def known_architecture(source: str) -> str:
    """Return the architecture that a checkpoint names, and refuse one that transformers lacks."""
    import transformers

    config = read_config(source)
    name = architecture_of(config)
    named_class = getattr(transformers, name, None)
    if (
        isinstance(named_class, type)
        and issubclass(named_class, transformers.PreTrainedModel)
        and config["model_type"] in transformers.CONFIG_MAPPING
    ):
        return name
    remedy = "Look for an ONNX export of it, or try a newer transformers."
    if "auto_map" in config:
        needed = name or config["model_type"]
        cause = f"The checkpoint needs its own code for {needed}, and that is never run."
        raise ExportError(cause, remedy)
    if name:
        cause = f"transformers {transformers.__version__} does not have the architecture {name}."
        raise ExportError(cause, remedy)
    return ""


class Original(ABC):
    library = "transformers"
    network: Any
    missing_weights: list[str]
    prompts: tuple[str, ...] = ()

    def __init__(self, request: ExportRequest) -> None:
        self.request = request
        self.options: EncoderOptions = request.options

    @abstractmethod
    def single_items(self) -> list[RawItem]:
        """Return raw items of the kind that the model takes, with no pairs among them."""

    @abstractmethod
    def feeds(self, sample: RawSample) -> Arrays:
        """Return the tensors that the library makes of the sample."""

    @abstractmethod
    def batches(self) -> list[Arrays]:
        """Return inputs of several sizes, to check the network on. It is exported on the first."""

    def fixed_size_batch(self) -> Arrays:
        """Return two rows or more, of the size for an export that can take only one size."""
        return self.batches()[0]

    def can_run(self, feeds: Arrays) -> bool:
        """Return whether the inputs are small enough to run the network on."""
        return True

    def shrunken_copy(self) -> tuple[Any, list[Arrays]] | None:
        """Return a small network and its batches, if some behaviour needs too large an input."""
        return None

    def run(self, sample: RawSample) -> Any:
        """Return all the outputs of the network for a batch of this one sample."""
        import torch

        tensors = {name: torch.tensor(array) for name, array in self.feeds(sample).items()}
        return self.network(**tensors, return_dict=True)


def load_image_processor(source: str) -> Any:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(source, backend="pil", **SAFE_OPTIONS)


class ImageOriginal(Original):
    channels: int

    def __init__(self, request: ExportRequest, class_name: str) -> None:
        super().__init__(request)
        self._load(class_name)
        self._pictures = write_pictures(request.folder)

    def _load(self, class_name: str) -> None:
        self.network, self.missing_weights = load_network(self.request.source, class_name)
        self.channels = getattr(self.network.config, "num_channels", 3)
        self.processor = load_image_processor(self.request.source)

    def _process(self, picture: Any) -> dict[str, Any]:
        """Return those of the processor's tensors that the network needs."""
        encoded = self.processor(picture, return_tensors="pt")
        tensors = {"pixel_values": encoded["pixel_values"].float()}
        for name in inspect.signature(self.network.forward).parameters:
            # The mask of a picture that is never padded hides nothing.
            is_idle = name == "pixel_mask" and not getattr(self.processor, "pad_size", None)
            if name in encoded and not is_idle:
                tensors.setdefault(name, encoded[name])
        return tensors

    def single_items(self) -> list[RawItem]:
        return self._pictures

    def feeds(self, sample: RawSample) -> Arrays:
        from PIL import Image

        with Image.open(sample.item["image"]) as picture:
            tensors = self._process(picture.convert("L" if self.channels == 1 else "RGB"))
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def batches(self) -> list[Arrays]:
        """Return a batch of two pictures, and then each of the others alone."""
        first, second, third = (self.feeds(RawSample(item)) for item in self._pictures)
        if second["pixel_values"].shape == first["pixel_values"].shape:
            return [_stack(first, second), third]
        mirrored = first | {"pixel_values": first["pixel_values"][..., ::-1]}
        return [_stack(first, mirrored), second, third]


def _stack(first: Arrays, second: Arrays) -> Arrays:
    return {name: np.concatenate([array, second[name]]) for name, array in first.items()}


class TextOriginal(Original):
    """A text model that needs only transformers."""

    tokenizer: Any

    def __init__(self, request: ExportRequest, class_name: str) -> None:
        super().__init__(request)
        self._load(class_name)
        save_tokenizer(self.tokenizer, request.tokenizer_file)
        self.network.config.use_cache = False
        self.max_length = self.options["max_length"]
        self._check_length = encoder_check_length(self.network.config, self.max_length)

    def _load(self, class_name: str) -> None:
        from transformers import AutoTokenizer

        self.network, self.missing_weights = load_network(self.request.source, class_name)
        self.tokenizer = AutoTokenizer.from_pretrained(self.request.source, **SAFE_OPTIONS)

    def single_items(self) -> list[RawItem]:
        return single_texts(self.max_length)

    def feeds(self, sample: RawSample) -> Arrays:
        return self._tokenize(sample.item, self.max_length, self.options["pads_to_max_length"])

    def batches(self) -> list[Arrays]:
        return self._batches_up_to(self._check_length)

    def fixed_size_batch(self) -> Arrays:
        texts = (SENTENCES[0], long_text(self._check_length))
        return self._pad([self._tokenize({"text": text}, self._check_length) for text in texts])

    def can_run(self, feeds: Arrays) -> bool:
        return bool(feeds["input_ids"].shape[1] <= self._check_length)

    def shrunken_copy(self) -> tuple[Any, list[Arrays]] | None:
        network = shrink_encoder(self.network, self.max_length)
        if network is None:
            return None
        return network, self._batches_up_to(ENCODER_CHECK_LENGTH)

    def _network_inputs(self, encoded: Any) -> Arrays:
        """Return those of the tokenizer's tensors that the network takes, in its order."""
        parameters = inspect.signature(self.network.forward).parameters
        return {
            name: np.asarray(encoded[name], np.int64)
            for name in parameters
            if name in _TEXT_INPUTS and name in encoded
        }

    def _tokenize(self, item: RawItem, max_length: int | None, pads: bool = False) -> Arrays:
        """Tokenize an item with no prompt and no template."""
        batch_of_one = {name: [text] for name, text in item.items()}
        encoded = self.tokenizer(
            **batch_of_one,
            padding="max_length" if pads else False,
            truncation=bool(max_length),
            max_length=max_length,
        )
        return self._network_inputs(encoded)

    def _pad_id(self) -> int:
        config_id = getattr(self.network.config, "pad_token_id", None)
        for pad_id in (config_id, self.tokenizer.pad_token_id):
            if isinstance(pad_id, int) and pad_id >= 0:
                return pad_id
        return 0

    def _pad(self, rows: list[Arrays]) -> Arrays:
        length = max(row["input_ids"].shape[1] for row in rows)
        batch = {}
        for name in rows[0]:
            fill = self._pad_id() if name == "input_ids" else 0
            batch[name] = np.full((len(rows), length), fill, np.int64)
            for index, row in enumerate(rows):
                values = row[name][0]
                batch[name][index, : len(values)] = values
        return batch

    def _batches_up_to(self, length: int) -> list[Arrays]:
        """Return a padded batch, one word, a pair, and a text of `length` tokens."""
        rows = [self._tokenize({"text": text}, length) for text in SENTENCES]
        return [
            self._pad(rows),
            self._tokenize({"text": "Yes."}, length),
            self._tokenize({"text": SENTENCES[1], "text_pair": SENTENCES[2]}, length),
            self._tokenize({"text": long_text(length)}, length),
        ]


class SentenceOriginal(TextOriginal):
    """A text model of sentence-transformers, in which further modules may follow the network."""

    library = "sentence-transformers"
    model: Any

    def _load(self, class_name: str) -> None:
        import sentence_transformers

        with recording_missing_weights() as self.missing_weights:
            self.model = getattr(sentence_transformers, class_name)(
                self.request.source, device="cpu", model_kwargs=model_options(), **SAFE_OPTIONS
            )
        self.network = self.model[0].auto_model.eval()
        # The library's own limit can lie past the last position, where it fails.
        if max_positions := self.options["max_positions"]:
            self.model.max_seq_length = min(self.model.max_seq_length, max_positions)
        if any(self.model.prompts.values()):
            self.prompts = tuple(self.options["prompts"])
        self.tokenizer = self.model.tokenizer
        # The library always asks for padding, though a single text gets none.
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token or self.tokenizer.unk_token

    def feeds(self, sample: RawSample) -> Arrays:
        prompt = self.model.prompts.get(sample.prompt or self.model.default_prompt_name)
        encoded = self.model.preprocess(_inputs(sample), prompt=prompt, **_role(sample))
        return self._network_inputs(encoded)

    def encode(self, sample: RawSample) -> Any:
        """Return the embedding that a SentenceTransformer gives."""
        return self.model.encode(_inputs(sample), prompt_name=sample.prompt, **_role(sample))[0]

    def predict(self, sample: RawSample) -> Any:
        """Return the score, or the score of each label, that a CrossEncoder gives."""
        return self.model.predict(_inputs(sample), prompt_name=sample.prompt)[0]


def _inputs(sample: RawSample) -> list[Any]:
    """Return a batch of this one sample, as sentence-transformers takes it."""
    if "text_pair" in sample.item:
        return [(sample.item["text"], sample.item["text_pair"])]
    return [sample.item["text"]]


def _role(sample: RawSample) -> dict[str, str]:
    """Return the keyword that the library's `encode_query` and `encode_document` pass on."""
    if "text_pair" not in sample.item and sample.prompt in ("query", "document"):
        return {"task": sample.prompt}
    return {}
