"""A session that runs on the provider it was asked for, or raises."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ...cache import Cache
from ...spec import CPU, SessionSpec
from .. import Backend
from . import bfloat16
from .binding import Binding
from .caches import FixedCache, GrowingCache
from .installation import plugin_devices, preload, runtime
from .watchdog import Watchdog

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_ERRORS_ONLY = 3
_FATAL_ONLY = 4
_watchdog = Watchdog()
_Result = TypeVar("_Result")


class FellBack(Exception):
    """ONNX Runtime would run the model on CPU in place of the provider."""


class OrtSession(Backend):
    def __init__(self, spec: SessionSpec) -> None:
        self.spec = spec
        os.environ.update(spec.variables)
        for name in spec.preload:
            preload(name)
        options = _session_options(spec)
        providers = self._choose_providers(options)
        # Before 1.24 only a profile tells where nodes went, so the first run is profiled.
        self._scratch = None
        lists_nodes = hasattr(runtime().InferenceSession, "get_provider_graph_assignment_info")
        if not lists_nodes and spec.provider != CPU and not spec.profile_prefix:
            self._scratch = tempfile.TemporaryDirectory()
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._scratch.name, "placement"))

        started = time.perf_counter()
        self._session = runtime().InferenceSession(
            spec.model, options, providers=providers, enable_fallback=False
        )
        self.load_ms = (time.perf_counter() - started) * 1000
        self._session.disable_fallback()
        if spec.provider not in self._session.get_providers():
            raise FellBack(f"{spec.provider} did not load")
        if lists_nodes:
            self._place(_assigned_nodes(self._session))

        outputs = self._session.get_outputs()
        self.output_names: list[str] = [port.name for port in outputs]
        self.output_shapes = {
            p.name: [n if isinstance(n, int) else -1 for n in p.shape] for p in outputs
        }
        inputs = self._session.get_inputs()
        self._bfloat16_inputs = {port.name for port in inputs if port.type == bfloat16.TYPE}
        self._needs_values = any(port.type == bfloat16.TYPE for port in (*inputs, *outputs))
        self._exclusive = spec.one_run_at_a_time or spec.captures_graph
        self._lock = threading.Lock() if self._exclusive else nullcontext()
        self._captured: Binding | None = None
        self._thread = ThreadPoolExecutor(1, "gpux-graph") if spec.captures_graph else None
        self._plain = not (self._needs_values or self._exclusive or self._scratch)

    def _choose_providers(self, options: Any) -> list[Any] | None:
        spec = self.spec
        if spec.provider in runtime().get_available_providers():
            chain = {spec.provider: spec.options, **spec.helpers, CPU: {}}
            return list(chain.items())
        if spec.plugin is None:
            raise FellBack(f"this ONNX Runtime was built without {spec.provider}")
        devices = plugin_devices(spec.plugin, spec.provider)
        if kinds := spec.device_kinds:
            devices = [each for kind in kinds for each in devices if each.device.type.name == kind]
        if spec.device >= len(devices):
            which = " or ".join(kinds) or "device"
            number = f" number {spec.device}" if devices else ""
            raise FellBack(f"{spec.provider} found no {which}{number}")
        hardware = devices[spec.device].device
        self.device = {"kind": hardware.type.name, "vendor": hardware.vendor, **hardware.metadata}
        options.add_provider_for_devices([devices[spec.device]], spec.options)
        return None  # a list here would override the device

    def _place(self, placement: list[list[Any]]) -> None:
        self.placement = placement
        if placement and all(provider != self.spec.provider for provider, *_ in placement):
            raise FellBack(f"{self.spec.provider} loaded but took none of the model's nodes")

    def on_its_thread(self, work: Callable[[], _Result]) -> _Result:
        """CUDA keeps a captured graph with the thread that captured it, so that has all runs."""
        return self._thread.submit(work).result() if self._thread else work()

    def run(self, feeds: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        feeds = self._cast_half_ports(feeds, "float16")
        if self._thread:
            outputs = self.on_its_thread(partial(self._run, feeds, timeout))
        else:
            outputs = self._run(feeds, timeout)
        return self._cast_half_ports(dict(zip(self.output_names, outputs, strict=False)), "float32")

    def _cast_half_ports(self, tensors: dict[str, Any], dtype: str) -> dict[str, Any]:
        if not self.spec.half_ports:
            return tensors
        names = [name for name in self.spec.half_ports if name in tensors]
        return tensors | {name: tensors[name].astype(dtype) for name in names}

    def _run(self, feeds: dict[str, Any], timeout: float | None = None) -> list[Any]:
        run: Callable[..., list[Any]] = self._session.run if self._plain else self._run_with_care
        if timeout is None:
            return run(self.output_names, feeds)
        options = runtime().RunOptions()
        options.log_severity_level = _FATAL_ONLY  # the exception says the same
        _watchdog.arm(options, timeout)
        try:
            return run(self.output_names, feeds, options)
        except Exception:
            if options.terminate:
                raise TimeoutError from None
            raise
        finally:
            _watchdog.disarm(options)

    def _run_with_care(self, names: list[str], feeds: dict[str, Any], options: Any = None) -> Any:
        with self._lock:
            if self.spec.captures_graph:
                binding = self._bound(feeds)
                binding.run(options)
                outputs = binding.outputs()
            elif self._needs_values:
                values = self._session.run_with_ort_values(names, self._values(feeds), options)
                outputs = [
                    bfloat16.from_value(v) if v.data_type() == bfloat16.TYPE else v.numpy()
                    for v in values
                ]
            else:
                outputs = self._session.run(names, feeds, options)
        self._place_from_profile()
        return outputs

    def _place_from_profile(self) -> None:
        if self._scratch:
            with self._scratch:
                self._scratch = None
                events = json.loads(Path(self.end_profiling()).read_bytes())
            self._place(_profiled_nodes(events))

    def _run_bound(self, binding: Any) -> None:
        with self._lock:
            self._session.run_with_iobinding(binding)
        self._place_from_profile()

    def open_cache(self) -> Cache:
        kind = FixedCache if self.decoder.in_place else GrowingCache
        return kind(self.decoder, self.spec, self._session.io_binding(), self._run_bound)

    def _bound(self, feeds: dict[str, Any]) -> Binding:
        """A captured graph holds its tensors' addresses, so it has one binding for good."""
        if not self.spec.captures_graph:
            return Binding(self._session, self.spec, feeds)
        self._captured = self._captured or Binding(self._session, self.spec, feeds)
        self._captured.update(feeds)
        return self._captured

    def _values(self, feeds: dict[str, Any]) -> dict[str, Any]:
        plain = runtime().OrtValue.ortvalue_from_numpy
        return {
            name: (bfloat16.to_value if name in self._bfloat16_inputs else plain)(tensor)
            for name, tensor in feeds.items()
        }

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        feeds = self._cast_half_ports(feeds, "float16")
        if on_device:
            return self.on_its_thread(partial(self._bound, feeds)).run
        if self._exclusive:
            return partial(self._run, feeds)
        if self._needs_values:
            values = self._values(feeds)
            return partial(self._session.run_with_ort_values, self.output_names, values)
        return partial(self._session.run, self.output_names, feeds)

    def end_profiling(self) -> str:
        return str(self._session.end_profiling())


def _assigned_nodes(session: Any) -> list[list[Any]]:
    return [
        [partition.ep_name, node.name, node.op_type, number]
        for number, partition in enumerate(session.get_provider_graph_assignment_info())
        for node in partition.get_nodes()
    ]


def _profiled_nodes(events: list[dict[str, Any]]) -> list[list[Any]]:
    nodes = []
    for event in events:
        details = event.get("args", {})
        if "provider" in details and details.get("op_name"):
            name = event["name"].removesuffix("_kernel_time")
            nodes.append([details["provider"], name, details["op_name"]])
    return nodes


def _session_options(spec: SessionSpec) -> Any:
    options = runtime().SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.intra_op_num_threads = spec.threads
    level = getattr(runtime().GraphOptimizationLevel, _LEVELS[spec.optimize])
    options.graph_optimization_level = level
    entries = {"session.record_ep_graph_assignment_info": "1", **spec.entries}
    if spec.save_optimized:
        options.optimized_model_filepath = spec.save_optimized
        # Weights go beside the graph, since one protobuf holds at most 2 GB.
        weights = f"{Path(spec.save_optimized).name}.data"
        entries["session.optimized_model_external_initializers_file_name"] = weights
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    if spec.profile_prefix:
        options.enable_profiling = True
        options.profile_file_prefix = spec.profile_prefix
    for library in spec.libraries:
        options.register_custom_ops_library(library)
    return options
