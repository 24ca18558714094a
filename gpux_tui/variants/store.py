"""Finding a variant in the cache, or having a child process make it."""

import contextlib
import shutil
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gpux_tui.base.errors import GpuxError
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
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import CALIBRATED, GPTQ, NEEDS_INPUTS, PRECISION_STEPS, Target
from gpux_tui.providers.translation import saturates_int8, variant_of
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.eviction import evict, lease, max_cache_bytes
from gpux_tui.variants.recipes import RECIPE_FILE, Ranking, Recipe
from gpux_tui.variants.samples import Samples

RECIPES_VERSION = 8  # raise it when a step would make another model
_SEAL = "files.json"
_ATTENTION = {"Attention", "GroupQueryAttention", "MultiHeadAttention"}
_UNFUSED = (
    'The "fused" variant found no attention that it can fuse, so it fused only other operators. '
    "It supports self-attention without rotary positions, position bias or a cache."
)


def _seal(folder: Path) -> bytes:
    """The size and time of each file, which is quicker to check than a hash of the weights."""
    files = sorted(path for path in folder.iterdir() if path.name != _SEAL)
    return to_json({path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in files})


def _is_cached(folder: Path, job: Job) -> bool:
    """A variant that is damaged, or was written to since it was made, is deleted."""
    if not folder.is_dir():
        return False
    with contextlib.suppress(OSError):
        if (folder / _SEAL).read_bytes() == _seal(folder):
            return True
    job.warn("A cached variant is damaged, so it is being rebuilt.")
    shutil.rmtree(folder, ignore_errors=True)
    return False


class _Store:
    """The cached steps of one model. Those that it gives are not evicted while it lives."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._guard = ModelGuard()
        self._guard.add(model.files, by_content=True)
        tools = (version("onnxruntime"), version("onnx"))
        self.key = cache_key(model.content_hash(), RECIPES_VERSION, *tools)

    def run(
        self, source: Path, key: str, recipe: Recipe, inputs: Iterable[Feeds], job: Job
    ) -> Path:
        folder = cache_path("variants", key)
        name = "ranking.json" if recipe.ranks else "model.onnx"
        title = "Ranking the layers of" if recipe.ranks else "Making the variant"
        lease(folder, self)
        if _is_cached(folder, job):
            return folder / name
        max_bytes = max_cache_bytes()
        with staging(folder) as scratch, building(folder) as draft:
            (scratch / RECIPE_FILE).write_bytes(to_json(recipe))
            for index, feeds in enumerate(inputs):
                tensors = (feeds[port.name] for port in self._model.inputs)
                np.savez(scratch / f"{index:04}.npz", *tensors)
            files = map(str, (source, draft / name, scratch))
            command = [*own_module("gpux_tui.variants.steps"), *files]
            run_step(f"{title} {recipe.step}", command, job, remedy="Try another variant.")
            self._guard.check()  # or it would be cached as a variant of the old model
            (draft / _SEAL).write_bytes(_seal(draft))
        evict(max_bytes)
        return folder / name


def _leased_model(path: Path) -> Model:
    """Its files are not evicted while it lives."""
    model = read_model(path)
    lease(path.parent, model)
    return model


def _after_one_step(model: Model, recipe: Recipe, job: Job) -> Model:
    store = _Store(model)
    key = cache_key(store.key, recipe.model_dump(), None)
    return _leased_model(store.run(model.path, key, recipe, (), job))


def half_variant(model: Model, job: Job) -> Model:
    """The model in float16. Weights that are quantized in blocks stay so."""
    return _after_one_step(model, Recipe(step="fp16"), job)


def unsigned_variant(model: Model, fuses_qdq: bool, job: Job) -> Model:
    """The model with unsigned weights in place of those that can saturate."""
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
    ) -> None:
        """`cpu` is that of the machine that will run it."""
        self._project, self._model, self._target = project, model, target
        self._dims, self._cpu = dims, cpu
        self._steps = (variant_of(target) or "").split("+")
        self._store = _Store(model)

    def _recipe(self, step: str) -> Recipe:
        recipe, target = Recipe(step=step), self._target
        if step == "fixed":
            recipe.shapes = input_shapes(self._model.inputs, self._dims)
        if step in PRECISION_STEPS:
            recipe.keep, recipe.block = sorted(target.kept), target.block
        if step in CALIBRATED:
            recipe.symmetric = PROVIDERS[target.provider].symmetric_int8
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

    def _with_rounded(self, recipe: Recipe, source: Path, key: str, job: Job) -> Recipe:
        if recipe.step != GPTQ:
            return recipe
        slow, samples = Recipe(step=GPTQ, block=recipe.block, rounds=True), self._samples(GPTQ)
        key = cache_key(key, slow.model_dump(), samples.key())
        folder = self._store.run(source, key, slow, samples.feeds(job), job).parent
        return recipe.model_copy(update={"rounded": str(folder)})

    def _make(self, steps: Iterable[str], job: Job) -> tuple[Path, str]:
        path, key = self._model.path, self._store.key
        for step in steps:
            recipe = self._with_rounded(self._recipe(step), path, key, job)
            samples = self._samples(step) if step in CALIBRATED else None
            key = cache_key(key, recipe.model_dump(), samples and samples.key())
            path = self._store.run(path, key, recipe, samples.feeds(job) if samples else (), job)
            if step == "fused" and _ATTENTION.isdisjoint(read_model(path).ops):
                job.warn(_UNFUSED)
        return path, key

    def make(self, job: Job) -> Path:
        return self._make(self._steps, job)[0]

    def model(self, job: Job) -> Model:
        return _leased_model(self.make(job))

    def rank(self, inputs: list[Feeds], job: Job) -> Ranking:
        """On the user's real inputs if the project or the target names any, else on these."""
        *before, step = self._steps
        if step not in PRECISION_STEPS:
            raise GpuxError(
                f"{self._target} has no variant that lowers the precision of layers.",
                "Name one that does, such as cpu:variant=int8.",
            )
        recipe = self._recipe(step).model_copy(update={"keep": [], "ranks": True})
        samples: Samples | None = self._samples(step)
        path, key = self._make(before, job)
        recipe = self._with_rounded(recipe, path, key, job)
        if step not in CALIBRATED and (own_inputs := task_of(self._project).ranking_feeds()):
            samples = None
            inputs = own_inputs
        seen = samples.key() if samples else values_key(inputs)
        key = cache_key(key, recipe.model_dump(), seen, self._cpu.features)
        found = self._store.run(path, key, recipe, samples.feeds(job) if samples else inputs, job)
        return Ranking.model_validate_json(found.read_bytes())
