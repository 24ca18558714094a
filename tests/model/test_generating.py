"""Generated ids, lengths and masks make the whole model work."""

import numpy as np
import pytest
from small_models import run_plainly, write_model

from gpux_tui import read_model
from gpux_tui.model.signature.random_inputs import generate_inputs


def generated(text, dims=None, **weights):
    """Inputs on which the model must give numbers."""
    model = read_model(write_model(text, **weights), dims or {})
    feeds = generate_inputs(model, model.dims)
    assert np.isfinite(run_plainly(model.path, feeds)["y"]).all()
    return feeds


def branches(nodes):
    body = f"b () => (r) {{ {nodes} }}"
    return f"If(yes) <then_branch = {body}, else_branch = {body}>"


LOOKUP = '<domain: "local", opset_import: ["": 21]> Lookup (a, b) => (c) { c = Gather(a, b) }'
PATHS = {
    "where": "n = Less(ids, zero) j = Where(n, zero, ids) y = Gather(w, j)",
    "clip": "c = Clip(ids, zero) j = Concat<axis=0>(c, c) y = Gather(w, j)",
    "function": "y = local.Lookup(w, ids)",
    "in a branch": f"y = {branches('r = Gather(w, ids)')}",
    "out of a branch": f"j = {branches('r = Identity(ids)')} y = Gather(w, j)",
    "loop": """k, y = Loop(depth, yes, ids) <body = b (int64 i, bool go, int64[N] h) =>
        (bool on, int64[N] n, float[N] r) {
            on = Identity(go) n = Identity(h) r = Gather(w, h) }>""",
    "offset": "j = Add(ids, depth) u = Gather(wide, j) y = Neg(u)",
    "one-hot": "y = OneHot(ids, depth, off_on)",
    "comparison": "u = Unsqueeze(ids, last) e = Equal(u, classes) y = Cast<to=1>(e)",
}


@pytest.mark.parametrize("path", PATHS)
def test_ids_cover_the_table_that_they_reach(path):
    shape = "[?,?]" if path in ("loop", "one-hot", "comparison") else "[?]"
    text = f"(int64[N] ids) => (float{shape} y) {{ {PATHS[path]} }}"
    text += LOOKUP if path == "function" else ""
    constants = {"zero": np.int64(0), "depth": np.int64(7), "last": np.array([-1]), "yes": np.True_}
    tables = {"w": (7,), "wide": (14,), "off_on": (2,), "classes": np.arange(7)}
    assert set(generated(text, {"N": 200}, **constants, **tables)["ids"]) == set(range(7))


@pytest.mark.parametrize("shape", ["[seq,2,4]", "[?,?,4]", "[9,2,4]"])
def test_a_recurrent_layer_runs_every_step(shape):
    text = f"""(float{shape} x, int32[2] lengths) => (float[?,1,2,3] y) {{
        y = RNN<hidden_size=3>(x, w, r, , lengths) }}"""
    feeds = generated(text, {"x.0": 9, "x.1": 2}, w=(1, 3, 4), r=(1, 3, 3))
    assert feeds["lengths"].tolist() == [9, 9]


@pytest.mark.parametrize(
    ("inputs", "name", "length"),
    [
        ("float[N,80,time] audio", "length", 50),
        ("float[N,mels,time] audio", "length", 50),
        ("float[N,?,8] x, float[N,time] text", "text_lens", 50),
        ("float[N,1,400] audio, float[N,time] other", "audio_len", 400),
        ("float[N,time] audio", "max_length", 1),
    ],
)
def test_a_length_is_that_of_its_sequence(inputs, name, length):
    text = f"({inputs}, int64[N] {name}) => (int64[N] y) {{ y = Neg({name}) }}"
    assert generated(text, {"N": 2, "time": 50})[name].tolist() == [length] * 2


@pytest.mark.parametrize(
    ("name", "nodes", "wanted"),
    [
        ("src_key_padding_mask", "u = Where(M, low, x)", False),
        ("mask", "u = Where(M, low, x)", False),
        ("padding_mask", "u = Where(M, x, low)", True),
        ("padding_mask", "keep = Not(M) u = Where(keep, x, low)", False),
        ("attention_mask", "hide = Not(M) u = Where(hide, low, x)", True),
    ],
)
def test_a_mask_hides_nothing(name, nodes, wanted):
    text = f"(float[1,8] x, bool[1,8] M) => (float[1,8] y) {{ {nodes} y = Softmax(u) }}"
    assert set(generated(text.replace("M", name), low=np.float32(-np.inf))[name].flat) == {wanted}


def test_a_mask_over_an_image_covers_a_part_of_it():
    text = """(float[1,3,8,8] masked_image, float[1,1,8,8] mask) => (float[1,3,8,8] y) {
        y = Mul(masked_image, mask) }"""
    feeds = generated(text)
    assert set(feeds["mask"].flat) == {0, 1}
    assert len(set(feeds["masked_image"].flat)) > 100
