"""From a vector for each token to one for the whole item."""

from functools import cached_property

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint, settings_folder
from gpux_tui.checkpoints.sentence_model import MODULES
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.text.feeds import token_mask
from gpux_tui.inputs.text.tokenizing import prompt_length
from gpux_tui.project.project import Project
from gpux_tui.tasks.layers import Function, load_layer
from gpux_tui.tasks.task import TaskError


def _pool(tokens: np.ndarray, first_position: int, mode: str) -> np.ndarray:
    """Pool the vectors of consecutive tokens. Positions count from 1."""
    if mode == "cls":
        return np.asarray(tokens[0])
    if mode == "last":
        return np.asarray(tokens[-1])
    if mode == "max":
        return np.asarray(tokens.max(0))
    if mode == "weighted_mean":
        positions = np.arange(first_position, first_position + len(tokens), dtype=np.float32)
        return np.asarray(positions @ tokens / positions.sum())
    if mode == "mean_sqrt_len":
        return np.asarray(tokens.sum(0) / len(tokens) ** 0.5)
    return np.asarray(tokens.sum(0) / len(tokens))


class Pooler:
    """Pools a network's output, then applies the layers that follow."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._settings = project.config.postprocessing
        self._layers: list[Function] | None = None

    def load_layers(self) -> list[Function]:
        if self._settings.unsupported:
            return []
        if self._layers is None:
            self._layers = [load_layer(self._project.path(name)) for name in self._settings.layers]
        return self._layers

    @cached_property
    def _missing_layers(self) -> list[str]:
        """Return the layers that the model's own files list, if the config is silent on them."""
        folder = settings_folder(self._project.model.path)
        if folder is None or "layers" in self._settings.model_fields_set:
            return []
        return Checkpoint(folder, Job()).sentence_model.layers

    @cached_property
    def _skipped_tokens(self) -> int:
        return 0 if self._settings.include_prompt else prompt_length(self._project)

    def _pool_tokens(self, hidden: np.ndarray, feeds: Feeds) -> np.ndarray:
        if self._missing_layers:
            raise TaskError(
                f"{MODULES} lists the layers {', '.join(self._missing_layers)}, and gpux.yml "
                "leaves them out, so the answers would not be the original's.",
                "Pull or convert the model again, or list their folders in postprocessing.layers.",
            )
        is_token = token_mask(self._project, feeds, hidden.shape[:2])
        tokens = hidden[is_token][self._skipped_tokens :]
        if not len(tokens):
            tokens = np.zeros((1, hidden.shape[2]), np.float32)
        modes = self._settings.pooling.split("+")
        return np.concatenate([_pool(tokens, self._skipped_tokens + 1, mode) for mode in modes])

    def vector(self, output: np.ndarray, feeds: Feeds) -> np.ndarray:
        """Return the vector of one row, whose output has a batch axis of 1."""
        output = output.astype(np.float32, copy=False)
        if output.ndim == 3:
            vector = self._pool_tokens(output, feeds)
        elif output.ndim > 3:
            # These are the feature maps of a convolutional network.
            vector = output.reshape(output.shape[1], -1).mean(-1)
        else:
            # A copy lets go of the rest of the batch.
            vector = output.flatten()
        for name, layer in zip(self._settings.layers, self.load_layers(), strict=True):
            try:
                vector = layer(vector)
            except ValueError as error:
                cause = f"The layer {name} does not take vectors of {len(vector)} values."
                raise TaskError(cause, "Correct postprocessing.pooling or layers.") from error
        return vector
