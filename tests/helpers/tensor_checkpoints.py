"""Write a tiny random checkpoint whose head has no task, with one run of it in transformers.

Run it under a Python that has transformers: python tensor_checkpoints.py FOLDER NAME
The run is at sizes that no conversion checks.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers as T
from reported_checkpoints import ENCODER, word_pieces

TOKENIZER = word_pieces()
TEXT = ENCODER | {"vocab_size": len(TOKENIZER), "max_position_embeddings": 64}
VISION = ENCODER | {"image_size": 32, "patch_size": 8}
SOUND = ENCODER | {
    "conv_dim": [8, 8],
    "conv_stride": [20, 8],
    "conv_kernel": [20, 8],
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
SQUARE = T.ViTImageProcessorPil(size={"height": 32, "width": 32})


def layers(size):
    """Return the sizes of a model that has an encoder and a decoder."""
    settings = {"d_model": size}
    for part in ("encoder", "decoder"):
        settings |= {f"{part}_layers": 1, f"{part}_ffn_dim": 32, f"{part}_attention_heads": 2}
    return settings


def tokens(*shape):
    mask = torch.ones(shape, dtype=torch.int64)
    mask[0, ..., -2:] = 0
    return {"input_ids": torch.randint(4, 50, shape), "attention_mask": mask}


def pixels(*shape):
    return {"pixel_values": torch.randn(shape)}


def sounds():
    return {"input_values": torch.randn(5, 9001)}


def masked_sounds():
    mask = torch.ones(5, 9001, dtype=torch.int32)
    mask[1, 5000:] = 0
    return sounds() | {"attention_mask": mask}


torch.manual_seed(0)
# Each case is a class, its settings, what is saved beside it, and its inputs.
CASES = {
    "questions": ("BertForQuestionAnswering", TEXT, [TOKENIZER], tokens(5, 11)),
    "bart_questions": ("BartForQuestionAnswering", TEXT | layers(32), [TOKENIZER], tokens(5, 11)),
    "choices": ("BertForMultipleChoice", TEXT, [TOKENIZER], tokens(5, 3, 11)),
    "masked_words": ("BertForMaskedLM", TEXT, [TOKENIZER], tokens(5, 11)),
    "layout": (
        "LayoutLMForTokenClassification",
        TEXT,
        [TOKENIZER],
        tokens(5, 11) | {"bbox": torch.randint(0, 900, (5, 11, 4)).sort().values},
    ),
    "segmentation": (
        "SegformerForSemanticSegmentation",
        {"hidden_sizes": [8, 16, 40, 64], "depths": [1] * 4, "num_labels": 16},
        [T.SegformerImageProcessorPil(size={"height": 64, "width": 64})],
        pixels(5, 3, 64, 64),
    ),
    "depth": (
        "GLPNForDepthEstimation",
        {"hidden_sizes": [8, 16, 40, 64], "depths": [1] * 4, "decoder_hidden_size": 8},
        [T.GLPNImageProcessorPil()],
        pixels(2, 3, 96, 160),
    ),
    "video": (
        "VideoMAEForVideoClassification",
        VISION | {"num_frames": 4},
        [T.VideoMAEImageProcessorPil()],
        pixels(5, 4, 3, 32, 32),
    ),
    "two_towers": (
        "CLIPModel",
        {"text_config": TEXT | {"eos_token_id": 3}, "vision_config": VISION},
        [TOKENIZER, SQUARE],
        tokens(5, 11) | pixels(7, 3, 32, 32),
    ),
    "text_queries": (
        "OwlViTForObjectDetection",
        {"text_config": TEXT, "vision_config": VISION, "projection_dim": 32},
        [TOKENIZER, SQUARE],
        tokens(15, 11) | pixels(5, 3, 32, 32),
    ),
    "points": (
        "SamModel",
        {
            "vision_config": VISION
            | {"mlp_dim": 32, "output_channels": 32, "num_pos_feats": 16, "window_size": 2},
            "prompt_encoder_config": {"hidden_size": 32, "image_size": 32, "patch_size": 8},
            "mask_decoder_config": {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
        },
        [T.SamImageProcessorPil(size={"longest_edge": 32}, pad_size={"height": 32, "width": 32})],
        pixels(5, 3, 32, 32)
        | {
            "input_points": 32 * torch.rand(5, 1, 6, 2),
            "input_labels": torch.randint(0, 2, (5, 1, 6)),
        },
    ),
    "long_series": (
        "TimesFmModelForPrediction",
        ENCODER | {"head_dim": 16, "context_length": 32, "patch_length": 8, "horizon_length": 8},
        [],
        {"past_values": torch.randn(1, 32), "freq": torch.zeros(1, dtype=torch.int64)},
    ),
    "ctc": ("Wav2Vec2ForCTC", SOUND, [T.Wav2Vec2FeatureExtractor()], sounds()),
    "sound_encoder": ("HubertModel", SOUND, [T.Wav2Vec2FeatureExtractor()], sounds()),
    "sound_classes": (
        "Wav2Vec2ForSequenceClassification",
        SOUND | {"feat_extract_norm": "layer", "num_labels": 3},
        [T.Wav2Vec2FeatureExtractor(return_attention_mask=True)],
        masked_sounds(),
    ),
    "spectrogram": (
        "ASTForAudioClassification",
        ENCODER | {"max_length": 64},
        [T.ASTFeatureExtractor(max_length=64)],
        {"input_values": torch.randn(5, 64, 128)},
    ),
    "whisper_classes": (
        "WhisperForAudioClassification",
        layers(32),
        [T.WhisperFeatureExtractor()],
        {"input_features": torch.randn(5, 80, 3000)},
    ),
    "forecast": (
        "PatchTSTForPrediction",
        {"num_input_channels": 3, "d_model": 16, "num_hidden_layers": 1, "loss": "mse"},
        [],
        {"past_values": torch.randn(5, 32, 3)},
    ),
    "random_masks": ("ViTMAEForPreTraining", VISION, [SQUARE], pixels(1, 3, 32, 32)),
    "unnamed_tags": ("BertForTokenClassification", TEXT, [TOKENIZER], tokens(5, 11)),
}


def write(folder, name):
    class_name, settings, processors, inputs = CASES[name]
    kind = getattr(T, class_name)
    model = kind(kind.config_class(**settings)).eval()
    for each in (model, *processors):
        each.save_pretrained(folder / "source")
    with torch.no_grad():
        result = model(**inputs)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "right.npz", **{k: v for k, v in result.items() if torch.is_tensor(v)})


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
