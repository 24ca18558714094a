"""Other machines, against a real sshd on loopback."""

import contextlib
import csv
import io
import json
import shutil
import subprocess
import sys
import threading
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_speech
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node, make_tensor_value_info
from runnable_models import opened, save, scaler
from small_models import write_model
from ssh_server import SSHD, SshServer
from support import GPUX, gpux, wait_until

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.bench.trial import Trial
from gpux_tui.engine.remote import link
from gpux_tui.providers.targets import Target
from gpux_tui.session.planning import make_plan
from gpux_tui.workers.environments import find_environment, list_environments
from gpux_tui.workers.ssh import command
from gpux_tui.workers.ssh.errors import connection_error
from gpux_tui.workers.ssh.host import RemoteFile, SshHost

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not SSHD or sys.platform != "linux", reason="needs sshd on Linux"),
]
BRIEFLY = ("--runs", 6, "--warmup", 1, "--json")


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    with contextlib.closing(SshServer(tmp_path_factory.mktemp("sshd"))) as server:
        monkeypatch.setenv("GPUX_SSH", server.command)
        yield server
        for environment in list_environments():
            environment.host.close()


def add(*more, name="box", destination="box", python=sys.executable):
    return gpux(
        "env", "add", name, "--ssh", destination, *["--python", python] * bool(python), *more
    )


@pytest.fixture
def box(server):
    assert add().status == 0
    return server


def race(model, *targets, on_progress=None):
    options = BenchOptions(targets, runs=12, warmup=1)
    return benchmark(opened(model), options, Job(on_progress)).targets


def copies(model):
    said = []
    find_environment("box").host.close()  # as when another command starts
    (row,) = race(model, "cpu@box", on_progress=lambda text, _: said.append(text))
    assert row.parity.status == "match"
    return {text.partition(" to box")[0] for text in said if text.startswith("Copying")}


def wide_model(factor=2):
    x, y = (make_tensor_value_info(name, 1, [100, 100]) for name in "xy")
    nodes = [make_node("Mul", ["x", "factor"], ["y"])]
    return save("wide.onnx", nodes, [x], [y], factor=np.float32(factor))


def test_a_row_names_its_host_and_matches_the_local_answer(box):
    result = gpux("bench", scaler("m.onnx"), "-t", "cpu", "-t", "cpu@box", "-o", "r.csv", *BRIEFLY)
    here, there = result.json["targets"]
    assert (here["host"], there["host"], there["parity"]["status"]) == (None, "box", "match")
    assert there["peak_memory_bytes"] > 2**20
    assert there["machine"] is None  # it shares our cores, so it takes turns with us
    _, record = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert (record["host"], record["goal"], float(record["cpu_ms"]) > 0) == ("box", "latency", True)
    shown = gpux("providers", "--json").json
    assert shown["hosts"][0]["hardware"]["cpu"] == shown["hardware"]["cpu"]
    assert ("cpu", "box", "ready") in [
        (p["name"], p["host"], p["status"]) for p in shown["providers"]
    ]


def test_everything_is_copied_once_and_a_damaged_copy_again(box):
    model = wide_model()
    assert copies(model) == {"Copying wide.onnx", "Copying the input x"}
    assert copies(model) == set()
    assert copies(shutil.copy(model, "renamed.onnx")) == set()
    (engine,) = box.home.rglob("engine-*.zip")
    engine.write_bytes(engine.read_bytes()[:-1] + b"x")
    (copy,) = (p for p in box.home.rglob("*.onnx") if p.read_bytes() == model.read_bytes())
    copy.write_bytes(wide_model(3).read_bytes())  # of the same size
    assert copies(wide_model()) == {"Copying the engine", "Copying wide.onnx"}


def test_a_copy_that_arrives_different_is_refused(box):
    host, model = find_environment("box").host, wide_model()
    stored = RemoteFile(folder="f", name="m.onnx", digest="0" * 64)
    with model.open("rb") as source, pytest.raises(GpuxError, match="does not match the original"):
        host._upload(source, "m.onnx", stored, Job())
    wait_until(lambda: not [*box.home.rglob("m.onnx"), *box.home.rglob("*.part")])


def test_the_other_commands_work_through_it(box, digits, tiny):
    there = ("-t", "cpu@box", "--json")
    assert gpux("eval", digits, "--budget", 0.05, *there).json["targets"][0]["agreement"] == 1
    profile = gpux("profile", digits, *there).json
    assert (profile["host"], "features/conv1" in profile["by_scope"]) == ("box", True)
    ours, theirs = (gpux("generate", tiny, "a", "--max-tokens", 8, *t) for t in (["--json"], there))
    assert ours.json["token_ids"] == theirs.json["token_ids"]
    tuned = gpux("tune", scaler("m.onnx"), "--env", "box", "--budget", 3, "--json").json
    assert {each["target"].partition(":")[0] for each in tuned["candidates"]} == {"cpu@box"}
    assert gpux("build", digits, "-p", "cpu@box").status == 0
    assert list(digits.glob(".gpux/builds/*/model.onnx"))
    assert not list(box.home.glob("remote/*/scratch/**/*.json"))


def test_both_parts_of_a_model_and_their_variants_get_there(box):
    whisper = tiny_speech.write_whisper(Path("whisper"))
    decoder = whisper / "decoder.onnx"
    onnx.save(onnx.load(decoder), decoder, save_as_external_data=True, location="decoder.bin")
    clip = tiny_speech.write_audio(Path("clip.flac"), tiny_speech.speak("cat fish"))
    assert gpux("predict", whisper, clip, "-t", "cpu@box").out.strip() == "cat fish"
    target = "cpu@box:encoder.variant=fixed,decoder.variant=int8-narrow"
    parts = gpux("profile", whisper, "-i", clip, "-t", target, "--json").json["parts"]
    assert [part["host"] for part in parts.values()] == ["box", "box"]
    assert "DynamicQuantizeMatMul" in parts["decoder"]["by_op"]
    built = gpux("build", whisper, "-p", "cpu@box", "--json").json
    assert all(Path(file).is_file() for file in built["stored_parts"].values())


def test_nothing_connects_unless_the_environment_is_named(box, digits):
    find_environment("box").host.close()
    logins = (box.folder / "log").read_text().count("Accepted")
    assert [row["target"] for row in gpux("bench", scaler("m.onnx"), *BRIEFLY).json["targets"]] == [
        "cpu"
    ]
    assert gpux("validate", digits).status == 0
    assert (box.folder / "log").read_text().count("Accepted") == logins


def test_machines_are_measured_at_once_and_share_no_noise(box, monkeypatch):
    monkeypatch.setattr(SshHost, "machine", "another")
    meeting, take_turn = threading.Barrier(2, timeout=20), Trial.take_turn
    monkeypatch.setattr(Trial, "take_turn", lambda *given: (meeting.wait(), take_turn(*given)))
    here, there = race(scaler("m.onnx"), "cpu", "cpu@box")
    assert (here.runs, there.runs, there.machine) == (12, 12, "another")
    assert there.interval[1] / there.speedup >= 1.0499


@pytest.mark.parametrize(("fault", "words"), [("kill", "was dropped"), ("suspend", "froze")])
def test_a_lost_link_fails_its_row_alone_and_leaves_no_process(box, monkeypatch, fault, words):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 4)  # on this side
    find_environment("box").host.close()
    broken = []

    def break_link(text, _):
        if text == "Measuring" and not broken:
            broken.extend(box.sessions())
            assert len(box.ours()) == 2  # the agent, and a worker that is paused
            for each in broken:
                getattr(each, fault)()

    here, there = race(scaler("m.onnx"), "cpu", "cpu@box", on_progress=break_link)
    assert (here.status, here.runs, there.status, there.host) == ("ok", 12, "failed", "box")
    assert f"The connection to box {words}" in there.error
    wait_until(lambda: not box.clients() and not box.ours())


def test_a_frozen_link_is_not_blamed_on_the_model(box, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 4)
    find_environment("box").host.close()
    with make_plan(opened(scaler("m.onnx")), Target("cpu", "box"), Job()).load(Job()) as session:
        for each in box.sessions():
            each.suspend()
        with pytest.raises(GpuxError, match="froze"):
            session.run({"x": np.ones((1, 4), "f")}, 0.1, Job())


@pytest.mark.parametrize("victim", ["client", "agent"])
def test_no_worker_outlives_a_killed_client_or_agent(box, victim):
    find_environment("box").host.close()
    arguments = ["bench", scaler("m.onnx"), "-t", "cpu@box", "-t", "cpu@box", "--budget", "60"]
    with subprocess.Popen([*GPUX, *arguments], stdout=subprocess.DEVNULL) as client:
        agents = wait_until(box.agents_with_a_paused_worker)
        (client if victim == "client" else agents[0]).kill()
    wait_until(lambda: not box.clients() and not box.ours())


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"destination": "stranger"}, "refused your ssh key"),
        ({"destination": "unverified"}, "host key of unverified is unknown"),
        ({"destination": "closed"}, "refused the connection"),
        ({"python": "/no/such/python; touch ran"}, "has no Python 3.10 or newer at /no/such"),
    ],
)
def test_each_failure_has_its_own_message(server, how, words):
    outcome = add(**how)
    assert (outcome.status, words in outcome.err) == (1, True), outcome.err
    assert len(list_environments()) == 1
    assert not Path.home().joinpath("ran").exists()


def test_a_name_that_does_not_resolve():
    """From ssh's own words, since a real lookup would leave this machine."""
    log = "ssh: Could not resolve hostname nowhere: Name or service not known"
    assert "nowhere is unknown" in connection_error("nowhere", None, log).cause


@pytest.mark.parametrize(("blocks", "when"), [(8, "add"), (1024, "bench")])
def test_a_full_disk(server, tmp_path, blocks, when):
    small = tmp_path / "python"
    small.write_text(f'#!/bin/sh\nulimit -f {blocks}; exec "{sys.executable}" "$@"\n')
    small.chmod(0o755)
    host = SshHost("box", "gpux-full", str(small))
    (model := tmp_path / "large.onnx").write_bytes(bytes(2**21))
    with contextlib.closing(host), pytest.raises(GpuxError, match=r"disk of box is full.*--remote"):
        host.give([model], Job())
    wait_until(lambda: not [*server.home.rglob("*.part"), *server.home.rglob("*.onnx")])
    assert (server.home / "remote/gpux-full").exists() == (when == "bench")


@pytest.fixture
def bare_python(tmp_path):
    venv.create(tmp_path / "bare python")
    return tmp_path / "bare python"


def test_a_python_without_a_runtime_gets_an_offer_and_nothing_stays(server, bare_python):
    outcome = add(python=bare_python)
    assert (outcome.status, "--install" in outcome.err) == (1, True)
    assert not list(server.home.glob("remote/*"))


def test_an_environment_is_built_there_and_removed(server, bare_python):
    assert add("--install", "--json", python=bare_python).json["providers"][0]["status"] == "ready"
    assert race(scaler("m.onnx"), "cpu@box")[0].parity.status == "match"
    assert gpux("env", "remove", "box").status == 0
    assert not list(server.home.glob("remote/*"))


def test_removing_clears_the_host_once_no_environment_uses_it(box, home):
    assert add(name="twin").status == 0
    assert not (home / "environments.json").exists()
    assert len(json.loads((home / "hosts.json").read_text())["environments"]) == 2
    gpux("env", "remove", "box")
    assert race(scaler("m.onnx"), "cpu@twin")[0].status == "ok"
    gpux("env", "remove", "twin")
    assert not list(box.home.glob("remote/*"))
    wait_until(lambda: not box.ours())


def test_a_host_that_is_off_is_reported_and_can_be_removed(box):
    box.close()
    wait_until(lambda: not box.clients())
    shown = gpux("providers", "--json").json
    (state,) = [each for each in shown["providers"] if each["host"]]
    assert (state["status"], shown["hosts"]) == ("broken", [{"host": "box", "hardware": None}])
    here, there = race(scaler("m.onnx"), "cpu", "cpu@box")
    assert (here.status, there.host, "refused the connection" in there.error) == ("ok", "box", True)
    removed = gpux("env", "remove", "box")
    assert (removed.status, "was not removed" in removed.err) == (0, True)


@pytest.mark.parametrize(
    "destination", ["-oProxyCommand=x", "a@-x", "ssh://-x", "a b", "a;b", "$(a)", "a\nb", "a\n", ""]
)
def test_a_destination_is_never_an_option_or_a_command(destination, monkeypatch):
    monkeypatch.setenv("GPUX_SSH", "touch ran")
    assert "is not an ssh destination" in gpux("env", "add", "box", f"--ssh={destination}").err
    assert not Path("ran").exists()


@pytest.mark.parametrize("destination", ["pi", "me@corp@box.lan", "ssh://a@[::1]:22", "10.0.0.2"])
def test_usual_destinations_come_after_the_options(destination):
    words = command.ssh_command(destination, None, 1)
    assert words[-3:-1] == ["--", destination]
    assert "BatchMode=yes" in words


@given(st.lists(st.tuples(st.dictionaries(st.text(), st.integers(), min_size=1), st.binary())))
def test_frames_arrive_as_they_were_sent(frames):
    sender = link.Link(io.BytesIO(), wire := io.BytesIO(), lambda: None)
    for frame in frames:
        sender.send(*frame)
    assert list(sender.frames()) == []
    receiver = link.Link(io.BytesIO(wire.getvalue() + b"\1"), io.BytesIO(), lambda: None)
    assert list(receiver.frames()) == frames


def test_8_bit_products_follow_what_was_measured_on_the_host(box):
    model = write_model(
        "(uint8[1,64] x) => (int32[1,64] y) { y = MatMulInteger(x, w) }",
        w=np.full((64, 64), 127, np.int8),
    )
    plan = make_plan(opened(model), Target("cpu", "box"), Job())
    assert (plan.state.host, plan.unsigned) == ("box", bool(plan.state.saturating_weights))
    with plan.load(Job()) as session:
        outputs, _ = session.run({"x": np.full((1, 64), 255, np.uint8)}, 10, Job())
    assert (outputs["y"] == 64 * 255 * 127).all()
