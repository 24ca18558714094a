"""How single providers read their options, where the catalogue's tables cannot say it.

A function named `…_arithmetic` returns the lower precision in which a provider computes float32
without being asked to, or None if it keeps the precision that was asked for.
"""

import json
import re
from collections.abc import Mapping

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import suggest

Options = Mapping[str, str]
TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"  # "0" turns TF32 off in all of NVIDIA's libraries.
FIRST_WITH_TF32 = 8.0  # This is a compute capability.
TRUE_WORDS = ("true", "on", "yes", "1")
FALSE_WORDS = ("false", "off", "no", "0")
_TORCH_DEVICE = re.compile(r"cpu|mps|(cuda|xpu)(:\d{1,3})?")
_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_OPENVINO_PROPERTIES = ("INFERENCE_PRECISION_HINT", "INFERENCE_NUM_THREADS", "PERFORMANCE_HINT")
# These are the options of onnxruntime-qnn 2.7 and onnxruntime-ep-webgpu 0.4, except those that
# take a pointer.
QNN_OPTIONS = """
    backend_type backend_path device_id soc_model htp_arch vtcm_mb rpc_control_latency
    htp_performance_mode htp_graph_finalization_optimization_mode htp_bf16_enable
    htp_share_resource_optimization htp_reused_io_limit_mb htp_graph_splitting_num_prepare_threads
    enable_htp_fp16_clamp_overflow enable_htp_graph_splitting enable_htp_monolithic_lstm
    enable_htp_prepare_and_load enable_htp_prepare_only enable_htp_shared_memory_allocator
    enable_htp_spill_fill_buffer enable_dx12_shared_memory_allocator extended_udma
    enable_vtcm_backup_buffer_sharing enable_block_quant_weight_optimization
    disable_file_mapped_weights num_graph_prepare_threads offload_graph_io_quantization
    op_affinity op_packages qnn_context_priority qnn_ir_backend_path qnn_saver_path
    skip_backend_op_validation skip_qnn_version_check genie_log_level profiling_level
    profiling_file_path enable_framework_op_trace framework_op_trace_dir dump_json_qnn_graph
    json_qnn_graph_dir dump_qnn_ir_dlc dump_qnn_ir_dlc_dir dump_qnn_ep_input_graph
    dump_qnn_ep_input_graph_dir
"""
WEBGPU_OPTIONS = """
    preferredLayout powerPreference validationMode forceCpuNodeNames enableGraphCapture
    enableInt64 enableRobustness enablePIXCapture dawnBackendType deviceId preserveDevice
    storageBufferCacheMode uniformBufferCacheMode queryResolveBufferCacheMode
    defaultBufferCacheMode sessionBufferPoolGenerations maxStorageBufferBindingSize
    maxNumPendingDispatches multiRotaryCacheConcatOffset kvCacheQuantizationBits
"""


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true")


def nvidia_arithmetic(options: Options) -> str | None:
    if any(is_on(options.get(f"trt_{name}_enable")) for name in ("fp16", "bf16", "int8")):
        return None
    return "tf32" if is_on(options.get("use_tf32", "1")) else None


def coreml_arithmetic(options: Options) -> str | None:
    # An ML program keeps the model's types. The older format does so only on the processor.
    if options["ModelFormat"] == "MLProgram" or options.get("MLComputeUnits") == "CPUOnly":
        return None
    return "fp16"


def qnn_device_kinds(options: Options) -> list[str]:
    """Return the kinds of device that suit the backend, best first."""
    library = options.get("backend_path", "").replace("\\", "/").rpartition("/")[2]
    backend = (options.get("backend_type") or library).lower()
    if not backend:
        return ["NPU", "GPU"]
    # A named backend runs from any device; without an NPU, the HTP library simulates one.
    if "cpu" in backend:
        return ["CPU"]
    if "gpu" in backend:
        return ["GPU", "CPU"]
    return ["NPU", "CPU"]


def qnn_arithmetic(options: Options) -> str | None:
    if is_on(options.get("enable_htp_fp16_precision")) or is_on(options.get("htp_bf16_enable")):
        return None
    # The NPU computes in fp16 even with enable_htp_fp16_precision=0.
    return "fp16" if qnn_device_kinds(options)[0] == "NPU" else None


def openvino_device_kinds(options: Options) -> list[str]:
    """Return the kinds of device that `device_type` names.

    The plugin goes by the device that it is given, and ignores that option itself.
    """
    return [kind for kind in ("NPU", "GPU", "CPU") if kind in options["device_type"]]


def openvino_arithmetic(options: Options) -> str | None:
    config = options.get("load_config", "")
    has_hint = "INFERENCE_PRECISION_HINT" in config or "ACCURACY" in config
    if has_hint or "precision" in options or "_FP" in options["device_type"]:
        return None
    # ONNX Runtime asks OpenVINO for fp32 on a processor, and for fp16 elsewhere.
    return None if options["device_type"] == "CPU" else "fp16"


def openvino_load_config(options: dict[str, str]) -> dict[str, str]:
    """Move OpenVINO's properties into `load_config`, which the wheel and the plugin both read."""
    device = options["device_type"].upper()
    if device.isdigit():
        device = f"GPU.{device}"
    options["device_type"] = device

    properties = {name: options.pop(name) for name in _OPENVINO_PROPERTIES if name in options}
    if device != "CPU":
        properties.pop("INFERENCE_NUM_THREADS", None)
    if not properties:
        return options
    # A device such as HETERO:GPU,CPU cannot be a key, so each of its kinds gets the properties.
    kinds = openvino_device_kinds(options) or [device]
    try:
        config = json.loads(options.get("load_config", "{}"))
        for kind in kinds:
            config.setdefault(kind, {}).update(properties)
    except (ValueError, AttributeError) as error:
        raise GpuxError(
            "OpenVINO's load_config is not a JSON object.", 'Write it like {"CPU": {…}}.'
        ) from error
    options["load_config"] = json.dumps(config)
    return options


def torch_options(options: dict[str, str]) -> dict[str, str]:
    """Return the options with `device` and `compile` as PyTorch writes them."""
    translated = dict(options)
    translated["device"] = _torch_device(options.get("device", "cpu"))
    mode = _compile_mode(translated.pop("compile", "false"))
    if mode:
        translated["compile"] = mode
    return translated


def _torch_device(text: str) -> str:
    device = text.lower()
    if device == "gpu":
        device = "cuda"
    elif device.isdecimal():
        device = f"cuda:{device}"
    if not _TORCH_DEVICE.fullmatch(device):
        raise GpuxError(f'PyTorch has no device "{text}".', "Give cpu, cuda, cuda:N, mps or xpu.")
    return device


def _compile_mode(text: str) -> str | None:
    """Return the mode for torch.compile, or None if compiling is off."""
    mode = text.lower()
    if mode in FALSE_WORDS:
        return None
    if mode in TRUE_WORDS:
        return "default"
    if mode not in _COMPILE_MODES:
        remedy = suggest(mode, ("true", "false", *_COMPILE_MODES))
        raise GpuxError(f'compile cannot be "{mode}".', remedy)
    return mode


def torch_arithmetic(options: Options) -> str | None:
    # On CUDA, PyTorch's convolutions use TF32 by default.
    return "tf32" if options.get("device", "").startswith("cuda") else None
