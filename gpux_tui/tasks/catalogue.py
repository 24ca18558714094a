"""The list of tasks, from which the schema, the importers and the server learn of them.

It is plain data and imports nothing of ours, so that every layer may read it.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class TaskEntry:
    """What is known of a task before its code, in `tasks/NAME.py`, is loaded."""

    name: str
    class_name: str
    route: str
    # This pattern matches the names of the architectures in transformers that have the task.
    architectures: str
    # These are the keys of `postprocessing` that the task reads.
    postprocessing: tuple[str, ...] = ("output",)
    # These are the names that `evaluation.metric` may have.
    metrics: tuple[str, ...] = ()
    # A task with no head takes the network's hidden states, so it has no labels.
    has_head: bool = True
    # This is the number of values that the head gives, for a task that needs a certain number.
    head_size: int | None = None
    gives_probabilities: bool = True
    # A task that generates runs a decoder with a key-value cache, token by token.
    generates: bool = False
    # These sections of gpux.yml are for this task alone.
    sections: tuple[str, ...] = ()
    # `benchmark.dims` may hold these sizes too, which are no dimensions of the model.
    workload_sizes: tuple[str, ...] = ()
    # A task with built-in data can be judged and calibrated without the user's.
    has_built_in_data: bool = False
    # Its data is either "rows", each with an item and a label, or running "text".
    data_kind: str = "rows"
    # The data of such a task may be words with their tags, in place of whole texts.
    tags_words: bool = False
    # The data of such a task may be COCO's JSON or YOLO's folders.
    labels_boxes: bool = False
    # `init` can find the image settings of such a task by trying them on its data.
    tries_settings: bool = False
    # The items of such a task are recordings, and its model may have a decoder.
    takes_audio: bool = False
    command: str = "predict"


_CLASSIFIERS = "ForSequenceClassification$|ForImageClassification"
# Each layout of a detector's outputs has its library's threshold for NMS. That is None where the
# model gives each object once.
DETECTION_LAYOUTS: dict[str, float | None] = {
    "yolov5": 0.45,
    "yolov7": None,
    "yolov8": 0.7,
    "yolox": 0.45,
    "end2end": None,
    "rtdetr": None,
    "rtdetr_scores": None,
    "detr": None,
    "detr_sigmoid": None,
    "separate": None,
    "tensorflow": None,
}
POOLING_KEYS = ("pooling", "include_prompt", "layers")

# An architecture gets the first task that matches it.
_ENTRIES = (
    TaskEntry(
        "score",
        "Score",
        "/rerank",
        _CLASSIFIERS,
        postprocessing=("output", "layers", "activation"),
        metrics=("spearman", "rmse", "mae"),
        head_size=1,
        gives_probabilities=False,
    ),
    TaskEntry(
        "classify",
        "Classify",
        "/classify",
        _CLASSIFIERS,
        postprocessing=("output", "activation"),
        metrics=("accuracy", "macro_f1", "f1"),
    ),
    TaskEntry(
        "tag",
        "Tag",
        "/tag",
        "ForTokenClassification$",
        metrics=("f1",),
        gives_probabilities=False,
        tags_words=True,
    ),
    TaskEntry(
        "detect",
        "Detect",
        "/detect",
        "ForObjectDetection$",
        postprocessing=(
            "output",
            "layout",
            "labels",
            "score_threshold",
            "iou_threshold",
            "class_agnostic",
            "max_detections",
        ),
        metrics=("map",),
        labels_boxes=True,
        gives_probabilities=False,
        tries_settings=True,
    ),
    TaskEntry(
        "transcribe",
        "Transcribe",
        "/v1/audio/transcriptions",
        "^WhisperForConditionalGeneration$|ForCTC$",
        metrics=("wer", "cer"),
        gives_probabilities=False,
        sections=("transcription",),
        takes_audio=True,
    ),
    TaskEntry(
        "generate",
        "Generate",
        "/v1/completions",
        "(ForCausalLM|LMHeadModel)$",
        postprocessing=(),
        metrics=("perplexity",),
        generates=True,
        sections=("generation",),
        workload_sizes=("prompt_tokens", "new_tokens"),
        has_built_in_data=True,
        data_kind="text",
        command="generate",
    ),
    TaskEntry(
        "embed",
        "Embed",
        "/v1/embeddings",
        "(Model|ForMaskedLM|ForPreTraining|ModelWithProjection)$",
        postprocessing=("output", *POOLING_KEYS, "normalize", "truncate_dim"),
        metrics=("spearman",),
        has_head=False,
        gives_probabilities=False,
    ),
)
TASKS = {entry.name: entry for entry in sorted(_ENTRIES, key=lambda entry: entry.name)}
TASK_SECTIONS = {section for entry in _ENTRIES for section in entry.sections}
# The user's own task is named by its file.
OWN_TASK = TaskEntry(
    "custom", "Custom", "/task", "", (), metrics=("custom",), gives_probabilities=False
)
ALL_TASKS = (*_ENTRIES, OWN_TASK)
METRICS = tuple(sorted({metric for entry in ALL_TASKS for metric in entry.metrics}))
# A model with no task takes tensors and gives tensors.
NO_TASK = TaskEntry("", "Tensors", "/predict", "", postprocessing=())


def is_task_file(name: str) -> bool:
    return name.lower().endswith(".py")


def task_entry(name: str | None) -> TaskEntry:
    if not name:
        return NO_TASK
    return OWN_TASK if is_task_file(name) else TASKS[name]


def task_of_architecture(architecture: str, label_count: int) -> TaskEntry:
    for entry in _ENTRIES:
        if re.search(entry.architectures, architecture) and entry.head_size in (None, label_count):
            return entry
    return NO_TASK


def task_of_route(route: str) -> TaskEntry:
    return next((entry for entry in ALL_TASKS if entry.route == route), NO_TASK)
