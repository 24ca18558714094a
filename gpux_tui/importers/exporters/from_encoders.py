"""Converting a checkpoint that answers in one run of its network, such as a classifier.

Besides the model and its cases, it leaves raw samples and the library's answers in the request's
folder. `samples.json` lists each sample's `item` and `prompt`, and `sampleN.npz` has the tensors
that the library made of sample N. An answer that is an array is the `output:answer` of that file.
Any other answer is the sample's `answer` in `samples.json`, beside the keys of `postprocessing`
that a project needs for it, and its `max_errors`.
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .cases import save_case, save_cases
from .encoder_graphs import EncoderGraph
from .graph_dimensions import name_dimensions
from .head import Head
from .heads import HEADS
from .pretrained import explaining_load_failure
from .request import ExportRequest, Result, Say
from .samples import with_prompts
from .source_model import Arrays, SizeCase, Sizes
from .tensor_head import TensorHead
from .to_onnx import save_model


def _as_json(value: Any) -> Any:
    """Convert a number or an array of NumPy or PyTorch, which the libraries put in answers."""
    return value.tolist()


def _save_samples(head: Head, folder: Path) -> None:
    import torch

    original = head.original
    entries = []
    for number, sample in enumerate(with_prompts(head.items(), original.prompts)):
        entry: dict[str, Any] = {"item": sample.item, "prompt": sample.prompt}
        feeds = original.feeds(sample)
        outputs = {}
        # A text that would take too much memory is only tokenized, and has no answer.
        if original.can_run(feeds):
            with torch.no_grad():
                answer = head.answer(sample)
            if isinstance(answer, np.ndarray):
                outputs["answer"] = answer
            elif answer is not None:
                entry["answer"] = answer
                entry["postprocessing"] = head.postprocessing(answer)
                entry["max_errors"] = head.max_errors
        save_case(folder / f"sample{number}.npz", feeds, outputs)
        entries.append(entry)
    (folder / "samples.json").write_text(json.dumps(entries, default=_as_json))


def _run_cases(graph: EncoderGraph, batches: list[Arrays]) -> list[SizeCase]:
    # The last batch, which is the longest, runs first. BigBird turns its sparse attention off for
    # good once it has seen a short text.
    cases = [graph.run_case(feeds) for feeds in reversed(batches)]
    cases.reverse()
    return cases


def _export_shrunken_copy(
    request: ExportRequest, head: Head, fallback_reason: str | None
) -> list[Sizes]:
    """Export any shrunken copy that the model needs, and return the sizes of its cases."""
    copy = head.original.shrunken_copy()
    if copy is None:
        return []
    network, batches = copy
    graph = EncoderGraph(head, network, batches)
    longest_case = graph.run_case(batches[-1])
    request.shrunken_folder.mkdir()
    path = request.shrunken_folder / "model.onnx"
    graph.save_onnx(path, request.opset, fallback_reason)
    proto = onnx.load(path, load_external_data=False)
    used_inputs = {value.name for value in proto.graph.input}
    save_cases(request.shrunken_folder, [longest_case], used_inputs)
    return [longest_case.sizes]


def convert_encoder(request: ExportRequest, say: Say) -> Result:
    with explaining_load_failure():
        task = request.options["task"]
        head = HEADS[task](request) if task else TensorHead(request)
        original = head.original
        framework = f"{original.library} {version(original.library)} on torch {version('torch')}"
        say(f"running it in {framework}")
        batches = head.batches()
        graph = EncoderGraph(head, original.network, batches)
        cases = _run_cases(graph, batches)
        _save_samples(head, request.folder)

    say("writing ONNX")
    if request.program:
        graph.save_program(request.program)
    raw_path = request.folder / "raw" / "model.onnx"
    raw_path.parent.mkdir()
    fallback_reason = graph.save_onnx(raw_path, request.opset, request.fallback_reason)
    shrunken_cases = _export_shrunken_copy(request, head, fallback_reason)

    proto = onnx.load(raw_path)
    # With inner shapes, ONNX Runtime fuses Add and LayerNormalization into a slower CPU kernel.
    del proto.graph.value_info[:]
    input_shapes = graph.input_shapes()
    name_dimensions(proto.graph, input_shapes, symbols={}, cases=cases)
    return save_model(request, proto, input_shapes, cases) | {
        "framework": framework,
        "shrunken_cases": shrunken_cases,
        "fallback_reason": fallback_reason,
    }
