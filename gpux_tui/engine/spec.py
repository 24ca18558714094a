"""What a session is asked to be."""

from dataclasses import dataclass, field, replace

CPU = "CPUExecutionProvider"
ONNX_RUNTIME = ".onnx_runtime"


@dataclass(frozen=True)
class Decoder:
    """A language model's inputs and outputs, by their roles."""

    ids: str
    mask: str | None
    positions: str | None
    switch: str | None  # of a merged model: whether the cache holds anything
    logits: str
    presents: dict[str, str]  # for each input of the cache, its output
    shapes: dict[str, list[int]]  # of those inputs, with -1 for the length
    dtypes: dict[str, str]  # of every input
    in_place: bool  # whether one buffer can be both input and output
    pads_mask: bool  # whether the mask may have zeros after the last token
    most_first: int  # tokens in a run with an empty cache
    most_later: int
    has_all_logits: bool  # and not only those of a run's last token
    rope_switch: int | None = None  # past this length, every token has other rotary factors
    min_capacity: int = 0  # tokens that a buffer must have room for, however short the text


@dataclass(frozen=True)
class SessionSpec:
    model: str
    provider: str = CPU
    backend: str = ONNX_RUNTIME
    data_files: list[str] = field(default_factory=list)  # that the model refers to
    options: dict[str, str] = field(default_factory=dict)
    # Providers that take the nodes which this one leaves, before CPU does.
    helpers: dict[str, dict[str, str]] = field(default_factory=dict)
    plugin: str | None = None  # a module, used where the wheel lacks the provider
    preload: list[str] = field(default_factory=list)  # "cuda", "openvino", or modules to import
    device: int = 0
    # The kinds of a plugin's devices that will do, best first; `device` counts among these.
    device_kinds: list[str] = field(default_factory=list)
    device_memory: str = "cpu"  # where IO binding keeps tensors
    threads: int = 0  # 0 leaves it to ONNX Runtime
    optimize: str = "all"
    entries: dict[str, str] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    shares_cores: bool = False  # with a server, which its threads should not interrupt
    one_run_at_a_time: bool = False
    captures_graph: bool = False
    save_optimized: str | None = None
    profile_prefix: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # set for the whole process
    # The least and most shape of each input, and the options that hold the provider to them.
    shape_range: dict[str, list[list[int]]] = field(default_factory=dict)
    range_options: list[str] = field(default_factory=list)
    decoder: Decoder | None = None  # where the model is to generate
    # Inputs and outputs that are float16 in this file, and float32 for whoever runs it.
    half_ports: list[str] = field(default_factory=list)
    # For a program that stands in for the ONNX model: that model's names, and the file's own.
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    title: str = "the model"

    def standing_in(self, title: str, inputs: list[str], outputs: list[str]) -> "SessionSpec":
        return replace(self, title=title, input_names=inputs, output_names=outputs)
