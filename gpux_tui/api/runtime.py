"""GPUXRuntime: a model for Python programs, with the interface of GPUX's class of that name."""

import asyncio
import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpux_tui.api.timing import plain_benchmark
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.config.inference import infer_settings
from gpux_tui.config.schema import Config
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.engine.backends import Backend
from gpux_tui.engine.worker import Operations
from gpux_tui.inputs.casting import Feeds, cast_inputs
from gpux_tui.inputs.items import is_one_item
from gpux_tui.model.reading import read_model
from gpux_tui.predict.prediction_files import PredictionFile
from gpux_tui.predict.predictions import Predictions, as_prediction, given_rows
from gpux_tui.project.info import ModelInfo, model_info
from gpux_tui.project.location import CONFIG_NAMES, Location
from gpux_tui.project.project import Project, open_project
from gpux_tui.project.protection import protect
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import Target
from gpux_tui.session.build_store import use_build
from gpux_tui.session.explanations import label_node
from gpux_tui.session.info import ExecutionProvider, provider_info
from gpux_tui.session.plans import Plan
from gpux_tui.session.resolve import chosen_target, named_target
from gpux_tui.session.runner import Runner, may_misread_inputs
from gpux_tui.session.trace import finish_trace
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.environments import DEFAULT
from gpux_tui.workers.failures import NodeError, runtime_error, timeout_error
from gpux_tui.workers.session import Outputs, Session


class _InProcess:
    """The engine's operations, with no worker between."""

    alive = True

    def __init__(self) -> None:
        self.operations = Operations()

    def call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any:
        try:
            return getattr(self.operations, operation)(**arguments)
        except Exception as error:
            raise runtime_error(type(error).__name__, str(error)) from error

    def close(self) -> None:
        """Other threads may still be running the model, so it goes when they let go of it."""


def _open(path: Path, job: Job) -> Project:
    if path.is_dir() or path.suffix.lower() in (".yml", ".yaml"):
        return open_project(str(path), job)
    model = read_model(path)
    found = infer_settings(model, model.path.parent, Job())
    config = Config.model_validate(
        {
            "name": path.stem,
            "task": found.task,
            "model": {"source": str(model.path)},
            "outputs": {name: {"labels": labels} for name, labels in found.labels.items()},
            "preprocessing": found.preprocessing,
            "postprocessing": found.postprocessing,
        }
    )
    return Project(Location(model.path.with_name(CONFIG_NAMES[0]), model.path), config, model)


def _target(project: Project, provider: str | ExecutionProvider | None) -> Target:
    """Text is a whole target, as with `-t`. An ExecutionProvider only moves the config's."""
    if isinstance(provider, ExecutionProvider):
        return chosen_target(project, provider.value)
    return named_target(project, provider)


class GPUXRuntime:
    """Runs a model in this process where its provider is here, else in a worker. Thread-safe.

    `model_path` is an ONNX file, a gpux.yml or a project's folder, and `provider` any target.
    A provider that cannot run gives way to CPU with a RuntimeWarning, or raises if `fallback`
    is false. Of GPUX's keywords, `timeout`, `memory_limit` and `enable_profiling` take effect.
    External weights are loaded from a private copy, unless `copy_weights` is false.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        provider: str | ExecutionProvider | None = None,
        *,
        fallback: bool = True,
        copy_weights: bool = True,
        **kwargs: Any,
    ) -> None:
        self._provider, self._fallback, self._settings = provider, fallback, kwargs
        self._copy_weights = copy_weights
        self._job = Job(on_warning=lambda text: warnings.warn(text, RuntimeWarning, stacklevel=2))
        self._runner: Runner | None = None
        self._direct: Backend | None = None  # set once it has run, and where nothing is checked
        self._only_input: str | None = None
        self._task: AnyTask | None = None
        self._timeout: float | None = None
        if model_path:
            self.load_model(model_path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup()

    def load_model(
        self, model_path: str | os.PathLike[str], provider: str | ExecutionProvider | None = None
    ) -> None:
        project = _open(Path(model_path), self._job)
        target = _target(project, provider or self._provider)
        if memory := self._settings.get("memory_limit"):
            target = replace(target, memory=str(memory))
        runtime = project.config.runtime
        timeout = self._settings.get(
            "timeout", None if project.location.bare_model else runtime.timeout
        )

        def prepare(project: Project, plan: Plan, job: Job) -> Plan:
            profiles = self._settings.get("enable_profiling", runtime.enable_profiling)
            plan = plan.with_spec(profile_prefix="onnxruntime_profile_") if profiles else plan
            return use_build(project, plan, job)

        def load(plan: Plan, job: Job) -> Session:
            can_stop = timeout is None or not plan.provider.compiles
            is_here = plan.environment.name == DEFAULT and can_stop and not plan.spec.variables
            is_here &= plan.provider.runs_onnx  # the others set threads for the whole process
            return plan.load(job, _InProcess() if is_here else None)

        strict = not self._fallback
        runner = Runner(project, self._job, target, strict, prepare, load, self._copy_weights)
        self.cleanup()
        inputs = project.model.inputs
        self._only_input = inputs[0].name if len(inputs) == 1 else None
        runner.timeout = self._timeout = timeout
        self._runner = runner

    def _loaded(self) -> Runner:
        if (runner := self._runner) is None:
            raise GpuxError("No model loaded.", "Call load_model() first.")
        return runner

    def _feeds(self, input_data: Any) -> Feeds:
        project = self._loaded().project
        model, sections = project.model, project.config.inputs
        return cast_inputs(model.inputs, input_data, sections, defaults=model.optional_inputs)

    def infer(self, input_data: Mapping[str, Any] | Any) -> dict[str, Any]:
        """Outputs by name, for inputs by name or for the one input of a model that has one."""
        direct = self._direct
        if direct is not None and (feeds := self._as_arrays(input_data)) is not None:
            try:
                return direct.run(feeds, self._timeout)
            except TimeoutError:
                raise timeout_error(self._timeout) from None
            except Exception:
                pass  # the careful way casts the inputs, or says what is wrong with them
        return self._infer_with_care(input_data)

    def _as_arrays(self, input_data: Any) -> Feeds | None:
        """Only arrays may skip the cast: ONNX Runtime would cut a list's 1.5 to 1 in silence."""
        if type(input_data) is np.ndarray and self._only_input:
            return {self._only_input: input_data}
        if type(input_data) is not dict:
            return None
        for value in input_data.values():
            if type(value) is not np.ndarray:
                return None
        return input_data

    def _infer_with_care(self, input_data: Any) -> Outputs:
        runner = self._loaded()
        feeds = self._feeds(input_data)
        try:
            outputs, _ = runner.run(feeds, self._job)
        except NodeError as error:
            raise label_node(error, runner.project.model, feeds) from error.__cause__
        has_limits = any(port.max_length for port in runner.project.config.inputs.values())
        needs_checks = has_limits or may_misread_inputs(runner.plan) or runner.maps_weights
        session = runner.session
        if isinstance(session.channel, _InProcess) and runner is self._runner and not needs_checks:
            self._direct = session.channel.operations.sessions[session.number]
        return outputs

    async def infer_async(self, input_data: Mapping[str, Any] | Any) -> dict[str, Any]:
        return await asyncio.to_thread(self.infer, input_data)

    def batch_infer(self, batch_data: Iterable[Mapping[str, Any] | Any]) -> list[dict[str, Any]]:
        return [self.infer(item) for item in batch_data]

    def predict(
        self,
        inputs: Any = None,
        *,
        data: str | os.PathLike[str] | None = None,
        columns: Mapping[str, str] | None = None,
        limit: int | None = None,
        output: str | os.PathLike[str] | None = None,
        top: int = 0,
        batch_size: int | None = None,
        prompt: str | None = None,
    ) -> Any:
        """The task's answers: a dict for one item, and a list for a list or an array of them.

        For `data` or an iterator, it gives an iterator that holds only some rows at a time.
        With `output` it writes that file instead, and gives the number of rows.
        """
        runner, job = self._loaded(), self._job
        project = runner.project
        if (inputs is None) == (data is None):
            raise InputError("predict takes either inputs or data.", "Give only one of them.")
        if columns and not isinstance(columns, Mapping):
            raise InputError("columns is not a dict.", 'Write it like {"text": "sentence"}.')
        if self._task is None or self._task.project is not project:
            self._task = open_task(project)
        task = self._task.with_prompt(prompt)
        dataset = None
        is_single = data is None and is_one_item(project, inputs)
        if data is None:
            rows = given_rows(project, [inputs] if is_single else inputs, is_single)
        else:
            request = DataRequest(os.fspath(data), columns or {}, limit=limit)
            dataset = task.open_data(request, job, whole=True)
            rows = dataset.rows()
        results = Predictions(task, runner, rows, job, batch_size)
        if output is not None:
            protect(Path(output), project, inputs=[str(dataset.path)] if dataset else [])
            PredictionFile(Path(output), task, dataset, top).write(results)
            return results.count
        predictions = (as_prediction(task, each, top) for each in results)
        if dataset or isinstance(inputs, Iterator):
            return predictions
        found = list(predictions)
        return found[0] if is_single and len(found) == 1 else found

    def benchmark(
        self, input_data: Mapping[str, Any] | Any, num_runs: int = 100, warmup_runs: int = 10
    ) -> dict[str, float]:
        feeds = self._feeds(input_data)
        return plain_benchmark(self._loaded(), feeds, num_runs, warmup_runs, self._job)

    def get_model_info(self) -> ModelInfo | None:
        return model_info(self._runner.project) if self._runner else None

    def get_provider_info(self) -> dict[str, Any] | None:
        """The provider that really runs the model."""
        return provider_info(self._runner.plan) if self._runner else None

    def get_available_providers(self) -> list[str]:
        """The providers that have run a test model here, as ONNX Runtime names them."""
        return [PROVIDERS[state.name].runtime_name for state in probe_machine(self._job).ready]

    def cleanup(self) -> None:
        runner, self._runner, self._direct = self._runner, None, None
        if runner:
            with runner, contextlib.suppress(GpuxError):
                finish_trace(runner, self._job)
