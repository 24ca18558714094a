"""A checkpoint of transformers, through that library's own classes and never the checkpoint's."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .common import Arrays, ExportRequest, Input, Refusal, SizeCase, SourceModel

_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
SENTENCES = (
    "The train to Zürich left at 7:45, and nobody on it had slept.",
    "What a waste of an evening!",
    "Add the flour slowly, stir until the dough is smooth, and let it rest for an hour or two.",
)
_LONGEST_CHECKED = 512  # tokens; attention takes memory by the square
_PICTURES = (((331, 250), (200, 301)), ((641, 480),))  # width and height, in two batches


def load_model(request: ExportRequest, takes_images: bool) -> Any:
    import torch
    import transformers

    if request.task == "generate":
        kind = transformers.AutoModelForCausalLM
    elif request.task == "embed":
        kind = transformers.AutoModel
    elif takes_images:
        kind = transformers.AutoModelForImageClassification
    else:
        kind = transformers.AutoModelForSequenceClassification
    model, loading = kind.from_pretrained(
        request.source,
        use_safetensors=True,
        attn_implementation="eager",  # a config could name code to be fetched in its place
        output_loading_info=True,
        **_SAFELY,
    )
    missing = [name for name in loading["missing_keys"] if takes_images or "pooler" not in name]
    if missing:
        raise Refusal(
            f"The checkpoint lacks weights that its model needs, such as {min(missing)}.",
            "They would be random. Use a checkpoint that was trained for this task.",
        )
    return model.to(torch.float32).eval()


def load_tokenizer(request: ExportRequest) -> Any:
    """It is saved beside the model too."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(request.source, **_SAFELY)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) < 16:
        raise Refusal(
            "The checkpoint has no tokenizer that can be saved as a tokenizer.json.",
            "Save one beside it, with tokenizer.save_pretrained(FOLDER).",
        )
    tokenizer.backend_tokenizer.save(str(Path(request.model).with_name("tokenizer.json")))
    return tokenizer


def _text_samples(request: ExportRequest, model: Any) -> list[tuple[Arrays, dict[str, Any]]]:
    tokenizer = load_tokenizer(request)
    taken = inspect.signature(model.forward).parameters
    most = min(request.max_length or _LONGEST_CHECKED, _LONGEST_CHECKED)
    can_pad = tokenizer.pad_token is not None
    tokenizer.padding_side = "right"
    samples = []
    for given in (
        {"text": list(SENTENCES) if can_pad else [SENTENCES[0]] * 3},
        {"text": ["Yes."]},
        {"text": [SENTENCES[1]], "text_pair": [SENTENCES[2]]},
        {"text": [" ".join(SENTENCES * 12)]},
    ):
        encoded = tokenizer(**given, padding=can_pad, truncation=True, max_length=most)
        feeds = {name: np.array(encoded[name], np.int64) for name in taken if name in encoded}
        samples.append((feeds, given))
    return samples


def _picture(width: int, height: int) -> Any:
    """Slopes, rings and grain, so that any change of filter or crop shows."""
    from PIL import Image

    y, x = np.mgrid[:height, :width]
    rings = 127 + 120 * np.sin(np.hypot(x - width / 3, y - height / 2) / 5)
    planes = np.dstack([255 * x / width, 255 * y / height, rings])
    grain = np.random.default_rng(0).normal(0, 12, planes.shape)
    return Image.fromarray((planes + grain).clip(0, 255).astype(np.uint8))


def _image_samples(request: ExportRequest) -> list[tuple[Arrays, dict[str, Any]]]:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(request.source, **_SAFELY)
    samples = []
    for sizes in _PICTURES:
        files = [request.folder / f"picture{width}.png" for width, _ in sizes]
        tensors = []
        for file, size in zip(files, sizes, strict=True):
            (picture := _picture(*size)).save(file)
            tensors.append(processor(picture, return_tensors="pt")["pixel_values"].numpy())
        if len({tensor.shape for tensor in tensors}) > 1:
            tensors = tensors[:1] * len(tensors)
        samples.append(({"pixel_values": np.concatenate(tensors)}, {"image": str(files[0])}))
    return samples


def _answer(model: Any, tensors: dict[str, Any], output: str) -> Any:
    result = model(**tensors, return_dict=True)[output]
    return result.flatten(1) if output == "pooler_output" else result


def _save_program(
    request: ExportRequest, model: Any, feeds: Arrays, axes: dict[int, str], output: str
) -> None:
    """The model as people run it in PyTorch, which is with its fused attention."""
    import torch

    dynamic = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    if "sequence" in axes.values():
        longest = min(request.max_length or _LONGEST_CHECKED, _LONGEST_CHECKED)
        dynamic[1] = torch.export.Dim.DYNAMIC(max=longest)

    def forward(*tensors: Any) -> Any:
        return _answer(model, dict(zip(feeds, tensors, strict=True)), output)

    # The program's inputs are named after the arguments.
    names = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in feeds]
    vars(forward)["__signature__"] = inspect.Signature(names)
    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model, forward
    with suppress(ValueError):  # it has none
        model.set_attn_implementation("sdpa")
    tensors, shapes = tuple(map(torch.tensor, feeds.values())), dict.fromkeys(feeds, dynamic)
    program = torch.export.export(wrapper.eval(), tensors, dynamic_shapes=shapes)
    torch.export.save(program, request.program)
    model.set_attn_implementation("eager")


def load_transformers(request: ExportRequest) -> SourceModel:
    import torch
    import transformers

    takes_images = Path(request.source, "preprocessor_config.json").is_file()
    model = load_model(request, takes_images)
    samples = _image_samples(request) if takes_images else _text_samples(request, model)
    (request.folder / "samples.json").write_text(json.dumps([given for _, given in samples]))
    first, last = samples[0][0], samples[-1][0]
    embedding = "pooler_output" if takes_images else "last_hidden_state"
    output = embedding if request.task == "embed" else "logits"

    axes = {0: "batch"} if takes_images else {0: "batch", 1: "sequence"}
    if takes_images and first["pixel_values"].shape[2:] != last["pixel_values"].shape[2:]:
        axes |= {2: "height", 3: "width"}

    def forward(*tensors: Any) -> Any:
        return _answer(model, dict(zip(first, tensors, strict=True)), output)

    def run(feeds: Arrays) -> Arrays:
        with torch.no_grad():
            return {output: forward(*map(torch.tensor, feeds.values())).numpy()}

    def export(feeds: Arrays, _outputs: Arrays) -> onnx.ModelProto:
        if request.program:
            _save_program(request, model, feeds, axes, output)
        wrapper = torch.nn.Module()
        wrapper.model, wrapper.forward = model, forward
        exported = torch.onnx.export(
            wrapper.eval(),
            tuple(map(torch.tensor, feeds.values())),
            dynamo=True,
            input_names=list(feeds),
            output_names=[output],
            opset_version=request.opset,
            dynamic_shapes=(tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in feeds),),
        )
        exported.save(request.folder / "raw.onnx", external_data=True)
        proto = onnx.load(request.folder / "raw.onnx")
        # With inner shapes, ONNX Runtime fuses Add and LayerNormalization into a slower CPU kernel.
        del proto.graph.value_info[:]
        return proto

    def case(feeds: Arrays) -> SizeCase:
        shape = next(iter(feeds.values())).shape
        return SizeCase({name: shape[axis] for axis, name in axes.items()}, feeds, run(feeds))

    inputs = {
        name: Input([axes.get(axis, size) for axis, size in enumerate(each.shape)], each.dtype.name)
        for name, each in first.items()
    }
    framework = f"transformers {transformers.__version__} on torch {torch.__version__}"
    return SourceModel(framework, inputs, run, export, cases=[case(feeds) for feeds, _ in samples])
