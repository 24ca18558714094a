"""Tiny random encoders, with their own library's answers to raw texts and pictures.

    python encoder_checkpoints.py FOLDER CASE ...

writes FOLDER/<case>/ with source/, items.jsonl and right.json. The last holds a vector for each
item, under the name of the prompt that was asked for, or "" for none.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from reported_checkpoints import (
    DECODER,
    ENCODER,
    WORDS,
    checkpoint,
    sentence_pieces,
    update_json,
    word_pieces,
)
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling

LONG = " ".join(np.random.default_rng(0).choice(WORDS, 1500))
TEXTS = ["rain", "The Cat sat on the mat.", "bread and milk, red stone", LONG]
PAIRS = [("rain", text) for text in TEXTS]
PROMPTS = {"query": "the river is ", "document": "stone "}
FLAT = "{% for m in messages %}{{ m.role }}. {{ m.content | trim }}</s>{% endfor %}"
PARTS = "{% for m in messages %}{{ m.role }}, {{ m.content[0].text }}</s>{% endfor %}"
CLOSING = "{% if add_generation_prompt %}answer is{% endif %}"
ROBERTA_SPECIALS = ("[CLS]", "[PAD]", "[SEP]", "[UNK]")
IDS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
SMALL = ENCODER | IDS | {"max_position_embeddings": 600}
CAUSAL = DECODER | IDS | {"max_position_embeddings": 600, "head_dim": 16}
SEQ2SEQ = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64}
T5 = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, **IDS}
TEXT_CLASSIFIERS = {
    "Albert": SMALL | {"embedding_size": 16},
    "Bart": SEQ2SEQ | IDS | {"decoder_ffn_dim": 64, "max_position_embeddings": 600},
    "Bert": SMALL,
    "Camembert": SMALL,
    "ConvBert": SMALL | {"embedding_size": 32},
    "Deberta": SMALL | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "DebertaV2": SMALL
    | {"relative_attention": True, "position_buckets": 64, "pos_att_type": ["c2p", "p2c"]},
    "DistilBert": IDS
    | {"dim": 32, "hidden_dim": 64, "n_layers": 1, "n_heads": 2, "initializer_range": 0.3},
    "Electra": SMALL | {"embedding_size": 16},
    "GPT2": IDS | {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 600},
    "Llama": CAUSAL,
    "MobileBert": SMALL | {"embedding_size": 16, "intra_bottleneck_size": 16},
    "ModernBert": SMALL | {"num_hidden_layers": 2, "cls_token_id": 0, "sep_token_id": 2},
    "Roberta": SMALL,
    "XLMRoberta": SMALL,
}
EMBEDDERS = {
    "Gemma3Text": CAUSAL | {"sliding_window": 560, "use_bidirectional_attention": True},
    "Mistral": CAUSAL | {"sliding_window": 1100, "max_position_embeddings": 1300},
    "MPNet": SMALL,
    "NomicBert": SMALL | {"head_dim": 16},
    "Qwen3": CAUSAL,
    "T5Encoder": T5,
}
PATCHES = ENCODER | {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
EDGE = {"size": {"shortest_edge": 32}}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
IMAGE_CLASSIFIERS = {
    "Beit": (PATCHES, "Beit", SQUARE),
    "ConvNext": (STAGES | {"num_stages": 2, "initializer_range": 0.3}, "ConvNext", EDGE),
    "ConvNextV2": (STAGES | {"num_stages": 2, "initializer_range": 0.3}, "ConvNext", EDGE),
    "DeiT": (PATCHES, "DeiT", CROPPED | {"size": {"height": 36, "width": 36}}),
    "Dinov2": (PATCHES, "Bit", CROPPED),
    "MobileNetV2": ({"depth_multiplier": 0.25}, "MobileNetV2", CROPPED),
    "RegNet": (STAGES | {"embedding_size": 8, "groups_width": 4}, "ConvNext", EDGE),
    "ResNet": (STAGES | {"embedding_size": 8}, "ConvNext", EDGE),
    "Swin": (SWIN | {"initializer_range": 0.3}, "ViT", SQUARE),
    "ViT": (PATCHES, "ViT", SQUARE),
}
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def write(folder, items, right):
    (folder / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    lists = {prompt: np.asarray(vectors).tolist() for prompt, vectors in right.items()}
    (folder / "right.json").write_text(json.dumps(lists))


def text_classifier(name, folder):
    tokenizer = word_pieces(ROBERTA_SPECIALS)
    tokenizer.model_max_length = 500
    kind = getattr(transformers, f"{name}ForSequenceClassification")
    checkpoint(folder, kind, tokenizer, num_labels=3, **TEXT_CLASSIFIERS[name])
    classify = transformers.pipeline("text-classification", str(folder / "source"), top_k=None)
    scores = [by_label(classify([text], truncation=True)[0]) for text in TEXTS]
    write(folder, [{"text": text} for text in TEXTS], {"": scores})


def by_label(found):
    return [each["score"] for each in sorted(found, key=lambda each: each["label"])]


def network(kind=transformers.BertModel, settings=SMALL, tokenizer=None, length=128, **options):
    with tempfile.TemporaryDirectory() as base:
        checkpoint(Path(base), kind, tokenizer or word_pieces(ROBERTA_SPECIALS), **settings)
        return Transformer(f"{base}/source", max_seq_length=length, **options)


def save_embedder(folder, modules, **options):
    source = str(folder / "source")
    SentenceTransformer(modules=modules, device="cpu", **options).save(
        source, create_model_card=False
    )
    model = SentenceTransformer(source, device="cpu")
    right = {"": model.encode(TEXTS, batch_size=1)}
    if options.get("prompts"):
        right["query"] = model.encode_query(TEXTS, batch_size=1)
        right["document"] = model.encode_document(TEXTS, batch_size=1)
    write(folder, [{"text": text} for text in TEXTS], right)


def save_reranker(folder, model):
    model.save(str(folder / "source"), create_model_card=False)
    scores = CrossEncoder(str(folder / "source"), device="cpu").predict(PAIRS, batch_size=1)
    write(folder, [{"text": a, "text_pair": b} for a, b in PAIRS], {"": scores})


def embedder(name, folder):
    settings = EMBEDDERS[name]
    length = settings.get("max_position_embeddings", 600) - 2
    first = network(getattr(transformers, f"{name}Model"), settings, length=length)
    mode = "lasttoken" if name in ("Mistral", "Qwen3") else "mean"
    save_embedder(folder, [first, Pooling(first.get_embedding_dimension(), mode), Normalize()])


def pictures(folder):
    random = np.random.default_rng(0)
    for number, size in enumerate([(50, 81), (64, 40)]):
        picture = Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8))
        picture.save(folder / f"{number}.png")
        yield {"image": f"{number}.png"}, picture


def save_image_model(folder, model, processor, answer):
    model.eval().save_pretrained(folder / "source")
    processor.save_pretrained(folder / "source")
    items, images = zip(*pictures(folder), strict=True)
    right = [answer(model(**processor(images=image, return_tensors="pt")))[0] for image in images]
    write(folder, items, {"": right})


def probabilities(outputs):
    return outputs.logits.softmax(-1)


def image_classifier(name, folder):
    settings, processor_name, options = IMAGE_CLASSIFIERS[name]
    kind = getattr(transformers, f"{name}ForImageClassification")
    model = kind(kind.config_class(num_labels=3, **settings))
    for _ in range(100):  # batch normalization needs statistics, or the answers saturate
        model.train()(torch.randn(4, 3, 32, 32))
    processor = getattr(transformers, f"{processor_name}ImageProcessorPil")(**options)
    save_image_model(folder, model, processor, probabilities)


@case
def CLIPVision(folder):
    """Its image settings are only in processor_config.json, as transformers 5 saves them."""
    config = transformers.CLIPVisionConfig(projection_dim=16, **PATCHES)
    model = transformers.CLIPVisionModelWithProjection(config)
    processor = transformers.CLIPImageProcessorPil(**CROPPED)
    save_image_model(folder, model, processor, lambda outputs: outputs.image_embeds)
    own = folder / "source/preprocessor_config.json"
    update_json(
        folder / "source/processor_config.json", image_processor=json.loads(own.read_text())
    )
    own.unlink()


@case
def SiglipVision(folder):
    model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**PATCHES))
    processor = transformers.SiglipImageProcessorPil(**SQUARE)
    save_image_model(folder, model, processor, lambda outputs: outputs.pooler_output)


@case
def PoolFormer(folder):
    """It has no pooler, and its classifier takes the mean of its maps."""
    sizes = {"patch_sizes": [7, 3], "strides": [4, 2], "padding": [2, 1], "num_encoder_blocks": 2}
    model = transformers.PoolFormerModel(transformers.PoolFormerConfig(**STAGES, **sizes))
    processor = transformers.PoolFormerImageProcessorPil(**CROPPED)
    save_image_model(folder, model, processor, lambda out: out.last_hidden_state.mean((2, 3)))


def text_tower(folder, kind, **padding):
    tokenizer = word_pieces(("[CLS]", "[PAD]", "[UNK]", "[SEP]"))
    settings = SMALL | {"max_position_embeddings": 64, "eos_token_id": 3}
    model = checkpoint(folder, kind, tokenizer, **settings)
    cut = {"truncation": True, "max_length": 64, "return_tensors": "pt"}
    right = [model(**tokenizer(text, **cut, **padding)).pooler_output[0] for text in TEXTS]
    write(folder, [{"text": text} for text in TEXTS], {"": right})


@case
def CLIPText(folder):
    text_tower(folder, transformers.CLIPTextModel)


@case
def SiglipText(folder):
    text_tower(folder, transformers.SiglipTextModel, padding="max_length")


@case
def multi_label_reranker(folder):
    with tempfile.TemporaryDirectory() as base:
        kind = transformers.BertForSequenceClassification
        checkpoint(Path(base), kind, word_pieces(ROBERTA_SPECIALS), num_labels=3, **SMALL)
        sigmoid = torch.nn.Sigmoid()
        save_reranker(folder, CrossEncoder(f"{base}/source", device="cpu", activation_fn=sigmoid))


@case
def padded_image(folder):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=3, **PATCHES))
    padding = {"do_pad": True, "pad_size": SQUARE["size"]}
    processor = transformers.ViTImageProcessorPil(size={"height": 24, "width": 28}, **padding)
    save_image_model(folder, model, processor, probabilities)


@case
def unknown_processor(folder):
    """Donut's makes a thumbnail, and pads it in the centre."""
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=3, **PATCHES))
    save_image_model(folder, model, transformers.DonutImageProcessorPil(**SQUARE), probabilities)


@case
def prompts(folder):
    modules = [network(), Pooling(32, "mean", include_prompt=False), Normalize()]
    save_embedder(folder, modules, prompts=PROMPTS, default_prompt_name="document", truncate_dim=8)


@case
def poolings_and_layers(folder):
    modes = ["weightedmean", "cls", "mean_sqrt_len_tokens", "max"]
    dense = Dense(128, 24, activation_function=torch.nn.GELU(), use_residual=True)
    save_embedder(folder, [network(), Pooling(32, modes), dense, LayerNorm(24), Dense(24, 12)])


@case
def left_truncation(folder):
    tokenizer = word_pieces(ROBERTA_SPECIALS)
    tokenizer.init_kwargs["truncation_side"] = "left"
    save_embedder(folder, [network(tokenizer=tokenizer), Pooling(32, "cls")])


@case
def template_with_prompts(folder):
    tokenizer = sentence_pieces(pad_token="<unk>", chat_template=PARTS + CLOSING)
    closing = {"chat_template": {"add_generation_prompt": True}}
    settings = CAUSAL | {"pad_token_id": 0}
    first = network(transformers.Qwen3Model, settings, tokenizer, processing_kwargs=closing)
    save_embedder(folder, [first, Pooling(64, "lasttoken")], prompts=PROMPTS)


@case
def pooled_reranker(folder):
    last = Dense(32, 1, activation_function=None, module_output_name="scores")
    modules = [network(), Pooling(32, "cls"), Dense(32, 32), LayerNorm(32), last]
    save_reranker(folder, CrossEncoder(modules=modules, device="cpu"))


@case
def yes_or_no_reranker(folder):
    tokenizer = sentence_pieces(pad_token="<unk>", chat_template=FLAT, model_max_length=200)
    tokenizer.add_tokens(["yes", "no"])
    with tempfile.TemporaryDirectory() as base:
        settings = CAUSAL | {"pad_token_id": 0}
        checkpoint(Path(base), transformers.Qwen3ForCausalLM, tokenizer, **settings)
        save_reranker(folder, CrossEncoder(f"{base}/source", device="cpu"))


CASES |= {name: partial(text_classifier, name) for name in TEXT_CLASSIFIERS}
CASES |= {name: partial(embedder, name) for name in EMBEDDERS}
CASES |= {name: partial(image_classifier, name) for name in IMAGE_CLASSIFIERS}


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in sys.argv[2:]:
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        with torch.no_grad():
            CASES[name](folder)


if __name__ == "__main__":
    main()
