"""Generated inputs that run: known categories, and sizes that the model takes."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from reported_models import FLOAT, INT64, STRING, node, save, tensor, value
from small_models import project_with, run_plainly, write_model
from support import gpux

from gpux_tui import read_model
from gpux_tui.base.errors import RunError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.project.project import open_project
from gpux_tui.session import working_inputs as searching
from gpux_tui.session.batch_trial import try_batching
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs, working_inputs
from gpux_tui.workers.failures import OutOfMemory, runtime_error

ML = "ai.onnx.ml"


def ml(op, inputs, output, **attributes):
    return node(op, inputs, [output], domain=ML, **attributes)


def one_hot(source, output, categories):
    key = "cats_strings" if isinstance(categories[0], str) else "cats_int64s"
    return ml("OneHotEncoder", [source], output, zeros=0, **{key: categories})


def generated_for(nodes, inputs, output_type=FLOAT, **constants):
    """Fifty rows of inputs, which the model must run on."""
    weights = [tensor(name, np.array(each)) for name, each in constants.items()]
    output = value(nodes[-1].output[0], output_type, [None])
    save(Path("model.onnx"), nodes, inputs, [output], weights, [ML])
    feeds = generate_inputs(read_model("model.onnx"), {"N": 50})
    run_plainly("model.onnx", feeds)
    return {name: [set(column) for column in each.T.tolist()] for name, each in feeds.items()}


def test_strict_categories_are_drawn_from(reported):
    sample = make_inputs(open_project(str(reported("strict_categories")), Job()), {"colour.0": 30})
    assert set(sample.feeds["colour"].flat) == {"red", "teal"}


def test_each_column_gets_its_own_categories():
    nodes = [
        ml("ArrayFeatureExtractor", ["x", "last_two"], "picked"),
        node("Gather", ["picked", "first"], ["a"], axis=1),
        node("Cast", ["a"], ["whole"], to=INT64),
        one_hot("whole", "y", [30, 10]),
        node("Slice", ["picked", "one", "two", "one"], ["b"]),
        node("Reshape", ["b", "flat"], ["row"]),
        one_hot("row", "z", [7]),
    ]
    constants = {"last_two": [1, 2], "first": 0, "one": [1], "two": [2], "flat": [-1]}
    free, *columns = generated_for(nodes, [value("x", FLOAT, ["N", 3])], **constants)["x"]
    assert (len(free), columns) == (50, [{10, 30}, {7}])


def test_categories_are_followed_through_joined_and_imputed_columns():
    nodes = [
        node("Concat", ["city", "size"], ["both"], axis=1),
        ml("LabelEncoder", ["both"], "blank", keys_strings=["", "?", "-"], values_int64s=[1] * 3),
        node("Cast", ["blank"], ["is_blank"], to=TensorProto.BOOL),
        node("Where", ["is_blank", "both", "both"], ["filled"]),
        node("Gather", ["filled", "first"], ["a"], axis=1),
        node("Gather", ["filled", "second"], ["b"], axis=1),
        one_hot("a", "y", ["Oslo", "Łódź"]),
        one_hot("b", "z", ["S"]),
    ]
    inputs = [value(name, STRING, ["N", 1]) for name in ("city", "size")]
    graph = helper.make_graph(nodes, "g", inputs, [value("z", FLOAT, None)])
    graph.initializer.extend([tensor("first", np.int64(0)), tensor("second", np.int64(1))])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ML, 2)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    Path("model.onnx").write_bytes(model.SerializeToString())
    feeds = generate_inputs(read_model("model.onnx"), {"N": 50})
    assert run_plainly(model, feeds)["z"].all()
    assert set(feeds["city"].flat) == {"Oslo", "Łódź"}


@pytest.mark.parametrize(
    ("given", "gives", "known"), [(STRING, INT64, {"a", "b"}), (INT64, STRING, {5, 9})]
)
def test_a_category_mapper_is_given_the_side_that_it_reads(given, gives, known):
    mapper = ml("CategoryMapper", ["x"], "y", cats_strings=["a", "b"], cats_int64s=[5, 9])
    assert generated_for([mapper], [value("x", given, ["N", 1])], gives) == {"x": [known]}


def sized(model, dims=None, typed=None):
    """The shapes of a working sample, which must run, and what was said of them."""
    said = []
    project = open_project(str(model), Job())
    sample = working_inputs(project, dims or {}, Job(on_warning=said.append), typed)
    run_plainly(project.model.path, sample.feeds)
    return [each.shape for each in sample.feeds.values()], " ".join(said)


@pytest.mark.parametrize(
    ("case", "dims", "shapes", "said"),
    [
        ("window_longer_than_input", {}, [(1, 512)], "at sequence=128, so .* at sequence=512"),
        ("batch_trial_ignores_dim", {}, [(1, 3, 48, 224)], "generated at height=48. "),
        ("batch_trial_ignores_dim", {"width": 9}, [(1, 3, 48, 9)], "generated at height=48. "),
        ("unnamed_state_batch", {}, [(1, 128), (2, 1, 128)], "^$"),
        ("unnamed_state_batch", {"x.0": 4}, [(4, 128), (2, 4, 128)], "^$"),
    ],
)
def test_reported_models_get_sizes_that_run(reported, case, dims, shapes, said):
    found, warnings = sized(reported(case), dims)
    assert found == shapes
    assert re.search(said, warnings)


def test_two_wrong_guesses_are_mended_one_after_the_other():
    model = write_model(
        "(float[N,channels,height,width] x) => (float[N,2,height,5] y) "
        "{ h = Conv(x, k) y = MatMul(h, w) }",
        k=(2, 6, 1, 1),
        w=(37, 5),
    )
    assert sized(model)[0] == [(1, 6, 224, 37)]


def test_a_length_that_the_error_quotes_is_taken():
    text = "(float[1,T] x) => (float[1,T] y) { n = Neg(positions) y = Add(x, n) }"
    assert sized(write_model(text, positions=(77,)))[0] == [(1, 77)]


@pytest.mark.parametrize(("token", "side"), [(0, 518), (1, 518), (0, 448), (0, 98)])
def test_an_image_gets_as_many_patches_as_there_are_positions(token, side):
    model = write_model(
        """(float[1,1,height,width] x) => (float[1,1,P] y) {
            p = Conv<strides=[14,14]>(x, k)  r = Reshape(p, flat)
            t = Concat<axis=2>(token, r)  y = Add(t, positions) }""",
        k=(1, 1, 14, 14),
        flat=np.array([1, 1, -1]),
        token=(1, 1, token),
        positions=((side // 14) ** 2 + token,),
    )
    assert sized(model)[0] == [(1, 1, side, side)]


def test_a_strided_length_is_scaled_to_the_positions():
    text = """(float[1,features,length] x) => (float[1,2,1500] y) {
        p = Conv<strides=[2], pads=[1,1]>(x, k)  y = Add(p, positions) }"""
    assert sized(write_model(text, k=(2, 80, 3), positions=(1, 2, 1500)))[0] == [(1, 80, 3000)]


def test_a_size_that_runs_only_as_one_frame_is_not_taken():
    text = """(float[1,1,length] x) => (float[1,1,9] y) {
        p = Conv<strides=[4]>(x, k)  y = Add(p, positions) }"""
    model = write_model(text, k=(1, 1, 48), positions=(9,))  # 48 gives one frame, 80 gives nine
    assert sized(model)[0] == [(1, 1, 80)]


@pytest.mark.parametrize(
    ("op", "attributes", "features"),
    [
        ("LinearRegressor", {"coefficients": [1.0] * 13}, 13),
        ("LinearRegressor", {"coefficients": [1.0] * 40, "targets": 2}, 20),
        ("Scaler", {"offset": [1.0] * 5, "scale": [2.0] * 5}, 5),
        ("Scaler", {"offset": [1.0], "scale": [2.0]}, 16),
        (
            "SVMRegressor",
            {"n_supports": 2, "support_vectors": [1.0] * 14, "coefficients": [1.0] * 2}
            | {"rho": [0.0], "kernel_params": [1.0, 0.0, 1.0]},
            7,
        ),
    ],
)
def test_features_are_counted_in_the_attributes(op, attributes, features):
    nodes = [node("Cast", ["x"], ["c"], to=FLOAT), ml(op, ["c"], "y", **attributes)]
    ports = ([value(name, FLOAT, [None, None])] for name in "xy")
    save(Path("model.onnx"), nodes, *ports, [], [ML])
    assert sized("model.onnx") == ([(1, features)], "")


@pytest.mark.parametrize(
    ("port", "nodes", "warns"),
    [
        ("int64[1,8] codes", "y = Cast<to=1>(codes)", True),
        ("int64[1,8] token_type_ids", "y = Cast<to=1>(token_type_ids)", False),
        ("int64[1,1] step", "y = Cast<to=1>(step)", False),
        ("int64[1,8] ids", "y = Gather(w, ids)", False),
    ],
)
def test_integers_that_stay_zero_are_warned_of(port, nodes, warns):
    _, said = sized(write_model(f"({port}) => (float[1,?] y) {{ {nodes} }}", w=(1,)))
    assert ("Only zeros were generated for codes" in said, bool(said)) == (warns, warns)


def test_a_generated_input_takes_the_length_of_a_real_one():
    model = write_model(
        "(float[1,?] a, float[1,?] b) => (float[2,?] y) { y = Concat<axis=0>(a, b) }"
    )
    assert sized(model, typed='{"a": [[1, 2, 3, 4, 5]]}')[0] == [(1, 5), (1, 5)]


@pytest.mark.parametrize("shape", ["[N,3,H,W]", "[N,?,?,3]"])
def test_the_image_size_in_the_metadata_comes_first(shape):
    model = onnx.load(write_model(f"(float{shape} x) => (float{shape} y) {{ y = Neg(x) }}"))
    helper.set_model_props(model, {"imgsz": "[96, 160]"})
    onnx.save(model, "model.onnx")
    assert list(project_with().dims().values()) == [1, 96, 160]
    assert list(project_with("benchmark: {dims: {x.2: 8}}").dims().values()).count(8) == 1


@pytest.mark.parametrize("config", ["", "benchmark: {dims: {height: 50}}"])
def test_a_size_that_the_user_chose_is_never_changed(reported, config):
    reported("batch_trial_ignores_dim")
    project = project_with(config)
    sample = working_inputs(project, {} if config else {"height": 50}, Job())
    assert sample.dims == {"batch": 1, "height": 50, "width": 224}


@pytest.fixture
def loads(monkeypatch):
    """The plans that were made to look for sizes."""
    plans, make = [], searching.make_plan
    monkeypatch.setattr(searching, "make_plan", lambda *a: plans.append(make(*a)) or plans[-1])
    return plans


def test_sizes_are_looked_for_once_for_each_file(reported, loads):
    model = reported("window_longer_than_input")
    assert sized(model) == sized(model)
    assert len(loads) == 1
    write_model("(float[batch,sequence] audio) => (float[batch,sequence] y) { y = Neg(audio) }")
    assert sized(model) == ([(1, 128)], "")


def test_a_loaded_model_is_loaded_again_only_if_the_guess_fails(encoder, reported, loads):
    for model, count in ((encoder, 0), (reported("window_longer_than_input"), 1)):
        project = open_project(str(model), Job())
        with Runner(project, Job()) as runner:
            sample, outputs, _ = run_inputs(runner, make_inputs(project, {}), Job())
        assert len(loads) == count
    assert (sample.dims["sequence"], outputs["frames"].shape) == (512, (1, 8, 5))


def test_a_model_that_runs_at_no_size_fails_in_its_own_words():
    write_model(
        "(float[N,T] x) => (float[N] y) { rows = ReduceSum(x) y = Gather(rows, i) }",
        i=np.array([5]),
    )
    project = project_with()
    with Runner(project, Job()) as runner, pytest.raises(RunError, match="at N=1 T=128"):
        run_inputs(runner, make_inputs(project, {}), Job())


def test_run_says_which_inputs_it_generated(reported):
    done = gpux("run", reported("window_longer_than_input"), "--benchmark", "--runs", 2)
    assert done.status == 0
    assert "on generated inputs batch=1 sequence=512" in done.err


@pytest.mark.parametrize("dims", [{"height": 48, "batch": 4}, None])
def test_the_batch_trial_runs_at_sizes_that_work(reported, dims, loads):
    project = open_project(str(reported("batch_trial_ignores_dim")), Job())
    with Runner(project, Job()) as runner:
        assert try_batching(runner, dims or {}, Job()).why_unbatched is None
    assert len(loads) == (0 if dims else 1)


@pytest.mark.parametrize(
    ("length", "words"),
    [(2, 'The Conv node "Conv_1" failed'), (5, 'The Conv node "Conv_2" failed')],
)
def test_an_unnamed_node_is_called_what_inspect_calls_it(length, words):
    model = write_model(
        "(float[1,1,T] x) => (float[1,1,U] y) { n = Neg(x) h = Conv(n, k) y = Conv(h, k) }",
        k=(1, 1, 4),
    )
    done = gpux("run", model, "-i", [[[1] * length]])
    assert words in done.err
    assert "smaller than the operator's window: give a larger input" in done.err


def test_a_negative_size_is_not_a_lack_of_memory():
    said = (
        "[CPU] Convolution node with name 'frames' Check 'ptr' failed: Failed to allocate {} bytes"
    )
    error = runtime_error("Fail", said.format(2305843009213693920))
    assert str(error).startswith('The Conv node "frames" failed')
    assert isinstance(runtime_error("Fail", said.format(2**40)), OutOfMemory)


@pytest.mark.full
def test_openvino_advises_a_longer_input_for_a_long_window(reported, environment):
    environment("openvino")
    model = reported("window_longer_than_input")
    done = gpux("profile", model, "-t", "openvino", "--dim", "sequence=128")
    assert 'The Conv node "Conv_1" failed' in done.err
    assert "raise sequence with --dim" in done.err
