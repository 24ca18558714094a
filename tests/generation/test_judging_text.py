"""Racing, judging and shrinking a language model."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tiny_decoder
from data_files import write_parquet
from runnable_models import configure
from support import gpux
from tiny_decoder import logits_of

from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import Scores
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.generation.passages import JUDGING, calibration_passages, read_passages
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import parse_target
from gpux_tui.session.planning import make_plan
from gpux_tui.tasks.metrics.intervals import mean_interval
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.repair import DecoderRepairer
from gpux_tui.tune.result import Candidate, Screening
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.variants.gptq import round_weight

SPOILED = "cpu:model=spoiled.onnx"
QUICK = ("--runs", 12, "--warmup", 1)
PROSE = JUDGING.read_text("utf-8")


def passages(folder, data=None, limit=None):
    return read_passages(open_project(str(folder), Job()), DataRequest(data, limit=limit), Job())


def evaluated(*arguments):
    return gpux("eval", *arguments, "--budget", 0.05, "--json")


@pytest.mark.slow
def test_a_race_times_generations_and_a_spoiled_model_cannot_win(tiny):
    tiny_decoder.write_spoiled("spoiled.onnx")
    tiny_decoder.write_model("plain.onnx", "plain")  # which has other inputs than the project's
    targets = ("-t", "cpu", "-t", SPOILED, "-t", "cpu:model=plain.onnx")
    lengths = ("--prompt-tokens", "8,300", "--new-tokens", 10)
    done = gpux("bench", tiny, *targets, *lengths, *QUICK, "--json", "-o", "race.csv")
    rows = done.json["targets"]
    assert [row["parity"]["status"] for row in rows] == ["reference", "differ", "match"] * 2
    assert SPOILED not in done.json["winners"].values()
    assert [row["dims"]["prompt_tokens"] for row in rows] == [8] * 3 + [300] * 3
    for row in rows:
        assert 0 < row["ttft_ms"] < row["median_ms"]
        rate = 1000 * row["dims"]["prompt_tokens"] / row["ttft_ms"]
        assert row["prompt_tokens_per_second"] == pytest.approx(rate)
        assert row["between_tokens_p50_ms"] <= row["between_tokens_p99_ms"]
        assert row["tokens_per_second"] > 0 < row["peak_memory_bytes"]
        assert row["verdict"]
    with Path("race.csv").open() as file:
        assert float(list(csv.DictReader(file))[1]["kl"]) == rows[1]["parity"]["grade"]["kl"]
    assert gpux("compare", done.json["id"], done.json["id"]).status == 0


@pytest.mark.slow
def test_each_token_of_a_timed_run_is_kept(tiny):
    shown = gpux("bench", tiny, "--prompt-tokens", 5, "--new-tokens", 7, *QUICK, "-o", "race.json")
    assert "between tokens p50" in shown.out
    (row,) = json.loads(Path("race.json").read_bytes())["targets"]
    for piece in (piece for process in row["processes"] for piece in process["slices"]):
        for whole, tokens in zip(piece["samples_ns"], piece["tokens_ns"], strict=True):
            assert len(tokens) == 7
            assert sum(tokens) <= whole


@pytest.mark.slow
def test_dimensions_still_race_single_runs_and_lengths_can_be_stored(tiny, encoder):
    (row,) = gpux("bench", tiny, "--dim", "sequence_length=1", *QUICK, "--json").json["targets"]
    assert (row["status"], row["ttft_ms"], row["dims"]["kv_cache_dim"]) == ("ok", None, 16)
    configure(tiny / "model.onnx", task="generate", benchmark={"dims": {"new_tokens": 3}})
    (row,) = gpux("bench", tiny, *QUICK, "--json").json["targets"]
    assert row["dims"] == {"prompt_tokens": 128, "new_tokens": 3}
    assert "context of 512" in gpux("bench", tiny, "--prompt-tokens", 510).err
    assert "either" in gpux("bench", tiny, "--new-tokens", 2, "--input", "Hi").err
    assert "cannot generate" in gpux("bench", encoder, "--new-tokens", 2).err


@pytest.mark.parametrize("noise", [0.02, 0.3])
@pytest.mark.slow
def test_the_figures_are_those_of_the_whole_distributions(tiny, noise):
    noisy = tiny_decoder.write_spoiled("spoiled.onnx", noise)
    done = evaluated(tiny, "-t", "cpu", "-t", SPOILED, "--limit", 4)
    texts = passages(tiny, limit=4).tokens
    following = np.concatenate([text[1:] for text in texts])

    def log_shares(*weights):
        logits = np.concatenate([logits_of(text[:-1], *weights) for text in texts])
        return logits - np.log(np.exp(logits).sum(1, keepdims=True))

    p, q = log_shares(), log_shares(noisy)
    kl = (np.exp(p) * (p - q)).sum(1)
    right, ours = (np.exp(-side[np.arange(len(p)), following].mean()) for side in (p, q))
    result, found = done.json, done.json["targets"][1]
    assert (result["metric"], result["count"]) == ("perplexity", len(p))
    assert (result["reference"], found["value"]) == pytest.approx((right, ours), 1e-4)
    assert found["drop"] == pytest.approx(right - ours, abs=right * 1e-4)
    assert found["kl"] == pytest.approx(kl.mean(), 0.01)
    assert found["kl_p99"] == pytest.approx(np.percentile(kl, 99), 0.05)
    assert found["agreement"] == pytest.approx((p.argmax(1) == q.argmax(1)).mean(), abs=0.002)
    assert (found["passes"], done.status) == ((True, 0) if noise < 0.1 else (False, 1))
    assert result["changes"][0]["answers"].keys() == {SPOILED}


@pytest.mark.slow
def test_limits_on_perplexity_and_agreement(tiny):
    sharper = tiny_decoder.WEIGHTS | {"ones": tiny_decoder.WEIGHTS["ones"] * np.float32(1.05)}
    tiny_decoder.write_model("spoiled.onnx", weights=sharper)
    common = (tiny, "-t", SPOILED, "--limit", 2, "--budget", 0.05)
    assert "its perplexity rises by" in gpux("eval", *common, "--max-drop", "1%").out
    assert gpux("eval", *common, "--max-drop", "99%").status == 0
    assert "of the tokens, under" in gpux("eval", *common, "--min-agreement", 1).out


def test_an_interval_covers_the_mean_of_texts_that_differ():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        low, high = mean_interval([random.normal(random.normal(), 1, 50) for _ in range(5)])
        covered += low < 0 < high
    assert 925 < covered < 975


@pytest.mark.slow
def test_text_is_read_however_it_was_saved(tiny):
    paragraphs = PROSE.split("\n\n")[:1] * 3
    Path("clean.txt").write_text("\n\n".join(paragraphs), "utf-8")
    Path("windows.txt").write_text(
        "\ufeff" + "\n\n".join(paragraphs) + "\n", "utf-8", newline="\r\n"
    )
    Path("rows.jsonl").write_text("\n".join(json.dumps({"text": each}) for each in paragraphs))
    Path("folder").mkdir()
    for number, each in enumerate(paragraphs):
        Path(f"folder/{number}.txt").write_text(each, "utf-8")
    found = [passages(tiny, name).tokens for name in ("windows.txt", "rows.jsonl", "folder")]
    assert found == [passages(tiny, "clean.txt").tokens] * 3
    Path("empty.txt").write_text("a")
    assert "too little text" in evaluated(tiny, "--data", "empty.txt").err
    Path("long.txt").write_text(PROSE * 200, "utf-8")
    long = passages(tiny, "long.txt")
    assert len(long.tokens) == 256
    assert long.available == pytest.approx(200 * passages(tiny).available, 0.05)


def unpacked(rounded, rows, block):
    def nibbles(packed):
        return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1).astype(float)

    points = nibbles(rounded.zero_points)[:, : rounded.scales.shape[1]]
    steps = nibbles(rounded.packed) - points.repeat(block, 1)
    return (steps * rounded.scales.astype(float).repeat(block, 1))[:, :rows].T


@pytest.mark.parametrize(("rows", "block"), [(96, 32), (50, 16), (128, 128)])
def test_gptq_loses_less_than_rounding_each_weight_alone(rows, block):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 12)) @ random.normal(size=(12, rows))
    inputs += 0.3 * random.normal(size=inputs.shape)
    weight = random.normal(size=(rows, 20)).astype(np.float32)
    weight[:, 0], inputs[:, 3] = 0, 0

    def error(moments):
        found = unpacked(round_weight(weight, moments, block), rows, block)
        return np.linalg.norm(inputs @ (found - weight)) / np.linalg.norm(inputs @ weight)

    assert error(inputs.T @ inputs) < 0.6 * error(np.eye(rows)) < 0.08
    assert error(np.zeros((rows, rows))) < 0.13


@pytest.mark.parametrize("form", ["builder", "plain"])
@pytest.mark.slow
def test_variants_store_a_tied_table_once_and_gptq_is_closer(tmp_path, form):
    project = open_project(str(tiny_decoder.write(tmp_path / "m", form).parent), Job())
    names = ["int8-weights", "int4-gptq,keep=embed", "int4,keep=lm_head", "int4,block=16", "int4"]
    targets = [f"cpu:variant={name}" for name in names]
    done = evaluated("m", "--limit", 4, *(part for each in targets for part in ("-t", each)))
    eight, gptq, kept, fine, four = (each["kl"] for each in done.json["targets"])
    assert 0 < eight < gptq < kept < four
    assert fine < four
    made = make_plan(project, parse_target(targets[0]), Job()).model
    assert made.ops["GatherBlockQuantized"] == 1
    assert made.parameters < 1.2 * tiny_decoder.PARAMETERS


@pytest.mark.slow
def test_a_merged_decoder_has_int4_but_no_gptq(tmp_path):
    tiny_decoder.write(tmp_path / "m", "merged")
    done = evaluated("m", "--limit", 1, "-t", "cpu:variant=int4", "-t", "cpu:variant=int4-gptq")
    plain, gptq = done.json["targets"]
    assert plain["kl"] > 0
    assert "main graph" in gptq["error"]


def test_gptq_is_refused_where_its_scales_would_not_be_folded(tiny):
    done = gpux("generate", tiny, "Hi", "-t", "cpu:variant=int4-gptq,optimize=none")
    assert (done.status, "optimize=basic" in done.err) == (1, True)


def test_a_search_judges_no_passage_that_it_calibrates_on(tiny):
    (tiny / "text.txt").write_text(PROSE, "utf-8")
    configure(tiny / "model.onnx", task="generate", evaluation={"data": "text.txt"})
    project = open_project(str(tiny), Job())
    tuning_data = TuningData.gather(project, TuneOptions(), 1000, Job())
    parts = tuning_data.evaluator.passages, tuning_data.held_out.passages
    seen = calibration_passages(project, "text.txt")
    own = [each for each in seen if each in passages(tiny).tokens]
    assert sorted([*parts[0], *parts[1], *own]) == sorted(passages(tiny).tokens)
    assert min(map(len, (*parts, own))) > 3


def test_4_bits_are_not_repaired_where_8_bits_miss_the_limit():
    board, ranked = Leaderboard("size", {"max_kl": 0.05}, lambda _: None), []
    for name, kl in (("int8-weights", 0.06), ("int4", 1.6)):
        grade = Scores(metric="perplexity", count=99, passes=False, kl=kl, kl_interval=(kl, kl))
        found = Candidate(target=f"cpu:variant={name}", status="rejected", grade=grade)
        board.add(parse_target(found.target), Screening(candidate=found))
    for target in board:
        DecoderRepairer(None, board, None, ranked.append).repair(target)
    assert [target.variant for target in ranked] == ["int8-weights"]


def test_4_bits_are_repaired_where_8_bits_were_never_evaluated():
    board, ranked = Leaderboard("size", {"max_kl": 0.05}, lambda _: None), []
    for name, status in (("int8-weights", "dropped"), ("int4", "rejected")):
        found = Candidate(target=f"cpu:variant={name}", status=status)
        board.add(parse_target(found.target), Screening(candidate=found))
    DecoderRepairer(None, board, None, ranked.append).repair(parse_target("cpu:variant=int4"))
    assert [target.variant for target in ranked] == ["int4"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_tune_mixes_bits_to_keep_a_limit_on_kl_and_saves_it(tiny):
    done = gpux("tune", tiny, "--goal", "size", "--max-kl", 0.03, "--write", "--json")
    assert done.status == 0, done.err
    best, by_target = done.json["best"], {c["target"]: c for c in done.json["candidates"]}
    assert "keep=" in best["target"]
    assert best["grade"]["kl_interval"][1] <= 0.03 >= best["confirmation"]["kl"] == best["kl"]
    assert best["size_bytes"] < by_target["cpu:variant=int8-weights"]["size_bytes"]
    assert by_target["cpu:variant=int4-gptq"]["status"] == "rejected"
    assert "cpu:variant=int4-gptq,block=64" in by_target
    assert gpux("validate", tiny, "--json").json["diagnostics"] == []
    again = evaluated(tiny)
    assert (again.status, again.json["limits"]["max_kl"]) == (0, 0.03)
    assert again.json["targets"][1]["target"] == best["target"]
    assert (
        gpux("generate", tiny, "Hi", "--max-tokens", 2, "--json").json["target"] == best["target"]
    )


def test_a_table_that_is_too_long_to_hold_is_thinned_evenly(tiny, monkeypatch):
    words = PROSE.split()[:4000]
    name = write_parquet({"text": words})
    whole = passages(tiny, name)
    monkeypatch.setattr(
        "gpux_tui.generation.passages._MAX_KEPT_CHARACTERS", len("".join(words)) // 3
    )
    thinned = passages(tiny, name)
    assert thinned.tokens == passages(tiny, write_parquet({"text": words[::4]})).tokens
    assert thinned.available == pytest.approx(whole.available, rel=0.2)
