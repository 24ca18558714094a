"""Make the sample `tones` again: uv run python scripts/make_tones.py"""

import shutil
from pathlib import Path

from tiny_speech import sentences, speak, write_audio, write_whisper

SAMPLE = Path(__file__).resolve().parent.parent / "sample_models" / "tones"
CLIPS = 24
RATE = 8000  # Every tone lies below half of this, and the files stay small.
# This takes several windows, so it shows progress and gives several subtitles.
EXAMPLE = "cat dog bird. fish horse sheep goat. dog dog cat. bird fish goat horse. sheep cat"


def write_data():
    shutil.rmtree(SAMPLE / "clips", ignore_errors=True)
    (SAMPLE / "clips").mkdir()
    lines = ["audio,label"]
    for number in range(1, CLIPS + 1):
        [text] = sentences(1, seed=number, length=2 + number % 6)
        name = f"clips/{number:02}.flac"
        write_audio(SAMPLE / name, speak(text), RATE)
        lines.append(f"{name},{text}")
    (SAMPLE / "transcripts.csv").write_text("\n".join(lines) + "\n")
    write_audio(SAMPLE / "example.flac", speak(EXAMPLE), RATE)


def main():
    config = (SAMPLE / "gpux.yml").read_text()
    write_whisper(SAMPLE)
    (SAMPLE / "gpux.yml").write_text(config)
    write_data()


if __name__ == "__main__":
    main()
