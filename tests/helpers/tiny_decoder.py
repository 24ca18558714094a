"""One tiny language model with random weights, in each form that exporters give, and in NumPy.

`python tiny_decoder.py FOLDER [builder|plain|merged]` writes it with its tokenizer and settings.
"""

import itertools
import json
import string
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, HEADS, HEAD, INNER, LAYERS, CONTEXT = 1024, 64, 4, 16, 128, 2, 512
START, END = 1022, 1023
FORMS = ("builder", "plain", "merged")
TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


def _weights():
    random = np.random.default_rng(0)
    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {"up": (WIDTH, INNER)}
    found = {
        f"{layer}.{name}": random.normal(0, 1.5 / shape[0] ** 0.5, shape)
        for layer in range(LAYERS)
        for name, shape in (shapes | {"down": (INNER, WIDTH)}).items()
    }
    angles = np.outer(np.arange(CONTEXT), 1000 ** -np.linspace(0, 1, HEAD // 2))
    found |= {"head": random.normal(0, 0.25, (WIDTH, VOCABULARY)), "ones": np.ones(WIDTH)}
    found |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    return {name: values.astype(np.float32) for name, values in found.items()}


WEIGHTS = _weights()
PARAMETERS = sum(each.size for name, each in WEIGHTS.items() if name not in ("cos", "sin"))


def _long_rope(weights):
    """Other angles than the usual ones, for a text that is past its switch."""
    return {"cos": weights["cos"][:, ::-1].copy(), "sin": weights["sin"][:, ::-1].copy()}


def logits_of(tokens, weights=WEIGHTS, window=None, rope_switch=None):
    """With no cache, and no ONNX."""
    count = len(tokens)
    seen = np.tri(count) - np.tri(count, k=-(window or count))
    if rope_switch and count > rope_switch:
        weights = weights | _long_rope(weights)

    def normal(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def turned(x):
        (a, b), cos, sin = np.split(x, 2, -1), weights["cos"][:count], weights["sin"][:count]
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = weights["head"].T[tokens].astype(np.float64)
    for n in range(LAYERS):
        parts = (normal(x) @ weights[f"{n}.{name}"] for name in "qkv")
        q, k, v = (part.reshape(count, HEADS, HEAD).swapaxes(0, 1) for part in parts)
        scores = np.exp(turned(q) @ turned(k).swapaxes(1, 2) / HEAD**0.5) * seen
        mixed = scores / scores.sum(-1, keepdims=True) @ v
        x = x + mixed.swapaxes(0, 1).reshape(count, WIDTH) @ weights[f"{n}.o"]
        x = x + np.tanh(normal(x) @ weights[f"{n}.up"]) @ weights[f"{n}.down"]
    return normal(x) @ weights["head"]


def greedy(prompt, count, **traits):
    tokens = list(prompt)
    while len(tokens) < len(prompt) + count and tokens[len(prompt) :][-1:] != [END]:
        tokens.append(int(logits_of(tokens, **traits)[-1].argmax()))
    return tokens[len(prompt) :]


class _Graph:
    def __init__(self, prefix=""):
        self.nodes, self.prefix = [], prefix

    def __call__(self, op, *inputs, name=None, outputs=None, **attributes):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.prefix + (name or f"{op}{len(self.nodes)}")
        outputs = outputs or [f"{name}_out"]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs[0]

    def constant(self, value):
        dtype = np.float32 if isinstance(value, float) else np.int64
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def _switching_rope(add, switch):
    """As the builder writes it. Gives the names of the cosines and the sines."""

    def branch(name, tables):
        inner = _Graph(name)
        values = (numpy_helper.from_array(tables[kind]) for kind in ("cos", "sin"))
        outputs = [_info(inner("Constant", value=value), None) for value in values]
        return helper.make_graph(inner.nodes, name, [], outputs)

    is_long = add("Greater", add("Gather", add("Shape", "attention_mask"), 1), switch)
    tables = ["cos_cache", "sin_cache"]
    long, short = branch("long", _long_rope(WEIGHTS)), branch("short", WEIGHTS)
    add("If", is_long, outputs=tables, then_branch=long, else_branch=short)
    return tables


def _fused_attention(add, layer, q, k, v, tables=("cos", "sin"), **attributes):
    length = add("Sub", add("ReduceSum", "attention_mask", [1], keepdims=0), [1])
    total = add("Gather", add("Shape", "attention_mask"), 1)
    sizes = (add("Cast", each, to=TensorProto.INT32) for each in (length, total))
    past, present = ([f"{side}.{layer}.{kind}" for kind in ("key", "value")] for side in SIDES)
    return add(
        "GroupQueryAttention",
        *(q, k, v, *past, *sizes, *tables),
        outputs=[f"mixed{layer}", *present],
        domain="com.microsoft",
        num_heads=HEADS,
        kv_num_heads=HEADS,
        do_rotary=1,
        **attributes,
    )


SIDES = ("past_key_values", "present")


def _plain_attention(add, layer, q, k, v, has_past=True):
    def split(x):
        return add("Transpose", add("Reshape", x, [0, 0, HEADS, HEAD]), perm=[0, 2, 1, 3])

    def turned(x):
        a, b = (add("Slice", x, [start], [start + HEAD // 2], [3]) for start in (0, HEAD // 2))
        cos, sin = (add("Unsqueeze", add("Gather", t, "position_ids"), [1]) for t in ("cos", "sin"))
        first = add("Sub", add("Mul", a, cos), add("Mul", b, sin))
        return add("Concat", first, add("Add", add("Mul", b, cos), add("Mul", a, sin)), axis=3)

    def cached(kind, new):
        parts = [f"past_key_values.{layer}.{kind}"] * has_past
        return add("Concat", *parts, new, axis=2, outputs=[f"{add.prefix}present.{layer}.{kind}"])

    keys, values = cached("key", turned(split(k))), cached("value", split(v))
    scores = add("MatMul", turned(split(q)), add("Transpose", keys, perm=[0, 1, 3, 2]))
    places = add("Unsqueeze", add("CumSum", "attention_mask", 1), [1, 2])
    is_seen = add("LessOrEqual", places, add("Add", add("Unsqueeze", "position_ids", [1, 3]), 1))
    shares = add("Softmax", add("Where", is_seen, add("Div", scores, HEAD**0.5), -1e9))
    mixed = add("Transpose", add("MatMul", shares, values), perm=[0, 2, 1, 3])
    return add("Reshape", mixed, [0, 0, WIDTH])


def _layers(add, attention, **options):
    x = add("Gather", add("Transpose", "head"), "input_ids", name="embed")
    for n in range(LAYERS):

        def product(x, name, n=n):
            return add("MatMul", x, f"{n}.{name}", name=f"layer{n}/{name}")

        normal = add("LayerNormalization", x, "ones")
        mixed = attention(add, n, *(product(normal, name) for name in "qkv"), **options)
        x = add("Add", x, product(mixed, "o"))
        inner = add("Tanh", product(add("LayerNormalization", x, "ones"), "up"))
        x = add("Add", x, product(inner, "down"))
    last = add("LayerNormalization", x, "ones")
    add("MatMul", last, "head", name="lm_head", outputs=[f"{add.prefix}logits"])
    return add.nodes


def _info(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def _outputs(head, prefix=""):
    shape = ["batch_size", HEADS, "total_sequence_length", head]
    caches = [_info(f"{prefix}present.{each}", shape) for each in CACHES]
    return [_info(f"{prefix}logits", ["batch_size", "sequence_length", VOCABULARY]), *caches]


def write_model(path, form="builder", weights=WEIGHTS, rope_switch=None, **attention):
    """The builder's form can have long RoPE, and more attributes of its attention."""
    head, infos = "kv_cache_dim" if form == "builder" else HEAD, []
    lengths = {"input_ids": "sequence_length", "attention_mask": "total_sequence_length"}
    lengths |= {} if form == "builder" else {"position_ids": "sequence_length"}
    inputs = [_info(name, ["batch_size", n], TensorProto.INT64) for name, n in lengths.items()]
    shape = ["batch_size", HEADS, "past_sequence_length", head]
    inputs += [_info(f"past_key_values.{each}", shape) for each in CACHES]
    if form == "builder":
        add = _Graph()
        if rope_switch:
            attention["tables"] = _switching_rope(add, rope_switch)
        nodes = _layers(add, _fused_attention, **attention)
        infos = [
            _info(f"mixed{n}", ["batch_size", "sequence_length", WIDTH]) for n in range(LAYERS)
        ]
    elif form == "plain":
        nodes = _layers(_Graph(), _plain_attention)
    else:
        inputs.append(_info("use_cache_branch", [1], TensorProto.BOOL))
        branches = {
            role: helper.make_graph(
                _layers(_Graph(role), _plain_attention, has_past=role == "then_branch"),
                *(role, [], _outputs(head, role)),
            )
            for role in ("then_branch", "else_branch")
        }
        names = [each.name for each in _outputs(head)]
        nodes = [helper.make_node("If", ["use_cache_branch"], names, **branches)]
    stored = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "tiny", inputs, _outputs(head), stored, value_info=infos)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return Path(path)


def _tokenizer():
    """Byte-level, with a token for pairs of letters. Other characters take one a byte."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = itertools.count(256)
    alphabet = [chr(byte if byte in shown else next(hidden)) for byte in range(256)]
    pairs = itertools.product("Ġ" + string.ascii_lowercase + "AEI", string.ascii_lowercase)
    merges = list(itertools.islice(pairs, START - 256))
    tokens = [*alphabet, *map("".join, merges), "<|start|>", "<|end|>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": tokens[n], "special": True, **flags} for n in (START, END)
        ],
        "pre_tokenizer": level | {"use_regex": True},
        "decoder": level | {"use_regex": True},
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [" ".join(pair) for pair in merges],
        },
    }


def write(folder, form="builder", template=TEMPLATE):
    """As the builder leaves a folder, or else as the hub has it. Gives the model's path."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    files = {"tokenizer.json": _tokenizer(), "tokenizer_config.json": {"eos_token": "<|end|>"}}
    if form == "builder":
        files["genai_config.json"] = {"model": {"context_length": CONTEXT, "eos_token_id": END}}
        if template:
            (folder / "chat_template.jinja").write_text(template, "utf-8")
    else:
        files["tokenizer_config.json"]["chat_template"] = template
        files["config.json"] = {"architectures": ["TinyForCausalLM"], "n_positions": CONTEXT}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), "utf-8")
    return write_model(folder / "model.onnx", form)


def write_spoiled(path, noise=0.3):
    random = np.random.default_rng(1)
    noisy = {
        name: (values * random.normal(1, noise * ("." in name), values.shape)).astype(np.float32)
        for name, values in WEIGHTS.items()
    }
    write_model(path, weights=noisy)
    return noisy


if __name__ == "__main__":
    write(*sys.argv[1:])
