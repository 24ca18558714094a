import json

import numpy as np
import onnx
import pytest
from driving import WIDE, workbench

from gpux_tui import GPUXRuntime


@pytest.mark.slow
async def test_the_tree_search_and_neighbours(digits):
    async with workbench(digits, size=WIDE) as ui:
        pane = ui.controller.model
        assert "38,282 parameters" in ui.screen()
        await ui.press("down", "left")
        assert "conv1" not in ui.screen()
        await ui.fill("slash", "conv2")
        await ui.sees("conv2: 2 nodes")
        await ui.press("enter")
        assert pane.node.name == "/features/conv2/Conv" and pane.view.title == "Tree"
        await ui.sees("┃ Conv ")
        assert "1×16×8×8" in ui.screen()
        await ui.press("right_square_bracket")
        assert pane.node.name == "/features/relu2/Relu"
        await ui.press("backspace", "f", "left_square_bracket")
        assert (pane.view.title, pane.node.name) == ("Flow", "/features/relu1/Relu")
        await ui.press("up", "w")
        weight = pane.node.inputs[1].tensor.numpy()
        await ui.sees(f"{weight.min():.4g} to {weight.max():.4g}")
        await ui.fill("d", "batch=4")
        await ui.sees("4×16×8×8")
        await ui.fill("d", "btach=4")
        await ui.sees('Did you mean "batch"?')
        await ui.press("o", "enter")
        assert [node.op_type for node in pane.view.items] == ["Conv", "Conv"]
        await ui.press("m")
        assert pane.node is pane.survey.cost.peak_node


async def test_a_search_for_a_word_that_starts_like_a_view_leads_to_its_node(digits):
    model = onnx.load(digits / "model.onnx")
    model.graph.node[0].name = "TreeEnsemble"
    onnx.save(model, digits / "named.onnx")
    async with workbench(digits / "named.onnx") as ui:
        await ui.fill("slash", "TreeEnsemble")
        await ui.sees("TreeEnsemble: 1 node")
        await ui.press("enter")
        assert ui.controller.model.view.title == "Tree"


@pytest.mark.slow
async def test_bodies_and_functions_open(awkward):
    async with workbench(awkward["if_inside_loop"]) as ui:
        await ui.press("down", "enter", "end", "enter")
        await ui.sees("Open which body?")
        await ui.press("enter", "down")
        assert ui.controller.model.node.name == "go_down"
        await ui.press("backspace", "backspace")
        assert ui.controller.model.node.name == "repeat"
    async with workbench(awkward["local_function"]) as ui:
        await ui.press("down", "enter")
        await ui.sees("Sigmoid")


@pytest.mark.slow
async def test_a_profile_is_laid_over_the_graph_and_exported(digits, tmp_path):
    async with workbench(digits, size=WIDE) as ui:
        pane = ui.controller.model
        await ui.choose_targets("p", "cpu cpu:optimize=none")
        await ui.sees("Hottest")
        fused, plain = pane.survey.profiles
        conv = next(node for node in pane.survey.model.graph.nodes if node.op_type == "Conv")
        assert fused.by_node[conv].guess and not plain.by_node[conv].guess
        await ui.press("t", "home")
        await ui.sees("Profile on cpu")
        assert "fused?" in ui.screen()
        assert pane.survey.time_of(pane.item, 1) > 0
        await ui.press("l")
        await ui.sees("of this machine's limit")
        await ui.press("down")
        await ui.sees("Bound by")
        assert "Roofline" in ui.screen()
        await ui.press("o")
        await ui.sees("optimized")
        await ui.press("c")
        await ui.sees("Left on CPU: 0 nodes")

        pane.go_to(conv)
        for moves in range(3):
            await ui.press("e", *["down"] * moves)
            await ui.fill("enter")
            await ui.idle()
        await ui.press("g")
        await ui.sees(", optimized")
        assert "Relu" not in pane.survey.model.ops
        await ui.press("g")
        assert "Relu" in pane.survey.model.ops
    with GPUXRuntime(tmp_path / "part.onnx") as part:
        (features,) = part.infer(np.ones((2, 1, 8, 8), np.float32)).values()
    assert features.shape == (2, 16, 8, 8)
    assert "ai.onnx;17;Conv" in (tmp_path / "required_operators.config").read_text()
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.slow
async def test_names_stay_text(awkward, tmp_path):
    model = onnx.load(awkward["odd_names"])
    model.graph.node[3].name = "bell\x07\x1b]0;title\x9b"
    model.producer_name = "\x1b[2J"
    onnx.save(model, tmp_path / "odd.onnx")
    async with workbench(tmp_path / "odd.onnx", size=(200, 45)) as ui:
        shown = ui.screen()
        for key in ("f", "down", "down", "down", "5", "enter", "f2"):
            await ui.press(key)
            await ui.idle()
            shown += ui.screen()
    for name in (
        "[bold]not bold[/bold]",
        "[/encoder/layer.0]",
        "scores: [/top] #1",
        r"bell\x07\x1b",
    ):
        assert name in shown
    assert not set(shown) & set("\x07\x1b\x9b")


@pytest.mark.slow
async def test_two_graphs_are_compared_timed_and_exported(digits, tmp_path):
    model = onnx.load(digits / "model.onnx")
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Tanh"
    onnx.save(model, digits / "other.onnx")
    async with workbench(digits) as ui:
        pane = ui.controller.model
        await ui.press("v")
        await ui.choose_targets("enter", "cpu:model=other.onnx")
        await ui.sees("time B")
        assert "Relu → Tanh" in ui.screen()
        await ui.fill("e", tmp_path / "graphs.md")
        assert "Relu → Tanh" in (tmp_path / "graphs.md").read_text(encoding="utf-8")
        pane.table.move_to(pane.view.items.index(pane.comparison.diff.differences[0]))
        await ui.press("enter")
        assert pane.node.name == "/features/relu1/Relu"
        await ui.press("backspace", "left", "enter")
        assert pane.comparison and "▸ features" in ui.screen()
