"""The description of a session that a worker is asked to load."""

from dataclasses import dataclass, field, replace
from typing import Any

CPU = "CPUExecutionProvider"
ONNX_RUNTIME = ".onnx_runtime"
# With this session entry, threads spin during a run and sleep as soon as it ends.
STOP_SPINNING = {"session.force_spinning_stop": "1"}
# Besides its features, a run of Whisper may get the tokens that its text starts with.
PROMPT_INPUT = "decoder_input_ids"
DETECT_LANGUAGE = -1  # In a prompt, this stands for the token of the likeliest language.
# It may also get the tokens to decode, whatever it hears, so that every run does the same work.
FORCED_INPUT = "forced_ids"


def without_controls(feeds: dict[str, Any]) -> dict[str, Any]:
    """Leave out the inputs that steer the decode loop, which no graph takes."""
    controls = (PROMPT_INPUT, FORCED_INPUT)
    return {name: tensor for name, tensor in feeds.items() if name not in controls}


@dataclass(frozen=True)
class Decoder:
    """How to run a language model: the roles of its inputs and outputs, and its limits."""

    ids: str
    mask: str | None
    positions: str | None
    switch: str | None  # A merged model has this input, which says whether the cache is filled.
    logits: str
    presents: dict[str, str]  # Each input of the cache maps to the output that replaces it.
    shapes: dict[str, list[int]]  # The shapes of those inputs have -1 for the length.
    dtypes: dict[str, str]  # Every input has its type here.
    in_place: bool  # One buffer can be both the cache's input and its output.
    pads_mask: bool  # The mask may have zeros after the last token.
    max_first_tokens: int  # A run with an empty cache takes at most this many tokens.
    max_later_tokens: int  # Any other run takes at most this many.
    has_all_logits: bool  # A run gives logits for every token, and not only for its last.
    rope_switch: int | None = None  # Past this length, every token has other rotary factors.
    min_capacity: int = 0  # A buffer needs room for this many tokens, however short the text.
    # Each of these inputs maps to the encoder's output that feeds it in every run.
    from_encoder: dict[str, str] = field(default_factory=dict)
    # Each of these inputs maps to the decoder's own output whose first value feeds it from then on.
    from_first_run: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class WhisperTokens:
    """The tokens that steer Whisper's decoder."""

    prompt: list[int]  # A run that is given no prompt has this one.
    start: int
    end: int  # Every token of text has a lower id.
    no_speech: int
    no_timestamps: int
    languages: list[int]
    suppressed: list[int]
    suppressed_first: list[int]
    latest_first_timestamp: int  # This counts from the timestamp of 0 s.
    max_length: int  # This counts the prompt too.

    @property
    def first_timestamp(self) -> int:
        return self.no_timestamps + 1


@dataclass(frozen=True)
class SessionSpec:
    """Everything that a worker needs to load a model. All of it can be sent as JSON."""

    model: str
    provider: str = CPU
    backend: str = ONNX_RUNTIME  # This names a module, such as one in `backends`.
    data_files: list[str] = field(default_factory=list)  # The model refers to these files.
    options: dict[str, str] = field(default_factory=dict)  # These go to the provider.
    # These providers, with their options, take the nodes that this one leaves, before CPU does.
    helpers: dict[str, dict[str, str]] = field(default_factory=dict)
    plugin: str | None = None  # This module supplies the provider if the wheel lacks it.
    preload: list[str] = field(default_factory=list)  # Each is "cuda", "openvino" or a module.
    device: int = 0
    # These kinds of a plugin's devices will do, best first. `device` is an index among them.
    device_kinds: list[str] = field(default_factory=list)
    device_memory: str = "cpu"  # IO binding keeps tensors here.
    threads: int = 0  # 0 leaves the choice to ONNX Runtime.
    optimize: str = "all"
    arena: bool = True  # The host's memory for tensors is pooled, and kept between runs.
    entries: dict[str, str] = field(default_factory=dict)  # These are session config entries.
    libraries: list[str] = field(default_factory=list)  # These hold custom operators.
    shares_cores: bool = False  # A server runs on the same cores, and should not be interrupted.
    one_run_at_a_time: bool = False
    captures_graph: bool = False
    save_optimized: str | None = None
    profile_prefix: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # These are set for the whole process.
    # Each input has a minimum and a maximum shape, to which the named options hold the provider.
    shape_range: dict[str, list[list[int]]] = field(default_factory=dict)
    range_options: list[str] = field(default_factory=list)
    decoder: Decoder | None = None  # This is set if the model is to generate text.
    # These inputs and outputs are float16 in the file, and float32 for whoever runs it.
    half_ports: list[str] = field(default_factory=list)
    # A program that stands in for the ONNX model uses that model's input and output names.
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    title: str = "the model"  # Messages call the file this.
    # With these two, the model is an encoder, and the session runs it with this decoder.
    decoder_part: "SessionSpec | None" = None
    whisper: WhisperTokens | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SessionSpec":
        """Undo `dataclasses.asdict`."""
        spec = cls(**fields)
        if spec.decoder:
            spec = replace(spec, decoder=Decoder(**fields["decoder"]))
        if spec.decoder_part:
            part = cls.from_dict(fields["decoder_part"])
            spec = replace(spec, decoder_part=part, whisper=WhisperTokens(**fields["whisper"]))
        return spec

    def with_names(self, title: str, inputs: list[str], outputs: list[str]) -> "SessionSpec":
        """Return a copy that knows its file's name, and the ONNX model's inputs and outputs."""
        return replace(self, title=title, input_names=inputs, output_names=outputs)
