"""A model described under the names that GPUX uses."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gpux_tui.base.errors import InputError
from gpux_tui.base.files import write_atomically
from gpux_tui.base.records import to_json
from gpux_tui.config.schema import Config, InputSection, OutputSection
from gpux_tui.model.analysis.cost import ModelCost, measure_cost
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


def _shape_of(port: Port) -> list[int | str | None] | None:
    return None if port.type.shape is None else list(port.type.shape)


def _input_spec(port: Port, config: Config) -> InputSpec:
    section = config.inputs.get(port.name, InputSection())
    is_required = section.required and not port.type.optional
    return InputSpec(port.name, port.type.name, _shape_of(port), is_required, section.description)


def _output_spec(port: Port, config: Config) -> OutputSpec:
    section = config.outputs.get(port.name, OutputSection())
    return OutputSpec(
        port.name, port.type.name, _shape_of(port), section.labels, section.description
    )


def _metadata(config: Config, model: Model) -> dict[str, Any]:
    return {
        "producer_name": as_text(model.skeleton.producer_name),
        "producer_version": as_text(model.skeleton.producer_version),
        "domain": as_text(model.skeleton.domain),
        "doc_string": as_text(model.skeleton.doc_string),
        "model_version": config.model.version or model.skeleton.model_version,
        **model.metadata,
        **config.metadata,
    }


def model_info(project: Project) -> ModelInfo:
    config = project.config
    model = project.model
    return ModelInfo(
        name=config.name,
        version=config.version,
        format="onnx",
        path=model.path,
        size_bytes=model.size_bytes,
        inputs=[_input_spec(port, config) for port in model.inputs],
        outputs=[_output_spec(port, config) for port in model.outputs],
        metadata=_metadata(config, model),
    )


def _require_64_bit_totals(cost: ModelCost) -> None:
    totals = (
        cost.total.macs,
        cost.total.parameters,
        cost.total.activation_bytes,
        cost.total.parameter_bytes,
        cost.peak_bytes,
    )
    if max(totals) >= 2**63:
        raise InputError("The model's totals do not fit in 64 bits.", "Use smaller dimensions.")


def graph_inspection(project: Project, shaped: Model, cost: ModelCost) -> dict[str, Any]:
    """Describe a model that is one graph.

    `shaped` is the project's model with its shapes inferred, and `cost` is its cost at those.
    """
    _require_64_bit_totals(cost)
    decoder = find_decoder(shaped)
    return {
        **model_info(project).to_dict(),
        "optional_inputs": [
            _Spec(port.name, port.type.name, _shape_of(port)).to_dict()
            for port in shaped.optional_inputs
        ],
        "description": project.config.description,
        "ir_version": shaped.ir_version,
        "opset": shaped.opset,
        "opsets": shaped.opsets,
        "producer": shaped.producer,
        "node_count": shaped.node_count,
        "parameters": cost.total.parameters,
        "parameter_bytes": cost.total.parameter_bytes,
        "dims": shaped.dims,
        "macs": cost.total.macs,
        "macs_left_out": cost.total.macs_left_out,
        "peak_activation_bytes": cost.peak_bytes,
        "peak_activation_node": cost.peak_node.label if cost.peak_node else None,
        "activations_left_out": cost.total.activations_left_out,
        "cache_bytes_per_token": cache_bytes_per_token(decoder) if decoder else None,
        "ops": shaped.ops,
        "cost_by_op": cost.by_op,
        "custom_ops": shaped.custom_ops,
        "external_data": [
            {"path": file.path, "needed_bytes": file.needed_bytes, "size_bytes": file.size_bytes}
            for file in shaped.sidecars
        ],
    }


def whole_inspection(project: Project, parts: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Describe a model from the inspections of its parts. What only one graph has is None."""
    model = project.model
    return {
        **dict.fromkeys(parts["encoder"]),
        **model_info(project).to_dict(),
        "optional_inputs": [],
        "description": project.config.description,
        "node_count": model.node_count,
        "parameters": sum(part["parameters"] for part in parts.values()),
        "parameter_bytes": sum(part["parameter_bytes"] for part in parts.values()),
        "dims": project.dims(),
        "ops": model.ops,
        "custom_ops": model.custom_ops,
        "external_data": [file for part in parts.values() for file in part["external_data"]],
        "parts": parts,
    }


def inspection(project: Project, shaped: Model) -> dict[str, Any]:
    """Return what `inspect --json` prints and /info answers."""
    if not shaped.parts:
        return graph_inspection(project, shaped, measure_cost(shaped))
    parts = {name: inspection(project.part(name), part) for name, part in shaped.parts.items()}
    return whole_inspection(project, parts)
