"""Whatever reads a graph sees both parts of a model."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
import tiny_speech
from driving import workbench
from hypothesis import given
from hypothesis import strategies as st
from support import gpux
from tiny_speech import FRAMES, speak, write_audio

from gpux_tui.base.jobs import Job
from gpux_tui.causes.changes import changes_between
from gpux_tui.causes.splitting import split_step
from gpux_tui.causes.steps import Stage, Step
from gpux_tui.model.reading import read_model
from gpux_tui.profile.attribution import Kernel, attribute
from gpux_tui.profile.divergence import trace
from gpux_tui.profile.parts import window_inputs
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import CPU_TARGET, PartKeys, Target, parse_target
from gpux_tui.ui.messages import NodeChosen


@pytest.fixture
def whisper(tmp_path):
    return tiny_speech.write_whisper(tmp_path / "whisper")


@pytest.fixture
def merged(tmp_path):
    return tiny_speech.write_whisper(tmp_path / "merged", merged=True)


def with_other_operator(model, path, old, new):
    proto = onnx.load(model)
    node = next(node for node in proto.graph.node if node.op_type == old)
    node.op_type = new
    onnx.save(proto, path)
    return node.name


def test_inspect_gives_the_whole_and_each_part_at_one_step(merged):
    whole = gpux("inspect", merged, "--dim", "past_sequence=5", "--nodes", "--json").json
    files = [read_model(merged / f"{name}.onnx") for name in whole["parts"]]
    for key in ("parameters", "node_count", "size_bytes"):
        assert whole[key] == sum(getattr(file, key) for file in files)
    assert whole["macs"] is None
    decoder = whole["parts"]["decoder"]
    dims = {"batch": 1, "sequence": 1, "past_sequence": 5, "encoder_sequence": FRAMES}
    assert decoder["dims"] == dims
    assert len(decoder["nodes"]) == files[1].node_count
    assert gpux("inspect", merged, "--part", "decoder", "--json").json["ops"] == files[1].ops
    shown = gpux("inspect", merged).out
    assert all(words in shown for words in ("tokens", "The encoder", "use_cache_branch"))
    assert 'mean "past_sequence"' in gpux("inspect", merged, "--dim", "pst_sequence=5").err


def test_a_command_for_one_graph_asks_which_part(whisper):
    assert "decoder with --part" in gpux("extract", whisper, "-o", "a.onnx").err
    assert 'mean "decoder"' in gpux("extract", whisper, "-o", "a.onnx", "--part", "decodr").err
    assert (
        "no parts"
        in gpux("inspect", shutil.copy(whisper / "decoder.onnx", "."), "--part", "decoder").err
    )
    assert "--part" in gpux("compare", whisper, "decoder.onnx").err
    assert "--part" in gpux("compare", whisper, whisper, "-o", "a.html").err
    done = gpux("extract", whisper, "-o", "a.onnx", "--part", "decoder", "--to", "logits", "--json")
    assert "input_ids" in done.json["inputs"]


def test_a_reduced_runtime_gets_the_operators_of_both_parts_at_their_opsets(whisper):
    decoder = onnx.load(whisper / "decoder.onnx")
    decoder.opset_import[0].version = 16
    onnx.save(decoder, whisper / "decoder.onnx")
    _, older, newer = gpux("operators", whisper, "--no-types").out.splitlines()
    assert older.startswith("ai.onnx;16;Abs,") and "Pad" not in older
    assert newer.startswith("ai.onnx;17;") and "Pad" in newer


def test_compare_finds_the_part_that_differs(whisper):
    name = with_other_operator(whisper / "decoder.onnx", "other.onnx", "Abs", "Neg")
    target = ("-t", "cpu:decoder.model=other.onnx")
    whole = gpux("compare", whisper, *target, "--no-times", "--json").json
    assert not whole["same"] and whole["parts"]["encoder"]["same"]
    assert [item["name"] for item in whole["parts"]["decoder"]["changed"]] == [name]
    one = gpux("compare", whisper, "other.onnx", "--part", "decoder", "--no-times", "--json").json
    assert one["changed"] == whole["parts"]["decoder"]["changed"]


def test_an_if_does_not_take_the_node_that_writes_under_its_name(merged):
    proto = onnx.load(merged / "decoder.onnx")
    for branch in proto.graph.node[0].attribute:
        branch.g.node[-1].output[0] = branch.g.output[0].name = "logits"
    onnx.save(proto, "named.onnx")
    graph = read_model("named.onnx").declared_graph
    last = graph.nodes[0].bodies["then_branch"].nodes[-1]
    kernels = [Kernel("if", "If", "cpu"), Kernel(last.name, last.op_type, "cpu")]
    attribute(kernels, graph, graph, [], None)
    assert [kernel.members for kernel in kernels] == [[graph.nodes[0]], [last]]


PART_KEYS = st.builds(
    PartKeys, model=st.sampled_from([None, "a.onnx"]), variant=st.sampled_from([None, "int8"])
)
TARGETS = st.builds(Target, st.just("cpu"), encoder=PART_KEYS, decoder=PART_KEYS)


@given(TARGETS, TARGETS)
def test_why_changes_one_key_of_one_part_at_a_time(reference, target):
    before = reference.part_settings.items()
    for change in changes_between(reference, target, "same environment", ("a", "a")):
        after = change.target.part_settings.items()
        [(key, _)] = before ^ after
        assert key in change.name
        before = after
    assert before == target.part_settings.items()


@pytest.mark.slow
def test_a_profile_weighs_the_middle_step_by_the_number_of_steps(merged):
    clip = write_audio(Path("clip.flac"), speak("cat dog bird fish horse sheep"))
    whole = gpux("profile", merged, "-i", clip, "--trace", "trace.json", "--json").json
    encoder, decoder = whole["parts"].values()
    assert (encoder["steps"], decoder["steps"]) == (1, 8)
    assert decoder["dims"]["sequence"] == 1 and decoder["dims"]["past_sequence"] == 5
    assert encoder["share"] + decoder["share"] == pytest.approx(1)
    assert whole["total_ms"] == pytest.approx(encoder["total_ms"] + 8 * decoder["total_ms"])
    parts = {node["name"]: node["part"] for node in whole["nodes"]}
    assert parts["/later/head/MatMul"] == "decoder" and "/first/head/MatMul" not in parts
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    first, second = [event for event in events if event["name"] == "model_run"]
    assert second["ts"] >= first["ts"] + first["dur"]


@pytest.mark.slow
def test_why_finds_the_part_with_the_error_and_the_part_with_the_other_kernels(whisper):
    name = with_other_operator(whisper / "decoder.onnx", "other.onnx", "Abs", "Neg")
    target = parse_target(f"cpu:decoder.model={Path('other.onnx').absolute().as_posix()}")
    project = open_project(str(whisper), Job())
    clip = write_audio(Path("clip.flac"), speak("cat dog bird"))
    inputs = window_inputs(project, {}, Job(), str(clip))
    divergence = trace(project, target, inputs, Job()).divergence
    assert (divergence.part, divergence.node) == ("decoder", name)
    step = Step(Stage(CPU_TARGET, None), Stage(target, None), [], 100, 200, "slower")
    [split] = split_step(project, step, inputs, Job())
    assert split.part == "decoder"
    assert "Neg" in {kernel.op for kernel in split.after.kernels}


@pytest.mark.slow
async def test_the_pane_switches_between_parts_and_reloads_for_the_tokenizer(whisper):
    async with workbench(whisper) as ui:
        pane = ui.controller.model
        await ui.sees("Tree, encoder")
        await ui.press(">")
        await ui.sees("Tree, decoder")
        await ui.fill("d", "past_sequence=7")
        await ui.sees("past_sequence=7")
        await ui.pilot.click(pane.part_bar, offset=(4, 0))
        await ui.sees("Tree, encoder")
        pane.send(NodeChosen("/decoder/head/MatMul"))
        await ui.until(lambda: pane.node and pane.node.name == "/decoder/head/MatMul")

        await ui.press("p")
        await ui.sees("Decoder")
        ui.app.screen.variants["decoder.variant"].move_to(1)
        await ui.sees("adds cpu:decoder.variant=int8")
        await ui.press("enter")
        await ui.sees("of the time, 19 steps]")
        assert "/decoder/" in ui.screen()
        await ui.press("<")
        await ui.sees("Hottest, encoder")
        assert "/encoder/" in ui.screen()

        with (whisper / "generation_config.json").open("a") as file:
            file.write("\n")
        await ui.until(lambda: "→" in ui.controller.state.reloads[0].effect)
        reload = ui.controller.state.reloads[0]
        assert reload.change == "generation_config.json changed"
        assert reload.effect.count("s → ") == 1
