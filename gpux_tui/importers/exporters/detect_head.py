"""The head of a detector."""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

from .dynamic_axes import Axes
from .head import Head, Tensors
from .originals import (
    PER_ITEM,
    ImageOriginal,
)
from .pretrained import read_config
from .samples import RawSample

_CHECKED_BOXES = 20
_MIN_SCORE_GAP = 1e-5  # Rounding may move a score by a good part of this.


class DetectHead(Head):
    """It exports each query's logits and box, and answers with the image processor's boxes.

    A made-up picture has no objects, so the answer is the best few boxes, however faint.
    """

    max_errors: Mapping[str, float] = {"box": 0.25, "score": 0.001}

    def outputs(self) -> dict[str, Axes]:
        return {"logits": PER_ITEM, "pred_boxes": PER_ITEM}

    def forward(self, network: Any, inputs: Tensors) -> Tensors:
        import torch

        if not torch.compiler.is_exporting():
            return super().forward(network, inputs)
        # Deformable DETR calls these two with its sizes, which they would fix in the graph.
        with patch.multiple(torch, linspace=_dynamic_linspace, as_tensor=torch.tensor):
            return super().forward(network, inputs)

    def _boxes(self, sample: RawSample) -> Any:
        from PIL import Image

        assert isinstance(self.original, ImageOriginal)
        with Image.open(sample.item["image"]) as picture:
            sizes = [(picture.height, picture.width)]
        outputs = self.original.run(sample)
        return self.original.processor.post_process_object_detection(outputs, 0, sizes)[0]

    def answer(self, sample: RawSample) -> dict[str, Any] | None:
        found = self._boxes(sample)
        scores, order = found["scores"].sort(descending=True)
        # The answer ends at the widest gap, so that rounding brings no other box into it.
        gaps = -scores[: _CHECKED_BOXES + 1].diff()
        if not len(gaps) or gaps.max() < _MIN_SCORE_GAP:
            return None
        names = self.original.network.config.id2label
        has_names = "id2label" in read_config(self.original.request.source)
        detections = []
        for index in order[: gaps.argmax() + 1]:
            number = int(found["labels"][index])
            label = str(names.get(number, number) if has_names else number)
            box = found["boxes"][index]
            detections.append({"label": label, "score": found["scores"][index], "box": box})
        return {"detections": detections}

    def postprocessing(self, answer: Any) -> dict[str, Any]:
        return {"score_threshold": 0, "max_detections": len(answer["detections"])}


def _dynamic_linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
    import torch

    indices = torch.arange(steps, **options)
    return start + indices * (end - start) / indices[-1].clamp(min=1)
