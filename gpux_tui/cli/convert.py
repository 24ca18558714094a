"""gpux convert"""

from pathlib import Path
from typing import Annotated

import typer

from gpux_tui.base.text import format_shape, format_size
from gpux_tui.cli.options import InstallFlag, JsonFlag, KeepProgramFlag, PythonOption
from gpux_tui.cli.terminal import print_json, show, terminal_job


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
        source,
        output,
        python,
        install,
        shape or (),
        dim or (),
        opset,
        external_data,
        keep,
        force,
        keep_program,
        backend and backend.lower(),
        int8,
        fixed,
    )
    with terminal_job() as job:
        done = convert_model(request, job)
    if as_json:
        print_json(done)
    else:
        written = f"{done.output} and {done.external_data}" if done.external_data else done.output
        kind = f"ExecuTorch {done.lowering.runtime}" if done.lowering else f"opset {done.opset}"
        show(f"Wrote {written} ({format_size(done.size_bytes)}, {kind})")
        for name, sizes in () if done.task == "generate" else done.inputs.items():
            show(f"  {name} {format_shape(sizes)}")
        show(*done.lowering.describe() if done.lowering else ())
        show(*(check.describe(done.framework) for check in done.checks))
        if done.program:
            show(f"Kept {done.program}. To compare with it, run bench with: -t cpu -t torch")
        if done.task:
            show(f"Its task is {done.task}. Open it with: gpux-tui {done.output}")
    if done.failed_check:
        raise typer.Exit(1)
