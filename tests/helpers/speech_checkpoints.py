"""Write a tiny random checkpoint of a speech model, with one run of it in transformers.

Run it under a Python that has transformers: python speech_checkpoints.py FOLDER NAME
The run is on inputs that no conversion checks.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as T
from tensor_checkpoints import SOUND
from tokenizers.pre_tokenizers import ByteLevel

SPECIAL = "endoftext startoftranscript en de translate transcribe startoflm startofprev nospeech"
WHISPERS = {
    "whisper": {},
    "english": {"tie_word_embeddings": False},
    "turbo": {"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": 1},
    "german": {},
}
CTC = {
    "wav2vec2": ("Wav2Vec2ForCTC", {}, {}),
    "masked": (
        "Wav2Vec2ForCTC",
        {"feat_extract_norm": "layer", "do_stable_layer_norm": True},
        {"return_attention_mask": True},
    ),
    "hubert": ("HubertForCTC", {}, {"do_normalize": False, "sampling_rate": 8000}),
    "wavlm": ("WavLMForCTC", {}, {}),
    "data2vec": ("Data2VecAudioForCTC", {"num_conv_pos_embeddings": 2}, {}),
    "unispeech": ("UniSpeechSatForCTC", {}, {}),
    "conformer": ("Wav2Vec2ConformerForCTC", {"position_embeddings_type": "rotary"}, {}),
    # As with the real strides, 2 s give an odd number of frames, which SEW pads.
    "sew": ("SEWForCTC", {"conv_kernel": [20, 16]}, {}),
}


def whisper_tokenizer():
    vocabulary = {token: number for number, token in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = T.WhisperTokenizer(vocab=vocabulary | {"<|endoftext|>": 256}, merges=[])
    names = [*SPECIAL.split(), "notimestamps"]
    tokenizer.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    return tokenizer, {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in names}


def generation_settings(name, ids):
    settings = {
        "decoder_start_token_id": ids["startoftranscript"],
        "eos_token_id": ids["endoftext"],
        "pad_token_id": ids["endoftext"],
        "no_timestamps_token_id": ids["notimestamps"],
        "suppress_tokens": list(range(0, 256, 3)),
        "begin_suppress_tokens": [ids["endoftext"]],
        "is_multilingual": name != "english",
    }
    if name != "english":
        settings["lang_to_id"] = {f"<|{code}|>": ids[code] for code in ("en", "de")}
        settings["task_to_id"] = {task: ids[task] for task in ("transcribe", "translate")}
        settings["forced_decoder_ids"] = [[1, None], [2, ids["transcribe"]]]
    if name == "german":
        settings |= {"language": "German", "task": "transcribe", "num_beams": 5}
    return settings


def write_whisper(folder, name):
    tokenizer, ids = whisper_tokenizer()
    sizes = {"d_model": 24, "vocab_size": len(tokenizer) + 20, "init_std": 0.3}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_layers": 2, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 48}
    sizes |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), ids["endoftext"])
    config = T.WhisperConfig(**sizes | WHISPERS[name])
    model = T.WhisperForConditionalGeneration(config).eval()
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith("bias") or "layer_norm" in parameter_name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    extractor = T.WhisperFeatureExtractor(config.num_mel_bins)
    for each in (model, T.WhisperProcessor(extractor, tokenizer)):
        each.save_pretrained(folder / "source")
    settings = json.dumps(generation_settings(name, ids))
    (folder / "source/generation_config.json").write_text(settings)

    features = torch.randn(2, config.num_mel_bins, 3000)
    tokens = torch.randint(256, (2, 9))
    logits = model(features, decoder_input_ids=tokens).logits
    np.savez(folder / "right.npz", features=features, tokens=tokens, logits=logits)


def write_ctc(folder, name):
    class_name, settings, extractor_settings = CTC[name]
    tokens = [*"ABCDEFGHIJ'|", "[UNK]", "[PAD]"]
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    tokenizer = T.Wav2Vec2CTCTokenizer(
        vocabulary, unk_token="[UNK]", pad_token="[PAD]", do_lower_case=name == "hubert"
    )
    kind = getattr(T, class_name)
    sizes = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    model = kind(kind.config_class(**SOUND | sizes | settings)).eval()
    extractor = T.Wav2Vec2FeatureExtractor(**extractor_settings)
    for each in (model, T.Wav2Vec2Processor(extractor, tokenizer)):
        each.save_pretrained(folder / "source")
    samples = torch.randn(1, 12_345)
    np.savez(folder / "right.npz", samples=samples, logits=model(samples).logits)


if __name__ == "__main__":
    torch.manual_seed(0)
    write = write_whisper if sys.argv[2] in WHISPERS else write_ctc
    with torch.no_grad():
        write(Path(sys.argv[1]), sys.argv[2])
