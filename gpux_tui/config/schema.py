"""The schema of gpux.yml, which the validator, the editor's help and the docs read."""

from typing import Any

from gpux_tui.base import limits
from gpux_tui.config.audio import AudioSection, TranscriptionSection
from gpux_tui.config.generation import GenerationSection
from gpux_tui.config.serving import ServingSection
from gpux_tui.config.values import (
    Activation,
    Alignment,
    Alpha,
    BackendName,
    BlockSize,
    ByteSize,
    ChannelDeviations,
    ChannelMeans,
    ChannelOrder,
    Colour,
    Count,
    CropRounding,
    Dimension,
    Drop,
    DType,
    FilePath,
    FormatName,
    Goal,
    ImageSide,
    IoLocation,
    LabelForm,
    Layers,
    LayoutName,
    Length,
    MetricName,
    Normalize,
    OptimizeLevel,
    PaddingSide,
    Pooling,
    PrecisionName,
    ProviderOptions,
    Resample,
    Seconds,
    Section,
    ShapesByInput,
    Share,
    Sweep,
    TargetText,
    TaskName,
    VariantName,
    WidthAndHeight,
    Word,
    key,
)
from gpux_tui.providers.targets import AUTO


class ModelSection(Section):
    source: FilePath = key(
        "The ONNX file, relative to this file. With a decoder, the encoder.", ...
    )
    decoder: FilePath | None = key("For transcribe: the second part of a model such as Whisper.")
    format: FormatName = key(
        "Only onnx can be run. Convert other formats with gpux convert.", "onnx"
    )
    version: Word | None = key("The model file's own version, shown in inspect's metadata.")


class PortSection(Section):
    type: DType | None = key("The element type, checked against the model.")
    shape: list[Dimension] | None = key(
        "The shape, checked against the model. -1, null or a name marks a dynamic dimension. On "
        "an input, a number for a dynamic dimension sets the size of generated inputs.",
        max_length=64,
    )
    description: Word | None = key("Shown by inspect and in the server's docs.")


class InputSection(PortSection):
    required: bool = key(
        "When false, a request may omit this input, and it is filled in automatically.", True
    )
    max_length: Count | None = key(
        "The maximum length of the last axis. Longer tensors are rejected; text is truncated."
    )


class OutputSection(PortSection):
    labels: list[Word] | None = key(
        "A name for each class on the last axis, shown in top-k results."
    )


class PartSection(Section):
    variant: VariantName | None = key("This part's variant, in place of the one for all parts.")
    keep: Layers = key("This part's nodes that the variant leaves in a higher precision.")
    block: BlockSize | None = key("How many of this part's weights share a scale.")
    model: FilePath | None = key("A file to run in place of this part.")


class GpuSection(Section):
    backend: BackendName = key("The provider. auto picks the first one that is ready.", AUTO)
    env: Word | None = key(
        "The environment to run in. By default, the first one that has the provider."
    )
    device: Word | None = key("The device number. OpenVINO and CoreML also accept CPU, GPU or NPU.")
    memory: ByteSize | None = key(
        "A cap on the provider's memory pool, such as 2GB. None by default."
    )
    threads: int | None = key("Threads per run; 0 means one per core.", ge=0, le=limits.THREADS)
    precision: PrecisionName | None = key(
        "The precision, applied through a provider option or a model variant."
    )
    variant: VariantName | None = key("A variant made from the model, such as fused+int8.")
    keep: Layers = key("Nodes that the variant leaves in a higher precision, as a list of names.")
    block: BlockSize | None = key(
        "How many weights share a scale; 32 in int4, 128 in int8-weights."
    )
    data: FilePath | None = key(
        "A data file or folder. A part of it is used to calibrate the variant."
    )
    model: FilePath | None = key(
        "A file to run in place of model.source, which stays the reference."
    )
    size: ImageSide | None = key(
        "For a model of dynamic size: resize images to this, and not as the reference does."
    )
    optimize: OptimizeLevel | None = key(
        "ONNX Runtime's level of graph optimization; all by default."
    )
    spin: bool | None = key("Whether idle threads spin. On by default, except in the server.")
    arena: bool | None = key("Whether memory for tensors is kept between runs. On by default.")
    cuda_graph: bool | None = key("Replay runs as a CUDA graph. Shapes must then never change.")
    io: IoLocation | None = key(
        "If set to device, tensors stay on the device while a model is timed."
    )
    streams: int | None = key(
        "How many requests one server session runs concurrently.", ge=1, le=limits.STREAMS
    )
    options: ProviderOptions = key("The provider's own options, and session.* entries.", {})
    encoder: PartSection = key("For a model with a decoder: its first part.", PartSection())
    decoder: PartSection = key("For a model with a decoder: its second part.", PartSection())


class TensorRtSection(Section):
    min_shapes: ShapesByInput = key("The smallest shape of each dynamic input.", {})
    opt_shapes: ShapesByInput = key(
        "The shape of each dynamic input that the engine is tuned for.", {}
    )
    max_shapes: ShapesByInput = key("The largest shape of each dynamic input.", {})
    workspace: ByteSize | None = key("Scratch memory for building and running, such as 4GB.")
    dla_core: int | None = key("Run on this DLA core. It needs fp16 or int8.", ge=0, le=15)


class RuntimeSection(Section):
    gpu: GpuSection = key("Where and how the model runs.", GpuSection())
    tensorrt: TensorRtSection = key("Engine settings for TensorRT.", TensorRtSection())
    batch_size: Count = key("The batch size of generated inputs.", 1)
    timeout: Seconds = key("Seconds after which one inference is stopped.", 30)
    enable_profiling: bool = key("Make gpux run write ONNX Runtime's trace into .gpux.", False)
    cache: bool = key("Cache compiled engines and built models, and reuse them.", True)
    fixed_dims: dict[str, Length] = key(
        "The dimension sizes that are built into the 'fixed' variant.", {}
    )
    calibration: FilePath | None = key("A folder of real inputs, for static int8.")


class CustomPreprocessing(Section):
    mean: ChannelMeans | None = key(
        "Subtracted from each channel, after scaling to 0–1. It overrides normalize."
    )
    std: ChannelDeviations | None = key("Each channel is then divided by this.")
    crop: WidthAndHeight | None = key("A centre crop, [width, height], after the resize.")
    crop_rounding: CropRounding = key(
        "How the crop's corner is rounded: down as in transformers, or nearest as in torchvision.",
        "down",
    )
    crop_fill: Colour | None = key("The colour, 0 to 255, of a crop's area outside the image.")
    shortest_edge: ImageSide | None = key(
        "Resize the shorter side to this length, keeping the aspect ratio."
    )
    longest_edge: ImageSide | None = key("Resize so that the longer side is at most this.")
    edge_multiple: ImageSide | None = key(
        "With those two, round each side down to a multiple of this."
    )
    cover: WidthAndHeight | None = key("Resize to just cover [width, height], keeping the ratio.")
    contain: WidthAndHeight | None = key("Resize to just fit [width, height], keeping the ratio.")
    letterbox_align: Alignment = key("Where the image lies in its letterbox.", "center")
    letterbox_fill: Colour | None = key("The colour, 0 to 255, of a letterbox; 114 by default.")
    letterbox_stride: ImageSide | None = key(
        "For a model of dynamic size: pad a letterbox only to a multiple of this."
    )
    rescale: float | None = key("Pixels are multiplied by this first; 1/255 by default.", gt=0)
    pad: WidthAndHeight | None = key(
        "Last of all, pad with zeros on the right and below to [width, height]."
    )
    channel_order: ChannelOrder = key("The order of the colour channels.", "rgb")


class PreprocessingSection(Section):
    tokenizer: str | None = key("A tokenizer.json, its folder, or a Hugging Face model's name.")
    max_length: Count | None = key("Text is truncated to this many tokens.")
    padding: bool = key(
        "Pad text to max_length, instead of to the longest text in the batch.", False
    )
    padding_side: PaddingSide = key("The side on which texts are padded.", "right")
    token_types: bool = key("When false, the second text of a pair has token type 0 too.", True)
    lowercase: bool = key("Put text in lower case, whatever the tokenizer does.", False)
    prompts: dict[str, Word] = key("Texts to put before an input, by name, such as query.", {})
    default_prompt: Word | None = key("The name of the prompt to use when none is asked for.")
    chat_template: bool = key(
        "Put each text through the chat template that is beside the tokenizer.", False
    )
    resize: WidthAndHeight | None = key("Images are resized to [width, height].")
    resample: Resample = key(
        "The filter for resizing. opencv_linear is bilinear without smoothing.", "bilinear"
    )
    alpha: Alpha = key(
        "For transparency: white is a white background, and drop ignores it, as transformers does.",
        "white",
    )
    letterbox: bool = key("Keep an image's aspect ratio when resizing, and pad with grey.", False)
    normalize: Normalize = key(
        "The pixel range: 0 to 1 for unit, -1 to 1 for symmetric, and 0 to 255 for none.", "unit"
    )
    custom: CustomPreprocessing = key("Advanced image settings.", CustomPreprocessing())
    audio: AudioSection = key("How a recording becomes the model's input.", AudioSection())
    unsupported: list[Word] = key(
        "Steps of the original that are missing. Raw inputs are refused while any is listed.",
        [],
    )


# These keys of `preprocessing` have an effect only on images.
IMAGE_KEYS = frozenset({"resize", "resample", "alpha", "letterbox", "normalize", "custom"})


class PostprocessingSection(Section):
    output: Word | None = key(
        "The output that contains the answer. By default, it is detected automatically."
    )
    activation: Activation | None = key(
        "For classify and score. By default, classify takes the softmax of logits."
    )
    pooling: Pooling = key(
        "How token vectors are pooled into one. Several are joined end to end, as in cls+mean.",
        "mean",
    )
    include_prompt: bool = key("Whether the prompt's tokens are pooled too.", True)
    layers: list[FilePath] = key(
        "Folders of sentence-transformers' Dense or LayerNorm modules, applied after pooling.",
        [],
        max_length=16,
    )
    normalize: bool = key("For embed: scale each embedding to length 1.", False)
    truncate_dim: Count | None = key("For embed: keep this many values, after normalizing.")
    layout: LayoutName | None = key("For detect: how the outputs hold boxes.")
    labels: list[Word] = key("For detect: the name of each class, in the model's order.", [])
    score_threshold: Share = key("For detect: the lowest score of a box that is given.", 0.25)
    iou_threshold: Share | None = key(
        "For detect: NMS drops a box that overlaps a better one by more. A layout that needs NMS "
        "has a default."
    )
    class_agnostic: bool = key("For detect: NMS drops boxes of other classes too.", False)
    max_detections: int = key(
        "For detect: the most boxes for one image.", 300, ge=1, le=limits.DETECTIONS
    )
    unsupported: list[Word] = key(
        "Steps of the original that are missing. The task is refused while any is listed.", []
    )


class EvaluationSection(Section):
    data: FilePath | None = key("A data file or folder. If set, accuracy is judged on this data.")
    columns: dict[str, Word] = key(
        "The column of the data to use for text, text_pair, image, audio, label or an input.", {}
    )
    labels: dict[str, Word] = key("The class that a label in the data stands for.", {})
    labels_are: LabelForm | None = key("Whether ambiguous labels are class names or class numbers.")
    metric: MetricName | None = key("One of the task's metrics. The default suits the model.")
    max_drop: Drop | None = key(
        "How much worse the metric may get. 1% is one point of a share, or 1% of another figure."
    )
    min_agreement: Share | None = key(
        "The minimum fraction of answers that must match the reference's."
    )
    max_kl: float | None = key("The maximum mean KL divergence from the reference.", ge=0)
    limit: Count | None = key("Use only this many rows, evenly spaced through the data.")


class Tolerance(Section):
    rtol: float | None = key(
        "Allowed error, relative to each value. The default depends on the dtype.", ge=0
    )
    atol: float | None = key(
        "Allowed absolute error. The default depends on the dtype and the scale of the values.",
        ge=0,
    )
    min_cosine: float | None = key(
        "The minimum cosine similarity for every item. If set alone, it replaces rtol and atol.",
        ge=-1,
        le=1,
    )


class BenchmarkSection(Section):
    targets: list[TargetText] = key(
        "Targets to compare, such as cpu:threads=1. By default, every ready provider.",
        [],
        max_length=256,
    )
    dims: dict[str, Sweep] = key(
        "A size for each dynamic dimension, or a list to sweep. For generate, use prompt_tokens "
        "and new_tokens.",
        {},
    )
    input: FilePath | None = key("A real input, in place of generated ones.")
    data: FilePath | None = key("A data file or folder. A sample of its rows is timed.")
    budget: Seconds = key("Seconds of measuring for each target and shape.", 3)
    runs: Count | None = key("A fixed number of timed runs, in place of the budget.")
    warmup: Length | None = key("A fixed number of warm-up runs for each process.")
    goal: Goal = key("What the verdict compares.", "latency")
    on_reload: bool = key("Whether the workbench measures before and after each reload.", True)


class TuningSection(Section):
    inputs: FilePath | None = key("A folder of real inputs on which tune judges accuracy.")
    sizes: list[ImageSide] = key(
        "Other sizes of image to try, for a model of dynamic size.", [], max_length=16
    )
    budget: Seconds = key(
        "The time limit for tune, in seconds. For generate and detect, the default is 300.", 90
    )


class Config(Section):
    format_version: int = key("The version of this format.", 1, ge=1, le=1)
    name: Word = key("The project's name, for commands and the server's routes.", ..., min_length=1)
    version: Word = key("The project's version.", "1.0.0")
    description: Word | None = key("Shown by inspect and in the server's docs.")
    metadata: dict[str, Any] = key("Your own keys, passed on to inspect and /info.", {})
    task: TaskName | None = key("What the inputs and outputs mean, or a Python file that says it.")
    task_env: Word | None = key(
        "The environment whose Python runs the task file. By default, that of gpux-tui itself."
    )
    task_files: list[FilePath] = key(
        "Files and folders that the task file reads, besides those that its text names.",
        [],
        max_length=256,
    )
    model: ModelSection = key("The model file.", ...)
    inputs: dict[str, InputSection] = key(
        "The inputs: a map by name, a list with name:, or the short form x: float32.", {}
    )
    outputs: dict[str, OutputSection] = key("The outputs, in the same forms as the inputs.", {})
    runtime: RuntimeSection = key("How the model runs.", RuntimeSection())
    serving: ServingSection = key("The HTTP server.", ServingSection())
    preprocessing: PreprocessingSection = key(
        "How text, images and audio are converted to tensors.", PreprocessingSection()
    )
    postprocessing: PostprocessingSection = key(
        "How outputs are converted to the task's answer.", PostprocessingSection()
    )
    generation: GenerationSection = key("How a language model answers.", GenerationSection())
    transcription: TranscriptionSection = key(
        "How a speech model's tokens become text.", TranscriptionSection()
    )
    evaluation: EvaluationSection = key(
        "How accuracy is judged on your own data.", EvaluationSection()
    )
    tolerance: Tolerance = key("How far outputs may be from the reference's.", Tolerance())
    benchmark: BenchmarkSection = key("Defaults for bench and F5.", BenchmarkSection())
    tuning: TuningSection = key("Defaults for tune.", TuningSection())
