"""One method of a .pte file, loaded."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..programs import Explained, Program, ProgramRun, ProgramStep
from ..pytorch import probe_program
from .pte import PteValue, read_methods

_OPERATOR_CALL, _DELEGATE_CALL, _WHOLE_RUN = "OPERATOR_CALL", "DELEGATE_CALL", "Method::execute"


def _find_flatc() -> None:
    """ExecuTorch starts this program by name, and installs it beside Python."""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def _misfit(wanted: PteValue, array: np.ndarray) -> str | None:
    shape, given = wanted.shape or [], list(array.shape)
    pairs = zip(given, shape, strict=False)
    fits = len(given) == len(shape) and all(a <= b if wanted.dynamic else a == b for a, b in pairs)
    if fits and array.dtype.name == wanted.type:
        return None
    bound = "at most" if wanted.dynamic else "exactly"
    return f"{wanted.type} of {bound} {shape}, and was given {array.dtype.name} {given}"


def _microseconds(event: Any) -> float:
    return float(event.end_time - event.start_time) / 1000  # its clock ticks in nanoseconds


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
        spec, path = self.spec, Path(self.spec.model)
        methods, name = read_methods(path), spec.options.get("method", "forward")
        if name not in methods:
            remedy = f"Choose with method=NAME from: {', '.join(methods)}."
            raise Explained(f'{spec.title} has no method "{name}".', remedy)
        self._about = methods[name]
        known = self._runtime.backend_registry.registered_backend_names
        for delegate in self._about.delegates.keys() - set(known):
            raise Explained(
                f"{spec.title} needs {delegate}, which this build of ExecuTorch cannot run.",
                f"It has: {', '.join(sorted(known))}.",
            )
        weights = [path.with_name(Path(file).name) for file in spec.data_files]
        self._program = self._runtime.load_program(
            path,
            enable_etdump=bool(spec.profile_prefix),
            debug_buffer_size=0,  # times only; a buffer that is too small aborts the process
            data_path=next(iter(weights), None),
        )
        self._execute = self._program.load_method(name).execute
        self.device = {"name": ", ".join(self._about.delegates) or "portable kernels"}

    def _arguments(self, feeds: dict[str, Any]) -> list[Any]:
        wanted = self._about.inputs
        places = [place for place, value in enumerate(wanted) if value.shape is not None]
        arguments = [value.constant for value in wanted]
        for place, name in zip(places, self._in_order(feeds, len(places)), strict=True):
            arguments[place] = np.require(feeds[name], requirements="C")
            if misfit := _misfit(wanted[place], arguments[place]):
                raise Explained(
                    f'Input {place + 1} of {self.spec.title}, which is "{name}" by its order, '
                    f"takes {misfit}.",
                    "A .pte file is planned for its sizes. Use those, pad texts with "
                    "preprocessing.padding, or convert it again with larger sizes.",
                )
        return arguments

    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        outputs = zip(self._execute(self._arguments(feeds)), self._about.outputs, strict=True)
        return self._named([np.array(each) for each, value in outputs if value.shape is not None])

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        return partial(self._execute, self._arguments(feeds))

    def _steps(self, events: list[Any]) -> Iterator[ProgramStep]:
        """A delegate may report its own operators, which come before the call that holds them."""
        inner: list[ProgramStep] = []
        for event in events:
            place, length = event.instruction_id, _microseconds(event)
            called = self._about.steps[place]
            if event.name == _OPERATOR_CALL:
                yield ProgramStep(f"{place}: {called}", called, "portable", length)
            elif event.name == _DELEGATE_CALL:
                rest = max(length - sum(step.microseconds for step in inner), 0)
                op = "delegate overhead" if inner else "delegate"
                yield from (*inner, ProgramStep(f"{place}: {called}", op, called, rest))
                inner = []
            elif name := event.delegate_debug_id_str:
                inner.append(
                    ProgramStep(f"{place}: {name}", name.partition(" #")[0], called, length)
                )

    def _profiled_runs(self) -> list[ProgramRun]:
        _find_flatc()
        from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

        dump = Path(f"{self.spec.profile_prefix}.etdp")
        self._program.write_etdump_result_to_file(str(dump), os.devnull)
        recorded = deserialize_from_etdump_flatcc(dump.read_bytes()).run_data
        dump.unlink()
        runs = ([e.profile_event for e in run.events or () if e.profile_event] for run in recorded)
        return [
            ProgramRun(_microseconds(events[-1]), list(self._steps(events[:-1])))
            for events in runs
            if events and events[-1].name == _WHOLE_RUN
        ]


def probe_model(weight: np.ndarray) -> bytes:
    _find_flatc()
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(probe_program(weight), partitioner=[XnnpackPartitioner()])
    return bytes(lowered.to_executorch().buffer)
