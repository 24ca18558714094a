"""How the pipeline of transformers reads the outputs of DETR and its relatives."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.base import limits

_PIPELINE_THRESHOLD = 0.5
_USUAL_QUERIES = 300
_DEFORMABLE_TOP_K = 100
# These keep each query's likeliest class, by a softmax.
_SOFTMAX = ("Detr", "TableTransformer", "Yolos")
# These keep the best pairs of a query and a class: 100 of them, or as many as there are queries.
_TOP_100 = ("ConditionalDetr", "DabDetr", "DeformableDetr", "LwDetr")
_TOP_QUERIES = ("DFine", "Deimv2", "RTDetr", "RTDetrV2")


def detector_keys(architecture: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `postprocessing`, or none for a model whose boxes cannot be followed."""
    family = architecture.removesuffix("ForObjectDetection")
    queries = config.get("num_queries", config.get("num_detection_tokens"))
    if not isinstance(queries, int) or not 0 < queries <= limits.DETECTIONS:
        queries = _USUAL_QUERIES
    if family in _SOFTMAX:
        keys: dict[str, Any] = {"layout": "detr"}
        if queries > _USUAL_QUERIES:
            keys["max_detections"] = queries
    elif family in _TOP_100:
        keys = {"layout": "detr_sigmoid", "max_detections": _DEFORMABLE_TOP_K}
    elif family in _TOP_QUERIES:
        keys = {"layout": "detr_sigmoid", "max_detections": queries}
    else:
        return {}
    return keys | {"score_threshold": _PIPELINE_THRESHOLD}
