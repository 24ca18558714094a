"""What a search tries, in which order, and how it repairs and shows it."""

import math
from functools import partial

import numpy as np
import pytest
import tiny_decoder
from hypothesis import given
from hypothesis import strategies as st
from runnable_models import opened
from small_models import write_model

from gpux_tui import read_model
from gpux_tui.compare.scores import Scores
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import parse_target
from gpux_tui.tune.chart import frontier, trade_off_chart
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.notes import closing_notes
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.repair import Repairer
from gpux_tui.tune.report import conclusion
from gpux_tui.tune.result import Candidate, Screening, Standings, TuneResult
from gpux_tui.tune.search_space import DecoderSearchSpace, SearchSpace
from gpux_tui.variants.recipes import Layer, Ranking


@pytest.fixture
def stages():
    def tried(folder, names=("cpu",), data=None, features=("VNNI",), space=SearchSpace, **options):
        cpu = Processor("", "x86_64", 2, 2, features)
        states = [ProviderState(name=n, env="default", status="ready", reason="") for n in names]
        model = opened(folder).model.with_dims({})
        found = space(model, TuneOptions(**options), cpu, bool(data), data).stages(
            Machine([], states)
        )
        return [list(map(str, stage)) for stage in found]

    return tried


def test_candidates_suit_each_provider_and_the_likeliest_come_first(encoder, stages):
    names = ("tensorrt", "cuda", "openvino", "cpu")
    first, later = stages(encoder, names)
    assert first == [
        *("tensorrt", "cuda", "cpu:variant=fused+int8", "openvino"),
        *("tensorrt:precision=bf16", "cuda:variant=fused,precision=fp16"),
        "openvino:precision=bf16",
    ]
    assert not [t for t in later if "variant" in t and t.startswith(("tensorrt", "openvino"))]
    assert stages(encoder, features=())[0][0] == "cpu:variant=fused+int8-narrow"
    assert stages(encoder, goal="cpu")[0] == ["cpu:threads=1", "cpu:variant=fused+int8"]
    hurried = stages(encoder, space=partial(SearchSpace, is_hurried=True))
    assert (hurried[0], hurried[1][0]) == (["cpu:variant=int8"], "cpu:variant=fused+int8")
    assert stages(encoder, goal="size")[0] == ["cpu:variant=int4", "cpu:variant=int8-weights"]


def test_a_convolutional_net_gets_static_int8_first_and_no_dynamic_one(stages):
    text = "(float[1,8,32,32] x) => (float[1,8,30,2] y) { c = Conv(x, k) y = MatMul(c, w) }"
    first, later = stages(write_model(text, k=(8, 8, 3, 3), w=(30, 2)), data="d")
    assert first == ["cpu:variant=int8-minmax,data=d"]
    assert set(later) - set(first) == {"cpu:variant=int8-percentile,data=d"}
    careful = partial(SearchSpace, needs_corrected_int8=True)
    first, later = stages("model.onnx", data="d", space=careful)
    assert set(first + later) == {"cpu:variant=int8-gptq,data=d"}


def test_a_decoder_gets_float16_only_where_the_provider_would_not_use_it_anyway(tmp_path, stages):
    folder = tiny_decoder.write(tmp_path / "m", "builder").parent
    first, later = stages(folder, ("cuda", "webgpu"), space=DecoderSearchSpace)
    assert first == ["cuda", "webgpu", "webgpu:precision=fp16"]
    assert "cuda:variant=int4" in later
    assert "cuda:precision=fp16" not in later


def test_settings_follow_the_goal():
    cpu = Processor("", "x86_64", 4, 4, ())

    def tried(leader, node="Relu(x)", space=SearchSpace, **options):
        text = f"(float[4] x) => (float[4] y) {{ y = {node} }}"
        model = read_model(write_model(text, f"{node[:4]}.onnx"))
        found = space(model, TuneOptions(**options), cpu).with_other_settings(parse_target(leader))
        return list(map(str, found))

    assert tried("cpu") == ["cpu:threads=2", "cpu:threads=1"]
    assert "SkipLayerNormFusion" in tried("cpu", "LayerNormalization(x, x)")[0]
    assert tried("cpu", goal="throughput")[:2] == [
        "cpu:threads=2,streams=2",
        "cpu:threads=1,streams=4",
    ]
    assert tried("cpu", goal="throughput", space=DecoderSearchSpace) == tried("cpu")
    assert tried("cpu", goal="cpu")[:2] == ["cpu:threads=1", "cpu:spin=false"]
    assert "spin" not in " ".join(tried("cpu:threads=1", goal="cpu"))
    assert tried("cpu", goal="memory")[0] == "cpu:arena=false"
    assert "arena" not in " ".join(tried("openvino", goal="memory"))
    assert tried("cuda:variant=fused", fixed=True) == [
        "cuda:variant=fused,prefer_nhwc=1",
        "cuda:variant=fixed+fused",
        "cuda:variant=fused,cuda_graph=true",
    ]


def test_the_best_so_far_is_a_clear_and_confirmed_win_by_the_goal():
    board = Leaderboard("memory", {}, lambda _: None, has_held_out=True)

    def add(text, saving, passes=None):
        scores = None if passes is None else Scores(count=50, passes=passes)
        figures = {"speedup": 1 / saving, "saving": saving, "confirmation": scores}
        candidate = Candidate(target=text, status="accepted", **figures)
        board.add(parse_target(text), Screening(candidate=candidate))
        return board.best_so_far()

    assert add("cpu", 1, True) is None
    assert add("cpu:threads=1", 1.1, True) is None
    assert add("cpu:variant=int4", 4) is None
    assert add("cpu:variant=int8", 2, True).variant == "int8"
    assert add("cpu:variant=fp16", 3, False).variant == "int8"


def repaired(
    target, passes, model=None, layers=(), could_lead=lambda _: True, is_convolutional=False
):
    """The targets that a repair tries, where `passes` stands for measuring one."""
    tried = []

    def attempt(changed, _):
        tried.append(changed)
        status = "accepted" if passes(changed) else "rejected"
        return Candidate(target=str(changed), status=status, speedup=2)

    ranking = Ranking(layers=[Layer(names=[name], op="", weights=1) for name in layers], inputs=1)
    board = Leaderboard("latency", {"max_drop": 0.01}, lambda _: None)
    board.add(
        parse_target(target), Screening(candidate=Candidate(target=target, status="rejected"))
    )
    board.could_lead = could_lead
    Repairer(model, board, attempt, lambda _: ranking, is_convolutional).repair(
        parse_target(target)
    )
    return tried


@given(st.integers(2, 200), st.data())
def test_a_repair_finds_the_fewest_layers_in_few_steps(count, data):
    needed, names = data.draw(st.integers(1, count - 1)), [f"n{n}" for n in range(count)]
    tried = repaired("cpu:variant=int8", lambda target: len(target.kept) >= needed, layers=names)
    assert min((t.kept for t in tried if len(t.kept) >= needed), key=len) == names[:needed]
    assert len(tried) <= 2 * math.log2(needed) + 2


def test_a_repair_stops_where_it_would_no_longer_lead():
    tried = repaired(
        "cpu:variant=int8", lambda _: False, layers="abcdefgh", could_lead=lambda _: False
    )
    assert [target.keep for target in tried] == ["a"]


def test_a_convolutional_net_is_rounded_better_before_any_layer_is_kept():
    def tried(passes):
        found = repaired(
            "cpu:variant=optimized+int8-minmax", passes, layers="abc", is_convolutional=True
        )
        return [str(target).removeprefix("cpu:variant=optimized+") for target in found]

    assert tried(lambda target: target.has_step("int8-gptq")) == ["int8-percentile", "int8-gptq"]
    assert tried(lambda target: target.keep)[2:] == ["int8-gptq,keep=a"]


def test_half_precision_is_clamped_first_and_static_int8_clipped_first():
    text = "(float[4] x) => (float[4] y) { y = Mul(x, lowest) }"
    model = read_model(write_model(text, lowest=np.float32(-3.4e38)))
    for target, mended in (
        ("openvino:precision=bf16", "openvino:variant=clamped,precision=bf16"),
        ("cuda:variant=fused+fp16", "cuda:variant=clamped+fused+fp16"),
        ("cpu:variant=int8-minmax", "cpu:variant=int8-percentile"),
    ):
        assert list(map(str, repaired(target, lambda _: True, model))) == [mended]


@pytest.mark.parametrize(("lowest", "first"), [(-3.4e38, 1), (-1e4, 0)])
def test_a_candidate_that_clamping_may_mend_is_repaired_before_the_others(lowest, first):
    text = "(float[4] x) => (float[4] y) { y = Mul(x, lowest) }"
    model = read_model(write_model(text, lowest=np.float32(lowest)))
    waiting = [parse_target("cpu:variant=int8"), parse_target("openvino:precision=bf16")]
    assert Repairer(model, None, None, None).choose(waiting) == waiting[first]


@pytest.mark.parametrize(
    ("agreement", "limits", "is_told"),
    [(0.4, {"max_drop": 0.01}, True), (0.97, {}, False), (0.4, {"min_agreement": 0.3}, False)],
)
def test_a_winner_whose_answers_differ_is_pointed_out(agreement, limits, is_told):
    grade = Scores(count=100, passes=True, drop=0, agreement=agreement)
    board, cpu = Leaderboard("size", limits, lambda _: None), parse_target("cpu")
    board.add(cpu, Screening(candidate=Candidate(target="cpu", status="best", grade=grade)))
    assert ("on only 40.0% of the rows" in " ".join(closing_notes(board, cpu, None, 1))) == is_told


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_the_frontier_has_just_the_points_that_none_beats(points):
    def is_beaten(point):
        return any(p != point and p[0] >= point[0] and p[1] >= point[1] for p in points)

    assert sorted(frontier(points)) == sorted({p for p in points if not is_beaten(p)})


def test_the_chart_plots_speed_against_the_metric_with_the_limit():
    def graded(status, speedup, value):
        grade = Scores(metric="accuracy", count=9, passes=True, value=value)
        return Candidate(target="cpu", status=status, speedup=speedup, grade=grade)

    seen = [graded("finalist", 1, 0.9), graded("rejected", 3, 0.5), graded("dropped", 2, 0.4)]
    seen.insert(1, Candidate(target="cuda", status="rejected", reason="it did not load"))
    chart = trade_off_chart(Standings(limits={"max_drop": 0.01}, candidates=seen), selected=2)
    assert {label.text: (label.x, label.y, label.is_selected) for label in chart.labels} == {
        "1": (0.9, 1, False),
        "3": (0.5, 3, True),
        "4": (0.4, 2, False),
    }
    assert (chart.x_limit, chart.series[-1].x) == (0.89, [0.9, 0.5])


def test_an_original_that_wins_on_cost_is_held_against_what_the_config_runs():
    original = Candidate(target="cpu", status="best", cpu_ms=2, saving=1)
    present = Candidate(target="openvino", status="finalist", cpu_ms=8, saving=0.25)
    found = TuneResult.model_construct(
        goal="cpu",
        candidates=[original, present],
        best=original,
        present="openvino",
        keeps_present=False,
        speedup_over_present=3,
    )
    assert conclusion(found).startswith("Best: cpu, 2 ms of CPU time in place of 8 ms,")
