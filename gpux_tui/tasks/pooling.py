"""From a vector for each token to one for the whole item."""

from functools import cached_property

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import Checkpoint, settings_folder
from gpux_tui.config.sentence_model import MODULES
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.text.feeds import token_mask
from gpux_tui.inputs.text.tokenizing import prompt_length
from gpux_tui.project.project import Project
from gpux_tui.tasks.layers import load_layer
from gpux_tui.tasks.task import TaskError


def _pooled(tokens: np.ndarray, mask: np.ndarray, positions: np.ndarray, mode: str) -> np.ndarray:
    rows = np.arange(len(tokens))
    if mode == "cls":
        return np.asarray(tokens[rows, mask.argmax(1)])
    if mode == "last":
        return np.asarray(tokens[rows, -1 - mask[:, ::-1].argmax(1)])
    if mode == "max":
        return np.asarray(tokens.max(1, where=mask[..., None], initial=-np.inf))
    weights = mask
    if mode == "weighted_mean":
        weights = mask * positions.astype(np.float32)
        tokens = tokens * weights[..., None]
    total = np.maximum(weights.sum(1), 1)[:, None]
    if mode == "mean_sqrt_len":
        total = np.sqrt(total)
    return np.asarray(tokens.sum(1, where=mask[..., None]) / total)


class Pooler:
    """Pools a network's output, then applies the layers that follow."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._settings = project.config.postprocessing
        self._layers = []
        if not self._settings.unsupported:
            self._layers = [load_layer(project.path(name)) for name in self._settings.layers]

    @cached_property
    def _left_out(self) -> list[str]:
        """The modules that the model's own files list, if the config says nothing of them."""
        folder = settings_folder(self._project.model.path)
        if folder is None or "layers" in self._settings.model_fields_set:
            return []
        return Checkpoint(folder, Job()).sentence_model.layers

    @cached_property
    def _prompt_length(self) -> int:
        return 0 if self._settings.include_prompt else prompt_length(self._project)

    def _pool(self, tokens: np.ndarray, feeds: Feeds) -> np.ndarray:
        if self._left_out:
            raise TaskError(
                f"{MODULES} lists the layers {', '.join(self._left_out)}, and gpux.yml leaves "
                "them out, so the answers would not be the original's.",
                "Pull or convert the model again, or list their folders in postprocessing.layers.",
            )
        mask = token_mask(self._project, feeds, tokens.shape[:2])
        positions = mask.cumsum(1)
        mask = mask & (positions > self._prompt_length)
        modes = self._settings.pooling.split("+")
        pooled = [_pooled(tokens, mask, positions, mode) for mode in modes]
        return np.concatenate(pooled, axis=1, dtype=np.float32)

    def vectors(self, value: np.ndarray, feeds: Feeds) -> np.ndarray:
        vectors = value.astype(np.float32, copy=False)
        if vectors.ndim == 3:
            vectors = self._pool(vectors, feeds)
        elif vectors.ndim != 2:  # the maps of a convolutional network
            vectors = vectors.reshape(*vectors.shape[:2], -1).mean(-1)
        for name, layer in zip(self._settings.layers, self._layers, strict=True):
            try:
                vectors = layer(vectors)
            except ValueError as error:
                cause = f"The layer {name} does not take vectors of {vectors.shape[-1]} values."
                raise TaskError(cause, "Correct postprocessing.pooling or layers.") from error
        return vectors
