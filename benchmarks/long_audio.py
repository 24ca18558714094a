"""A long recording against its clips: word error rate, and peak memory.

    python benchmarks/long_audio.py PROJECT DATA.csv [TARGET]

DATA.csv has the columns audio and label. It runs on Linux.
"""

import csv
import random
import subprocess
import sys
import time
import wave
from pathlib import Path

import numpy as np
import psutil
from common import GPUX, gpux, scratch

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.audio.recording import open_recording

RATE = 16_000


def read_clips(table: Path) -> list[tuple[np.ndarray, str]]:
    clips = []
    with table.open(newline="") as file:
        for row in csv.DictReader(file):
            with open_recording(table.parent / row["audio"], RATE, Job()) as recording:
                clips.append((recording.peek(10**9), row["label"]))
    return clips


def write_wav(path: Path, samples: np.ndarray) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).round().astype("<i2").tobytes())
    return path


def wer(project: Path, data: Path) -> float:
    result = gpux("eval", project, "--data", data, "-t", "cpu")
    return result["targets"][0]["value"]


def joined_wer(project: Path, clips: list[tuple[np.ndarray, str]], folder: Path) -> float:
    folder.mkdir()
    write_wav(folder / "joined.wav", np.concatenate([samples for samples, _ in clips]))
    (folder / "joined.txt").write_text(" ".join(label for _, label in clips))
    return wer(project, folder)


def peak_megabytes(command: list[object]) -> float:
    """Return the sum of the peaks of a command and of its workers."""
    peaks: dict[int, int] = {}
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            try:
                for member in (parent, *parent.children(recursive=True)):
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    peaks[member.pid] = int(status.split("VmHWM:")[1].split()[0])
            except (psutil.Error, OSError, IndexError):  # A process has just ended.
                pass
            time.sleep(0.2)
    assert process.returncode == 0
    return sum(peaks.values()) / 1024


def main() -> None:
    project, table = (Path(argument).resolve() for argument in sys.argv[1:3])
    target = sys.argv[3] if len(sys.argv) > 3 else "cpu"
    clips = read_clips(table)
    with scratch() as folder:
        print(f"WER of the clips alone: {wer(project, table):.1%}", flush=True)
        print(f"Joined: {joined_wer(project, clips, folder / 'ordered'):.1%}", flush=True)
        shuffled = random.Random(0).sample(clips, len(clips))
        print(f"Joined in a random order: {joined_wer(project, shuffled, folder / 'mixed'):.1%}")

        speech = np.concatenate([samples for samples, _ in clips])
        peaks = {}
        for minutes in (0.1, 6, 60):  # The first run makes any variant, and does not count.
            audio = write_wav(folder / "long.wav", np.resize(speech, int(minutes * 60 * RATE)))
            command = [*GPUX, "predict", project, audio, "-t", target, "-o", folder / "long.srt"]
            peaks[minutes] = peak_megabytes(command)
        print(f"Peak memory: {peaks[6]:.0f} MB for six minutes, {peaks[60]:.0f} MB for an hour")
        print(f"Ratio: {peaks[60] / peaks[6]:.2f}")


if __name__ == "__main__":
    main()
