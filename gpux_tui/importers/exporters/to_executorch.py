"""Lowering an exported program to ExecuTorch."""

import importlib
import os
import sys
from collections import Counter
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .cases import first_sizes, format_sizes, run_case, save_cases
from .errors import ExportError, summarize
from .loading import load_source
from .request import ExportRequest, Result, Say
from .source_model import UNLIMITED, SizeCase, Sizes, SourceModel

# These classes are under executorch.backends. Others, such as Qualcomm's and Arm's, are left out
# because they must be told which chip to lower for.
_PARTITIONERS = {
    "xnnpack": "xnnpack.partition.xnnpack_partitioner.XnnpackPartitioner",
    "coreml": "apple.coreml.partition.coreml_partitioner.CoreMLPartitioner",
    "vulkan": "vulkan.partitioner.vulkan_partitioner.VulkanPartitioner",
    "webgpu": "webgpu.partitioner.partitioner.WebGPUPartitioner",
    "openvino": "openvino.partitioner.OpenvinoPartitioner",
}
_PORTABLE = "portable"
_DEFAULT_BACKEND = "xnnpack"


def _partitioners(backend: str) -> list[Any]:
    from executorch.exir.backend.compile_spec_schema import CompileSpec

    if backend == _PORTABLE:
        return []
    if backend not in _PARTITIONERS:
        choices = ", ".join([*_PARTITIONERS, _PORTABLE])
        raise ExportError(f'convert cannot lower to "{backend}".', f"Choose from: {choices}.")
    module_name, _, class_name = _PARTITIONERS[backend].rpartition(".")
    try:
        module = importlib.import_module(f"executorch.backends.{module_name}")
        partitioner_class = getattr(module, class_name)
    except (ImportError, AttributeError) as error:
        raise ExportError(
            f"This ExecuTorch cannot lower to {backend}: {summarize(error)}.",
            "Install what that backend needs, or choose another --backend.",
        ) from error
    if backend == "openvino":
        return [partitioner_class([CompileSpec("device", b"CPU")])]
    return [partitioner_class()]


def _max_sizes(model: SourceModel, chosen: Sizes) -> tuple[Sizes, Sizes]:
    """Return the sizes to plan memory for, and those of them that only the example suggests."""
    sizes = first_sizes(model, chosen)
    guessed = {}
    for name in sizes:
        if name in chosen:
            continue
        if model.max_size(name) == UNLIMITED:
            guessed[name] = sizes[name]
        else:
            sizes[name] = model.max_size(name)
    return sizes, guessed


def _run_cases(model: SourceModel, max_sizes: Sizes, dynamic: Sizes) -> list[SizeCase]:
    """Run the model at its maximum sizes, and with its dynamic sizes halved."""
    cases = [run_case(model, max_sizes)]
    if dynamic:
        halved = {name: max(size // 2, model.min_size(name)) for name, size in dynamic.items()}
        with suppress(Exception):  # A model need not take every size.
            cases.append(run_case(model, max_sizes | halved))
    return cases


def _dynamic_shapes(model: SourceModel, example: tuple[Any, Any], dynamic: Sizes) -> Any:
    """Tell torch.export which axes of the example's tensors may vary, and up to which size."""
    import torch
    from torch.export import Dim

    def dim_of(size: int | str) -> Any:
        if size in dynamic:
            return Dim.DYNAMIC(max=dynamic[str(size)])
        if dynamic and size in model.derived:
            # PyTorch works out a size that follows from others.
            return Dim.AUTO
        return Dim.STATIC

    leaves = torch.utils._pytree.tree_leaves(example)
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
    shapes = torch.export.ShapesCollection()
    for tensor, spec in zip(tensors, model.inputs.values(), strict=True):
        shapes[tensor] = {axis: dim_of(size) for axis, size in enumerate(spec.shape)}
    return shapes


def _quantize(module: Any, args: Any, kwargs: Any) -> Any:
    """Quantize to dynamic int8, with a scale for each channel of a weight. It needs no data."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    prepared = prepare_pt2e(module, xnnpack.XNNPACKQuantizer().set_global(config))
    prepared(*args, **kwargs)
    return convert_pt2e(prepared)


def _export_again(model: SourceModel, case: SizeCase, dynamic: Sizes, int8: bool, say: Say) -> Any:
    """Export the program anew, so that each of its sizes is fixed or has a maximum."""
    import torch

    assert model.arguments is not None
    args, kwargs = model.arguments(case.inputs)
    shapes = _dynamic_shapes(model, (args, kwargs), dynamic)
    program = torch.export.export(model.module, args, kwargs, dynamic_shapes=shapes)
    if int8:
        say("quantizing")
        quantized = _quantize(program.module(), args, kwargs)
        program = torch.export.export(quantized, args, kwargs, dynamic_shapes=shapes)
    return program


def _count_delegation(lowered: Any) -> Result:
    """Count, by operator, the nodes that the backend took and those that it left."""
    from executorch.devtools.backend_debug import get_delegation_info

    info = get_delegation_info(lowered.exported_program().graph_module)
    delegated: Counter[str] = Counter()
    not_delegated: Counter[str] = Counter()
    for full_name, counts in info.delegation_by_operator.items():
        if full_name == "getitem":
            continue
        name = full_name.removeprefix("aten_").removesuffix("_default")
        if counts.delegated:
            delegated[name] += counts.delegated
        if counts.non_delegated:
            not_delegated[name] += counts.non_delegated
    return {
        "partitions": info.num_delegated_subgraphs,
        "delegated": dict(delegated.most_common()),
        "not_delegated": dict(not_delegated.most_common()),
    }


def lower(request: ExportRequest, say: Say) -> Result:
    model = load_source(request, say)
    # ExecuTorch starts flatc by name, which it installs beside Python.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    backend = request.backend or _DEFAULT_BACKEND
    partitioners = _partitioners(backend)
    max_sizes, guessed = _max_sizes(model, request.dims)
    dynamic = {}
    if not request.fixed:
        dynamic = {name: size for name, size in max_sizes.items() if size > 1}
    cases = _run_cases(model, max_sizes, dynamic)
    program = _export_again(model, cases[0], dynamic, request.int8, say)

    say(f"lowering to {backend}")
    lowered = to_edge_transform_and_lower(program, partitioner=partitioners)
    delegation = _count_delegation(lowered)
    with Path(request.model).open("wb") as file:
        lowered.to_executorch().write_to_file(file)
    save_cases(request.folder, cases, model.inputs)

    result = {
        "framework": model.framework,
        "inputs": {name: spec.shape for name, spec in model.inputs.items()},
        "cases": [case.sizes for case in cases],
        "lowering": {
            "backend": backend,
            "runtime": version("executorch"),
            "runs_here": Runtime.get().backend_registry.registered_backend_names,
            "largest": dynamic,
            **delegation,
        },
    }
    if guessed:
        result["warning"] = (
            "The program sets no maximum size, so memory is planned for the sizes of its example: "
            f"{format_sizes(guessed)}. Set other sizes with --dim."
        )
    return result
