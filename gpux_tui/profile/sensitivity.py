"""Each node's precision under a target, and how much each layer suffers from a lower one."""

from collections.abc import Mapping

from pydantic import BaseModel, Field

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.model.graph import Node
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import (
    CPU_TARGET,
    INT4,
    INT8_GPTQ,
    PRECISION_STEPS,
    Target,
    layer_name,
    with_settings,
)
from gpux_tui.providers.translation import saturates_int8, variant_of
from gpux_tui.session.planning import make_plan, rank_layers, settled
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.recipes import Layer
from gpux_tui.variants.samples import Samples

_MAX_SHOWN_SENSITIVITY = 10


class RankedLayer(Layer):
    precision: str


class Sensitivity(BaseModel):
    target: str
    variant: str
    inputs: int
    is_real: bool
    layers: list[RankedLayer]  # The most sensitive comes first.
    part: str | None = None
    # This has the precision of each of the variant's nodes, by its name.
    others: dict[str, str] = Field(default_factory=dict, exclude=True)

    @property
    def summary(self) -> str:
        inputs = plural(self.inputs, "real input" if self.is_real else "generated input")
        key = f"{self.part}.keep" if self.part else "keep"
        return (
            "A layer's sensitivity is how far the outputs move when only that layer has the lower "
            f"precision of {self.variant}, on {inputs}. Use {key}=NAME to keep a layer in higher "
            "precision."
        )


def format_sensitivity(share: float) -> str:
    if share < _MAX_SHOWN_SENSITIVITY:
        return f"{share:.2%}"
    return f"over {_MAX_SHOWN_SENSITIVITY:.0%}"


def ranked_parts(names: list[str], target: Target | None) -> list[str]:
    """Return those of these parts whose variant has a lower precision, or else all of them."""
    if target is None:
        return names
    return [name for name in names if target.for_part(name).has_step(*PRECISION_STEPS)] or names


def _default_target(project: Project, part: str | None, job: Job) -> Target:
    """Return the config's target if it lowers the precision, else a variant that suits it."""
    configured = settled(project.target, job)
    own = configured.for_part(part) if part else configured
    if (variant_of(own) or "").endswith(PRECISION_STEPS):
        return configured
    key = f"{part}.variant" if part else "variant"
    return with_settings(CPU_TARGET, {key: _usual_variant(project)})


def _usual_variant(project: Project) -> str:
    if variant := task_of(project).usual_variant:
        return variant
    # The few convolutions of a speech model are not worth static int8.
    is_convolutional = "Conv" in project.model.ops and not project.task_entry.takes_audio
    if is_convolutional and Samples(project, CPU_TARGET):
        is_corrected = task_of(project).needs_corrected_int8
        return INT8_GPTQ if is_corrected else "int8-minmax"
    saturates = saturates_int8(CPU_TARGET, read_processor())
    return "int8-narrow" if saturates else "int8"


def _node_precision(node: Node) -> str:
    if any(producer.op_type == "DequantizeLinear" for producer in node.producers):
        # Between DequantizeLinear and QuantizeLinear, a node runs as one int8 kernel.
        is_quantized = all(user.op_type == "QuantizeLinear" for user in node.users)
        return "int8" if is_quantized else "float32"
    return node.outputs[0].dtype if node.outputs else ""


def _layer_precision(layer: Layer, target: Target, variant: str) -> str:
    is_kept = any(name in target.kept for name in layer.names)
    if variant.endswith(INT4):
        return "int8" if is_kept else "int4"
    if is_kept:
        return "float32"
    return "float16" if variant.endswith("fp16") else "int8"


def measure_sensitivity(
    project: Project,
    target: Target | None,
    dims: Mapping[str, int],
    job: Job,
    given: str | None = None,
    part: str | None = None,
) -> Sensitivity:
    """Rank the layers of the model or of a part. `given` is an input as the user typed it."""
    target = settled(target, job) if target else _default_target(project, part, job)
    inputs = working_inputs(project, dims, job, given)
    ranking = rank_layers(project, target, [inputs.feeds], inputs.dims, job, part)
    plan = make_plan(project, target, job, inputs.dims)
    if part:
        plan = plan.parts[part]
    graph = plan.model.graph
    variant = variant_of(plan.target) or ""
    layers = [
        RankedLayer(**dict(layer), precision=_layer_precision(layer, plan.target, variant))
        for layer in ranking.layers
    ]
    return Sensitivity(
        target=str(target),
        variant=variant,
        inputs=ranking.inputs,
        is_real=not inputs.generated or bool(Samples(project, target)),
        layers=layers,
        part=part,
        others={layer_name(node.name): _node_precision(node) for node in graph.walk()},
    )
