"""The names that `convert` gives to dynamic dimensions.

The quick tests name functions of NumPy arrays, whose shapes come as TensorFlow's do: with no word
on which sizes are equal.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import gpux
from test_convert import saved_models, shapes_in

from gpux_tui.base.jobs import Job
from gpux_tui.importers.convert import convert_model
from gpux_tui.importers.exporters.cases import run_cases
from gpux_tui.importers.exporters.default_names import axis_role, plain_axis_name
from gpux_tui.importers.exporters.from_tensorflow import tensorflow_roles
from gpux_tui.importers.exporters.naming import name_inputs, rewrite
from gpux_tui.importers.exporters.source_model import SourceInput, SourceModel

TOKENS = ["batch", "sequence"]
CACHE = ["batch", 2, "past_sequence", 4]
MASK = ["batch", "past_sequence + sequence"]


def loaded_as(function, examples=(), **shapes):
    """In a shape, None is a dynamic size. `examples` gives those sizes in order."""
    inputs = {
        name: SourceInput(
            [size or plain_axis_name(name, at) for at, size in enumerate(shape)], "float32"
        )
        for name, shape in shapes.items()
    }
    roles = tensorflow_roles(inputs)
    sizes = dict(zip(roles, examples, strict=False))
    return SourceModel(
        "numpy", inputs, lambda feeds: {"y": function(**feeds)}, None, sizes, roles=roles
    )


def shapes_of(loaded):
    return {name: spec.shape for name, spec in loaded.inputs.items()}


def indexes_its_mask(ids, mask):
    """As BERT in transformers does, so that a mask with too many rows goes unnoticed."""
    return ids * mask[np.arange(len(ids))]


def attends(mask, ids, past_key, past_value):
    new = np.broadcast_to(ids[:, None, :, None], (len(ids), 2, ids.shape[1], 4))
    keys, values = (np.concatenate([past, new], 2) for past in (past_key, past_value))
    return (new @ keys.swapaxes(2, 3) * mask[:, None, None]) @ values


@pytest.mark.parametrize("chosen", [{}, {"batch": 1}])
def test_a_mask_that_is_only_indexed_shares_the_batch(chosen):
    loaded = loaded_as(indexes_its_mask, ids=[None, None], mask=[None, None])
    assert shapes_of(name_inputs(loaded, (), chosen)) == {"ids": TOKENS, "mask": TOKENS}


def test_a_given_name_reaches_the_dimensions_that_must_equal_it():
    loaded = loaded_as(indexes_its_mask, ids=[None, None], mask=["rows", None])
    named = name_inputs(loaded, {"rows"}, {})
    assert shapes_of(named) == {"ids": ["rows", "sequence"], "mask": ["rows", "sequence"]}


def test_given_names_are_never_merged():
    loaded = loaded_as(indexes_its_mask, ids=["a", None], mask=["b", None])
    named = name_inputs(loaded, {"a", "b"}, {})
    assert shapes_of(named) == {"ids": ["a", "sequence"], "mask": ["b", "sequence"]}


def test_a_decoders_mask_is_as_long_as_its_cache_and_tokens():
    cache, examples = [None, 2, None, 4], [2, 11, 2, 6, 2, 5, 2, 5]
    shapes = {"mask": [None, None], "ids": [None, None], "past_key": cache, "past_value": cache}
    named = name_inputs(loaded_as(attends, examples, **shapes), (), {})
    assert shapes_of(named) == {"mask": MASK, "ids": TOKENS, "past_key": CACHE, "past_value": CACHE}
    cases = run_cases(named, {"past_sequence": 3})
    assert [case.inputs["mask"].shape for case in cases] == [(2, 9), (4, 18)]


def test_a_sum_by_chance_is_no_formula():
    loaded = loaded_as(lambda a, b, c: a, [2, 3, 5], a=[1, None], b=[1, None], c=[1, None])
    names = [shape[1] for shape in shapes_of(name_inputs(loaded, (), {})).values()]
    assert names == ["sequence", "b_dim1", "c_dim1"]


def test_trials_keep_within_a_dimensions_range():
    def short_only(query, document):
        assert max(query.shape[1], document.shape[1]) <= 6
        return query.T @ document

    loaded = loaded_as(short_only, [6, 6], query=[1, None], document=[1, None])
    loaded.ranges = dict.fromkeys(loaded.roles, (2, 6))
    assert name_inputs(loaded, (), {}).ranges == {"sequence": (2, 6), "document_dim1": (2, 6)}


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6))
def test_dimensions_share_a_name_exactly_when_they_must_be_equal(teams):
    def adds_up_each_team(**arrays):
        by_team = list(zip(teams, arrays.values(), strict=True))
        return np.array([sum(a for t, a in by_team if t == team).sum() for team in teams])

    loaded = loaded_as(adds_up_each_team, **{f"x{n}": [None] for n in range(len(teams))})
    names = [shape[0] for shape in shapes_of(name_inputs(loaded, (), {})).values()]
    assert [names.index(name) for name in names] == [teams.index(team) for team in teams]
    assert names[0] == "batch"


@pytest.mark.parametrize(
    ("name", "shape", "channels_first", "roles"),
    [
        ("pixel_values", [None, 3, None, None], True, "batch height width"),
        ("features", [None, 256, None, None], True, "batch height width"),
        ("line", [None, 1, 32, None], True, "batch width"),
        ("image", [None, None, None, None], False, "batch height width channels"),
        ("past_key_values_0_0", [None, 12, None, 64], True, "batch past_sequence"),
        ("past_0", [None, 3, None, 64], False, "batch past_sequence"),
        ("kv_cache", [2, None, 12, None, 64], True, "batch past_sequence"),
        ("cache", [1, None, 12, 64], True, "past_sequence"),
        ("k", [None, 12, None, 64], True, "batch sequence"),
        ("attention_mask", [None, 1, None, None], True, "batch sequence sequence"),
        ("audio", [None, 80, None], True, "batch audio_dim2"),
    ],
)
def test_an_axis_is_named_by_its_role(name, shape, channels_first, roles):
    dynamic = [axis for axis, size in enumerate(shape) if size is None]
    assert [axis_role(name, shape, axis, channels_first) for axis in dynamic] == roles.split()


def test_a_formula_keeps_its_value_under_other_names():
    names = {"s1": "past + new", "s2": "z", "s3": "a"}
    assert rewrite("2*s1 - s2", names) == "2*(past + new) - z"
    assert rewrite("s2 + s3", names) == rewrite("s3 + s2", names) == "a + z"


PROGRAMS = """
import torch
from torch import nn
from torch.export import Dim, export, save

class Encoder(nn.Embedding):
    def forward(self, input_ids, attention_mask):
        rows = torch.arange(input_ids.shape[0])
        return super().forward(input_ids) * attention_mask[rows].unsqueeze(-1)

class Towers(nn.Embedding):
    def forward(self, query, document):
        return super().forward(query).mean(1) @ super().forward(document).mean(1).T

class Decoder(nn.Embedding):
    def forward(self, input_ids, attention_mask, past_key, past_value):
        new = super().forward(input_ids).unflatten(-1, (2, 4)).transpose(1, 2)
        key, value = torch.cat([past_key, new], 2), torch.cat([past_value, new], 2)
        scores = new @ key.transpose(2, 3) * attention_mask[:, None, None]
        return {"hidden": scores.softmax(-1) @ value, "present_key": key}

def write(kind, *examples):
    axes = [{0: Dim.DYNAMIC, max(1, each.dim() - 2): Dim.DYNAMIC} for each in examples]
    save(export(kind(50, 8).eval(), examples, dynamic_shapes=axes), f"{kind.__name__}.pt2")

torch.manual_seed(0)
tokens = lambda length: torch.randint(2, (2, length))
write(Encoder, tokens(6), tokens(6))
write(Towers, tokens(6), tokens(6))
write(Decoder, tokens(6), tokens(11), torch.randn(2, 2, 5, 4), torch.randn(2, 2, 5, 4))
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return saved_models("GPUX_TEST_TORCH_PYTHON", PROGRAMS, tmp_path_factory.mktemp("programs"))


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("Encoder", {"input_ids": TOKENS, "attention_mask": TOKENS, "output": [*TOKENS, 8]}),
        ("Towers", {"query": TOKENS, "document": ["document_dim0", "document_dim1"]}),
        (
            "Decoder",
            {
                "attention_mask": MASK,
                "past_key": CACHE,
                "past_value": CACHE,
                "present_key": ["batch", 2, MASK[1], 4],
            },
        ),
    ],
)
def test_a_program_exported_with_unnamed_dimensions_takes_a_batch(program, name, shapes, tmp_path):
    output = tmp_path / "model.onnx"
    done = convert_model(program(f"{name}.pt2", output, dims=["batch=3"]), Job())
    assert [check.status for check in done.checks] == ["match", "match"]
    assert {key: shapes_in(output)[key] for key in shapes} == shapes
    assert gpux("bench", output, "--dim", "batch=8", "--runs", "2").status == 0
