"""Each node's precision under a target, and how much each layer suffers from a lower one."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import BaseModel, Field

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.model.graph import Node
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, INT4, PRECISION_STEPS, Target, layer_name
from gpux_tui.providers.translation import saturates_int8, variant_of
from gpux_tui.session.plans import make_plan, rank_layers, settled
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.recipes import Layer
from gpux_tui.variants.samples import Samples

# For a step: the precision of its layers, and of those that it keeps.
_PRECISIONS = {"fp16": ("float16", "float32"), **dict.fromkeys(INT4, ("int4", "int8"))}
_INT8 = ("int8", "float32")


class RankedLayer(Layer):
    precision: str


class Sensitivity(BaseModel):
    target: str
    variant: str
    inputs: int
    is_real: bool
    layers: list[RankedLayer]  # the most sensitive first
    others: dict[str, str] = Field(default_factory=dict, exclude=True)  # precisions, by node name

    @property
    def summary(self) -> str:
        inputs = plural(self.inputs, "real input" if self.is_real else "generated input")
        return (
            "A layer's sensitivity is how far the outputs move when only that layer has the lower "
            f"precision of {self.variant}, on {inputs}. Use keep=NAME to keep a layer in higher "
            "precision."
        )


def format_sensitivity(share: float) -> str:
    return f"{share:.2%}" if share < 10 else "over 1000%"


def _usual_target(project: Project, job: Job) -> Target:
    """The config's if it lowers the precision, and else the int8 that suits the model."""
    own = settled(project.target, job)
    if (variant_of(own) or "").endswith(PRECISION_STEPS):
        return own
    if variant := task_of(project).usual_variant:
        return replace(CPU_TARGET, variant=variant)
    if "Conv" in project.model.ops and Samples(project, CPU_TARGET):
        return replace(CPU_TARGET, variant="int8-minmax")
    narrow = saturates_int8(CPU_TARGET, read_processor())
    return replace(CPU_TARGET, variant="int8-narrow" if narrow else "int8")


def _precision(node: Node) -> str:
    if any(producer.op_type == "DequantizeLinear" for producer in node.producers):
        return "int8" if all(user.op_type == "QuantizeLinear" for user in node.users) else "float32"
    return node.outputs[0].dtype if node.outputs else ""


def measure_sensitivity(
    project: Project,
    target: Target | None,
    dims: Mapping[str, int],
    job: Job,
    given: str | None = None,
) -> Sensitivity:
    target = settled(target, job) if target else _usual_target(project, job)
    inputs = working_inputs(project, dims, job, given)
    ranking = rank_layers(project, target, [inputs.feeds], inputs.dims, job)
    made = make_plan(project, target, job, inputs.dims).model
    variant = variant_of(target) or ""
    lower, higher = _PRECISIONS.get(variant.rpartition("+")[2], _INT8)
    return Sensitivity(
        target=str(target),
        variant=variant,
        inputs=ranking.inputs,
        is_real=not inputs.generated or bool(Samples(project, target)),
        layers=[
            RankedLayer(
                **dict(layer), precision=lower if {*layer.names}.isdisjoint(target.kept) else higher
            )
            for layer in ranking.layers
        ],
        others={layer_name(node.name): _precision(node) for node in made.graph.walk()},
    )
