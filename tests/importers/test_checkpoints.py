"""Exporting checkpoints of transformers. The real exports need GPUX_TEST_TRANSFORMERS_PYTHON."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from mock_hub import serving_hub
from PIL import Image
from small_models import passing
from support import GPUX, gpux

BERT = {"model_type": "bert", "architectures": ["BertForSequenceClassification"]}
GENERATORS = {
    "encoder-decoder": {
        "architectures": ["T5ForConditionalGeneration"],
        "is_encoder_decoder": True,
    },
    "speech": {"architectures": ["MoonshineForConditionalGeneration"], "is_encoder_decoder": True},
    "vision-language": {"architectures": ["LlavaForConditionalGeneration"], "vision_config": {}},
}
TEXTS = ["A man is playing the flute.", "Nobody liked the film, " * 80, "Ça va?"]


def checkpoint(config, weights="model.safetensors"):
    Path("saved").mkdir()
    Path("saved/config.json").write_text(json.dumps(config))
    Path("saved", weights).touch()


@pytest.mark.parametrize(
    ("config", "weights", "output", "words"),
    [
        (BERT, "pytorch_model.bin", "out", "can run code as they load"),
        (
            BERT | {"quantization_config": {}},
            "model.safetensors",
            "out",
            "is quantized",
        ),
        ({"model_type": "bert"}, "model.safetensors", "out", "its head is not known"),
        (
            BERT | {"architectures": ["MarianMTModel"], "is_encoder_decoder": True},
            "model.safetensors",
            "out",
            "is an encoder-decoder model",
        ),
        *(
            (
                BERT | more,
                "model.safetensors",
                "out",
                f"{kind} model, which is not supported for gen",
            )
            for kind, more in GENERATORS.items()
        ),
        ({"layers": 2}, "model.safetensors", "out", "not a checkpoint of transformers or timm"),
        ({"architecture": "resnet18"}, "other.safetensors", "out", "has no model.safetensors"),
        (BERT, "model.safetensors", "out.onnx", "Name a folder: -o out"),
        (BERT, "model.safetensors", "saved", "already contains other files"),
    ],
)
def test_a_refusal_needs_no_framework(config, weights, output, words):
    checkpoint(config, weights)
    done = gpux("convert", "saved", "-o", output, "--python", "absent")
    assert done.status == 1 and words in done.err
    assert list(Path().iterdir()) == [Path("saved")]


@pytest.mark.parametrize(
    "module", ["sentence_transformers.sparse_encoder.models.SpladePooling", "own_code.Pooling"]
)
def test_a_module_that_is_not_supported_is_refused_by_name(module):
    checkpoint(BERT)
    modules = [{"type": "sentence_transformers.models.Transformer"}, {"type": module}]
    Path("saved/modules.json").write_text(json.dumps(modules))
    done = gpux("convert", "saved", "-o", "out", "--python", "absent")
    assert done.status == 1 and f"{module.split('models.')[-1]} in modules.json" in done.err


def test_pull_finds_its_python_before_it_fetches_the_weights(tmp_path, monkeypatch, home):
    with serving_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.files = {"config.json": json.dumps(BERT).encode(), "model.safetensors": b"unused"}
        command = [*GPUX, "pull", "acme/tiny", "--python", GPUX[0]]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 1 and "it lacks torch" in done.stderr and "--install" in done.stderr
    assert not list(tmp_path.rglob("*.safetensors")) and not list(home.glob("models/*"))


@pytest.fixture
def python():
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    return os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]


def peer(python, script):
    """What a script leaves in `result`."""
    lines = f"import numpy as np, transformers as T\nTEXTS = {TEXTS!r}\n{script}\n"
    subprocess.run([python, "-c", lines + "np.savez('peer.npz', **result)"], check=True)
    with np.load("peer.npz") as saved:
        return dict(saved)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("repository", "task", "script"),
    [
        (
            "sentence-transformers/all-MiniLM-L6-v2",
            "embed",
            "S.SentenceTransformer(name).encode(TEXTS)",
        ),
        (
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            "score",
            "S.CrossEncoder(name).predict([(t, t) for t in TEXTS])",
        ),
        (
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "classify",
            "S.CrossEncoder(name).predict([(t, t) for t in TEXTS], apply_softmax=True)",
        ),
    ],
)
def test_a_pulled_text_model_answers_as_its_library_does(python, repository, task, script):
    done = gpux("pull", repository, "-o", "mine", "--python", python, "--json")
    assert (done.json["task"], done.json["exported"]) == (task, True) and "warning" not in done.err
    *networks, answers = done.json["checks"]
    assert len({check["dims"]["sequence"] for check in networks}) == 4
    assert (answers["scope"], answers["status"]) == ("from raw inputs to answers", "match")
    inputs = yaml.safe_load(Path("mine/gpux.yml").read_bytes())["inputs"]
    assert all(port["shape"] == ["batch", "sequence"] for port in inputs.values())
    items = [json.dumps({"text": t} | ({} if task == "embed" else {"text_pair": t})) for t in TEXTS]
    assert gpux("predict", "mine", *items, "-o", "actual.npy").status == 0
    expected = peer(
        python,
        f"import sentence_transformers as S\nname = {repository!r}\nresult = dict(y={script})",
    )
    np.testing.assert_allclose(np.load("actual.npy"), expected["y"], atol=1e-4)


@pytest.mark.frameworks
def test_a_local_checkpoint_becomes_a_project_and_its_code_is_not_run(python):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 81, 3), np.uint8)).save("a.png")
    expected = peer(
        python,
        """
from PIL import Image
config = T.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
model = T.ResNetForImageClassification(config).eval()
processor = T.ConvNextImageProcessorPil(size={"shortest_edge": 32})
model.save_pretrained("saved"), processor.save_pretrained("saved")
logits = model(**processor(Image.open("a.png"), return_tensors="pt")).logits
result = dict(y=logits.softmax(-1).detach())""",
    )
    own = json.loads(Path("saved/preprocessor_config.json").read_text())
    own["auto_map"] = {"AutoImageProcessor": "own.Processor"}
    Path("saved/preprocessor_config.json").write_text(json.dumps(own))
    Path("saved/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    done = gpux("convert", "saved", "-o", "mine", "--python", python, "--external-data", "--json")
    assert done.json["inputs"] == {"pixel_values": ["batch", 3, 32, 32]}
    assert not Path("ran").exists() and "warning" not in done.err
    gpux("predict", "mine", "a.png", "-o", "actual.npy")
    np.testing.assert_allclose(np.load("actual.npy"), expected["y"], atol=1e-5)


@pytest.mark.frameworks
def test_every_known_image_processor_gives_the_pixels_of_transformers(python):
    kinds = "Beit Bit CLIP ConvNext DeiT Detr EfficientNet Levit MobileNetV1 MobileNetV2 MobileViT"
    kinds += " Blip ChineseCLIP PoolFormer Pvt Segformer Siglip ViT Yolos"
    others = {"do_rescale": False, "resample": 1, "size": 96}
    cases = [(kind, options) for kind in kinds.split() for options in ({}, others)]
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (203, 457, 3), np.uint8)).save(
        "a.png"
    )
    expected = peer(
        python,
        f"""
from PIL import Image
made = [getattr(T, kind + "ImageProcessorPil")(**options) for kind, options in {cases!r}]
result = {{str(n): each(Image.open("a.png"))["pixel_values"][0] for n, each in enumerate(made)}}""",
    )
    passing("float[N,3,H,W]")
    for number, (kind, options) in enumerate(cases):
        written = {"image_processor_type": f"{kind}ImageProcessor", **options}
        Path("preprocessor_config.json").write_text(json.dumps(written))
        assert gpux("run", "model.onnx", "-f", "a.png", "-o", "y.npy").status == 0
        pixels = expected[str(number)]
        np.testing.assert_allclose(np.load("y.npy")[0], pixels, 1e-4, 1e-4, err_msg=str(written))


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("repository", "flags"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", []), ("distilbert/distilgpt2", ["--raw"])],
)
def test_a_pulled_language_model_gives_the_tokens_of_transformers(python, repository, flags):
    prompts = ["Write a poem about the sea.", "Ça va? 你好 🙂", TEXTS[1]]
    script = f"""
import torch
tokenizer = T.AutoTokenizer.from_pretrained({repository!r})
model = T.AutoModelForCausalLM.from_pretrained({repository!r}, dtype=torch.float32)
result = {{}}
for number, text in enumerate({prompts!r}):
    given = tokenizer(text, return_tensors="pt") if {flags} else tokenizer.apply_chat_template(
        [dict(role="user", content=text)], add_generation_prompt=True, return_tensors="pt")
    whole = model.generate(**given, max_new_tokens=100, do_sample=False)
    new = whole[0, given["input_ids"].shape[1]:]
    result[f"ids{{number}}"] = new.numpy()
    result[f"text{{number}}"] = tokenizer.decode(new, skip_special_tokens=True)
"""
    expected, done = peer(python, script), gpux("pull", repository, "-o", "m", "--python", python)
    assert done.status == 0 and "may differ" not in done.err, done.err
    for number, prompt in enumerate(prompts):
        actual = gpux("generate", "m", prompt, "--max-tokens", 100, "--json", *flags).json
        assert actual["token_ids"] == expected[f"ids{number}"].tolist()
        assert actual["text"] == expected[f"text{number}"]
