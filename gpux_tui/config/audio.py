"""The sections of gpux.yml for audio and for speech."""

from gpux_tui.config.values import FilePath, Normalizer, Section, Word, key


class AudioSection(Section):
    sample_rate: int = key("Audio is resampled to this rate.", 16_000, ge=1000, le=384_000)
    window_seconds: float = key(
        "The most audio in one run. transcribe cuts a longer recording at its pauses.",
        30,
        ge=1,
        le=600,
    )
    normalize: bool = key("Give each window zero mean and unit variance.", False)
    mel_bands: int | None = key(
        "The model takes Whisper's log-mel features with this many bands, and not the waveform.",
        ge=1,
        le=512,
    )
    n_fft: int = key("The samples in a frame of those features.", 400, ge=16, le=8192)
    hop_length: int = key("The samples from one frame to the next.", 160, ge=16, le=8192)

    @property
    def window_samples(self) -> int:
        return round(self.window_seconds * self.sample_rate)


class TranscriptionSection(Section):
    tokenizer: FilePath | None = key(
        "Whisper's tokenizer.json, or a CTC model's vocab.json. The checkpoint's other JSON files "
        "are read from beside it. By default, it is beside the model."
    )
    language: Word | None = key("A code such as en. By default, it is detected.")
    normalizer: Normalizer = key(
        "What WER ignores. auto is english for Whisper's English, and else basic: case and "
        "punctuation.",
        "auto",
    )
