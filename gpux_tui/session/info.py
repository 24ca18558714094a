"""A provider described under the names that GPUX uses."""

from enum import Enum
from typing import Any

from gpux_tui.session.plans import Plan


class ExecutionProvider(Enum):
    TENSORRT = "TensorrtExecutionProvider"
    CUDA = "CUDAExecutionProvider"
    ROCM = "MIGraphXExecutionProvider"
    COREML = "CoreMLExecutionProvider"
    DIRECTML = "DmlExecutionProvider"
    OPENVINO = "OpenVINOExecutionProvider"
    CPU = "CPUExecutionProvider"


def provider_info(plan: Plan) -> dict[str, Any]:
    return {
        "name": plan.spec.provider,
        "available": True,
        "config": plan.spec.options,
        "platform": plan.provider.vendor or "Universal",
        "description": plan.provider.title,
        "target": str(plan.target),
        "unsigned_weights": plan.unsigned,
        "attention_on_cpu": plan.attention_on_cpu,
        "env": plan.environment.name,
        "runtime": plan.state.runtime,
        "model": plan.spec.model,
        "decoder": plan.spec.decoder_part.model if plan.spec.decoder_part else None,
    }
