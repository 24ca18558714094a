"""Writing a language model with onnxruntime-genai's builder, whose decoders are the faster."""

import json
import runpy
import shutil
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx

from .errors import summarize
from .pretrained import SAFE_OPTIONS, read_config

_BUILDER = "onnxruntime_genai.models.builder"
_KEYS_THAT_NAME_CODE = (
    "auto_map",
    "custom_pipelines",
    "attn_implementation",
    "_attn_implementation",
)


class NotBuilt(Exception):
    """The builder did not make the model. The text says why."""


def _write_without_code(settings: dict[str, Any], path: Path) -> None:
    safe = {key: value for key, value in settings.items() if key not in _KEYS_THAT_NAME_CODE}
    path.write_text(json.dumps(safe))


def _stage_without_code(source: Path, tokenizer: Any, folder: Path) -> None:
    """Copy the checkpoint without anything that could run, since the builder loads it itself."""
    tokenizer.save_pretrained(folder)
    tokenizer_config = folder / "tokenizer_config.json"
    _write_without_code(json.loads(tokenizer_config.read_bytes()), tokenizer_config)
    config = read_config(source)
    config["dtype"] = "float32"
    rope = config.get("rope_parameters") or {}
    if rope.get("rope_type") == "longrope":
        rope["type"] = "longrope"  # The builder reads this older name too.
    _write_without_code(config, folder / "config.json")
    for pattern in ("*.safetensors", "*.safetensors.index.json", "generation_config.json"):
        for file in source.glob(pattern):
            try:
                (folder / file.name).symlink_to(file)
            except OSError:  # Windows allows links only to some users.
                shutil.copyfile(file, folder / file.name)


def _run_builder(staged: Path, output: Path, cache: Path) -> None:
    sys.argv = [_BUILDER, "-i", str(staged), "-o", str(output), "-c", str(cache)]
    sys.argv += ["-p", "fp32", "-e", "cpu"]
    # A windowed cache needs a buffer of the window's size, however short the text.
    sys.argv += ["--extra_options", "hf_token=false", "hf_remote=false", "windowed_kv_cache=false"]
    try:
        runpy.run_module(_BUILDER, run_name="__main__", alter_sys=True)
    except NotImplementedError:
        traceback.print_exc()
        raise NotBuilt("it does not know this architecture") from None
    except Exception as error:
        traceback.print_exc()
        raise NotBuilt(f"it failed ({summarize(error)})") from None


def _add_window(path: Path, config: Any) -> None:
    """Set the sliding window of a model such as Mistral or Phi-3.

    The builder sets it only for a config that lists `layer_types`, which these do not.
    """
    window = getattr(config, "sliding_window", None)
    if not window or getattr(config, "layer_types", None):
        return
    proto = onnx.load(path, load_external_data=False)
    for node in proto.graph.node:
        for attribute in node.attribute:
            if attribute.name == "local_window_size":
                attribute.i = window
    onnx.save(proto, path)


def build_decoder(source: Path, tokenizer: Any, path: Path) -> None:
    """Write the checkpoint in `source` to `path`. Scratch folders are left beside that file."""
    from transformers import AutoConfig

    if not find_spec("onnxruntime_genai"):
        raise NotBuilt("it is not installed in that Python")
    staged = path.with_name("staged")
    built = path.with_name("built")
    _stage_without_code(source, tokenizer, staged)
    _run_builder(staged, built, cache=path.with_name("cache"))
    for name in ("model.onnx", "model.onnx.data", "genai_config.json"):
        shutil.move(built / name, path.with_name(name))
    _add_window(path, AutoConfig.from_pretrained(source, **SAFE_OPTIONS))
