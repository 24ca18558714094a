"""Loading a checkpoint with the classes of transformers, so that its own code never runs."""

from collections.abc import Collection
from typing import Any

from .common import Refusal

SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


def model_options() -> dict[str, Any]:
    import torch

    # A config could name code to be fetched in place of the attention.
    return {"use_safetensors": True, "attn_implementation": "eager", "dtype": torch.float32}


def require_weights(missing: Collection[str]) -> None:
    if missing:
        raise Refusal(
            f"The checkpoint lacks weights that its model needs, such as {min(missing)}.",
            "They would be random. Use a checkpoint that was trained for this task.",
        )


def require_savable(tokenizer: Any) -> None:
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) < 16:
        raise Refusal(
            "The checkpoint has no tokenizer that can be saved as a tokenizer.json.",
            "Save one beside it, with tokenizer.save_pretrained(FOLDER).",
        )
