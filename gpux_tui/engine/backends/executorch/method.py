"""Running one method of a .pte file."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..programs import Explained, Program, ProgramRun, ProgramStep
from ..pytorch import probe_program
from .pte import PteMethod, PteValue, read_methods

# These are the names of events in ExecuTorch's profile.
_OPERATOR_CALL = "OPERATOR_CALL"
_DELEGATE_CALL = "DELEGATE_CALL"
_WHOLE_RUN = "Method::execute"


def _put_flatc_on_path() -> None:
    """Let ExecuTorch find flatc, which it installs beside Python but starts by name."""
    python_folder = Path(sys.executable).parent
    os.environ["PATH"] = f"{python_folder}{os.pathsep}{os.environ['PATH']}"


def _fits(array: np.ndarray, expected: PteValue) -> bool:
    shape = expected.shape or []
    if array.dtype.name != expected.type or array.ndim != len(shape):
        return False
    if expected.dynamic:
        return all(size <= max_size for size, max_size in zip(array.shape, shape, strict=True))
    return list(array.shape) == shape


def _microseconds(event: Any) -> float:
    nanoseconds = event.end_time - event.start_time
    return float(nanoseconds) / 1000


class ExecuTorchProgram(Program):
    def _start_runtime(self) -> None:
        # Without this it imports PyTorch, which takes seconds and would count as its memory.
        os.environ["EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT"] = "executorch"
        from executorch.extension.pybindings import portable_lib
        from executorch.runtime import Runtime

        if self.spec.threads:
            portable_lib._unsafe_reset_threadpool(self.spec.threads)
        self._runtime = Runtime.get()

    def _load(self) -> None:
        path = Path(self.spec.model)
        self._method = self._choose_method(path)
        self._require_delegates()
        weights_path = None
        if self.spec.data_files:
            weights_path = path.with_name(Path(self.spec.data_files[0]).name)
        self._program = self._runtime.load_program(
            path,
            enable_etdump=bool(self.spec.profile_prefix),
            debug_buffer_size=0,  # Record only times, since too small a buffer aborts the process.
            data_path=weights_path,
        )
        self._execute = self._program.load_method(self._method.name).execute
        self.device = {"name": ", ".join(self._method.delegates) or "portable kernels"}

    def _choose_method(self, path: Path) -> PteMethod:
        methods = read_methods(path)
        name = self.spec.options.get("method", "forward")
        if name not in methods:
            remedy = f"Choose with method=NAME from: {', '.join(methods)}."
            raise Explained(f'{self.spec.title} has no method "{name}".', remedy)
        return methods[name]

    def _require_delegates(self) -> None:
        available = self._runtime.backend_registry.registered_backend_names
        for name in self._method.delegates:
            if name not in available:
                raise Explained(
                    f"{self.spec.title} needs {name}, which this build of ExecuTorch cannot run.",
                    f"It has: {', '.join(sorted(available))}.",
                )

    def _arguments(self, feeds: dict[str, Any]) -> list[Any]:
        """Return the method's arguments: its constants, with the feeds in place of its tensors."""
        inputs = self._method.inputs
        arguments = [value.constant for value in inputs]
        tensor_indices = [index for index, value in enumerate(inputs) if value.shape is not None]
        names = self._positional_inputs(feeds, len(tensor_indices))
        for index, name in zip(tensor_indices, names, strict=True):
            array = np.require(feeds[name], requirements="C")
            self._check_input(index, name, array)
            arguments[index] = array
        return arguments

    def _check_input(self, index: int, name: str, array: np.ndarray) -> None:
        expected = self._method.inputs[index]
        if _fits(array, expected):
            return
        bound = "at most" if expected.dynamic else "exactly"
        raise Explained(
            f'Input {index + 1} of {self.spec.title}, which is "{name}" by its order, '
            f"takes {expected.type} of {bound} {expected.shape}, "
            f"and was given {array.dtype.name} {list(array.shape)}.",
            "A .pte file is planned for its sizes. Use those, pad texts with "
            "preprocessing.padding, or convert it again with larger sizes.",
        )

    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        results = self._execute(self._arguments(feeds))
        tensors = []
        for result, declared in zip(results, self._method.outputs, strict=True):
            if declared.shape is not None:
                tensors.append(np.array(result))
        return self._name_outputs(tensors)

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        return partial(self._execute, self._arguments(feeds))

    def _profiled_runs(self) -> list[ProgramRun]:
        _put_flatc_on_path()
        from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

        dump_path = Path(f"{self.spec.profile_prefix}.etdp")
        self._program.write_etdump_result_to_file(str(dump_path), os.devnull)
        dump = deserialize_from_etdump_flatcc(dump_path.read_bytes())
        dump_path.unlink()
        runs = []
        for recorded_run in dump.run_data:
            all_events = recorded_run.events or []
            events = [event.profile_event for event in all_events if event.profile_event]
            if events and events[-1].name == _WHOLE_RUN:
                *step_events, run_event = events
                runs.append(ProgramRun(_microseconds(run_event), self._steps(step_events)))
        return runs

    def _steps(self, events: list[Any]) -> list[ProgramStep]:
        steps = []
        # A delegate may report its own operators, which come before the call that contains them.
        inner_steps: list[ProgramStep] = []
        for event in events:
            index = event.instruction_id
            callee = self._method.steps[index]
            duration = _microseconds(event)
            if event.name == _OPERATOR_CALL:
                steps.append(ProgramStep(f"{index}: {callee}", callee, "portable", duration))
            elif event.name == _DELEGATE_CALL:
                inner_duration = sum(step.microseconds for step in inner_steps)
                self_duration = max(duration - inner_duration, 0)
                op = "delegate overhead" if inner_steps else "delegate"
                steps.extend(inner_steps)
                steps.append(ProgramStep(f"{index}: {callee}", op, callee, self_duration))
                inner_steps = []
            elif event.delegate_debug_id_str:
                name = event.delegate_debug_id_str
                op, _, _ = name.partition(" #")
                inner_steps.append(ProgramStep(f"{index}: {name}", op, callee, duration))
        return steps


def probe_model(weight: np.ndarray) -> bytes:
    """Return the test model, lowered to XNNPACK, as the content of a .pte file."""
    _put_flatc_on_path()
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(probe_program(weight), partitioner=[XnnpackPartitioner()])
    return bytes(lowered.to_executorch().buffer)
