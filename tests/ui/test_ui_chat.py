"""The workbench with a language model."""

import psutil
import pytest
import tiny_decoder
from driving import WIDE, workbench
from runnable_models import configure
from tiny_decoder import greedy

from gpux_tui.base.jobs import Job
from gpux_tui.generation.language_model import LanguageModel

SPOILED = "cpu:model=spoiled.onnx"


def chatting(tiny, **generation):
    sections = {"generation": {"max_tokens": 20, **generation}, "serving": {"port": 0}}
    sections["benchmark"] = {"runs": 12, "warmup": 1}
    return configure(tiny / "model.onnx", task="generate", **sections)


async def say(ui, text):
    pane = ui.controller.panes["run"]
    pane.fields.text.value = text
    await ui.press("enter")
    await ui.idle()
    return pane.chat.transcript.turns[-1].answers


def wanted(ui, *contents):
    model = LanguageModel(ui.controller.state.project, Job())
    roles = ("user", "assistant") * len(contents)
    prompt = model.chat_prompt([{"role": r, "content": c} for r, c in zip(roles, contents)])  # noqa: B905
    return model.decode(greedy(prompt, 20))


@pytest.mark.slow
async def test_a_chat_keeps_its_turns_until_it_is_cleared(tiny):
    async with workbench(chatting(tiny), "run") as ui:
        (first,) = await say(ui, "[bold]Hello")
        assert first.text == wanted(ui, "[bold]Hello")
        assert "› [bold]Hello" in ui.screen()
        assert "tokens/s" in ui.screen()
        (second,) = await say(ui, "More")
        assert second.text == wanted(ui, "[bold]Hello", first.text, "More")
        assert (await say(ui, "7" * 1600))[0].failed
        await ui.sees("The prompt has")
        assert "Hello" not in ui.screen()  # it has scrolled to the end
        await ui.press("ctrl+n")
        assert (await say(ui, "More"))[0].text == wanted(ui, "More")


@pytest.mark.slow
async def test_two_targets_answer_side_by_side_and_the_first_difference_is_marked(tiny):
    tiny_decoder.write_spoiled(tiny / "spoiled.onnx", 0.1)
    async with workbench(chatting(tiny), "run", WIDE) as ui:
        ui.app.action_pin()
        ui.controller.panes["run"].targets.names = [
            "cpu",
            SPOILED,
            "cpu:threads=1",
            "cpu:model=no.onnx",
        ]
        first, spoiled, same, missing = await say(ui, "Hello there")
        token, character = spoiled.first_difference
        assert first.text == same.text == wanted(ui, "Hello there") != spoiled.text
        assert spoiled.text[:character] == first.text[:character]
        assert (same.is_same, same.first_difference, missing.failed) == (True, None, True)
        assert f"differs from token {token} on" in ui.screen()
        assert any(line.count("tokens/s") == 3 for line in ui.screen().splitlines())
        assert all(each.status() != "stopped" for each in psutil.Process().children())


async def test_escape_stops_an_answer_and_keeps_the_model(tiny):
    async with workbench(chatting(tiny), "run") as ui:
        await say(ui, "Hello")
        session = ui.controller.reloader._runner.session
        session.pause(True)
        ui.controller.panes["run"].fields.text.value = "Wait"
        await ui.press("enter")
        await ui.sees("Answering")
        await ui.press("escape")
        session.pause(False)
        await ui.press("ctrl+n")
        assert (await say(ui, "Again"))[0].text == wanted(ui, "Again")
        assert ui.controller.reloader._runner.session is session


async def test_the_run_pane_chats_only_while_a_language_model_is_open(tiny, digits):
    async with workbench(chatting(tiny), "run") as ui:
        await ui.sees("Type a message below")
        assert "New chat" in ui.screen() and "History" not in ui.screen()
        await ui.press("ctrl+o", *"digits", "enter")
        await ui.sees("Press Enter to run")
        assert "Pick file" in ui.screen() and "chat" not in ui.screen().lower()


@pytest.mark.slow
async def test_the_other_panes_take_a_language_model(tiny):
    tiny_decoder.write_spoiled(tiny / "spoiled.onnx")
    async with workbench(chatting(tiny), "run") as ui:
        ui.controller.panes["run"].targets.names = ["cpu", SPOILED]
        await ui.fill("ctrl+e", None, None, None, 2)
        await ui.sees("mean KL")
        await ui.sees("goes on with")
        ui.app.action_pane("bench")
        await ui.sees("prompt_tokens=128 new_tokens=64")
        await ui.fill("d", "prompt_tokens=8 new_tokens=4")
        await ui.press("f5")
        await ui.idle()
        for words in ("TTFT", "tokens/s", "Time between tokens", "prompt_tokens=8 new_tokens=4"):
            assert words in ui.screen()
        ui.app.action_pane("serve")
        await ui.press("s")
        await ui.sees("/v1/chat/completions")
        await ui.sees("Cache memory")
        config = tiny / "gpux.yml"
        config.write_text(config.read_text() + "runtime: {gpu: {model: spoiled.onnx}}\n")
        await ui.until(lambda: "the outputs differ" in ui.controller.state.reloads[0].effect)
