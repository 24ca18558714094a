"""Loading a checkpoint with the classes of transformers, so that its own code never runs."""

import json
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from .errors import ExportError, explaining_failure

SAFE_OPTIONS: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
# Where the tokenizer's files are missing, transformers makes one with only its special tokens.
_MIN_VOCABULARY = 16


def model_options() -> dict[str, Any]:
    import torch

    # The attention is named here, since a config could name code to be fetched in its place.
    return {"use_safetensors": True, "attn_implementation": "eager", "dtype": torch.float32}


def explaining_load_failure() -> AbstractContextManager[None]:
    return explaining_failure(
        "Cannot load the checkpoint",
        "Check that its files are complete, and that its library can load it without "
        "trust_remote_code.",
    )


def read_config(source: str | Path) -> dict[str, Any]:
    """Return the checkpoint's config.json as it is written, without the library's defaults."""
    return dict(json.loads(Path(source, "config.json").read_bytes()))


def architecture_of(config: dict[str, Any]) -> str:
    """Return the name of the class that saved the checkpoint, or "" if the config has none."""
    names = config.get("architectures")
    return str(names[0]) if names else ""


def load_network(source: str | Path, class_name: str) -> tuple[Any, list[str]]:
    """Return the network, and the names of the weights that the checkpoint lacks."""
    import transformers

    network, report = getattr(transformers, class_name).from_pretrained(
        source, output_loading_info=True, **model_options(), **SAFE_OPTIONS
    )
    return network.eval(), list(report["missing_keys"])


@contextmanager
def recording_missing_weights() -> Iterator[list[str]]:
    """Collect the names of the weights that are missing from any network loaded in the block.

    sentence-transformers calls `from_pretrained` itself, and does not say what it failed to load.
    """
    from transformers import PreTrainedModel

    missing: list[str] = []
    from_pretrained = PreTrainedModel.from_pretrained.__func__

    def load_and_record(network_class: Any, /, *args: Any, **kwargs: Any) -> Any:
        network, report = from_pretrained(network_class, *args, output_loading_info=True, **kwargs)
        missing.extend(report["missing_keys"])
        return network

    with patch.object(PreTrainedModel, "from_pretrained", classmethod(load_and_record)):
        yield missing


def is_used_in_inference(weight_name: str) -> bool:
    # wav2vec2 masks its input with this weight, and only in training.
    return not weight_name.endswith("masked_spec_embed")


def require_weights(missing: Collection[str]) -> None:
    if missing:
        raise ExportError(
            f"The checkpoint lacks weights that its model needs, such as {min(missing)}.",
            "They would be random. Use a checkpoint that was trained for this task.",
        )


def save_tokenizer(tokenizer: Any, path: Path) -> None:
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) < _MIN_VOCABULARY:
        raise ExportError(
            "The checkpoint has no tokenizer that can be saved as a tokenizer.json.",
            "Save one beside it, with tokenizer.save_pretrained(FOLDER).",
        )
    tokenizer.backend_tokenizer.save(str(path))
