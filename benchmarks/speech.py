"""`tune` on some speakers, and then `predict` against faster-whisper's int8 in the same run.

    speech.py PROJECT DATA PYTHON [--converter PYTHON] [--held-out A,B] [--target TARGET]

PROJECT is a pulled Whisper. DATA is a CSV with the columns audio and label, whose files are named
SPEAKER-…, as in LibriSpeech. PYTHON has faster-whisper. The converter's Python has ctranslate2,
torch and transformers. It should be another one, since torch slows the start of faster-whisper.

Both sides decode greedily, are told the language, and may use every core. They are timed on all
the clips, and their WER is that on the speakers whom `tune` never heard.
"""

import argparse
import csv
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from common import gpux, scratch

from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.engine.machine.hardware import read_processor
from gpux_tui.predict.predictions import Predictions, runner_for
from gpux_tui.project.project import open_project
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.transcript import SpeechOptions
from gpux_tui.tasks.words import edit_distance, normal_words

TRIAL_CLIPS = 8
PEER = """
import json, sys, time
from concurrent.futures import ThreadPoolExecutor
from faster_whisper import WhisperModel

folder, workers, threads, warms_up, *files = sys.argv[1:]
model = WhisperModel(
    folder, "cpu", compute_type="int8", cpu_threads=int(threads), num_workers=int(workers)
)

def transcribe(file):
    segments, _ = model.transcribe(
        file, language="en", beam_size=1, temperature=0, without_timestamps=True,
        condition_on_previous_text=False,
    )
    return "".join(segment.text for segment in segments)

with ThreadPoolExecutor(int(workers)) as pool:
    if warms_up == "True":
        list(pool.map(transcribe, files[: int(workers)]))
    began = time.perf_counter()
    texts = list(pool.map(transcribe, files))
print(json.dumps({"seconds": time.perf_counter() - began, "texts": texts}))
"""

Clip = dict[str, str]


def speaker_of(clip: Clip) -> str:
    return Path(clip["audio"]).name.partition("-")[0]


def read_clips(data: Path) -> list[Clip]:
    with data.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [
        {"audio": str((data.parent / row["audio"]).resolve()), "label": row["label"]}
        for row in rows
    ]


def write_clips(path: Path, clips: Sequence[Clip]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["audio", "label"])
        writer.writeheader()
        writer.writerows(clips)
    return path


def word_error_rate(texts: Sequence[str], clips: Sequence[Clip], speakers: Sequence[str]) -> float:
    edits = 0
    count = 0
    for text, clip in zip(texts, clips, strict=True):
        if speaker_of(clip) in speakers:
            expected = normal_words(clip["label"], "english")
            edits += edit_distance(normal_words(text, "english"), expected)
            count += len(expected)
    return edits / count


def convert(python: str, checkpoint: str, folder: Path) -> Path:
    command = [python, "-m", "ctranslate2.converters.transformers", "--model", checkpoint]
    command += ["--output_dir", str(folder), "--quantization", "int8"]
    command += ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def tune(project: str, data: Path) -> str:
    result = gpux("tune", project, "--data", data, "--max-drop", "1%")
    for candidate in result["candidates"]:
        print(f"  {candidate['speedup'] or 0:.2f}x {candidate['status']} {candidate['target']}")
        if candidate["reason"]:
            print(f"        {candidate['reason']}")
    print(f"tune took {result['seconds']:.0f} s, and chose {result['best']['target']}")
    return result["best"]["target"]


class Peer:
    def __init__(self, python: str, folder: Path, clips: Sequence[Clip]) -> None:
        self._command = [python, "-c", PEER, str(folder)]
        self._files = [clip["audio"] for clip in clips]
        cores = read_processor().usable_cores
        trial = self._files[:TRIAL_CLIPS]
        self.workers, self.threads = min(
            [(1, cores), (cores, 1)], key=lambda each: self._run(*each, True, trial)["seconds"]
        )

    def _run(self, workers: int, threads: int, warms_up: bool, files: Sequence[str]) -> dict:
        command = [*self._command, str(workers), str(threads), str(warms_up), *files]
        return json.loads(subprocess.check_output(command))

    def transcribe(self) -> list[str]:
        return self._run(self.workers, self.threads, False, self._files)["texts"]

    def seconds_once_loaded(self) -> float:
        return self._run(self.workers, self.threads, True, self._files)["seconds"]


def predict(project: str, target: str, data: Path) -> list[str]:
    result = gpux("predict", project, "--data", data, "-t", target, "--language", "en")
    return [prediction["text"] for prediction in result["predictions"]]


def seconds_once_loaded(name: str, target: str, data: Path) -> float:
    """Time what `predict` does after it has loaded the model, and each stream has run once."""
    project = open_project(name, Job())
    task = task_of(project).with_speech(SpeechOptions(language="en"))
    all_rows = task.open_data(DataRequest(str(data)), Job()).rows()
    runner, remaining = runner_for(project, target, all_rows, Job())
    rows = list(remaining)
    with runner:
        list(Predictions(task, runner, rows[: runner.plan.target.streams or 1], Job(), None))
        return timed(lambda: list(Predictions(task, runner, rows, Job(), None)))


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def race(title: str, ours: Callable[[], float], peer: Callable[[], float], rounds: int) -> None:
    seconds: dict[Callable[[], float], list[float]] = {ours: [], peer: []}
    for number in range(rounds):
        for side in (peer, ours) if number % 2 else (ours, peer):
            seconds[side].append(side())
    ratios = [slow / fast for fast, slow in zip(seconds[ours], seconds[peer], strict=True)]
    print(
        f"{title}: predict {statistics.median(seconds[ours]):.1f} s, faster-whisper "
        f"{statistics.median(seconds[peer]):.1f} s; {statistics.median(ratios):.2f} times as fast "
        f"({min(ratios):.2f} to {max(ratios):.2f})"
    )


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("data", type=Path)
    parser.add_argument("python")
    parser.add_argument("--converter", help="the converter's Python, if it is another one")
    parser.add_argument(
        "--held-out", help="speakers that tune never hears; the last two by default"
    )
    parser.add_argument("--target", help="race this target, and do not tune")
    parser.add_argument("--rounds", type=int, default=3, help="0 gives only the word error rates")
    return parser.parse_args()


def main() -> None:
    arguments = read_arguments()
    project = arguments.project
    clips = read_clips(arguments.data)
    speakers = list(dict.fromkeys(map(speaker_of, clips)))
    unheard = arguments.held_out.split(",") if arguments.held_out else speakers[-2:]
    with scratch() as folder:
        checkpoint = open_project(project, Job()).config.metadata["repository"]
        converted = convert(arguments.converter or arguments.python, checkpoint, folder / "peer")
        heard = [clip for clip in clips if speaker_of(clip) not in unheard]
        heard_data = write_clips(folder / "heard.csv", heard)
        data = write_clips(folder / "all.csv", clips)
        # A given target can calibrate on the heard speakers, with data=HEARD.
        target = (arguments.target or tune(project, heard_data)).replace("HEARD", str(heard_data))
        peer = Peer(arguments.python, converted, clips)
        print(f"faster-whisper is quickest with {peer.workers} workers of {peer.threads} threads")

        # These runs also make the variants, and bring every file into the system's cache.
        transcripts = {
            "the original": predict(project, "cpu", data),
            "predict": predict(project, target, data),
            "faster-whisper": peer.transcribe(),
        }
        for name, texts in transcripts.items():
            rate = word_error_rate(texts, clips, unheard)
            overall = word_error_rate(texts, clips, speakers)
            print(f"WER of {name}: {rate:.2%} on {' and '.join(unheard)}, {overall:.2%} on all")
        if not arguments.rounds:
            return
        race(
            "As whole commands",
            lambda: timed(lambda: predict(project, target, data)),
            lambda: timed(peer.transcribe),
            arguments.rounds,
        )
        race(
            "Once loaded",
            lambda: seconds_once_loaded(project, target, data),
            peer.seconds_once_loaded,
            arguments.rounds,
        )


if __name__ == "__main__":
    main()
