"""The head for a checkpoint that has no task here, whose network is exported as it is."""

import inspect
import re
import traceback
from typing import Any

import numpy as np

from .dynamic_axes import Axes
from .errors import ExportError, summarize
from .head import Head, Tensors
from .input_makers import InputMaker, Pictures, Sounds, Texts, choose_makers
from .originals import ImageOriginal, Original, TextOriginal, known_architecture
from .pretrained import is_used_in_inference, load_network, read_config
from .request import ExportRequest
from .samples import RawItem, RawSample, text_pairs
from .sounds import SoundOriginal
from .source_model import Arrays

_EXPORT_IT_YOURSELF = "Export it yourself as a .pt2 program, and convert that."
# These outputs are a network's inner states, or serve only its training.
_INNER_OUTPUT = re.compile(
    "hidden_state|attentions|past_key_values|loss|auxiliary|^(intermediate|enc|init)_"
)
# Some classes with these heads can generate too, though they answer in one run.
_ONE_RUN_HEADS = ("ForCTC", "ForMaskedLM")
_ROW_COUNTS = (2, 1, 3, 1)  # There is one for each variant of a maker's inputs.


def _parameters(network: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(network.forward).parameters)


def _require_one_run(network_class: Any) -> None:
    """Refuse a network whose answer takes a loop."""
    name = network_class.__name__
    has_decoder = "decoder_input_ids" in _parameters(network_class)
    generates = network_class.can_generate() and not name.endswith(_ONE_RUN_HEADS)
    if generates or (has_decoder and name.endswith("Model")):
        raise ExportError(
            f"A {name} makes its answer step by step, so it cannot be one graph.",
            "Run it with transformers, or export each of its parts as a .pt2 program.",
        )


class MadeUpOriginal(Original):
    """A model whose inputs no setting of a project can make, so only its network is checked."""

    def __init__(
        self, request: ExportRequest, class_name: str, kinds: list[type[InputMaker]]
    ) -> None:
        super().__init__(request)
        self.network, self.missing_weights = load_network(request.source, class_name)
        self._makers = [kind(request, self.network.config) for kind in kinds]

    def single_items(self) -> list[RawItem]:
        return []

    def feeds(self, sample: RawSample) -> Arrays:
        raise NotImplementedError("It has no raw items.")

    def _batch(self, counts: list[int], variant: int) -> Arrays:
        made: Arrays = {}
        for maker, count in zip(self._makers, counts, strict=True):
            made = maker.make(count, variant) | made
        parameters = _parameters(self.network)
        for name, parameter in parameters.items():
            is_named = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            if is_named and parameter.default is parameter.empty and name not in made:
                cause = f"The model needs the input {name}, of which no example can be made."
                raise ExportError(cause, _EXPORT_IT_YOURSELF)
        return {name: made[name] for name in parameters if name in made}

    def batches(self) -> list[Arrays]:
        other_count = len(self._makers) - 1
        batches = []
        if other_count:
            # This batch runs only if the number of texts is free of the number of pictures.
            batches.append(self._batch([4] + [2] * other_count, variant=0))
        for variant, count in enumerate(_ROW_COUNTS):
            batches.append(self._batch([count] * len(self._makers), variant))
        return batches

    def fixed_size_batch(self) -> Arrays:
        return self._batch([2] * len(self._makers), variant=0)


def _flatten(result: Any) -> Tensors:
    """Return the tensors of a result by name, without its inner states.

    The first entry always stays, since it is the answer even where it is a hidden state.
    """
    import torch

    tensors: Tensors = {}
    for name, value in result.items():
        if tensors and _INNER_OUTPUT.search(name):
            continue
        if torch.is_tensor(value):
            tensors[name] = value
        elif isinstance(value, tuple | list) and all(map(torch.is_tensor, value)):
            tensors |= {f"{name}_{index}": part for index, part in enumerate(value)}
    return tensors


def _row(batch: Arrays, index: int) -> Arrays:
    return {name: array[[index]] for name, array in batch.items()}


class TensorHead(Head):
    def __init__(self, request: ExportRequest) -> None:
        super().__init__(request)
        self._batches = self._runnable(self._candidate_batches())
        first = self._run(self._batches[0])
        self._require_repeatable(first)
        # The axes of the outputs are named afterwards, from the sizes that they had.
        self._outputs: dict[str, Axes] = {name: {} for name in first}

    def load(self, request: ExportRequest) -> Original:
        import transformers

        architecture = known_architecture(request.source)
        network_class = getattr(transformers, architecture)
        _require_one_run(network_class)
        kinds = choose_makers(architecture, _parameters(network_class), read_config(request.source))
        if not kinds:
            cause = f"No example can be made of the inputs of a {architecture}."
            raise ExportError(cause, _EXPORT_IT_YOURSELF)
        if kinds == [Texts]:
            return TextOriginal(request, architecture)
        if kinds == [Pictures]:
            return ImageOriginal(request, architecture)
        if kinds == [Sounds]:
            return SoundOriginal(request, architecture, keeps_mask=True)
        return MadeUpOriginal(request, architecture, kinds)

    def needs(self, weight_name: str) -> bool:
        return is_used_in_inference(weight_name)

    def _candidate_batches(self) -> list[Arrays]:
        if self.options["dynamic"] == "all":
            return self.original.batches()
        batch = self.original.fixed_size_batch()
        if self.options["dynamic"] == "batch":
            return [batch, _row(batch, 1)]
        return [_row(batch, 0), _row(batch, 1)]

    def _run(self, batch: Arrays) -> Arrays:
        import torch

        inputs = {name: torch.tensor(array) for name, array in batch.items()}
        with torch.no_grad():
            outputs = self.forward(self.original.network, inputs)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _runnable(self, batches: list[Arrays]) -> list[Arrays]:
        """Return the batches that the network takes. It need not take every size."""
        runnable: list[Arrays] = []
        errors = []
        # The longest runs first, or BigBird would turn its sparse attention off for good.
        for batch in reversed(batches):
            try:
                self._run(batch)
            except Exception as error:
                traceback.print_exc()
                errors.append(error)
            else:
                runnable.insert(0, batch)
        if not runnable:
            cause = f"The model does not run on made-up inputs: {summarize(errors[-1])}."
            raise ExportError(cause, _EXPORT_IT_YOURSELF)
        return runnable

    def _require_repeatable(self, first: Arrays) -> None:
        second = self._run(self._batches[0])
        for name, expected in first.items():
            is_same_shape = second[name].shape == expected.shape
            if not (is_same_shape and np.allclose(second[name], expected, 1e-3, 1e-3, True)):
                raise ExportError(
                    f"The model's {name} changes from run to run, so no export can be checked.",
                    "It draws random numbers. Run it with transformers.",
                )

    def batches(self) -> list[Arrays]:
        return self._batches

    def outputs(self) -> dict[str, Axes]:
        return self._outputs

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        return _flatten(network(**inputs))

    def items(self) -> list[RawItem]:
        if isinstance(self.original, TextOriginal):
            return self.original.single_items() + text_pairs(self.options["max_length"])
        return self.original.single_items()

    def answer(self, sample: RawSample) -> None:
        """There is none, so only the tensors that a project makes of a sample are compared."""
