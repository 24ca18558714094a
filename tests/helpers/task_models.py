"""Tiny projects with a task, whose right answers can be worked out by hand."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from small_models import project_with, write_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "very", "odd"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 8)).astype("f4")
_TOKENS = "int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask"
_AXES = {"last": np.int64([-1]), "tokens": np.int64([1]), "rows": np.int64([0])}


def write_tokenizer(path="tokenizer.json"):
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
        },
    }
    Path(path).write_text(json.dumps(tokenizer))


def sentiment_model(path="model.onnx", masks=True, mixes=False, odd=0.0, vocabulary=None):
    """The positive logit counts "good", and the negative one "bad"; a tie is negative.

    Without `masks`, padding counts as "bad". With `mixes`, a row's logits lose a share of the
    others' in its batch. `odd` is what that word adds to the positive logit.
    """
    table = np.zeros((len(WORDS), 2), "f4")
    table[0], table[2], table[4], table[5], table[8] = (1, 0), (0.1, 0), (0, 1), (1, 0), (0, odd)
    ending = "logits = Identity(own)"
    if mixes:
        ending = """all = ReduceSum(own, rows) others = Sub(all, own)
                    leak = Mul(others, share) logits = Sub(own, leak)"""
    graph = f"""({_TOKENS}) => (float[batch,2] logits) {{
        each = Gather(table, input_ids)
        mask = Cast<to=1>(attention_mask)
        column = Unsqueeze(mask, last)
        kept = {"Mul(each, column)" if masks else "Identity(each)"}
        own = ReduceSum<keepdims=0>(kept, tokens)
        {ending}
    }}"""
    return write_model(graph, path, table=table[:vocabulary], share=np.float32(mixes), **_AXES)


def sentiment(config="", **options):
    write_tokenizer()
    sentiment_model(**options)
    return project_with(f"task: classify\noutputs: {{logits: {{labels: [NEG, POS]}}}}\n{config}")


def embedder_model(path="model.onnx", vectors=VECTORS):
    graph = f"""({_TOKENS}) => (float[batch,sequence,8] last_hidden_state) {{
        last_hidden_state = Gather(table, input_ids)
    }}"""
    return write_model(graph, path, table=vectors)


def embedder(config=""):
    write_tokenizer()
    embedder_model()
    return project_with(f"task: embed\n{config}")


def pair_scorer(config=""):
    """Its score is the number of tokens in the second text, with that text's [SEP]."""
    write_tokenizer()
    write_model(
        f"""({_TOKENS}, int64[batch,sequence] token_type_ids) => (float[batch,1] logits) {{
            types = Cast<to=1>(token_type_ids)
            logits = ReduceSum(types, tokens)
        }}""",
        tokens=_AXES["tokens"],
    )
    return project_with(f"task: score\n{config}")


TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
# A later piece of a word has another tag than its first, which must not count.
TAG_OF_PIECE = {
    **dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "was", "born", "in", "met"], "O"),
    **dict.fromkeys([".", ",", "-", "##s"], "O"),
    "ada": "B-PER",
    "love": "I-PER",
    "##lace": "B-LOC",
    "alan": "B-PER",
    "turing": "I-PER",
    "london": "B-LOC",
    "new": "B-LOC",
    "york": "I-LOC",
    "zurich": "B-LOC",
}


def tagger_model(path="model.onnx", **changed_tags):
    """It tags each piece of a word by itself, and fails on more than 16 tokens."""
    tags = list((TAG_OF_PIECE | changed_tags).values())
    codes = np.linalg.qr(np.random.default_rng(0).normal(size=(64, len(TAGS))))[0].astype("f4")
    graph = f"""({_TOKENS}) => (float[batch,sequence,{len(TAGS)}] logits) {{
        pieces = Gather(table, input_ids)
        counts = CumSum(attention_mask, axis)
        offsets = Gather(positions, counts)
        states = Add(pieces, offsets)
        logits = MatMul(states, codes)
    }}"""
    table = 5 * codes.T[[TAGS.index(tag) for tag in tags]]
    positions = np.zeros((17, 64), "f4")
    return write_model(graph, path, table=table, positions=positions, codes=codes, axis=np.int64(1))


def tagger(config="", **changed_tags):
    """It finds Ada Lovelace and Alan Turing, and London, New York and Zürich."""
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            **dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "truncation": {"max_length": 16, "stride": 0, "strategy": "LongestFirst"},
        "model": {
            "type": "WordPiece",
            "vocab": {piece: number for number, piece in enumerate(TAG_OF_PIECE)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    for number, piece in enumerate(list(TAG_OF_PIECE)[:4]):
        tokenizer["added_tokens"].append({"id": number, "content": piece, "special": True, **flags})
    Path("tokenizer.json").write_text(json.dumps(tokenizer))
    tagger_model(**changed_tags)
    return project_with(f"task: tag\noutputs: {{logits: {{labels: {TAGS}}}}}\n{config}")


def table_classifier(classes=(3, 5, 8), path="model.onnx"):
    """As skl2onnx writes one. It picks the class of the largest of its three features."""
    is_text = isinstance(classes[0], str)
    kind = TensorProto.STRING if is_text else TensorProto.INT64
    linear = helper.make_node(
        "LinearClassifier",
        ["X"],
        ["output_label", "scores"],
        domain="ai.onnx.ml",
        coefficients=np.eye(3).ravel().tolist(),
        intercepts=[0.0] * 3,
        post_transform="SOFTMAX",
        **{"classlabels_strings" if is_text else "classlabels_ints": classes},
    )
    names = {"classlabels_strings" if is_text else "classlabels_int64s": classes}
    zipped = helper.make_node(
        "ZipMap", ["scores"], ["output_probability"], domain="ai.onnx.ml", **names
    )
    one_map = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    graph = helper.make_graph(
        [linear, zipped],
        "table",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 3])],
        [
            helper.make_tensor_value_info("output_label", kind, [None]),
            helper.make_value_info("output_probability", helper.make_sequence_type_proto(one_map)),
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return Path(path)


def reviews(count, seed=0):
    """Texts of many lengths, with the label that the sentiment model gives."""
    random = np.random.default_rng(seed)
    choices = ["good", "bad", "film", "very"]
    texts = [" ".join(random.choice(choices, random.integers(1, 30))) for _ in range(count)]
    return [(text, "POS" if text.count("good") > text.count("bad") else "NEG") for text in texts]


def write_rows(rows, path="data.csv", header="text,label"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def ruined_classifier(count=200, config=""):
    """Its layer "b" reads one huge, unused channel, which int8 cannot hold beside the others.

    Each row of data.csv is far from a boundary between classes, and has the model's own label.
    """
    random = np.random.default_rng(0)
    shapes = {"first": (8, 256), "second": (256, 256), "third": (256, 256), "last": (256, 3)}
    weights = {name: random.normal(0, 0.1, shape).astype("f") for name, shape in shapes.items()}
    weights["second"][0] = 0
    nodes = """[a] h = MatMul(x, first) loud = Add(h, spike) [b] k = MatMul(loud, second)
               [c] m = MatMul(k, third) [d] logits = MatMul(m, last)"""
    text = f"(float[N,8] x) => (float[N,3] logits) {{ {nodes} }}"
    write_model(text, spike=np.eye(1, 256, dtype="f")[0] * 1e5, **weights)
    rows = random.normal(size=(3 * count, 8))
    scores = np.linalg.multi_dot([rows, *weights.values()])
    clearest = np.argsort(-np.diff(np.sort(scores)[:, -2:])[:, 0])[:count]
    header = ",".join([*"pqrstuvw", "label"])
    write_rows(([*rows[n], scores[n].argmax()] for n in clearest), header=header)
    return project_with(f"task: classify\n{config}")
