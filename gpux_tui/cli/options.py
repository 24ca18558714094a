"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

_PROJECT_HELP = "A folder, a .yml or .onnx file, or the name of a project, sample or pulled model."
ProjectArgument = Annotated[str | None, typer.Argument(help=_PROJECT_HELP, show_default=False)]
JsonFlag = Annotated[
    bool, typer.Option("--json", "--json-output", help="Print the result as JSON.")
]
ConfigOption = Annotated[
    str | None, typer.Option("--config", "-c", metavar="FILE", help="The config's file name.")
]
ProviderOption = Annotated[
    str | None,
    typer.Option(
        "--provider",
        "-p",
        metavar="PROVIDER",
        help="Where to run the config's model and variant. Fails instead of falling back.",
    ),
]
DimsOption = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="A dynamic dimension's size, or INPUT=1x4."),
]
PartOption = Annotated[
    str | None,
    typer.Option(
        "--part", metavar="encoder|decoder", help="For a model with a decoder, only this part."
    ),
]
InputOption = Annotated[
    str | None,
    typer.Option(
        "--input", "-i", help="JSON, text, or a JSON, .npy, .npz, .txt, image or audio file."
    ),
]
PythonOption = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="A Python that has the framework, to export with."),
]
InstallFlag = Annotated[
    bool,
    typer.Option(
        "--install", help="Install the framework in a new environment, and keep it for reuse."
    ),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target",
        "-t",
        help="The target to run on, with no fallback. By default, the one in the config.",
    ),
]
TargetsOption = Annotated[
    list[str] | None,
    typer.Option("--target", "-t", help="PROVIDER[@ENV][:key=value,…]. Can be repeated."),
]
DataOption = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="DATA",
        help="A table (CSV, JSON, Parquet, .xlsx, .npz), a text file, a folder, or a detector's "
        "data.yaml or COCO JSON.",
    ),
]
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="ROLE=NAME", help="The column to use for a role, such as text=sentence."
    ),
]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="LABEL=CLASS", help="The class that a label stands for."),
]
LabelFormOption = Annotated[
    str | None,
    typer.Option(
        "--labels-are",
        metavar="names|numbers",
        help="Whether ambiguous labels are class names or class numbers.",
    ),
]
LimitOption = Annotated[
    int | None,
    typer.Option("--limit", min=1, help="Use only this many rows, evenly spaced through the data."),
]
MetricOption = Annotated[
    str | None,
    typer.Option("--metric", metavar="NAME", help="One of the task's metrics, such as macro_f1."),
]
MaxDropOption = Annotated[
    str | None,
    typer.Option("--max-drop", metavar="P", help="How much worse the metric may get, such as 1%."),
]
MinAgreementOption = Annotated[
    str | None,
    typer.Option(
        "--min-agreement",
        metavar="X",
        help="The minimum fraction of answers that must match the reference's.",
    ),
]
MaxKlOption = Annotated[
    float | None, typer.Option("--max-kl", min=0, help="The maximum mean KL divergence.")
]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")]
KeepHeadFlag = Annotated[
    bool,
    typer.Option(
        "--keep-head", help="Export a head for masked words as tensors, in place of an embedder."
    ),
]
KeepProgramFlag = Annotated[
    bool,
    typer.Option("--keep-pt2", help="Also write the PyTorch program, for the target torch."),
]
TrustFlag = Annotated[
    bool,
    typer.Option(
        "--trust", help="Run the code that gpux.yml names: its task file, and its targets' files."
    ),
]
ReportOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write a report as .html or .md, or the result as .json."),
]
ResultOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write a report as .html or .md, or .json or .csv."),
]
PrivateFlag = Annotated[
    bool,
    typer.Option(
        "--include-private",
        help="Let the report hold rows of data, typed input, whole paths, users and hosts.",
    ),
]
