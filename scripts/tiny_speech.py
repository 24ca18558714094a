"""Write tiny speech models, and audio in the language that they know, where a word is a tone.

    python scripts/tiny_speech.py FOLDER [whisper|merged|ctc]

Their weights are set by rule, so they give the right words with no training. They have the inputs,
outputs and settings files of Whisper as `pull` exports it, of Optimum's merged decoder, and of
wav2vec2. The Whisper models give only the first timestamp, and loop for ever on the word "echo".
"""

import json
import sys
from pathlib import Path

import av
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from gpux_tui.inputs.audio.features import mel_filters

RATE = 16_000
WORDS = ("cat", "dog", "bird", "fish", "horse", "sheep", "goat", "echo")
HERTZ = {word: 500 + 400 * index for index, word in enumerate(WORDS)}
WORD_SECONDS = 0.24
GAP_SECONDS = 0.16
WINDOW_SECONDS = 6
FRAMES = 100 * WINDOW_SECONDS
BANDS = 80
WIDTH = 32
SPECIAL = [
    "endoftext",
    "startoftranscript",
    "en",
    "de",
    "translate",
    "transcribe",
    "startofprev",
    "nospeech",
    "notimestamps",
]
IDS = {name: index for index, name in enumerate([*WORDS, *SPECIAL])}
VOCABULARY_SIZE = len(IDS) + 50 * WINDOW_SECONDS + 1
MAX_LENGTH = 96
CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "mp3", ".ogg": "libopus", ".m4a": "aac"}
FLOAT = TensorProto.FLOAT


def speak(text, rate=RATE):
    """Return the samples of some words. A full stop after a word adds a pause."""
    times = np.arange(round(WORD_SECONDS * rate)) / rate
    envelope = np.minimum(np.minimum(times, WORD_SECONDS - times) / 0.03, 1)
    gap = np.zeros(round(GAP_SECONDS * rate))
    pieces = [gap]
    for word in text.lower().split():
        pieces += [0.4 * envelope * np.sin(2 * np.pi * HERTZ[word.rstrip(".")] * times), gap]
        if word.endswith("."):
            pieces += [gap] * 4
    return np.concatenate(pieces).astype(np.float32)


def write_audio(path, samples, rate=RATE, layout="mono"):
    """Write mono samples in the format of the file's suffix. `rate` is the file's own."""
    frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format="flt", layout="mono")
    frame.sample_rate = RATE
    with av.open(str(path), "w") as container:
        stream = container.add_stream(CODECS[path.suffix], rate=rate, layout=layout)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def sentences(count, seed=0, length=6):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS[:-1], length)) for _ in range(count)]


def write_clips(folder, texts):
    """Write a recording of each text, and return the table that lists them with their labels."""
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    lines = ["audio,label"]
    for number, text in enumerate(texts, 1):
        write_audio(folder / "clips" / f"{number:02}.flac", speak(text))
        lines.append(f"clips/{number:02}.flac,{text}")
    table = folder / "transcripts.csv"
    table.write_text("\n".join(lines) + "\n")
    return table


class Graph:
    """Nodes with their weights. An array among a node's inputs becomes a weight."""

    def __init__(self, scope):
        self.scope = scope
        self.nodes = []
        self.weights = []

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"{self.scope}.weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def add(self, op, *inputs, name=None, output=None, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"/{self.scope}/{name or len(self.nodes)}/{op}"
        output = output or f"{name}_output"
        self.nodes.append(helper.make_node(op, names, [output], name, **attributes))
        return output

    def proto(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.scope, inputs, outputs, self.weights)

    def save(self, path, inputs, outputs):
        opsets = [helper.make_opsetid("", 17)]
        model = helper.make_model(self.proto(inputs, outputs), opset_imports=opsets, ir_version=8)
        onnx.save(model, path)


def port(name, shape, dtype=FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def rotation():
    """Return an orthogonal matrix, which gives the layers weights that quantizing changes."""
    matrix, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))
    return matrix


def band_selector():
    """Return [bands, width], which picks the band of each word's tone."""
    filters = mel_filters(BANDS, 400, RATE)
    selector = np.zeros((BANDS, WIDTH))
    for word, hertz in HERTZ.items():
        selector[filters[:, round(hertz * 400 / RATE)].argmax(), IDS[word]] = 1
    return selector


def add_encoder(graph):
    """Return [batch, frames, width], which is 1 for a word at the frame where it starts."""
    frames = graph.add("Transpose", "input_features", perm=[0, 2, 1])
    mixed = graph.add("MatMul", frames, band_selector() @ rotation(), name="embed")
    levels = graph.add("MatMul", mixed, rotation().T, name="project")
    sounding = graph.add("Cast", graph.add("Greater", levels, 1.0), to=FLOAT)
    before = graph.add("Pad", sounding, [0, 1, 0, 0, -1, 0])
    return graph.add("Relu", graph.add("Sub", sounding, before))


def add_cross_cache(graph, onsets, outputs=(None, None)):
    """The key of a frame is the number of the word that starts there, and else 0."""
    starts = graph.add("ReduceMax", onsets, axes=[2])
    numbers = graph.add("Mul", graph.add("CumSum", starts, 1), starts)
    keys = graph.add("Unsqueeze", numbers, [1], output=outputs[0])
    return keys, graph.add("Unsqueeze", onsets, [1], output=outputs[1])


def add_decoder(graph, keys, values, suffix=""):
    """Each token attends to the next word. The cache counts the words that have been said."""
    is_word = np.arange(VOCABULARY_SIZE) < IDS["echo"]
    counted = graph.add("Gather", is_word.astype(np.float32).reshape(-1, 1), "input_ids")
    counted = graph.add("Unsqueeze", counted, [1])
    for kind in ("key", "value"):
        past = f"past_key_values.0.decoder.{kind}"
        graph.add("Concat", past, counted, axis=2, output=f"present.0.decoder.{kind}{suffix}")
    earlier = graph.add("ReduceSum", "past_key_values.0.decoder.key", [2])
    wanted = graph.add("Add", graph.add("Add", graph.add("CumSum", counted, 2), earlier), 1.0)
    distances = graph.add(
        "Abs", graph.add("Sub", wanted, graph.add("Transpose", keys, perm=[0, 1, 3, 2]))
    )
    attention = graph.add("Relu", graph.add("Sub", 1.0, distances))
    word = graph.add("Squeeze", graph.add("MatMul", attention, values), [1])
    hidden = graph.add("MatMul", word, rotation(), name="project")
    table = np.zeros((WIDTH, VOCABULARY_SIZE))
    table[: len(WORDS), : len(WORDS)] = 20 * np.eye(len(WORDS))
    scores = graph.add("MatMul", hidden, rotation().T @ table, name="head")
    bias = np.zeros(VOCABULARY_SIZE)
    bias[len(IDS) :] = -10
    bias[[IDS["endoftext"], IDS["en"], IDS["de"], len(IDS)]] = 10, 2, 1, -5
    graph.add("Add", scores, bias, output=f"logits{suffix}")


def cache_ports(prefix, side, length, suffix=""):
    widths = {"key": 1, "value": WIDTH if side == "encoder" else 1}
    return [
        port(f"{prefix}.0.{side}.{kind}{suffix}", ["batch", 1, length, width])
        for kind, width in widths.items()
    ]


def decoder_outputs(suffix=""):
    logits = port(f"logits{suffix}", ["batch", "sequence", VOCABULARY_SIZE])
    return [logits, *cache_ports("present", "decoder", "total_sequence", suffix)]


def decoder_inputs():
    ids = port("input_ids", ["batch", "sequence"], TensorProto.INT64)
    return [ids, *cache_ports("past_key_values", "decoder", "past_sequence")]


FEATURES = port("input_features", ["batch", BANDS, FRAMES])
CROSS_INPUTS = ("past_key_values.0.encoder.key", "past_key_values.0.encoder.value")
CROSS_OUTPUTS = ("present.0.encoder.key", "present.0.encoder.value")


def write_exported_parts(folder):
    encoder = Graph("encoder")
    add_cross_cache(encoder, add_encoder(encoder), CROSS_OUTPUTS)
    encoder.save(folder / "encoder.onnx", [FEATURES], cache_ports("present", "encoder", FRAMES))
    decoder = Graph("decoder")
    add_decoder(decoder, *CROSS_INPUTS)
    inputs = decoder_inputs() + cache_ports("past_key_values", "encoder", FRAMES)
    decoder.save(folder / "decoder.onnx", inputs, decoder_outputs())


def merged_branch(name, has_cache):
    graph = Graph(name)
    outputs = [f"{output}.{name}" for output in CROSS_OUTPUTS]
    if has_cache:
        # As in Optimum's export, these outputs are then empty.
        graph.add("Identity", np.zeros((0, 1, 1, 1)), output=outputs[0])
        graph.add("Identity", np.zeros((0, 1, 1, WIDTH)), output=outputs[1])
        add_decoder(graph, *CROSS_INPUTS, f".{name}")
    else:
        add_decoder(graph, *add_cross_cache(graph, "encoder_hidden_states", outputs), f".{name}")
    cross = [port(output, None) for output in outputs]
    return graph.proto([], decoder_outputs(f".{name}") + cross)


def write_merged_parts(folder):
    encoder = Graph("encoder")
    encoder.add("Identity", add_encoder(encoder), output="last_hidden_state")
    hidden_shape = ["batch", FRAMES, WIDTH]
    encoder.save(folder / "encoder.onnx", [FEATURES], [port("last_hidden_state", hidden_shape)])
    outputs = decoder_outputs() + cache_ports("present", "encoder", "encoder_sequence")
    decoder = Graph("decoder")
    branches = {
        "then_branch": merged_branch("later", has_cache=True),
        "else_branch": merged_branch("first", has_cache=False),
    }
    names = [output.name for output in outputs]
    decoder.nodes.append(helper.make_node("If", ["use_cache_branch"], names, "if", **branches))
    inputs = [
        *decoder_inputs(),
        port("encoder_hidden_states", hidden_shape),
        *cache_ports("past_key_values", "encoder", "encoder_sequence"),
        port("use_cache_branch", [1], TensorProto.BOOL),
    ]
    decoder.save(folder / "decoder.onnx", inputs, outputs)


def write_json(folder, contents):
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")


def write_whisper(folder, merged=False):
    folder.mkdir(parents=True, exist_ok=True)
    if merged:
        write_merged_parts(folder)
    else:
        write_exported_parts(folder)
    vocabulary = {f"Ġ{word}": IDS[word] for word in WORDS}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))
    generation = {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": IDS["en"], "<|de|>": IDS["de"]},
        "suppress_tokens": [IDS[name] for name in SPECIAL[1:-1]],
        "begin_suppress_tokens": [IDS["endoftext"]],
    }
    config = {
        "architectures": ["WhisperForConditionalGeneration"],
        "model_type": "whisper",
        "max_target_positions": MAX_LENGTH,
    }
    features = {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "feature_size": BANDS,
        "sampling_rate": RATE,
        "n_fft": 400,
        "hop_length": 160,
        "chunk_length": WINDOW_SECONDS,
    }
    settings = {
        "config.json": config,
        "generation_config.json": generation,
        "preprocessor_config.json": features,
    }
    write_json(folder, settings)
    (folder / "gpux.yml").write_text(
        "name: tones\n"
        "task: transcribe\n"
        "model:\n  source: ./encoder.onnx\n  decoder: ./decoder.onnx\n"
        f"preprocessing:\n  audio:\n    mel_bands: {BANDS}\n    window_seconds: {WINDOW_SECONDS}\n"
    )
    return folder


def write_ctc(folder):
    """A frame with a tone is that word, a silent one is the delimiter, and any other is blank."""
    folder.mkdir(parents=True, exist_ok=True)
    tokens = ["<pad>", "|", *(word.upper() for word in WORDS)]
    angles = 2 * np.pi * np.outer(list(HERTZ.values()), np.arange(320)) / RATE
    waves = np.concatenate([np.cos(angles), np.sin(angles)]) / 160
    graph = Graph("ctc")
    channel = graph.add("Unsqueeze", "input_values", [1])
    sums = graph.add("Conv", channel, waves[:, np.newaxis], strides=[320], name="tones")
    squares = graph.add("Transpose", graph.add("Mul", sums, sums), perm=[0, 2, 1])
    of_words = np.tile(np.eye(len(WORDS)), (2, 1))
    weights = np.hstack([np.zeros((len(waves), 1)), -np.ones((len(waves), 1)), of_words])
    bias = np.array([0, 0.01, *[-0.1] * len(WORDS)])
    graph.add("Add", graph.add("MatMul", squares, weights, name="head"), bias, output="logits")
    waveform = port("input_values", ["batch", "samples"])
    graph.save(
        folder / "model.onnx", [waveform], [port("logits", ["batch", "frames", len(tokens)])]
    )
    features = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "sampling_rate": RATE,
        "do_normalize": True,
    }
    settings = {
        "config.json": {"architectures": ["Wav2Vec2ForCTC"], "model_type": "wav2vec2"},
        "vocab.json": {token: number for number, token in enumerate(tokens)},
        "preprocessor_config.json": features,
    }
    write_json(folder, settings)
    (folder / "gpux.yml").write_text(
        "name: tones-ctc\n"
        "task: transcribe\n"
        "model:\n  source: ./model.onnx\n"
        f"preprocessing:\n  audio:\n    normalize: true\n    window_seconds: {WINDOW_SECONDS}\n"
    )
    return folder


def main():
    folder = Path(sys.argv[1])
    kind = sys.argv[2] if len(sys.argv) > 2 else "whisper"
    if kind == "ctc":
        write_ctc(folder)
    else:
        write_whisper(folder, merged=kind == "merged")
    write_clips(folder, sentences(12))


if __name__ == "__main__":
    main()
