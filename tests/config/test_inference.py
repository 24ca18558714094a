"""What init reads from the files beside a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from small_models import passing, project_with
from support import gpux
from task_models import embedder_model, sentiment_model, table_classifier, write_tokenizer

CLASSIFIER = {"architectures": ["BertForSequenceClassification"], "max_position_embeddings": 512}
STEPS = [
    {"type": "sentence_transformers.models.Transformer", "path": ""},
    {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
]


def initialized(model="model.onnx", **files):
    for name, content in files.items():
        path = Path("1_Pooling/config.json" if name == "pooling" else f"{name}.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    done = gpux("init", model, "--force")
    assert (done.status, gpux("validate").status) == (0, 0), done.err
    return yaml.safe_load(Path("gpux.yml").read_bytes()), done.err


def test_a_classifier_gets_its_task_labels_and_tokenizer_from_above_the_onnx_folder():
    Path("onnx").mkdir()
    sentiment_model("onnx/model.onnx")
    write_tokenizer()
    config = CLASSIFIER | {"id2label": {"1": "yes: 1 # really", "0": "no"}}
    found, warnings = initialized(
        "onnx/model.onnx", config=config, tokenizer_config={"model_max_length": 1e30}
    )
    assert (found["task"], warnings) == ("classify", "")
    assert found["preprocessing"] == {"tokenizer": "./tokenizer.json", "max_length": 512}
    assert (
        gpux("predict", ".", "good", "--json").json["predictions"][0]["label"] == "yes: 1 # really"
    )


@pytest.mark.parametrize(
    ("written", "activation"),
    [
        ({}, "sigmoid"),
        ({"problem_type": "regression"}, "none"),
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, "none"),
        ({"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}, "none"),
    ],
)
def test_a_model_with_one_label_scores(written, activation):
    sentiment_model()
    found, _ = initialized(config=CLASSIFIER | {"id2label": {"0": "LABEL_0"}} | written)
    assert (found["task"], found["postprocessing"]) == ("score", {"activation": activation})


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode_lasttoken": True}, "last"),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, "cls+mean"),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, "mean_sqrt_len"),
        ({"pooling_mode": ["weightedmean", "max"]}, "weighted_mean+max"),
    ],
)
def test_an_embedder_gets_its_pooling(pooling, expected):
    embedder_model()
    write_tokenizer()
    modules = [*STEPS, {"type": "sentence_transformers.models.Normalize", "path": "2"}]
    found, warnings = initialized(
        modules=modules, pooling=pooling, sentence_bert_config={"max_seq_length": 256}
    )
    assert (found["task"], found["preprocessing"]["max_length"]) == ("embed", 256)
    assert (found["postprocessing"], warnings) == ({"pooling": expected, "normalize": True}, "")


@pytest.mark.parametrize(
    ("config", "stated", "expected"),
    [
        ({"model_type": "xlm-roberta-xl"}, None, 512),
        ({"model_type": "roberta", "pad_token_id": 3}, None, 510),
        ({"model_type": "mpnet", "pad_token_id": 0}, None, 512),
        ({"model_type": "bert"}, 600, 514),
        ({"model_type": "qwen3", "rope_theta": 1e4}, 600, 600),
    ],
)
def test_a_text_is_cut_to_the_positions_that_can_be_used(config, stated, expected):
    sentiment_model()
    write_tokenizer()
    found, _ = initialized(
        config=CLASSIFIER | {"max_position_embeddings": 514} | config,
        sentence_bert_config={"max_seq_length": stated},
    )
    assert found["preprocessing"]["max_length"] == expected


def test_an_image_regressor_scores():
    passing("float[N,3,H,W]")
    head = {"architectures": ["ViTForImageClassification"], "problem_type": "regression"}
    found, _ = initialized(
        config=head | {"id2label": {"0": "ripeness"}},
        processor_config={"image_processor": {"size": 32}},
    )
    assert (found["task"], found["postprocessing"]) == ("score", {"activation": "none"})
    assert found["preprocessing"]["resize"] == [32, 32]


def test_a_table_model_needs_no_file():
    assert initialized(table_classifier())[0]["task"] == "classify"


@pytest.mark.parametrize(
    ("processor", "words"),
    [
        ("{", "cannot be read"),
        ({"size": "large"}, "has a value that cannot be used"),
        ({"image_processor_type": "ViTImageProcessor", "do_thumbnail": True}, "do_thumbnail"),
        ({"image_processor_type": "NewImageProcessor"}, 'processor "new" are not known'),
    ],
)
def test_an_image_is_refused_where_its_settings_cannot_be_honoured(processor, words):
    passing("float[N,3,H,W]")
    Image.new("RGB", (4, 4)).save("a.png")
    assert words in initialized(preprocessor_config=processor)[1]
    done = gpux("run", "-f", "a.png")
    assert done.status == 1 and words in done.err
    assert gpux("run", "-i", json.dumps(np.zeros((1, 3, 2, 2)).tolist())).status == 0


def test_a_colour_model_gives_no_prediction_from_guessed_pixels():
    passing("float[N,3,H,W]")
    Image.new("RGB", (4, 4)).save("a.png")
    project_with("task: embed")
    assert "no image settings, so its answers" in gpux("predict", ".", "a.png").err
    project_with("task: embed\npreprocessing: {normalize: unit}")
    assert gpux("predict", ".", "a.png").status == 0


def test_transparency_is_ignored_as_in_transformers():
    passing("float[N,3,H,W]")
    initialized(preprocessor_config={"image_processor_type": "ViT", "size": 1})
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save("a.png")
    assert np.ravel(gpux("run", "-f", "a.png").json["y"]).tolist() == [1, -1, -1]


def test_a_cross_encoder_with_several_labels_keeps_its_sigmoid():
    sentiment_model()
    stated = {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Sigmoid"}}
    assert initialized(config=CLASSIFIER | stated)[0]["postprocessing"] == {"activation": "sigmoid"}


def test_an_image_is_padded_after_it_is_normalized():
    passing("float[N,3,H,W]")
    padding = {"do_pad": True, "pad_size": {"height": 3, "width": 4}}
    initialized(preprocessor_config={"image_processor_type": "ViT", "size": 2} | padding)
    Image.new("RGB", (9, 9)).save("a.png")
    plane = [[-1, -1, 0, 0], [-1, -1, 0, 0], [0, 0, 0, 0]]
    assert gpux("run", "-f", "a.png").json["y"] == [[plane] * 3]


def test_an_image_with_no_settings_warns_when_it_is_run(digits):
    shutil.copy(digits / "model.onnx", "bare.onnx")
    assert "no image settings" in gpux("run", "bare.onnx", "-f", digits / "example.png").err
    assert "no image settings" not in gpux("run", digits, "-f", digits / "example.png").err


@pytest.mark.parametrize(("picture", "resized"), [((37, 20), (18, 10)), ((20, 100), (5, 25))])
def test_the_filter_the_edges_and_the_scale_reach_the_pixels(picture, resized):
    passing("float[N,3,H,W]")
    size = {"shortest_edge": 10, "longest_edge": 25}
    scaling = {"do_rescale": False, "image_mean": 0.5, "image_std": 2}
    initialized(preprocessor_config={"size": size, "resample": 3} | scaling)
    pixels = np.random.default_rng(0).integers(0, 256, (*picture[::-1], 3), np.uint8)
    (image := Image.fromarray(pixels)).save("a.png")
    expected = (np.asarray(image.resize(resized, Image.Resampling.BICUBIC)) - 0.5) / 2
    np.testing.assert_allclose(gpux("run", "-f", "a.png").json["y"][0], expected.transpose(2, 0, 1))
