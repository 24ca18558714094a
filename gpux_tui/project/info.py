"""A model described under the names that GPUX uses."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gpux_tui.base.errors import InputError
from gpux_tui.base.files import write_atomically
from gpux_tui.base.records import to_json
from gpux_tui.config.schema import InputSection, OutputSection
from gpux_tui.model.analysis.cost import ModelCost
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import cache_bytes_per_token, find_decoder
from gpux_tui.model.types import Port, as_text
from gpux_tui.project.project import Project


@dataclass
class _Spec:
    name: str
    type: str
    shape: list[int | str | None] | None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass
class InputSpec(_Spec):
    required: bool = True
    description: str | None = None


@dataclass
class OutputSpec(_Spec):
    labels: list[str] | None = None
    description: str | None = None


@dataclass
class ModelInfo:
    name: str
    version: str
    format: str
    path: Path
    size_bytes: int
    inputs: list[InputSpec]
    outputs: list[OutputSpec]
    metadata: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        size_mb = round(self.size_bytes / 2**20, 2)
        return {**dataclasses.asdict(self), "path": str(self.path), "size_mb": size_mb}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        values = {field.name: data[field.name] for field in dataclasses.fields(cls)}
        values["path"] = Path(data["path"])
        values["inputs"] = [InputSpec(**spec) for spec in data["inputs"]]
        values["outputs"] = [OutputSpec(**spec) for spec in data["outputs"]]
        return cls(**values)

    def save(self, path: str | Path) -> None:
        write_atomically(Path(path), to_json({"format_version": 1, **self.to_dict()}))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.from_dict(json.loads(Path(path).read_bytes()))


def _head(port: Port) -> tuple[str, str, list[int | str | None] | None]:
    return port.name, port.type.name, None if port.type.shape is None else list(port.type.shape)


def model_info(project: Project) -> ModelInfo:
    config, model = project.config, project.model
    inputs, outputs = [], []
    for port in model.inputs:
        given = config.inputs.get(port.name, InputSection())
        required = given.required and not port.type.optional
        inputs.append(InputSpec(*_head(port), required, given.description))
    for port in model.outputs:
        made = config.outputs.get(port.name, OutputSection())
        outputs.append(OutputSpec(*_head(port), made.labels, made.description))
    texts = ("producer_name", "producer_version", "domain", "doc_string")
    metadata = {
        **{name: as_text(getattr(model.skeleton, name)) for name in texts},
        "model_version": config.model.version or model.skeleton.model_version,
        **model.metadata,
        **config.metadata,
    }
    return ModelInfo(
        config.name, config.version, "onnx", model.path, model.size_bytes, inputs, outputs, metadata
    )


def inspection(project: Project, shaped: Model, cost: ModelCost) -> dict[str, Any]:
    """What `inspect --json` prints and /info answers."""
    total, decoder = cost.total, find_decoder(shaped)
    sizes = (total.activation_bytes, total.parameter_bytes, cost.peak_bytes)
    if max(total.macs, total.parameters, *sizes) >= 2**63:
        raise InputError("The model's totals do not fit in 64 bits.", "Use smaller dimensions.")
    return {
        **model_info(project).to_dict(),
        "optional_inputs": [_Spec(*_head(port)).to_dict() for port in shaped.optional_inputs],
        "description": project.config.description,
        "ir_version": shaped.ir_version,
        "opset": shaped.opset,
        "opsets": shaped.opsets,
        "producer": shaped.producer,
        "node_count": shaped.node_count,
        "parameters": total.parameters,
        "parameter_bytes": cost.total.parameter_bytes,
        "dims": shaped.dims,
        "macs": cost.total.macs,
        "macs_left_out": cost.total.macs_left_out,
        "peak_activation_bytes": cost.peak_bytes,
        "peak_activation_node": cost.peak_node and cost.peak_node.label,
        "activations_left_out": cost.total.activations_left_out,
        "cache_bytes_per_token": decoder and cache_bytes_per_token(decoder),
        "ops": shaped.ops,
        "cost_by_op": cost.by_op,
        "custom_ops": shaped.custom_ops,
        "external_data": [
            {"path": s.path, "needed_bytes": s.needed_bytes, "size_bytes": s.size_bytes}
            for s in shaped.sidecars
        ],
    }
