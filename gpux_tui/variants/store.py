"""Finding a variant in the cache, or having a child process make it."""

import shutil
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.eviction import evict, lease, max_cache_bytes
from gpux_tui.base.files import building, cache_key, staging
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import own_module, run_step
from gpux_tui.base.records import to_json
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.guard import ModelGuard
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.shapes.dimensions import input_shapes
from gpux_tui.model.signature.decoders import read_decoder_part
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import (
    CALIBRATED,
    NEEDS_INPUTS,
    PRECISION_STEPS,
    ROUNDED_BY_GPTQ,
    ROW_SCALED,
    Target,
)
from gpux_tui.providers.translation import saturates_int8, variant_of
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.part_inputs import calibration_inputs
from gpux_tui.variants.recipes import RECIPE_FILE, Ranking, Recipe
from gpux_tui.variants.samples import Samples

RECIPES_VERSION = 11  # Raise it when a step would make another model.
SIZE_VARIABLE = "GPUX_VARIANT_CACHE_SIZE"
_MANIFEST_FILE = "files.json"
_ATTENTION_OPS = {"Attention", "GroupQueryAttention", "MultiHeadAttention"}
_UNFUSED_WARNING = (
    'The "fused" variant found no attention that it can fuse, so it fused only other operators. '
    "It supports self-attention without rotary positions, position bias or a cache."
)


def _manifest(folder: Path) -> bytes:
    """List each file's size and time, which is quicker to check than a hash of the weights."""
    entries = {}
    for path in sorted(folder.iterdir()):
        if path.name != _MANIFEST_FILE:
            status = path.stat()
            entries[path.name] = (status.st_size, status.st_mtime_ns)
    return to_json(entries)


def _is_intact(folder: Path) -> bool:
    """Return False if a cached step is damaged, or was written to since it was made."""
    try:
        return (folder / _MANIFEST_FILE).read_bytes() == _manifest(folder)
    except OSError:
        return False


class _CachedFile(NamedTuple):
    """A model or a step's result, with a key that stands for all that went into it."""

    path: Path
    key: str


class _Store:
    """The cached steps of one model. Those that it gives are not evicted while it lives."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._guard = ModelGuard()
        self._guard.add(model.files, by_content=True)
        tool_versions = (version("onnxruntime"), version("onnx"))
        key = cache_key(model.content_hash(), RECIPES_VERSION, *tool_versions)
        self.original = _CachedFile(model.path, key)

    def run_step(
        self,
        source: _CachedFile,
        recipe: Recipe,
        job: Job,
        inputs: Iterable[Feeds] = (),
        inputs_key: str | None = None,
    ) -> _CachedFile:
        """Return a step's result, which is made unless the cache has it."""
        key = cache_key(source.key, recipe.model_dump(), inputs_key)
        folder = cache_path("variants", key)
        result = _CachedFile(folder / ("ranking.json" if recipe.ranks else "model.onnx"), key)
        lease(folder, self)
        if folder.is_dir():
            if _is_intact(folder):
                return result
            job.warn("A cached variant is damaged, so it is being rebuilt.")
            shutil.rmtree(folder, ignore_errors=True)
        # A bad setting of the bound is reported before the slow work.
        max_bytes = max_cache_bytes(SIZE_VARIABLE)
        self._make(source.path, result.path, recipe, inputs, job)
        evict(cache_path("variants"), max_bytes)
        return result

    def _make(
        self, source: Path, result: Path, recipe: Recipe, inputs: Iterable[Feeds], job: Job
    ) -> None:
        action = "Ranking the layers of" if recipe.ranks else "Making the variant"
        with staging(result.parent) as scratch, building(result.parent) as draft:
            (scratch / RECIPE_FILE).write_bytes(to_json(recipe))
            for index, feeds in enumerate(inputs):
                tensors = [feeds[port.name] for port in self._model.inputs]
                np.savez(scratch / f"{index:04}.npz", *tensors)
            arguments = [str(source), str(draft / result.name), str(scratch)]
            command = [*own_module("gpux_tui.variants.steps"), *arguments]
            run_step(f"{action} {recipe.step}", command, job, remedy="Try another variant.")
            # A model that has changed meanwhile must not be cached as a variant of the old one.
            self._guard.check()
            (draft / _MANIFEST_FILE).write_bytes(_manifest(draft))


def _leased_model(path: Path) -> Model:
    """Read a cached model, whose files are then not evicted while it lives."""
    model = read_model(path)
    lease(path.parent, model)
    return model


def _after_one_step(model: Model, recipe: Recipe, job: Job) -> Model:
    store = _Store(model)
    return _leased_model(store.run_step(store.original, recipe, job).path)


def half_variant(model: Model, job: Job) -> Model:
    """Return the model in float16. Weights that are quantized in blocks stay so."""
    return _after_one_step(model, Recipe(step="fp16"), job)


def unsigned_variant(model: Model, fuses_qdq: bool, job: Job) -> Model:
    """Return the model with unsigned weights in place of those that can saturate."""
    return _after_one_step(model, Recipe(step="unsigned", symmetric=not fuses_qdq), job)


class Variant:
    """A target's variant. Each step is cached apart, so fused+int8 and fused+fp16 share one."""

    def __init__(
        self,
        project: Project,
        model: Model,
        target: Target,
        dims: Mapping[str, int],
        cpu: Processor,
        part: str | None = None,
    ) -> None:
        """If the project's model has parts, `model` and `target` are those of the named one."""
        self._project = project
        self._part = part
        self._model = model
        self._target = target
        self._dims = dims
        self._cpu = cpu  # This is the processor of the machine that will run the variant.
        self._steps = (variant_of(target) or "").split("+")
        self._store = _Store(model)

    def _recipe(self, step: str) -> Recipe:
        target = self._target
        recipe = Recipe(step=step)
        # An encoder has the inputs of the whole model, whose batch is one row.
        inputs = self._project.model.inputs if self._part == "encoder" else self._model.inputs
        if step == "fixed":
            recipe.shapes = input_shapes(inputs, self._dims)
        if step == "fused" and self._part == "encoder":
            # Optimum's encoder declares any length, but takes only that of its window.
            recipe.shapes = input_shapes(inputs, self._project.dims())
            # It may also give the weights of its attention, which could then not be fused.
            decoder = read_decoder_part(self._project.model.parts["decoder"], self._model)
            read = decoder.from_encoder.values()
            recipe.unread = [port.name for port in self._model.outputs if port.name not in read]
        if step in PRECISION_STEPS:
            recipe.keep = sorted(target.kept)
            recipe.block = target.block
        if step in CALIBRATED:
            recipe.symmetric = PROVIDERS[target.provider].symmetric_int8
        if step in (*CALIBRATED, *ROW_SCALED):
            recipe.narrow = saturates_int8(target, self._cpu)
        return recipe

    def _samples(self, step: str) -> Samples:
        samples = Samples(self._project, self._target)
        if step in NEEDS_INPUTS and not samples:
            raise GpuxError(
                f"The variant {step} needs real inputs for calibration.",
                "Name them with data=PATH in the target, or runtime.calibration in gpux.yml.",
            )
        return samples

    def _run_calibrated(self, source: _CachedFile, recipe: Recipe, job: Job) -> _CachedFile:
        samples = self._samples(recipe.step)
        feeds = calibration_inputs(self._project, self._part, samples.feeds(job), job)
        return self._store.run_step(source, recipe, job, feeds, samples.key())

    def _with_rounded_weights(self, source: _CachedFile, recipe: Recipe, job: Job) -> Recipe:
        """For GPTQ, add the folder of rounded weights, which serve every choice of kept layers."""
        if recipe.step not in ROUNDED_BY_GPTQ:
            return recipe
        rounding = recipe.model_copy(update={"keep": [], "rounds": True})
        folder = self._run_calibrated(source, rounding, job).path.parent
        return recipe.model_copy(update={"rounded": str(folder)})

    def _apply_step(self, source: _CachedFile, step: str, job: Job) -> _CachedFile:
        if step == "fused" and self._part == "decoder" and "If" in self._model.ops:
            cause = "A merged decoder cannot be fused."
            raise GpuxError(cause, 'Give "fused" only to encoder.variant.')
        recipe = self._with_rounded_weights(source, self._recipe(step), job)
        if step in CALIBRATED:
            return self._run_calibrated(source, recipe, job)
        result = self._store.run_step(source, recipe, job)
        if step == "fused" and _ATTENTION_OPS.isdisjoint(read_model(result.path).ops):
            job.warn(_UNFUSED_WARNING)
        return result

    def _apply_steps(self, steps: Iterable[str], job: Job) -> _CachedFile:
        result = self._store.original
        for step in steps:
            result = self._apply_step(result, step, job)
        return result

    def make(self, job: Job) -> Path:
        return self._apply_steps(self._steps, job).path

    def model(self, job: Job) -> Model:
        return _leased_model(self.make(job))

    def _ranking_inputs(
        self, step: str, fallback: list[Feeds], job: Job
    ) -> tuple[Iterable[Feeds], str]:
        """Return the inputs on which to rank a step's layers, and their cache key."""
        samples = self._samples(step)
        # A calibrated step takes its ranges from the inputs, so it needs its own samples.
        if step not in CALIBRATED:
            task_inputs = task_of(self._project).ranking_feeds()
            if task_inputs:
                return task_inputs, values_key(task_inputs)
        if samples:
            return samples.feeds(job), samples.key()
        return fallback, values_key(fallback)

    def rank(self, inputs: list[Feeds], job: Job) -> Ranking:
        """Rank the layers on real inputs if the project or the target has any, else on these."""
        *earlier_steps, step = self._steps
        if step not in PRECISION_STEPS:
            raise GpuxError(
                f"{self._target} has no variant that lowers the precision of layers.",
                "Name one that does, such as cpu:variant=int8.",
            )
        feeds, feeds_key = self._ranking_inputs(step, inputs, job)
        feeds = calibration_inputs(self._project, self._part, feeds, job)
        source = self._apply_steps(earlier_steps, job)
        recipe = self._with_rounded_weights(source, self._recipe(step), job)
        recipe.keep = []
        recipe.ranks = True
        # The same inputs can give other errors on a processor with other instructions.
        inputs_key = cache_key(feeds_key, self._cpu.features)
        result = self._store.run_step(source, recipe, job, feeds, inputs_key)
        return Ranking.model_validate_json(result.path.read_bytes())
