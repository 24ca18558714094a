"""Every provider we know, in the order in which `auto` tries those of ONNX Runtime."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import suggest
from gpux_tui.engine.spec import ONNX_RUNTIME
from gpux_tui.providers import dialects
from gpux_tui.providers.dialects import Options

PRECISIONS = ("fp32", "fp16", "bf16", "int8", "fp8")
_RUNTIME_NAME_SUFFIX = "executionprovider"
_LINUX_AND_WINDOWS = ("linux", "win32")


@dataclass(frozen=True)
class Precision:
    """A provider reaches a precision by options, by a variant of the model, or by both."""

    options: Options = field(default_factory=dict)
    variant: str | None = None
    variables: Options = field(default_factory=dict)  # These are set in the worker's process.


@dataclass(frozen=True)
class Provider:
    """A provider is an execution provider of ONNX Runtime, or another runtime."""

    name: str
    title: str
    runtime_name: str
    aliases: tuple[str, ...] = ()
    # The backend is its module in engine/backends, and the suffix is that of the files it runs.
    backend: str = ONNX_RUNTIME
    suffix: str = ".onnx"

    # It needs this vendor's hardware, one of these systems, and an NVIDIA GPU at least this new.
    vendor: str | None = None
    platforms: tuple[str, ...] = ("linux", "win32", "darwin")
    min_compute_capability: float = 0
    # `env add NAME` installs these. {cuda} is the CUDA major version that the driver supports.
    packages: tuple[str, ...] = ()
    # The plugin is the module that holds it, where ONNX Runtime does not.
    plugin: str | None = None
    # These libraries are loaded before it is.
    preload: tuple[str, ...] = ()
    # The helper is the provider that takes the nodes that this one leaves.
    helper: str | None = None

    # This maps each of our keys to the provider's options, in which {} stands for the value.
    keys: Mapping[str, Options] = field(default_factory=dict)
    precisions: Mapping[str, Precision] = field(default_factory=dict)
    defaults: Options = field(default_factory=dict)
    # These are the names of its other options, separated by spaces.
    options: str = ""
    # If it ignores unknown options, we refuse them, so its option names must be complete.
    ignores_unknown: bool = False
    # This option replays runs as a graph, which needs IO binding.
    capture_option: str | None = None
    # This makes any last changes to the translated options.
    finish: Callable[[dict[str, str]], dict[str, str]] = dict

    # These are the names that `device` takes, where it is not a number.
    devices: Options = field(default_factory=dict)
    # This tells from the options which of a plugin's devices to take, best first.
    device_kinds: Callable[[Options], list[str]] | None = None
    # This is ONNX Runtime's name for its memory, in IO binding.
    device_memory: str | None = None
    # This tells from the options what it computes float32 in, if that is less and was not asked.
    arithmetic: Callable[[Options], str | None] | None = None

    # It compiles the graph into partitions, which cannot be saved as ONNX nor interrupted.
    compiles: bool = False
    # It builds or tunes its kernels in the first run of each shape.
    builds_for_each_shape: bool = True
    one_run_at_a_time: bool = False
    # It takes only signed int8 with zero points of 0.
    symmetric_int8: bool = False
    # It cuts int64 values to 32 bits, in silence.
    cuts_int64: bool = False
    # It gives wrong logits from the cached branch of a merged decoder that follows an encoder.
    spoils_merged_decoders: bool = False
    # Its GroupQueryAttention has no float32 kernel.
    needs_half_attention: bool = False
    # Its attention kernel never reads these attributes.
    ignored_attention_settings: tuple[str, ...] = ()

    @property
    def runs_onnx(self) -> bool:
        """Tell whether it is part of ONNX Runtime. Another runtime has its package's name."""
        return self.backend == ONNX_RUNTIME

    @property
    def option_names(self) -> list[str]:
        names = set(self.options.split())
        names.update(self.defaults)
        for options in self.keys.values():
            names.update(options)
        for precision in self.precisions.values():
            names.update(precision.options)
        return sorted(names)

    def has_option(self, name: str) -> bool:
        return name in self.option_names or (self.runs_onnx and name.startswith(SESSION_PREFIXES))


# An option with one of these prefixes is a session entry of ONNX Runtime, whatever the provider.
SESSION_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")
_FP16_MODEL = Precision(variant="fp16")
_QDQ_VARIANT = "int8-minmax"
_NO_TF32 = Precision(variables={dialects.TF32_SWITCH: "0"})
_GPU_WHEEL = "onnxruntime-gpu[cuda,cudnn]"

CATALOGUE = (
    Provider(
        "tensorrt",
        "TensorRT",
        "TensorrtExecutionProvider",
        vendor="NVIDIA",
        platforms=_LINUX_AND_WINDOWS,
        aliases=("trt",),
        packages=(_GPU_WHEEL, "tensorrt-cu{cuda}-libs>=10,<11"),
        min_compute_capability=7.5,
        preload=("cuda", "tensorrt_libs"),
        helper="cuda",
        options="trt_int8_calibration_table_name trt_int8_use_native_calibration_table "
        "trt_max_partition_iterations trt_min_subgraph_size trt_builder_optimization_level "
        "trt_auxiliary_streams trt_sparsity_enable trt_layer_norm_fp32_fallback "
        "trt_build_heuristics_enable trt_context_memory_sharing_enable trt_tactic_sources "
        "trt_engine_cache_prefix trt_engine_hw_compatible trt_force_timing_cache "
        "trt_force_sequential_engine_build trt_detailed_build_log trt_dump_subgraphs "
        "trt_op_types_to_exclude trt_extra_plugin_lib_paths",
        precisions={
            "fp32": _NO_TF32,
            "fp16": Precision({"trt_fp16_enable": "True"}),
            "bf16": Precision({"trt_bf16_enable": "True"}),
            "int8": Precision({"trt_int8_enable": "True"}, _QDQ_VARIANT),
        },
        keys={
            "device": {"device_id": "{}"},
            "memory": {"trt_max_workspace_size": "{}"},
            "workspace": {"trt_max_workspace_size": "{}"},
            "cuda_graph": {"trt_cuda_graph_enable": "True"},
            "dla_core": {"trt_dla_enable": "True", "trt_dla_core": "{}"},
            "min_shapes": {"trt_profile_min_shapes": "{}"},
            "opt_shapes": {"trt_profile_opt_shapes": "{}"},
            "max_shapes": {"trt_profile_max_shapes": "{}"},
            "cache": {
                "trt_engine_cache_enable": "True",
                "trt_engine_cache_path": "{}",
                "trt_timing_cache_enable": "True",
                "trt_timing_cache_path": "{}",
            },
        },
        capture_option="trt_cuda_graph_enable",
        arithmetic=dialects.nvidia_arithmetic,
        device_memory="cuda",
        compiles=True,
        symmetric_int8=True,
        needs_half_attention=True,  # It leaves that operator to CUDA.
    ),
    Provider(
        "tensorrt-rtx",
        "TensorRT RTX",
        "NvTensorRTRTXExecutionProvider",
        vendor="NVIDIA",
        platforms=_LINUX_AND_WINDOWS,
        aliases=("nvtensorrtrtx",),
        packages=("onnxruntime", "onnxruntime-ep-nv-tensorrt-rtx-cu13"),
        min_compute_capability=8.0,
        plugin="onnxruntime_ep_nv_tensorrt_rtx",
        options="device_id nv_max_shared_mem_size nv_dump_subgraphs nv_detailed_build_log "
        "nv_multi_profile_enable nv_use_external_data_initializer nv_weight_streaming_budget "
        "nv_op_types_to_exclude nv_enable_profiling nv_profiling_output_file nv_target_sm "
        "nv_use_sync_gpu_allocator nv_persistent_context_memory",
        defaults={"enable_cuda_graph": "0"},  # Its own default is on.
        precisions={"fp32": _NO_TF32, "fp16": _FP16_MODEL, "int8": Precision(variant=_QDQ_VARIANT)},
        keys={
            "memory": {"nv_max_workspace_size": "{}"},
            "workspace": {"nv_max_workspace_size": "{}"},
            "cuda_graph": {"enable_cuda_graph": "1"},
            "min_shapes": {"nv_profile_min_shapes": "{}"},
            "opt_shapes": {"nv_profile_opt_shapes": "{}"},
            "max_shapes": {"nv_profile_max_shapes": "{}"},
            "cache": {"nv_runtime_cache_path": "{}"},
        },
        capture_option="enable_cuda_graph",
        arithmetic=dialects.nvidia_arithmetic,
        device_memory="cuda",
        compiles=True,
        symmetric_int8=True,
    ),
    Provider(
        "cuda",
        "CUDA",
        "CUDAExecutionProvider",
        vendor="NVIDIA",
        platforms=_LINUX_AND_WINDOWS,
        packages=(_GPU_WHEEL,),
        preload=("cuda",),
        options="arena_extend_strategy cudnn_conv_algo_search cudnn_conv_use_max_workspace "
        "cudnn_conv1d_pad_to_nc1d do_copy_in_default_stream prefer_nhwc sdpa_kernel "
        "tunable_op_enable tunable_op_tuning_enable use_ep_level_unified_stream fuse_conv_bias",
        precisions={"fp32": Precision({"use_tf32": "0"}), "fp16": _FP16_MODEL},
        keys={
            "device": {"device_id": "{}"},
            "memory": {"gpu_mem_limit": "{}"},
            "cuda_graph": {"enable_cuda_graph": "1"},
        },
        capture_option="enable_cuda_graph",
        arithmetic=dialects.nvidia_arithmetic,
        device_memory="cuda",
        needs_half_attention=True,
    ),
    Provider(
        "rocm",
        "ROCm (MIGraphX)",
        "MIGraphXExecutionProvider",
        vendor="AMD",
        platforms=("linux",),
        aliases=("migraphx",),
        packages=("onnxruntime-migraphx",),
        options="migraphx_exhaustive_tune migraphx_int8_calibration_table_name "
        "migraphx_int8_enable migraphx_arena_extend_strategy",
        precisions={
            "fp16": Precision({"migraphx_fp16_enable": "1"}),
            "bf16": Precision({"migraphx_bf16_enable": "1"}),
            "fp8": Precision({"migraphx_fp8_enable": "1"}),
            "int8": Precision(variant=_QDQ_VARIANT),
        },
        keys={
            "device": {"device_id": "{}"},
            "memory": {"migraphx_mem_limit": "{}"},
            "cache": {"migraphx_model_cache_dir": "{}"},
        },
        compiles=True,
        symmetric_int8=True,
    ),
    Provider(
        "coreml",
        "CoreML",
        "CoreMLExecutionProvider",
        vendor="Apple",
        platforms=("darwin",),
        aliases=("metal",),
        packages=("onnxruntime",),
        options="MLComputeUnits RequireStaticInputShapes EnableOnSubgraphs SpecializationStrategy "
        "ProfileComputePlan AllowLowPrecisionAccumulationOnGPU",
        defaults={"ModelFormat": "MLProgram"},
        precisions={"fp16": _FP16_MODEL},
        keys={"device": {"MLComputeUnits": "{}"}, "cache": {"ModelCacheDirectory": "{}"}},
        devices={"CPU": "CPUOnly", "GPU": "CPUAndGPU", "NPU": "CPUAndNeuralEngine", "ALL": "ALL"},
        arithmetic=dialects.coreml_arithmetic,
        compiles=True,
    ),
    Provider(
        "directml",
        "DirectML",
        "DmlExecutionProvider",
        platforms=("win32",),
        aliases=("dml", "dx12"),
        packages=("onnxruntime-directml",),
        options="performance_preference device_filter disable_metacommands",
        ignores_unknown=True,
        precisions={"fp16": _FP16_MODEL},
        keys={"device": {"device_id": "{}"}},
        capture_option="ep.dml.enable_graph_capture",
        device_memory="dml",
        ignored_attention_settings=("do_rotary", "local_window_size", "softcap"),
        one_run_at_a_time=True,
    ),
    Provider(
        "qnn",
        "Qualcomm QNN",
        "QNNExecutionProvider",
        vendor="Qualcomm",
        platforms=_LINUX_AND_WINDOWS,
        packages=("onnxruntime", "onnxruntime-qnn"),
        plugin="onnxruntime_qnn",
        options=dialects.QNN_OPTIONS,
        ignores_unknown=True,
        precisions={
            "fp16": Precision({"enable_htp_fp16_precision": "1"}),
            "int8": Precision(variant=_QDQ_VARIANT),
        },
        device_kinds=dialects.qnn_device_kinds,
        arithmetic=dialects.qnn_arithmetic,
        compiles=True,
    ),
    Provider(
        "webgpu",
        "WebGPU",
        "WebGpuExecutionProvider",
        aliases=("vulkan",),
        packages=("onnxruntime", "onnxruntime-ep-webgpu"),
        plugin="onnxruntime_ep_webgpu",
        options=dialects.WEBGPU_OPTIONS,
        ignores_unknown=True,
        precisions={"fp16": _FP16_MODEL},
        capture_option="enableGraphCapture",
        device_memory="webgpu",
        one_run_at_a_time=True,
    ),
    Provider(
        "openvino",
        "OpenVINO",
        "OpenVINOExecutionProvider",
        platforms=_LINUX_AND_WINDOWS,
        packages=(
            "onnxruntime-openvino",
            # The Windows wheel lacks OpenVINO, and loads only the version that it was built with.
            "onnxruntime-openvino==1.24.1; sys_platform == 'win32'",
            "openvino==2025.4.1; sys_platform == 'win32'",
        ),
        plugin="onnxruntime_ep_openvino",
        preload=("openvino",),
        options="precision num_of_threads num_streams load_config disable_dynamic_shapes "
        "model_priority enable_qdq_optimizer reshape_input layout PERFORMANCE_HINT",
        defaults={"device_type": "CPU"},
        precisions={
            "fp32": Precision({"INFERENCE_PRECISION_HINT": "f32"}),
            "fp16": Precision({"INFERENCE_PRECISION_HINT": "f16"}),
            "bf16": Precision({"INFERENCE_PRECISION_HINT": "bf16"}),
            "int8": Precision(variant=_QDQ_VARIANT),
        },
        keys={
            "device": {"device_type": "{}"},
            "threads": {"INFERENCE_NUM_THREADS": "{}"},
            "cache": {"cache_dir": "{}"},
        },
        device_kinds=dialects.openvino_device_kinds,
        finish=dialects.openvino_load_config,
        arithmetic=dialects.openvino_arithmetic,
        cuts_int64=True,
        spoils_merged_decoders=True,
        device_memory="cpu",
        compiles=True,
    ),
    Provider(
        "cpu",
        "CPU",
        "CPUExecutionProvider",
        packages=("onnxruntime",),
        ignores_unknown=True,
        precisions={"fp16": _FP16_MODEL, "int8": Precision(variant="int8")},
        device_memory="cpu",
        builds_for_each_shape=False,
    ),
    Provider(
        "torch",
        "PyTorch",
        "PyTorch",
        backend=".pytorch",
        suffix=".pt2",
        aliases=("pytorch",),
        packages=("torch>=2.6", "numpy"),
        options="compile",
        ignores_unknown=True,
        precisions={
            "fp32": _NO_TF32,
            "fp16": Precision({"precision": "fp16"}),
            "bf16": Precision({"precision": "bf16"}),
        },
        keys={"device": {"device": "{}"}},
        finish=dialects.torch_options,
        arithmetic=dialects.torch_arithmetic,
        device_memory="cpu",
        compiles=True,
        builds_for_each_shape=False,
        one_run_at_a_time=True,
    ),
    Provider(
        "executorch",
        "ExecuTorch",
        "ExecuTorch",
        backend=".executorch",
        suffix=".pte",
        packages=("executorch>=1.6",),
        options="method",
        ignores_unknown=True,
        compiles=True,
        builds_for_each_shape=False,
        one_run_at_a_time=True,
    ),
)

PROVIDERS = {provider.name: provider for provider in CATALOGUE}
OTHER_RUNTIMES = tuple(provider.name for provider in CATALOGUE if not provider.runs_onnx)
_SPELLINGS = {
    spelling: provider for provider in CATALOGUE for spelling in (provider.name, *provider.aliases)
}


def lookup(name: str) -> Provider | None:
    """Return the provider for a spelling such as `CUDA`, `CUDAExecutionProvider` or `metal`."""
    return _SPELLINGS.get(name.strip().lower().removesuffix(_RUNTIME_NAME_SUFFIX).replace("_", "-"))


def find_provider(name: str) -> Provider:
    provider = lookup(name)
    if provider is None:
        raise GpuxError(f'Unknown provider "{name}".', suggest(name, PROVIDERS))
    return provider


def short_name(runtime_name: str) -> str:
    """Return our name for a provider, or the runtime's name if we do not know it."""
    provider = lookup(runtime_name)
    return provider.name if provider else runtime_name


def loads_code(option: str) -> bool:
    """Tell whether an option names a library to load, which a project's file must not do."""
    return option.lower().endswith(("lib_paths", "backend_path", "saver_path", "op_packages"))
