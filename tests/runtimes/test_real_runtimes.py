"""PyTorch and ExecuTorch themselves, under GPUX_TEST_EXECUTORCH_PYTHON."""

import json
import os
import shutil
import subprocess

import pytest
from support import gpux

PYTHON = os.environ.get("GPUX_TEST_EXECUTORCH_PYTHON")
pytestmark = [pytest.mark.frameworks, pytest.mark.skipif(not PYTHON, reason="no ExecuTorch")]
BRIEFLY = ("--runs", 2, "--warmup", 1, "--json")

MODELS = """
import torch, transformers
from torch.export import Dim, export, save

class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(16, 16), torch.nn.Linear(16, 4)
    def forward(self, x, scale):
        return {"logits": self.second(self.first(x).relu().cumsum(1)) * scale, "next": x + 1}

class Reordered(torch.nn.Module):
    def __init__(self, small):
        super().__init__()
        self.small = small
    def forward(self, *, scale, x):
        return dict(reversed(self.small(x, scale).items()))

torch.manual_seed(0)
small, x, scale, rows = Small().eval(), torch.randn(2, 16), torch.randn(2, 1), {0: Dim("n", max=64)}
save(export(small, (x, scale), dynamic_shapes=(rows, rows)), "small.pt2")
save(export(Small().eval(), (x, scale), dynamic_shapes=(rows, rows)), "other.pt2")
save(export(Reordered(small), (), {"scale": scale, "x": x}), "reordered.pt2")
save(export(small.first, (x,)), "layer.pt2")

config = transformers.BertConfig(
    vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
)
save(export(transformers.BertModel(config).eval(), (torch.ones(1, 4, dtype=int),)), "bert.pt2")
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtimes")
    subprocess.run([PYTHON, "-c", MODELS], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUX_HOME", str(folder / "home"))
        patch.chdir(folder)
        added = gpux("env", "add", "others", "--python", PYTHON, "--json").json["providers"]
        assert {"torch", "executorch"} <= {
            each["name"] for each in added if each["status"] == "ready"
        }
        assert gpux("convert", "small.pt2", "-o", "model.onnx", "--keep-pt2").status == 0
        lowered = gpux("convert", "small.pt2", "-o", "model.pte", "--json").json
    return folder, lowered


@pytest.fixture(autouse=True)
def beside_the_models(made, monkeypatch, home):
    shutil.copytree(made[0], ".", dirs_exist_ok=True)
    monkeypatch.setenv("GPUX_HOME", str(made[0] / "home"))


def rows(*targets, batch=2):
    chosen = [word for target in targets for word in ("-t", target)]
    return gpux("bench", "model.onnx", *chosen, "--dim", f"batch={batch}", *BRIEFLY).json["targets"]


def test_three_runtimes_share_one_table_and_one_judge():
    found = rows("cpu", "torch:threads=1", "executorch:threads=1", "torch:model=other.pt2")
    assert [row["parity"]["status"] for row in found] == ["reference", "match", "match", "differ"]
    assert [(row["provider"], row["ran_on"]) for row in found[1:3]] == [
        ("PyTorch", "cpu"),
        ("ExecuTorch", "XnnpackBackend"),
    ]


def test_precision_and_compile_take_effect():
    bf16, compiled = rows("torch:precision=bf16", "torch:compile=true")
    assert 1e-4 < bf16["parity"]["max_abs_error"] < 0.1
    assert (compiled["parity"]["status"], compiled["first_run_ms"] > 200) == ("match", True)


def test_names_are_matched_where_a_program_has_them():
    assert rows("torch:model=reordered.pt2")[0]["parity"]["status"] == "match"


def test_a_mismatch_is_explained():
    targets = ("executorch", "torch", "torch:model=reordered.pt2", "torch:model=layer.pt2")
    errors = [row["error"] for row in rows(*targets, "executorch:method=x", batch=65)]
    assert "at most [64, 16], and was given float32 [65, 16]" in errors[0]
    assert "not exported for these sizes" in errors[1]
    assert '"scale" as [2, 1], and was given [65, 1]' in errors[2]
    assert "takes 1 input, and the ONNX model takes 2: x, scale" in errors[3]
    assert "from: forward" in errors[4]


def test_a_program_that_returns_a_class_of_transformers_loads():
    (row,) = rows("torch:model=bert.pt2")
    assert "takes 1 input" in row["error"]  # which only a loaded one can tell


def test_lowering_reports_what_was_delegated(made):
    lowered = made[1]
    assert [(c["dims"], c["status"]) for c in lowered["checks"]] == [
        ({"batch": 64}, "match"),
        ({"batch": 32}, "match"),
    ]
    assert lowered["lowering"]["delegated"]["linear"] == 2
    assert "cumsum" in lowered["lowering"]["not_delegated"]


def test_int8_and_fixed_sizes():
    flags = ("--int8", "--fixed", "--dim", "batch=3", "--json")
    (check,) = gpux("convert", "small.pt2", "-o", "int8.pte", *flags).json["checks"]
    assert (check["status"], 1e-4 < check["max_abs_error"] < 0.5) == ("match", True)
    assert "exactly [3, 16]" in rows("executorch:model=int8.pte")[0]["error"]


@pytest.mark.parametrize(("backend", "status"), [("portable", "match"), ("vulkan", "unchecked")])
def test_other_backends(backend, status):
    done = gpux("convert", "layer.pt2", "-o", "m.pte", "--backend", backend, "--json").json
    assert (done["checks"][0]["status"], done["lowering"]["partitions"]) == (
        status,
        int(backend != "portable"),
    )


def test_profile_gives_time_by_operator_and_delegate():
    found = gpux("profile", "model.onnx", "-t", "executorch", "-t", "torch", "--json").json
    assert set(found["by_provider"]) == {"XnnpackBackend", "portable"}
    assert found["by_op"]["aten::cumsum"] > 0
    assert found["total_ms"] < 1.5 * found["run_ms"]
    assert found["others"][0]["by_op"]["aten::linear"] > 0


@pytest.mark.parametrize("target", ["torch", "executorch"])
def test_run(target):
    given = json.dumps({"x": [[1] * 16], "scale": [[2]]})
    ours, theirs = (gpux("run", "model.onnx", "-i", given, "-p", p).json for p in ("cpu", target))
    assert theirs["logits"][0] == pytest.approx(ours["logits"][0], abs=1e-4)
    assert theirs["next"] == [[2] * 16]
