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
from gpux_tui.model.parts import EncoderDecoderModel
from gpux_tui.model.reading import read_model
from gpux_tui.predict.destinations import gets_subtitles, open_destination
from gpux_tui.predict.predictions import Predictions, as_prediction, given_rows, has_several
from gpux_tui.project.info import ModelInfo, model_info
from gpux_tui.project.location import CONFIG_NAMES, Location
from gpux_tui.project.project import Project, open_project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import Target
from gpux_tui.session.build_store import use_build
from gpux_tui.session.explanations import label_node
from gpux_tui.session.info import ExecutionProvider, provider_info
from gpux_tui.session.misread_inputs import may_misread_inputs
from gpux_tui.session.plans import Plan
from gpux_tui.session.resolve import chosen_target, named_target
from gpux_tui.session.runner import Runner
from gpux_tui.session.trace import finish_trace
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import AnyTask
from gpux_tui.tasks.transcript import SpeechOptions
from gpux_tui.workers.environments import DEFAULT
from gpux_tui.workers.failures import NodeError, runtime_error, timeout_error
from gpux_tui.workers.session import Outputs, Session


class _InProcess:
    """A channel that calls the engine's operations directly, with no worker process."""

    alive = True

    def __init__(self) -> None:
        self.operations = Operations()

    def call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any:
        try:
            return getattr(self.operations, operation)(**arguments)
        except Exception as error:
            raise runtime_error(type(error).__name__, str(error)) from error

    def close(self) -> None:
        """Do nothing: other threads may be running the model, and it is freed when they finish."""


def _open(path: Path, job: Job) -> Project:
    """Open a project. An ONNX file gets inferred settings, whatever config is beside it."""
    if path.is_dir() or path.suffix.lower() in (".yml", ".yaml"):
        return open_project(str(path), job)
    model = read_model(path)
    inferred = infer_settings(model, model.path.parent, Job())
    files = {"source": str(model.path)}
    if inferred.decoder:
        files["decoder"] = str(inferred.decoder)
        model = EncoderDecoderModel(model, read_model(inferred.decoder))
    config = Config.model_validate(
        {
            "name": path.stem,
            "task": inferred.task,
            "model": files,
            "outputs": {name: {"labels": labels} for name, labels in inferred.labels.items()},
            "preprocessing": inferred.preprocessing,
            "postprocessing": inferred.postprocessing,
            "transcription": inferred.transcription,
        }
    )
    location = Location(model.path.with_name(CONFIG_NAMES[0]), model.path)
    return Project(location, config, model)


def _target(project: Project, provider: str | ExecutionProvider | None) -> Target:
    """Read a string as a whole target. An ExecutionProvider keeps the config's other settings."""
    if isinstance(provider, ExecutionProvider):
        return chosen_target(project, provider.value)
    return named_target(project, provider)


def _can_run_in_process(plan: Plan, timeout: float | None) -> bool:
    if plan.environment.name != DEFAULT or plan.spec.variables:
        return False
    if timeout is not None and plan.provider.compiles:
        return False  # A compiled model can be stopped only by ending its process.
    return plan.provider.runs_onnx  # The other runtimes set threads for the whole process.


def _needs_checks_on_every_run(runner: Runner) -> bool:
    has_limits = any(port.max_length for port in runner.project.config.inputs.values())
    return has_limits or may_misread_inputs(runner.plan) or runner.maps_weights


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=2)


class GPUXRuntime:
    """A loaded model, which several threads may use at once.

    It runs in this process if its provider is installed here, and otherwise in a worker.

    `model_path` is an ONNX file, a gpux.yml or a project's folder, and `provider` any target.
    If the provider cannot run, CPU is used with a RuntimeWarning, or an error is raised if
    `fallback` is false.
    Of GPUX's keywords, `timeout`, `memory_limit` and `enable_profiling` take effect.
    External weights are loaded from a private copy, unless `copy_weights` is false.
    `trust` lets `predict` run the project's task file. It is not remembered.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        provider: str | ExecutionProvider | None = None,
        *,
        fallback: bool = True,
        copy_weights: bool = True,
        trust: bool = False,
        **kwargs: Any,
    ) -> None:
        self._provider = provider
        self._fallback = fallback
        self._settings = kwargs
        self._copy_weights = copy_weights
        self._trust = trust
        self._job = Job(on_warning=_warn)
        self._runner: Runner | None = None
        # This is the fast path. It is set after the first run, unless every run needs checks.
        self._direct: Backend | None = None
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
        project = replace(_open(Path(model_path), self._job), trusted=self._trust)
        target = _target(project, provider or self._provider)
        if memory := self._settings.get("memory_limit"):
            target = replace(target, memory=str(memory))
        runtime = project.config.runtime
        default_timeout = None if project.location.bare_model else runtime.timeout
        timeout = self._settings.get("timeout", default_timeout)

        def prepare(project: Project, plan: Plan, job: Job) -> Plan:
            if self._settings.get("enable_profiling", runtime.enable_profiling):
                plan = plan.with_spec(profile_prefix="onnxruntime_profile_")
            return use_build(project, plan, job)

        def load(plan: Plan, job: Job) -> Session:
            channel = _InProcess() if _can_run_in_process(plan, timeout) else None
            return plan.load(job, channel)

        strict = not self._fallback
        runner = Runner(project, self._job, target, strict, prepare, load, self._copy_weights)
        runner.timeout = timeout
        self.cleanup()  # The previous model is kept if the new one fails to load.
        inputs = project.model.inputs
        self._only_input = inputs[0].name if len(inputs) == 1 else None
        self._timeout = timeout
        self._runner = runner

    def _require_runner(self) -> Runner:
        runner = self._runner
        if runner is None:
            raise GpuxError("No model loaded.", "Call load_model() first.")
        return runner

    def _cast(self, input_data: Any) -> Feeds:
        project = self._require_runner().project
        model = project.model
        sections = project.config.inputs
        return cast_inputs(model.inputs, input_data, sections, defaults=model.optional_inputs)

    def infer(self, input_data: Mapping[str, Any] | Any) -> dict[str, Any]:
        """Return the outputs by name. Give the inputs by name, or a model's only input as it is."""
        direct = self._direct
        if direct is None:
            return self._infer_checked(input_data)
        feeds = self._as_arrays(input_data)
        if feeds is not None:
            try:
                return direct.run(feeds, self._timeout)
            except TimeoutError:
                raise timeout_error(self._timeout) from None
            except Exception:
                pass  # The checked path casts the inputs, or says what is wrong with them.
        return self._infer_checked(input_data)

    def _as_arrays(self, input_data: Any) -> Feeds | None:
        """Return the inputs by name if they are all arrays, and otherwise None.

        Only arrays may skip the cast, since ONNX Runtime would silently cut a list's 1.5 to 1.
        """
        if type(input_data) is np.ndarray and self._only_input:
            return {self._only_input: input_data}
        if type(input_data) is not dict:
            return None
        for value in input_data.values():
            if type(value) is not np.ndarray:
                return None
        return input_data

    def _infer_checked(self, input_data: Any) -> Outputs:
        runner = self._require_runner()
        feeds = self._cast(input_data)
        try:
            outputs, _ = runner.run(feeds, self._job)
        except NodeError as error:
            raise label_node(error, runner.project.model, feeds) from error.__cause__
        self._enable_fast_path(runner)
        return outputs

    def _enable_fast_path(self, runner: Runner) -> None:
        session = runner.session
        if not isinstance(session.channel, _InProcess) or _needs_checks_on_every_run(runner):
            return
        if runner is self._runner:  # Another thread may have loaded another model since.
            self._direct = session.channel.operations.sessions[session.number]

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
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        language: str | None = None,
        timestamps: bool = False,
    ) -> Any:
        """Return the task's prediction: a dict for one item, or a list for a list or an array.

        For `data` or an iterator, return an iterator that holds only some rows at a time.
        With `output`, write that file or folder instead, and return the number of rows.
        """
        runner = self._require_runner()
        project = runner.project
        if (inputs is None) == (data is None):
            raise InputError("predict takes either inputs or data.", "Give only one of them.")
        if columns and not isinstance(columns, Mapping):
            raise InputError("columns is not a dict.", 'Write it like {"text": "sentence"}.')
        if self._task is None or self._task.project is not project:
            self._task = open_task(project)
        thresholds = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
        destination = None if output is None else os.fspath(output)
        timestamps = timestamps or gets_subtitles(self._task, destination)
        task = self._task.with_speech(SpeechOptions(language, timestamps=timestamps))
        task = task.with_prompt(prompt).with_thresholds(thresholds)
        if top and not task.ranks_classes:
            self._job.warn(f"top has no effect, since {task.entry.name} ranks no classes.")

        dataset = None
        is_single = data is None and is_one_item(project, inputs)
        if data is None:
            items = [inputs] if is_single else inputs
            rows = given_rows(task, items, is_single)
        else:
            request = DataRequest(os.fspath(data), columns or {}, limit=limit)
            dataset = task.open_data(request, self._job, whole=True)
            rows = dataset.rows()
        file = None
        if destination is not None:
            is_many, rows = has_several(rows)
            file = open_destination(destination, task, dataset, top, self._job, is_many)
        results = Predictions(task, runner, rows, self._job, batch_size)

        if file:
            file.write(results)
            return results.count
        stream = (as_prediction(task, result, top) for result in results)
        if dataset or (isinstance(inputs, Iterator) and not is_single):
            return stream
        predictions = list(stream)
        if is_single and len(predictions) == 1:
            return predictions[0]
        return predictions

    def benchmark(
        self, input_data: Mapping[str, Any] | Any, num_runs: int = 100, warmup_runs: int = 10
    ) -> dict[str, float]:
        feeds = self._cast(input_data)
        return plain_benchmark(self._require_runner(), feeds, num_runs, warmup_runs, self._job)

    def get_model_info(self) -> ModelInfo | None:
        return model_info(self._runner.project) if self._runner else None

    def get_provider_info(self) -> dict[str, Any] | None:
        """Describe the provider that really runs the model."""
        return provider_info(self._runner.plan) if self._runner else None

    def get_available_providers(self) -> list[str]:
        """Return the providers that have run a test model here, as ONNX Runtime names them."""
        return [PROVIDERS[state.name].runtime_name for state in probe_machine(self._job).ready]

    def cleanup(self) -> None:
        runner = self._runner
        self._runner = None
        self._direct = None
        if self._task:
            self._task.close()
        if runner:
            with runner, contextlib.suppress(GpuxError):
                finish_trace(runner, self._job)
