"""Lowering an exported program to ExecuTorch."""

import importlib
import os
import sys
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .cases import first_sizes, run_case
from .common import ExportRequest, Refusal, SizeCase, Sizes, SourceModel, save_cases, summary

# Under executorch.backends. Others, such as Qualcomm's and Arm's, must be told which chip.
_PARTITIONERS = {
    "xnnpack": "xnnpack.partition.xnnpack_partitioner.XnnpackPartitioner",
    "coreml": "apple.coreml.partition.coreml_partitioner.CoreMLPartitioner",
    "vulkan": "vulkan.partitioner.vulkan_partitioner.VulkanPartitioner",
    "webgpu": "webgpu.partitioner.partitioner.WebGPUPartitioner",
    "openvino": "openvino.partitioner.OpenvinoPartitioner",
}
PORTABLE = "portable"


def _partitioners(backend: str) -> list[Any]:
    from executorch.exir.backend.compile_spec_schema import CompileSpec

    if backend == PORTABLE:
        return []
    if backend not in _PARTITIONERS:
        choices = ", ".join([*_PARTITIONERS, PORTABLE])
        raise Refusal(f'convert cannot lower to "{backend}".', f"Choose from: {choices}.")
    module, _, name = _PARTITIONERS[backend].rpartition(".")
    try:
        kind = getattr(importlib.import_module(f"executorch.backends.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise Refusal(
            f"This ExecuTorch cannot lower to {backend}: {summary(error)}.",
            "Install what that backend needs, or choose another --backend.",
        ) from error
    return [kind([CompileSpec("device", b"CPU")]) if backend == "openvino" else kind()]


def _largest_sizes(loaded: SourceModel, chosen: Sizes) -> tuple[Sizes, Sizes]:
    """Memory is planned for these. Also gives those that only the example suggested."""
    sizes, guessed = first_sizes(loaded, chosen), {}
    for name in sizes.keys() - chosen.keys():
        most = loaded.ranges.get(name, (1, sys.maxsize))[1]
        if most == sys.maxsize:
            guessed[name] = sizes[name]
        else:
            sizes[name] = most
    return sizes, guessed


def _dynamic_shapes(loaded: SourceModel, largest: Sizes, dynamic: Sizes) -> dict[str, Any]:
    """Of each input. A size that follows from others is left for PyTorch to work out."""
    from torch.export import Dim

    def axis(size: int | str) -> Any:
        if size in dynamic:
            return Dim.DYNAMIC(max=largest[str(size)])
        return Dim.AUTO if size in loaded.derived and dynamic else Dim.STATIC

    return {name: dict(enumerate(map(axis, each.shape))) for name, each in loaded.inputs.items()}


def _quantized(module: Any, example: tuple[Any, Any]) -> Any:
    """Dynamic int8, with a scale for each channel of a weight. It needs no data."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    prepared = prepare_pt2e(module, xnnpack.XNNPACKQuantizer().set_global(config))
    prepared(*example[0], **example[1])
    return convert_pt2e(prepared)


def _delegation(lowered: Any) -> dict[str, Any]:
    from executorch.devtools.backend_debug import get_delegation_info

    found = get_delegation_info(lowered.exported_program().graph_module)
    ops = {name: each for name, each in found.delegation_by_operator.items() if name != "getitem"}

    def counts(side: str) -> dict[str, int]:
        named: Counter[str] = Counter()
        for name, each in ops.items():
            named[name.removeprefix("aten_").removesuffix("_default")] += getattr(each, side)
        return dict((+named).most_common())

    partitions = found.num_delegated_subgraphs
    return {
        "partitions": partitions,
        "delegated": counts("delegated"),
        "not_delegated": counts("non_delegated"),
    }


def _smaller_case(loaded: SourceModel, largest: Sizes, dynamic: Sizes) -> list[SizeCase]:
    if not dynamic:
        return []
    smaller = {
        name: max(size // 2, loaded.ranges.get(name, (1, 0))[0]) for name, size in dynamic.items()
    }
    try:
        return [run_case(loaded, largest | smaller)]
    except Exception:  # a model need not take every size
        return []


def lower(
    request: ExportRequest, loaded: SourceModel, say: Callable[[str], object]
) -> dict[str, Any]:
    # It starts flatc by name, which it installs beside Python.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    import torch
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    backend = request.backend or "xnnpack"
    partitioners = _partitioners(backend)
    largest, guessed = _largest_sizes(loaded, request.dims)
    dynamic = {} if request.fixed else {name: size for name, size in largest.items() if size > 1}
    cases = [run_case(loaded, largest), *_smaller_case(loaded, largest, dynamic)]
    assert loaded.arguments is not None
    args, kwargs = example = loaded.arguments(cases[0].inputs)
    shapes = torch.export.ShapesCollection()
    tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves(example))
    for tensor, axes in zip(
        tensors, _dynamic_shapes(loaded, largest, dynamic).values(), strict=True
    ):
        shapes[tensor] = axes

    def exported(module: Any) -> Any:
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)

    program = exported(loaded.module)
    if request.int8:
        say("quantizing")
        program = exported(_quantized(program.module(), example))
    say(f"lowering to {backend}")
    lowered = to_edge_transform_and_lower(program, partitioner=partitioners)
    delegation = _delegation(lowered)
    with Path(request.model).open("wb") as file:
        lowered.to_executorch().write_to_file(file)
    save_cases(request.folder, cases, loaded.inputs)
    bounds = " ".join(f"{name}={size}" for name, size in guessed.items())
    return {
        "framework": loaded.framework,
        "inputs": {name: spec.shape for name, spec in loaded.inputs.items()},
        "cases": [case.sizes for case in cases],
        "lowering": {
            "backend": backend,
            "runtime": version("executorch"),
            "runs_here": Runtime.get().backend_registry.registered_backend_names,
            "largest": dynamic,
            **delegation,
        },
        "warning": bounds
        and (
            "The program sets no maximum size, so memory is planned for the sizes of its example: "
            f"{bounds}. Set other sizes with --dim."
        ),
    }
