"""A checkpoint in its own library, which says what is right. The checkpoint's code never runs."""

import inspect
import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .common import Arrays, ExportRequest, Refusal
from .pretrained import SAFELY, model_options, require_savable, require_weights


class RawSample(NamedTuple):
    """One item as a user gives it."""

    item: dict[str, str]  # text, with text_pair for a pair; or image
    prompt: str | None = None


def _network_class(request: ExportRequest) -> Any:
    import transformers

    config = json.loads(Path(request.source, "config.json").read_bytes())
    name = str((config.get("architectures") or [""])[0])
    kind = getattr(transformers, name, None)
    is_known = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    is_known_type = config["model_type"] in transformers.CONFIG_MAPPING
    if "auto_map" in config and not (is_known and is_known_type):
        raise Refusal(
            f"The checkpoint needs its own code for {name or config['model_type']}, and that is "
            "never run.",
            "Look for an ONNX export of it, or try a newer transformers.",
        )
    if name and not (is_known and is_known_type):
        raise Refusal(
            f"transformers {transformers.__version__} does not have the architecture {name}.",
            "Look for an ONNX export of it, or try a newer transformers.",
        )
    if not name or name.endswith(("ForMaskedLM", "ForPreTraining")):
        return transformers.AutoModel
    return kind


def _load_network(request: ExportRequest, kind: Any) -> tuple[Any, bool]:
    """Return the network, and whether it has weights for its pooler."""
    network, loading = kind.from_pretrained(
        request.source, output_loading_info=True, **model_options(), **SAFELY
    )
    missing = list(loading["missing_keys"])
    require_weights([name for name in missing if request.task != "embed" or "pooler" not in name])
    return network.eval(), not missing


def _activated(request: ExportRequest, logits: Any) -> Any:
    activation = request.encoder["activation"]
    if activation is None:
        return logits.softmax(-1)
    return logits.sigmoid() if activation == "sigmoid" else logits


def _as_arrays(network: Any, encoded: Any) -> Arrays:
    taken = inspect.signature(network.forward).parameters
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {
        name: np.asarray(encoded[name], np.int64)
        for name in taken
        if name in names and name in encoded
    }


class Original(ABC):
    library = "transformers"
    network: Any
    output = "logits"

    def __init__(self, request: ExportRequest) -> None:
        self.request = request

    @abstractmethod
    def feeds(self, sample: RawSample) -> Arrays:
        """Return the tensors that the library makes of the sample."""

    @abstractmethod
    def answer(self, sample: RawSample) -> np.ndarray:
        """Return the library's embedding, score or probabilities."""

    def forward(self, network: Any, tensors: dict[str, Any]) -> Any:
        """This is what is exported. `network` is the original's, or a shrunken copy."""
        result = network(**tensors, return_dict=True)[self.output]
        return result.flatten(1) if self.output == "pooler_output" else result

    def _run(self, sample: RawSample) -> Any:
        import torch

        tensors = {name: torch.tensor(array) for name, array in self.feeds(sample).items()}
        return self.network(**tensors, return_dict=True)[self.output][0]


class ImageOriginal(Original):
    def __init__(self, request: ExportRequest) -> None:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        super().__init__(request)
        self.network, has_pooler = _load_network(request, _network_class(request))
        self._processor = AutoImageProcessor.from_pretrained(
            request.source, backend="pil", **SAFELY
        )
        self._mode = "L" if getattr(self.network.config, "num_channels", 3) == 1 else "RGB"
        if type(self.network).__name__.endswith("WithProjection"):
            self.output = "image_embeds"
        elif request.task == "embed":
            outputs = self._outputs_for_a_blank_picture()
            is_pooled = has_pooler and "pooler_output" in outputs
            self.output = "pooler_output" if is_pooled else "last_hidden_state"

    def _outputs_for_a_blank_picture(self) -> Any:
        from PIL import Image

        encoded = self._processor(Image.new(self._mode, (64, 64)), return_tensors="pt")
        return self.network(pixel_values=encoded["pixel_values"].float(), return_dict=True)

    def feeds(self, sample: RawSample) -> Arrays:
        from PIL import Image

        with Image.open(sample.item["image"]) as picture:
            encoded = self._processor(picture.convert(self._mode), return_tensors="pt")
        return {"pixel_values": encoded["pixel_values"].float().numpy()}

    def answer(self, sample: RawSample) -> np.ndarray:
        result = self._run(sample)
        if self.request.task != "embed":
            result = _activated(self.request, result)
        elif result.ndim == 3:  # the maps of a convolutional network
            result = result.mean((1, 2))
        elif result.ndim == 2 and self.network.config.model_type == "ijepa":
            result = result.mean(0)
        elif result.ndim == 2:
            result = result[0]  # the class token, which the pooler would have read
        return np.asarray(result.flatten())


class TextOriginal(Original):
    """A text model that needs only transformers."""

    prompts: tuple[str, ...] = ()
    takes_one_text = True
    _scored_tokens: list[int] = []

    def __init__(self, request: ExportRequest) -> None:
        super().__init__(request)
        self.network, self.tokenizer = self._load()
        require_savable(self.tokenizer)
        self.tokenizer.backend_tokenizer.save(str(Path(request.model).with_name("tokenizer.json")))
        self.network.config.use_cache = False

    def _load(self) -> tuple[Any, Any]:
        import transformers

        network, _ = _load_network(self.request, _network_class(self.request))
        if type(network).__name__.endswith("WithProjection"):
            self.output = "text_embeds"
        elif self.request.encoder["has_text_pooler"]:
            self.output = "pooler_output"
        elif self.request.task == "embed":
            self.output = "last_hidden_state"
        return network, transformers.AutoTokenizer.from_pretrained(self.request.source, **SAFELY)

    def encode(self, item: dict[str, str], max_length: int | None, pads: bool = False) -> Arrays:
        """Tokenize with no prompt and no template."""
        given = {name: [text] for name, text in item.items()}
        padding = "max_length" if pads else False
        encoded = self.tokenizer(
            **given, padding=padding, truncation=bool(max_length), max_length=max_length
        )
        return _as_arrays(self.network, encoded)

    def feeds(self, sample: RawSample) -> Arrays:
        return self.encode(sample.item, self.request.max_length, self.request.encoder["pads"])

    def answer(self, sample: RawSample) -> np.ndarray:
        result = self._run(sample)
        if self.request.task != "embed":
            result = _activated(self.request, result)
        elif self.output == "last_hidden_state":
            result = result.mean(0)
        return np.asarray(result)

    def forward(self, network: Any, tensors: dict[str, Any]) -> Any:
        import torch

        has_no_padding = hasattr(network, "score") and network.config.pad_token_id is None
        if not (has_no_padding or self._scored_tokens):
            return super().forward(network, tensors)
        # The library runs these on one text, or pads on the left. The mask serves for any padding.
        hidden = network.base_model(**tensors)[0]
        mask = tensors["attention_mask"]
        last = (mask * torch.arange(mask.shape[1])).argmax(1)
        hidden = hidden[torch.arange(mask.shape[0]), last]
        if not self._scored_tokens:
            return network.score(hidden)
        logits = hidden @ network.get_output_embeddings().weight[self._scored_tokens].T
        return logits if len(self._scored_tokens) == 1 else logits[:, :1] - logits[:, 1:]


class SentenceOriginal(TextOriginal):
    """An embedder or a cross-encoder of sentence-transformers."""

    library = "sentence-transformers"

    def _load(self) -> tuple[Any, Any]:
        import sentence_transformers as library

        request = self.request
        _network_class(request)
        self.takes_one_text = request.task == "embed"
        kind = library.SentenceTransformer if self.takes_one_text else library.CrossEncoder
        self._model = kind(request.source, device="cpu", model_kwargs=model_options(), **SAFELY)
        network = self._model[0].auto_model
        _load_network(request, type(network))  # the library does not say what it failed to load
        # The library's own limit can lie past the last position, where it fails.
        if positions := request.encoder["positions"]:
            self._model.max_seq_length = min(self._model.max_seq_length, positions)
        if any(self._model.prompts.values()):
            self.prompts = tuple(request.encoder["prompts"])
        last = self._model[-1]
        if type(last).__name__ == "LogitScore":
            tokens = (last.true_token_id, last.false_token_id)
            self._scored_tokens = [token for token in tokens if token is not None]
        elif len(self._model) > 1:
            self.output = "last_hidden_state"
        tokenizer = self._model.tokenizer
        if tokenizer.pad_token is None:  # the library always pads, though one text gets none
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        return network.eval(), tokenizer

    def _arguments(self, sample: RawSample) -> tuple[list[Any], dict[str, str]]:
        texts = tuple(sample.item.values())
        if len(texts) == 2:
            return [texts], {}
        # This is what encode_query and encode_document pass on.
        role = {"task": sample.prompt} if sample.prompt in ("query", "document") else {}
        return list(texts), role

    def feeds(self, sample: RawSample) -> Arrays:
        inputs, role = self._arguments(sample)
        prompt = self._model.prompts.get(sample.prompt or self._model.default_prompt_name)
        return _as_arrays(self.network, self._model.preprocess(inputs, prompt=prompt, **role))

    def answer(self, sample: RawSample) -> np.ndarray:
        import torch

        inputs, role = self._arguments(sample)
        if self.takes_one_text:
            return np.asarray(self._model.encode(inputs, prompt_name=sample.prompt, **role)[0])
        if self.request.task == "score":
            return np.asarray(self._model.predict(inputs, prompt_name=sample.prompt))
        scores = torch.tensor(self._model.predict(inputs, prompt_name=sample.prompt)[0])
        if isinstance(self._model.activation_fn, torch.nn.Identity):  # the library gives logits
            scores = _activated(self.request, scores)
        return np.asarray(scores)


def load_original(request: ExportRequest) -> ImageOriginal | TextOriginal:
    if request.encoder["has_modules"]:
        return SentenceOriginal(request)
    return ImageOriginal(request) if request.encoder["takes_images"] else TextOriginal(request)
