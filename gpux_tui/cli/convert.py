"""gpux convert"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import format_shape, format_size
from gpux_tui.cli.options import InstallFlag, JsonFlag, KeepHeadFlag, KeepProgramFlag, PythonOption
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.importers.conversion import Conversion


def _show_conversion(conversion: "Conversion") -> None:
    from gpux_tui.tasks.catalogue import task_entry

    files = str(conversion.output)
    if conversion.external_data and conversion.external_data.parent != conversion.output:
        files += f" and {conversion.external_data}"
    if conversion.lowering:
        version = f"ExecuTorch {conversion.lowering.runtime}"
    else:
        version = f"opset {conversion.opset}"
    show(f"Wrote {files} ({format_size(conversion.size_bytes)}, {version})")
    # A language model has dozens of inputs for its cache, which its user never feeds.
    if not task_entry(conversion.task).generates:
        for name, shape in conversion.inputs.items():
            show(f"  {name} {format_shape(shape)}")
    if conversion.lowering:
        show(*conversion.lowering.describe())
    for check in conversion.checks:
        show(check.describe(conversion.framework))
    if conversion.program:
        show(f"Kept {conversion.program}. To compare with it, run bench with: -t cpu -t torch")
    if conversion.task:
        show(f"Its task is {conversion.task}. Open it with: gpux-tui {conversion.output}")


def convert(
    source: Annotated[
        Path,
        typer.Argument(help="A checkpoint or SavedModel folder, .pt2, TorchScript, .keras or .h5."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="The .onnx or .pte file; for a checkpoint, a new folder."
        ),
    ],
    python: PythonOption = None,
    install: InstallFlag = False,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SIZES",
            help=(
                "An input, like image=1x3x224x224 or ids=batch,tokens:int64. Named dimensions "
                "stay dynamic."
            ),
        ),
    ] = None,
    dim: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=N",
            help="The size at which to check a dynamic dimension; for .pte, its maximum size.",
        ),
    ] = None,
    opset: Annotated[int | None, typer.Option(min=7, help="The ONNX opset to write.")] = None,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Put the weights in a second file.")
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Write the file even if it fails its check.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the output file.")] = False,
    keep_program: KeepProgramFlag = False,
    keep_head: KeepHeadFlag = False,
    backend: Annotated[
        str | None,
        typer.Option(help="For .pte: xnnpack, coreml, vulkan, webgpu, openvino or portable."),
    ] = None,
    int8: Annotated[bool, typer.Option("--int8", help="For .pte: quantize to int8.")] = False,
    fixed: Annotated[
        bool,
        typer.Option("--fixed", help="For .pte: fix each dynamic dimension at its maximum size."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Turn another framework's model into ONNX, or a .pt2 into ExecuTorch, and check it."""
    from gpux_tui.importers.conversion import ConvertRequest
    from gpux_tui.importers.convert import convert_model

    request = ConvertRequest(
        source=source,
        output=output,
        python=python,
        install=install,
        shapes=shape or (),
        dims=dim or (),
        opset=opset,
        external_data=external_data,
        keep=keep,
        force=force,
        keep_program=keep_program,
        keep_head=keep_head,
        backend=backend.lower() if backend else None,
        int8=int8,
        fixed=fixed,
    )
    with terminal_job() as job:
        conversion = convert_model(request, job)
    if as_json:
        print_json(conversion)
    else:
        _show_conversion(conversion)
    if conversion.failed_check:
        raise typer.Exit(1)
