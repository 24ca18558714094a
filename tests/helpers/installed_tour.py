"""A tour of the product, for a Python that has it installed and has no test tools.

Run it beside a copy of the digits sample, with a hub whose acme/tiny is the encoder sample.
"""

import asyncio
import json
import sys
import urllib.request
from pathlib import Path

import numpy as np
from data_files import write_as
from driving import WIDE, quicken, workbench
from support import gpux

import gpux_tui
from gpux_tui.base.jobs import Job
from gpux_tui.config.edits import set_key
from gpux_tui.project.location import locate
from gpux_tui.serve.child import ChildServer

TOKENIZER = {
    "version": "1.0",
    "model": {"type": "WordLevel", "vocab": {"[UNK]": 0, "red": 5, "fox": 9}, "unk_token": "[UNK]"},
    "pre_tokenizer": {"type": "Whitespace"},
}
TOKENS = {"input_ids": [[5, 9]], "attention_mask": [[1, 1]]}


def done(*arguments):
    outcome = gpux(*arguments)
    assert outcome.status == 0, f"{arguments}: {outcome.out}{outcome.err}"
    return outcome


def set_in(config, key, value):
    text = set_key(config.read_text(encoding="utf-8"), key.split("."), value)
    config.write_text(text, encoding="utf-8")


def pull_and_run():
    done("pull", "acme/tiny", "-o", "tiny")
    assert "no such repository" in gpux("pull", "acme/absent").err
    with gpux_tui.GPUXRuntime("tiny") as runtime:
        embedding = runtime.infer(TOKENS)["embedding"]
    from_text = done("run", "tiny", "-i", "red fox").json["embedding"]
    np.testing.assert_allclose(from_text, embedding, atol=1e-5)
    assert np.shape(done("run", "digits", "-f", "digits/example.png").json["logits"]) == (1, 10)
    return embedding


def read_and_write_tables():
    set_in(Path("tiny/gpux.yml"), "task", "embed")
    done("predict", "tiny", "--data", write_as(".xlsx", {"text": ["red fox"]}), "-o", "out.parquet")
    [prediction] = done("predict", "tiny", "--data", "out.parquet", "--json").json["predictions"]
    np.testing.assert_allclose(prediction["input"]["embedding"], prediction["embedding"], atol=1e-6)


def race_variants():
    variants = ["fused", "fp16", "int8"]
    targets = [word for name in variants for word in ("-t", f"cpu:variant={name}")]
    rows = done("bench", "tiny", "-t", "cpu", *targets, "--runs", "4", "--json").json["targets"]
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert rows[1]["parity"]["status"] == "match"
    done("history", "--show", "last", "-o", "race.html")
    assert Path("race.html").read_text(encoding="utf-8").count("<svg") == 4
    assert done("profile", "tiny", "--json").json["nodes"]


def serve(embedding):
    set_in(Path("tiny/gpux.yml"), "serving.port", 0)
    server = ChildServer(locate("tiny"))
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        server.wait(Job(), print)
        with client.open(f"{server.url}/predict", json.dumps(TOKENS).encode(), 60) as answer:
            np.testing.assert_allclose(json.load(answer)["embedding"], embedding, atol=1e-5)
        for route in ("health", "metrics", "openapi.json", "v2/models/tiny"):
            with client.open(f"{server.url}/{route}", timeout=60) as answer:
                assert json.load(answer)
    finally:
        server.stop()


async def edit_and_race_in_the_workbench():
    set_in(quicken(Path("digits")), "runtime.gpu.treads", 1)
    async with workbench("digits", "config", WIDE) as ui:
        await ui.sees('Unknown key "treads"')
        await ui.press("ctrl+f")
        assert "threads: 1" in ui.controller.config.editor.text
        await ui.press("ctrl+s", "f5")
        await ui.until(lambda: ui.controller.bench.result)
        await ui.idle()
        assert [row.status for row in ui.controller.bench.result.targets] == ["ok"]


if __name__ == "__main__":
    assert Path(gpux_tui.__file__).is_relative_to(sys.prefix)
    embedding = pull_and_run()
    race_variants()
    serve(embedding)
    read_and_write_tables()
    asyncio.run(edit_and_race_in_the_workbench())
