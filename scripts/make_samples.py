# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "onnx>=1.17", "pillow", "scikit-learn", "torch>=2.6,<2.14"]
# ///
"""Make the sample models and their examples, and the digits that the tests use.

Run it with: uv run --script scripts/make_samples.py
"""

import io
import json
import math
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parent.parent
SEED = 0
FULL_INK = 16  # the data set counts the inked pixels in each 4×4 block
EPOCHS = 40
CALIBRATION_IMAGES = 200
HIDDEN, HEADS, LAYERS, VOCABULARY, POSITIONS = 96, 4, 2, 512, 256


def named(**layers: nn.Module) -> nn.Sequential:
    """Layers whose names become the scopes of the exported nodes."""
    return nn.Sequential(OrderedDict(layers))


def digits_network() -> nn.Module:
    return named(
        features=named(
            conv1=nn.Conv2d(1, 16, 3, padding=1),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(16, 32, 3, padding=1),
            relu2=nn.ReLU(),
            pool=nn.MaxPool2d(2),
        ),
        classifier=named(
            flatten=nn.Flatten(),
            hidden=nn.Linear(32 * 4 * 4, 64),
            relu=nn.ReLU(),
            dropout=nn.Dropout(0.3),
            scores=nn.Linear(64, 10),
        ),
    )


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, HIDDEN)
        self.positions = nn.Embedding(POSITIONS, HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN)
        self.register_buffer("position_ids", torch.arange(POSITIONS)[None])

    def forward(self, input_ids: Tensor) -> Tensor:
        position_ids = self.position_ids[:, : input_ids.size(1)]
        return self.norm(self.words(input_ids) + self.positions(position_ids))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(HIDDEN, HIDDEN)
        self.key = nn.Linear(HIDDEN, HIDDEN)
        self.value = nn.Linear(HIDDEN, HIDDEN)
        self.output = nn.Linear(HIDDEN, HIDDEN)

    def forward(self, hidden: Tensor, mask_bias: Tensor) -> Tensor:
        def by_head(values: Tensor) -> Tensor:
            return values.view(values.size(0), values.size(1), HEADS, HIDDEN // HEADS)

        query = by_head(self.query(hidden)).permute(0, 2, 1, 3)
        key = by_head(self.key(hidden)).permute(0, 2, 3, 1)
        value = by_head(self.value(hidden)).permute(0, 2, 1, 3)
        scores = query @ key / math.sqrt(HIDDEN // HEADS) + mask_bias
        context = (scores.softmax(-1) @ value).permute(0, 2, 1, 3)
        return self.output(context.reshape(context.size(0), context.size(1), HIDDEN))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.attention_norm = nn.LayerNorm(HIDDEN)
        self.feed_forward = named(
            expand=nn.Linear(HIDDEN, 4 * HIDDEN),
            gelu=nn.GELU(),
            project=nn.Linear(4 * HIDDEN, HIDDEN),
        )
        self.output_norm = nn.LayerNorm(HIDDEN)

    def forward(self, hidden: Tensor, mask_bias: Tensor) -> Tensor:
        hidden = self.attention_norm(self.attention(hidden, mask_bias) + hidden)
        return self.output_norm(self.feed_forward(hidden) + hidden)


class MaskedMean(nn.Module):
    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        weights = attention_mask.unsqueeze(-1).float()
        return (hidden * weights).sum(1) / weights.sum(1).clamp(min=1)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = Embeddings()
        self.layer = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.pooler = MaskedMean()
        # Equal tensors would be exported as one, shared through Identity nodes.
        for norm in self.modules():
            if isinstance(norm, nn.LayerNorm):
                nn.init.normal_(norm.weight, 1, 0.02)
                nn.init.normal_(norm.bias, 0, 0.02)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask_bias = (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
        hidden = self.embeddings(input_ids)
        for layer in self.layer:
            hidden = layer(hidden, mask_bias)
        return self.pooler(hidden, attention_mask)


def export(
    network: nn.Module,
    name: str,
    examples: dict[str, Tensor],
    outputs: dict[str, list[str | int]],
    dynamic: dict[int, str],
) -> Path:
    """Write a sample's model and example, and return its folder."""
    buffer = io.BytesIO()
    torch.onnx.export(
        network.eval(),
        tuple(examples.values()),
        buffer,
        dynamo=False,  # this exporter names nodes after their modules
        opset_version=17,
        input_names=list(examples),
        output_names=list(outputs),
        dynamic_axes=dict.fromkeys(examples, dynamic),
    )
    model = onnx.load_from_string(buffer.getvalue())
    model.graph.name = name
    for output in model.graph.output:
        declared = onnx.helper.make_tensor_value_info(
            output.name, onnx.TensorProto.FLOAT, outputs[output.name]
        )
        output.CopyFrom(declared)
    onnx.helper.strip_doc_string(model)  # they hold the paths of source files
    for part in (model, model.graph, *model.graph.node):
        del part.metadata_props[:]
    onnx.checker.check_model(model, full_check=True)

    folder = ROOT / "sample_models" / name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    example = {key: tensor.tolist() for key, tensor in examples.items()}
    (folder / "example.json").write_text(json.dumps(example) + "\n")
    print(f"{name}: {sum(weights.numel() for weights in network.parameters()):,} parameters")
    return folder


def as_batch(images: np.ndarray, full_ink: int = FULL_INK) -> Tensor:
    return torch.tensor(images, dtype=torch.float32).reshape(-1, 1, 8, 8) / full_ink


def train(network: nn.Module, images: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for chosen in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[chosen]), labels[chosen]).backward()
            optimizer.step()
        schedule.step()
    network.eval().requires_grad_(False)


def as_picture(image: np.ndarray) -> Image.Image:
    grey = np.round(image / FULL_INK * 255).astype(np.uint8)
    return Image.fromarray(grey).resize((64, 64), Image.Resampling.BICUBIC)


def from_picture(picture: Image.Image) -> Tensor:
    small = picture.convert("L").resize((8, 8), Image.Resampling.BILINEAR)
    return as_batch(np.array(small), full_ink=255)


def make_digits() -> None:
    torch.manual_seed(SEED)
    digits = load_digits()
    training, held_out, training_labels, labels = train_test_split(
        digits.images.astype(np.uint8),
        digits.target.astype(np.uint8),
        test_size=0.2,
        stratify=digits.target,
        random_state=SEED,
    )
    network = digits_network()
    train(network, as_batch(training), torch.tensor(training_labels).long())
    right = int((network(as_batch(held_out)).argmax(1).numpy() == labels).sum())
    print(f"digits: {right} of {len(labels)} held-out images right ({right / len(labels):.1%})")

    def chance_of_seven(image: np.ndarray) -> float:
        both_forms = torch.cat([as_batch(image), from_picture(as_picture(image))])
        return float(network(both_forms).softmax(1)[:, 7].min())

    seven = max(held_out[labels == 7], key=chance_of_seven)
    if chance_of_seven(seven) < 0.9:
        raise SystemExit("No held-out 7 is still a clear 7 after resizing.")

    examples = {"image": as_batch(seven)}
    folder = export(network, "digits", examples, {"logits": ["batch", 10]}, {0: "batch"})
    as_picture(seven).save(folder / "example.png", optimize=True)
    header = [*(f"pixel_{row}_{column}" for row in range(8) for column in range(8)), "label"]
    table = np.column_stack([held_out.reshape(-1, 64) / FULL_INK, labels])
    np.savetxt(folder / "digits.csv", table, "%g", ",", header=",".join(header), comments="")
    test_data = ROOT / "tests" / "variants"
    test_data.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        test_data / "digits.npz",
        calibration=training[:CALIBRATION_IMAGES],
        images=held_out,
        labels=labels,
    )


def make_encoder() -> None:
    torch.manual_seed(SEED)
    encoder = Encoder()
    attention_mask = torch.tensor([[1, 1, 1, 1, 1, 1, 0, 0]])
    examples = {
        "input_ids": torch.randint(1, VOCABULARY, attention_mask.shape) * attention_mask,
        "attention_mask": attention_mask,
    }
    outputs: dict[str, list[str | int]] = {"embedding": ["batch", HIDDEN]}
    export(encoder, "encoder", examples, outputs, {0: "batch", 1: "sequence"})


if __name__ == "__main__":
    torch.set_num_threads(1)  # sums in a fixed order, so a second run writes the same bytes
    make_digits()
    make_encoder()
