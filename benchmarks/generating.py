"""Generating against onnxruntime-genai and llama.cpp, and shrinking against the builder.

    generating.py DATA PYTHON [rate] [serve] [shrink]

DATA holds wikitext.txt. PYTHON has transformers, onnxscript and onnxruntime-genai.
GPUX_BENCH_LLAMA is a llama-bench command with its model, such as "llama-bench -m q4_0.gguf".
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import psutil
from common import GPUX, gpux, scratch, with_range

from gpux_tui.base.jobs import Job
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.project.location import locate
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import Target
from gpux_tui.serve.child import ChildServer
from gpux_tui.session.runner import Runner

DATA, PYTHON = Path(sys.argv[1]).resolve(), sys.argv[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The history of the city begins with a small settlement on the river. " * 4
NEW, ROUNDS, TURNS = 128, 5, 6
CONFIG = """\
name: built
task: generate
model: {source: model.onnx}
generation: {end_tokens: []}
serving: {port: 0}
"""
GENAI = """
import json, sys, time, onnxruntime_genai as og
folder, prompt, new, threads = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
config = og.Config(folder)
options = {"session_options": {"intra_op_num_threads": threads}}
config.overlay(json.dumps({"model": {"decoder": options}}))
model = og.Model(config)
tokenizer = og.Tokenizer(model)
ids = tokenizer.encode(prompt)
for _ in sys.stdin:
    settings = og.GeneratorParams(model)
    settings.set_search_options(max_length=len(ids) + new, min_length=len(ids) + new)
    generator, stream, ticks = og.Generator(model, settings), tokenizer.create_stream(), []
    began = time.perf_counter()
    generator.append_tokens(ids)
    while not generator.is_done():
        generator.generate_next_token()
        stream.decode(generator.get_next_tokens()[0])
        ticks.append(time.perf_counter())
    print((len(ticks) - 1) / (ticks[-1] - ticks[0]), 1000 * (ticks[0] - began), flush=True)
"""


def build(folder: Path, precision: str, *options: str) -> Path:
    command = [PYTHON, "-m", "onnxruntime_genai.models.builder", "-m", MODEL, "-o", folder]
    command += ["-p", precision, "-e", "cpu", "-c", folder.with_name("downloads")]
    command += ["--extra_options", "hf_token=false", *options]
    subprocess.run(command, check=True, capture_output=True)
    (folder / "gpux.yml").write_text(CONFIG)
    return folder


def take_turns(folder: Path, threads: int) -> np.ndarray:
    """In two fresh processes: for each turn and side, the rate and the time to the first token.

    Ours streams its text from a worker, as `gpux generate` does. The idle side is suspended.
    """
    model, job, turns = LanguageModel(open_project(str(folder), Job()), Job()), Job(), []
    settings = with_settings(model.settings, {"max_tokens": NEW})
    command = [PYTHON, "-c", GENAI, folder, PROMPT, str(NEW), str(threads)]
    peer = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with peer, Runner(model.project, job, Target("cpu", threads=threads)) as runner:
        for _ in range(1 + TURNS):
            runner.session.pause(True)
            print(file=peer.stdin, flush=True)
            theirs = list(map(float, peer.stdout.readline().split()))
            peer.suspend()
            runner.session.pause(False)
            (done := Completion(model, model.text_prompt(PROMPT), settings, True)).run(runner, job)
            peer.resume()
            turns.append([[done.tokens_per_second, done.ttft_ms], theirs])
    return np.array(turns[1:])


def llama(threads: int) -> float:
    flags = ["-p", "0", "-n", str(NEW), "-d", "56", "-r", "1", "-t", str(threads), "-o", "json"]
    command = [*shlex.split(os.environ["GPUX_BENCH_LLAMA"]), *flags]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))[0]["avg_ts"]


def rate(folder: Path) -> None:
    for precision in ("fp32", "int4"):
        built = build(folder / precision, precision)
        has_llama = precision == "int4" and "GPUX_BENCH_LLAMA" in os.environ
        for threads in (os.cpu_count(), 1):
            rates, ratios, firsts, thirds = [], [], [], []
            for _ in range(ROUNDS):
                turns = take_turns(built, threads)
                ratio, first = np.median(turns[:, 0] / turns[:, 1], axis=0)
                rates.append(np.median(turns[:, 0, 0]))
                ratios.append(ratio)
                firsts.append(first)
                thirds += [rates[-1] / llama(threads)] if has_llama else []
            print(
                f"{precision}, threads={threads}: {statistics.median(rates):.0f} tokens/s, "
                f"{with_range(ratios)} of onnxruntime-genai's"
                + (f", {with_range(thirds)} of llama.cpp's" if thirds else "")
                + f"; time to first token {with_range(firsts)} of onnxruntime-genai's",
                flush=True,
            )


def serve(folder: Path) -> None:
    built = build(folder / "served", "int4")
    server = ChildServer(locate(str(built)))
    server.wait(Job(), lambda _: None)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")

    def ask(number: int) -> str:
        messages = [{"role": "user", "content": f"Tell me story number {number}."}]
        chunks = client.chat.completions.create(
            model="m", messages=messages, max_tokens=NEW, stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    try:
        singles, crowds = [], []
        for _ in range(9):
            generated = gpux("generate", built, PROMPT, "--raw", "--max-tokens", NEW)
            plain, began = generated["tokens_per_second"], time.perf_counter()
            alone, middle = list(map(ask, range(4))), time.perf_counter()
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(ask, range(4))) == alone
            singles.append(4 * NEW / (middle - began) / plain)
            crowds.append(4 * NEW / (time.perf_counter() - middle) / plain)
    finally:
        server.stop()
    print(
        f"The server's rate, prompts included, over generate's: one client {with_range(singles)}, "
        f"four clients {with_range(crowds)}. Each of the four got the text that it got alone."
    )


def shrink(folder: Path) -> None:
    """Each is judged on the second half of the data. A search may see only the first."""
    subprocess.run([*GPUX, "pull", MODEL, "-o", folder / "smol", "--python", PYTHON], check=True)
    text = (DATA / "wikitext.txt").read_text("utf-8")
    seen, unseen = folder / "seen.txt", folder / "unseen.txt"
    seen.write_text(text[: len(text) // 2], "utf-8")
    unseen.write_text(text[len(text) // 2 :], "utf-8")
    found = {}
    for name, options in {"int4": [], "k_quant_mixed": ["algo_config=k_quant_mixed"]}.items():
        built = build(folder / f"rival-{name}", "int4", *options)
        size = sum(file.stat().st_size for file in built.glob("model.onnx*"))
        found[f"the builder's {name}"] = f"cpu:model={built / 'model.onnx'}", size
    for limit, data in ((0.1, []), (0.1, ["--data", seen]), (0.05, []), (0.05, ["--data", seen])):
        tuned = gpux("tune", folder / "smol", "--goal", "size", "--max-kl", limit, *data)
        name = f"tune --max-kl {limit}{' --data' * bool(data)} ({tuned['seconds']:.0f} s)"
        found[name] = tuned["best"]["target"], tuned["best"]["size_bytes"]
    for name, (target, size) in found.items():
        flags = ["--data", unseen, "--limit", 48, "-t", "cpu", "-t", target, "--max-kl", 100]
        grade = gpux("eval", folder / "smol", *flags)["targets"][1]
        print(
            f"{name}: {size / 1e6:.0f} MB, KL {grade['kl']:.3f}, same next token "
            f"{grade['agreement']:.0%}, {grade['speedup']:.1f} times float32's speed",
            flush=True,
        )


with scratch() as scratch_folder:
    for part in (rate, serve, shrink):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part(scratch_folder)
