"""Translating a spec into ONNX Runtime's SessionOptions."""

from pathlib import Path
from typing import Any

from ...spec import SessionSpec
from .installation import runtime

_OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_LOG_ERRORS_ONLY = 3


def session_options(spec: SessionSpec) -> Any:
    options = runtime().SessionOptions()
    options.log_severity_level = _LOG_ERRORS_ONLY
    options.intra_op_num_threads = spec.threads
    options.enable_cpu_mem_arena = spec.arena
    # A pattern takes one block for all of a run's tensors, which is only cheap from an arena.
    options.enable_mem_pattern = spec.arena
    level_name = _OPTIMIZATION_LEVELS[spec.optimize]
    options.graph_optimization_level = getattr(runtime().GraphOptimizationLevel, level_name)
    entries = {"session.record_ep_graph_assignment_info": "1", **spec.entries}
    if spec.save_optimized:
        options.optimized_model_filepath = spec.save_optimized
        # Weights go beside the graph, since one protobuf holds at most 2 GB.
        weights_name = f"{Path(spec.save_optimized).name}.data"
        entries["session.optimized_model_external_initializers_file_name"] = weights_name
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    if spec.profile_prefix:
        options.enable_profiling = True
        options.profile_file_prefix = spec.profile_prefix
    for library in spec.libraries:
        options.register_custom_ops_library(library)
    return options
