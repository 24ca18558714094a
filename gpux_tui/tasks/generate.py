"""generate: a language model, which continues a text token by token.

One run of it predicts the next token after each token of its input. The package `generation` has
the rest: prompts, completions and conversations.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import CHAT_TEMPLATE, SETTINGS_FILES
from gpux_tui.compare.scores import PERPLEXITY, MetricInfo
from gpux_tui.generation.language_model import LanguageModel, template_file
from gpux_tui.generation.passages import calibration_passages, checkpoint_of, ranking_passage
from gpux_tui.generation.workload import USUAL_LENGTHS, prompt_inputs
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import encode_tokens
from gpux_tui.inputs.text.tokenizing import Tokens
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.tasks.standard import StandardTask
from gpux_tui.tasks.task import Part, require_finite

_CHAT_ROUTE = "/v1/chat/completions"


class Generate(StandardTask[list[int], None]):
    # Its runs follow each other with no pause, so its threads must not sleep between them.
    shares_cores = False
    usual_variant = "int4"
    usual_tuning_budget = 300.0
    usual_workload_sizes = USUAL_LENGTHS

    @cached_property
    def _model(self) -> LanguageModel:
        return LanguageModel(self.project, Job())

    def require_predictions(self) -> None:
        raise GpuxError(
            f"{self.project.name} is a language model.", "Prompt it with: gpux generate"
        )

    def postprocess(self, parts: Sequence[Part]) -> list[int]:
        [(_, outputs)] = parts
        logits = require_finite(outputs[read_decoder(self.project.model).logits])
        return list(np.ravel(logits.argmax(-1)).tolist())

    def as_json(self, prediction: list[int], top: int = 0) -> dict[str, Any]:
        return {"token_ids": prediction}

    def summary(self, prediction: list[int]) -> str:
        return self._model.decode(prediction[-1:], special_tokens=True)

    def agrees(self, actual: list[int], expected: list[int], scale: None) -> bool:
        return actual == expected

    def metric_info(self, name: str | None = None) -> MetricInfo:
        return PERPLEXITY

    def workload(self, sizes: Mapping[str, int], job: Job, quick: bool = False) -> Inputs:
        return prompt_inputs(LanguageModel(self.project, job), sizes, quick)

    def _feeds_of(self, passages: Sequence[list[int]]) -> list[Feeds]:
        tokens = [Tokens(ids, [0] * len(ids), len(ids)) for ids in passages]
        return [example.feeds for example in encode_tokens(self.project, tokens, Job())]

    def calibration_feeds(self, data: str | None) -> list[Feeds]:
        return self._feeds_of(calibration_passages(self.project, data))

    def ranking_feeds(self) -> list[Feeds]:
        return self._feeds_of([ranking_passage(self.project)])

    def example_texts(self) -> list[str]:
        # A test case holds every logit and the whole cache, so one short text is enough.
        return ["The"]

    def request_data(self) -> list[str]:
        # The evaluation data is running text, and holds no prompts.
        data = self.project.config.benchmark.data
        return [data] if data else []

    def request_input(self) -> None:
        # The config's input is for a single run, and is no prompt.
        return None

    def settings_files(self) -> dict[str, Path]:
        folder = checkpoint_of(self.project, Job()).folder
        files = {name: folder / name for name in SETTINGS_FILES}
        return files | {CHAT_TEMPLATE: template_file(self.project)}

    def route(self) -> str:
        return _CHAT_ROUTE if self._model.chats else self.entry.route
