"""Tuning speech models: part by part, and without a choice that rests on luck."""

from pathlib import Path

import pytest
import tiny_speech
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from judging_in_process import evaluator_of
from support import gpux

from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import Scores
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.project.project import open_project
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import CPU_TARGET, parse_target
from gpux_tui.tasks.metrics.error_rates import WordErrorRate
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.memory_budget import MemoryBudget
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.part_search import PartsRepairer, PartsSearchSpace
from gpux_tui.tune.report import short_name
from gpux_tui.tune.result import Candidate, Screening
from gpux_tui.tune.schedule import SearchSchedule
from gpux_tui.tune.time_budget import TimeBudget
from gpux_tui.variants.part_inputs import calibration_inputs
from gpux_tui.variants.recipes import Layer, Ranking

ENCODER = "encoder.variant=int8-rows-gptq"
DECODER = "decoder.variant=int8-weights,decoder.block=32"
INT4 = "decoder.variant=int4"
BOTH = f"cpu:data=d,{ENCODER},{DECODER}"
ONE_POINT = Limits(max_drop=0.01)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return open_project(str(tiny_speech.write_whisper(tmp_path_factory.mktemp("w"))), Job()).model


def new_board():
    board = Leaderboard("latency", ONE_POINT.as_dict(), lambda _: None)
    screen(board, CPU_TARGET, True)
    return board


def screen(board, target, passes):
    """Each part that has a variant makes a target faster."""
    speedup = 1 + sum(keys.variant is not None for keys in target.parts.values())
    status = "accepted" if passes else "rejected"
    board.add(
        target, Screening(candidate=Candidate(target=str(target), status=status, speedup=speedup))
    )
    return board[target]


def explored(model, spoiled=None, provider="cpu", **evidence):
    evidence = {"has_real_inputs": True, "row_count": 20} | evidence
    cpu = Processor("", "x86_64", 2, 2, ())
    space = PartsSearchSpace(model.with_dims({}), TuneOptions(), cpu, True, "d", **evidence)
    state = ProviderState(name=provider, env="default", status="ready", reason="")
    board = new_board()
    for stage in space.stages(Machine([], [state])):
        for form in stage:
            target = space.on_top_of(form, board.leaders())
            if target not in board:
                screen(board, target, not spoiled or spoiled not in str(target))
    return [str(target) for target in board][1:]


def test_a_part_is_tried_alone_only_if_the_two_fail_together(model):
    assert explored(model) == [BOTH, f"cpu:data=d,{ENCODER},{INT4}"]
    assert explored(model, "encoder") == [BOTH, f"cpu:{DECODER}", f"cpu:{INT4}"]
    assert explored(model, "decoder") == [
        *(BOTH, f"cpu:{DECODER}", f"cpu:data=d,{ENCODER}"),
        f"cpu:data=d,{ENCODER},{INT4}",
    ]


def test_a_lower_precision_needs_recordings_and_a_coarse_one_needs_many(model):
    assert explored(model, row_count=19) == [BOTH]
    assert explored(model, has_real_inputs=False) == []
    assert explored(model, provider="cuda", has_real_inputs=False) == ["cuda"]
    assert "cuda:precision=fp16" in explored(model, provider="cuda")


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.floats(0.001, 1), min_size=2, max_size=40), st.integers(1, 40))
def test_a_repair_keeps_ever_more_of_the_part_at_fault_in_a_few_attempts(model, errors, needed):
    layers = [Layer(names=[f"n{i}"], op="", weights=1, sensitivity=e) for i, e in enumerate(errors)]
    board = new_board()
    screen(board, parse_target(f"cpu:{DECODER}"), True)
    screen(board, parse_target(BOTH), False)
    counts = []

    def attempt(target, change):
        kept = target.for_part("encoder").kept
        others = [layer for layer in layers if layer.names[0] not in kept]
        assert min(errors[int(name[1:])] for name in kept) >= max(o.sensitivity for o in others)
        assert (target.decoder.keep, "its encoder's" in change) == (None, True)
        counts.append(len(kept))
        return screen(board, target, len(kept) >= needed)

    def rank(_, part):
        assert part == "encoder"
        return Ranking(layers=layers, inputs=1)

    PartsRepairer(model.parts, board, attempt, rank).repair(parse_target(BOTH))
    assert counts == sorted(set(counts))
    assert len(counts) <= 4
    assert all(count < needed for count in counts[:-1])


def test_the_board_and_its_names_know_the_layers_that_a_part_keeps():
    board = new_board()
    for keep in ("a+b", "a"):
        screen(board, parse_target(f"{BOTH},encoder.keep={keep}"), True)
    assert [short_name(board[target]) for target in board.leaders()] == [
        "cpu, encoder int8-rows-gptq, 1 kept, decoder int8-weights, decoder.block=32",
        "cpu",
    ]


def test_each_part_needs_memory_by_its_own_size_and_variant(model):
    memory = MemoryBudget(model)
    texts = ("cpu", "cpu:encoder.variant=int8", "cpu:decoder.variant=int8", "cpu:variant=int8")
    plain, encoder, decoder, both = (memory.bytes_to_run(parse_target(text)) for text in texts)
    assert both < decoder < encoder < plain
    assert memory.bytes_to_make(CPU_TARGET) == 0 < memory.bytes_to_make(parse_target(texts[1]))


def test_a_slow_finalist_has_time_for_more_than_one_run():
    board = new_board()
    board.screening(CPU_TARGET).turn_seconds = 4
    assert SearchSchedule(TimeBudget(1, Job()), board).seconds_per_finalist([CPU_TARGET]) > 4


def scores(changed, wer=0.18, count=15, half_width=0.02):
    """The target's WER is the reference's."""
    return Scores(
        metric_info=WordErrorRate.info,
        count=count,
        value=wer,
        drop=0,
        drop_interval=(-half_width, half_width),
        edit_rate=changed,
        passes=True,
    )


@pytest.mark.parametrize(
    ("found", "passes"),
    [
        (scores(0.05), True),
        (scores(0.07), False),
        (scores(0.05, wer=0.04), False),  # A good model has fewer errors that changes could mend.
        (scores(0.01, wer=0), True),
        (scores(0.07, count=500, half_width=0.005), True),
        (scores(0.07, count=5, half_width=0), False),
        (scores(None), True),
    ],
)
def test_an_unproven_candidate_must_change_few_words(found, passes):
    assert ONE_POINT.judge(found).passes
    judged = ONE_POINT.judge_candidate(found)
    assert judged.passes == passes
    assert passes or "against the original is" in judged.reason


def test_the_first_rows_rule_out_only_far_too_many_changes():
    found = [ONE_POINT.judge_candidate(scores(changed, count=8)) for changed in (0.07, 0.2)]
    assert [ONE_POINT.rule_out(each, 100) for each in found] == [False, True]


@pytest.mark.parametrize(("words", "held_out"), [(99, None), (100, 10)])
def test_rows_are_held_out_only_if_they_have_many_words(tmp_path, words, held_out):
    project = open_project(str(tiny_speech.write_ctc(tmp_path / "ctc")), Job())
    table = tiny_speech.write_clips(project.folder, tiny_speech.sentences(20, length=5))
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([header, *(row + " cat" * (words - 5) for row in rows)]))
    _, part = evaluator_of(project, str(table)).split(None)
    assert (part and part.size) == held_out


def test_calibration_reaches_both_branches_of_a_merged_decoder(tmp_path):
    project = open_project(str(tiny_speech.write_whisper(tmp_path / "w", merged=True)), Job())
    tiny_speech.write_audio(tmp_path / "a.wav", tiny_speech.speak("cat dog fish"))
    [example] = task_of(project).preprocess(tmp_path / "a.wav", Job())
    runs = calibration_inputs(project, "decoder", [example.feeds], Job())
    assert [run["use_cache_branch"].item() for run in runs] == [False, True]


@pytest.mark.slow
@pytest.mark.usefixtures("short_races")
def test_the_winner_is_saved_with_the_keys_of_its_parts(only, monkeypatch):
    monkeypatch.setattr(PartsSearchSpace, "with_other_settings", lambda *_: ())
    tiny_speech.write_whisper(Path())
    tiny_speech.write_clips(Path(), tiny_speech.sentences(8))
    only(f"cpu:{DECODER}")
    found = gpux("tune", "--data", "transcripts.csv", "--goal", "size", "--write", "--json").json
    best = found["best"]
    assert (best["target"], best["grade"]["edit_rate"]) == (f"cpu:{DECODER}", 0)
    assert (found["rows"]["held_out"], found["batchable"]) == (0, False)
    saved = yaml.safe_load(Path("gpux.yml").read_text())["runtime"]["gpu"]
    assert saved == {"backend": "cpu", "decoder": {"variant": "int8-weights", "block": 32}}
