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
from typing import Any

from ...cache import Cache
from ...spec import CPU, SessionSpec
from .. import Backend, T
from . import bfloat16
from .binding import Binding
from .caches import FixedCache, GrowingCache
from .installation import plugin_devices, preload, runtime
from .options import session_options
from .placement import NodeRows, placement_from_profile, placement_from_session, reports_placement
from .watchdog import Watchdog

_LOG_FATAL_ONLY = 4
_watchdog = Watchdog()


class FellBack(Exception):
    """ONNX Runtime would run the model on CPU in place of the provider."""


class OrtSession(Backend):
    def __init__(self, spec: SessionSpec) -> None:
        self.spec = spec
        os.environ.update(spec.variables)
        for name in spec.preload:
            preload(name)
        # This holds the profile of the first run, when nothing else tells where the nodes went.
        self._placement_folder: tempfile.TemporaryDirectory[str] | None = None
        self._load()
        self._read_signature()

        self._is_exclusive = spec.one_run_at_a_time or spec.captures_graph
        self._run_lock = threading.Lock() if self._is_exclusive else nullcontext()
        self._graph_binding: Binding | None = None
        self._graph_thread = None
        if spec.captures_graph:
            self._graph_thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="gpux-graph")
        self._runs_directly = not (
            self._has_bfloat16 or self._is_exclusive or self._placement_folder
        )

    def _load(self) -> None:
        spec = self.spec
        options = session_options(spec)
        if spec.provider in runtime().get_available_providers():
            options_by_provider = {spec.provider: spec.options, **spec.helpers, CPU: {}}
            providers = list(options_by_provider.items())
        else:
            self._add_plugin_device(options)
            providers = None  # A list here would override the device.
        if not reports_placement() and spec.provider != CPU and not spec.profile_prefix:
            self._placement_folder = tempfile.TemporaryDirectory()
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._placement_folder.name, "placement"))

        started = time.perf_counter()
        self._session = runtime().InferenceSession(
            spec.model, options, providers=providers, enable_fallback=False
        )
        self.load_ms = (time.perf_counter() - started) * 1000
        self._session.disable_fallback()
        if spec.provider not in self._session.get_providers():
            raise FellBack(f"{spec.provider} did not load")
        if reports_placement():
            self._set_placement(placement_from_session(self._session))

    def _add_plugin_device(self, options: Any) -> None:
        spec = self.spec
        if spec.plugin is None:
            raise FellBack(f"this ONNX Runtime was built without {spec.provider}")
        devices = plugin_devices(spec.plugin, spec.provider)
        if spec.device_kinds:
            devices = _devices_of_kinds(devices, spec.device_kinds)
        if spec.device >= len(devices):
            kinds = " or ".join(spec.device_kinds) or "device"
            number = f" number {spec.device}" if devices else ""
            raise FellBack(f"{spec.provider} found no {kinds}{number}")
        chosen = devices[spec.device]
        hardware = chosen.device
        self.device = {"kind": hardware.type.name, "vendor": hardware.vendor, **hardware.metadata}
        options.add_provider_for_devices([chosen], spec.options)

    def _read_signature(self) -> None:
        inputs = self._session.get_inputs()
        outputs = self._session.get_outputs()
        self.output_names: list[str] = [port.name for port in outputs]
        self.output_shapes = {port.name: _numeric_shape(port.shape) for port in outputs}
        self._bfloat16_inputs = {port.name for port in inputs if port.type == bfloat16.TYPE}
        self._has_bfloat16 = any(port.type == bfloat16.TYPE for port in (*inputs, *outputs))

    def _set_placement(self, placement: NodeRows) -> None:
        """Record where the nodes went, and raise if none went to the provider."""
        self.placement = placement
        providers = {provider for provider, *_ in placement}
        if placement and self.spec.provider not in providers:
            raise FellBack(f"{self.spec.provider} loaded but took none of the model's nodes")

    def _read_placement_profile(self) -> None:
        """Read the placement from the first run's profile, if that run was profiled for it."""
        if self._placement_folder is None:
            return
        with self._placement_folder:  # The folder is deleted after this block.
            self._placement_folder = None
            events = json.loads(Path(self.end_profiling()).read_bytes())
        self._set_placement(placement_from_profile(events))

    def on_its_thread(self, work: Callable[[], T]) -> T:
        # CUDA keeps a captured graph with the thread that captured it, so that one makes all runs.
        if self._graph_thread:
            return self._graph_thread.submit(work).result()
        return work()

    def run(self, feeds: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        feeds = self._cast_half_ports(feeds, "float16")
        if self._graph_thread:
            tensors = self.on_its_thread(partial(self._run, feeds, timeout))
        else:
            tensors = self._run(feeds, timeout)
        outputs = dict(zip(self.output_names, tensors, strict=False))
        return self._cast_half_ports(outputs, "float32")

    def _cast_half_ports(self, tensors: dict[str, Any], dtype: str) -> dict[str, Any]:
        if not self.spec.half_ports:
            return tensors
        names = [name for name in self.spec.half_ports if name in tensors]
        return tensors | {name: tensors[name].astype(dtype) for name in names}

    def _run(self, feeds: dict[str, Any], timeout: float | None = None) -> list[Any]:
        run: Callable[..., list[Any]]
        run = self._session.run if self._runs_directly else self._run_special_cases
        if timeout is None:
            return run(self.output_names, feeds)
        options = runtime().RunOptions()
        options.log_severity_level = _LOG_FATAL_ONLY  # The exception says what the log would.
        _watchdog.arm(options, timeout)
        try:
            return run(self.output_names, feeds, options)
        except Exception:
            if options.terminate:
                raise TimeoutError from None
            raise
        finally:
            _watchdog.disarm(options)

    def _run_special_cases(
        self, names: list[str], feeds: dict[str, Any], options: Any = None
    ) -> list[Any]:
        """Run a session that needs a lock, a captured graph, bfloat16 or a first profiled run."""
        with self._run_lock:
            if self.spec.captures_graph:
                binding = self._bind(feeds)
                binding.run(options)
                outputs = binding.outputs()
            elif self._has_bfloat16:
                values = self._session.run_with_ort_values(names, self._to_values(feeds), options)
                outputs = [_to_array(value) for value in values]
            else:
                outputs = self._session.run(names, feeds, options)
        self._read_placement_profile()
        return outputs

    def _run_with_binding(self, binding: Any) -> None:
        with self._run_lock:
            self._session.run_with_iobinding(binding)
        self._read_placement_profile()

    def open_cache(self) -> Cache:
        cache_class = FixedCache if self.decoder.in_place else GrowingCache
        binding = self._session.io_binding()
        return cache_class(self.decoder, self.spec, binding, self._run_with_binding)

    def _bind(self, feeds: dict[str, Any]) -> Binding:
        """Put the inputs on the device."""
        if not self.spec.captures_graph:
            return Binding(self._session, self.spec, feeds)
        # A captured graph holds the addresses of its tensors, so it always has the same binding.
        if self._graph_binding is None:
            self._graph_binding = Binding(self._session, self.spec, feeds)
        self._graph_binding.update(feeds)
        return self._graph_binding

    def _to_values(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """Convert the inputs to OrtValues, which unlike arrays can hold bfloat16."""
        values = {}
        for name, tensor in feeds.items():
            if name in self._bfloat16_inputs:
                values[name] = bfloat16.to_value(tensor)
            else:
                values[name] = runtime().OrtValue.ortvalue_from_numpy(tensor)
        return values

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        feeds = self._cast_half_ports(feeds, "float16")
        if on_device:
            binding = self.on_its_thread(partial(self._bind, feeds))
            return binding.run
        if self._is_exclusive:
            return partial(self._run, feeds)
        if self._has_bfloat16:
            values = self._to_values(feeds)
            return partial(self._session.run_with_ort_values, self.output_names, values)
        return partial(self._session.run, self.output_names, feeds)

    def end_profiling(self) -> str:
        return str(self._session.end_profiling())


def _devices_of_kinds(devices: list[Any], kinds: list[str]) -> list[Any]:
    """Return the devices that are of these kinds, in the order of the kinds."""
    matching: list[Any] = []
    for kind in kinds:
        matching.extend(entry for entry in devices if entry.device.type.name == kind)
    return matching


def _numeric_shape(shape: list[int | str | None]) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in shape]


def _to_array(value: Any) -> Any:
    if value.data_type() == bfloat16.TYPE:
        return bfloat16.from_value(value)
    return value.numpy()
