"""Random graphs, with planted edits and disguises, for the tests of comparing two graphs."""

import copy
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gpux_tui.base.jobs import Job
from gpux_tui.model.diff.comparing import compare_graphs
from gpux_tui.model.reading import Model
from gpux_tui.model.tensors import Source

UNARY = ("Relu", "Tanh", "LeakyRelu")
NAMINGS = ("kept", "none", "fresh", "duplicated", "shifted")
_NUMBERS = itertools.count()


@dataclass
class Step:
    op: str
    reads: list[str]
    weight: int | None = None  # Equal numbers give equal weights.
    alpha: float = 0.5
    name: str = ""

    def __post_init__(self):
        self.name = f"step{next(_NUMBERS)}"


def add(steps, op, *reads, weight=None):
    steps.append(Step(op, list(reads), weight))
    return steps[-1].name


def chain(random, size):
    """One to three operators, over and over."""
    steps = []
    last = "x"
    pattern = random.choices([*UNARY, "MatMul"], k=random.randint(1, 3))
    shares_weights = random.random() < 0.5
    for index, op in zip(range(size), itertools.cycle(pattern)):
        weight = 0 if shares_weights else index
        last = add(steps, op, last, weight=weight if op == "MatMul" else None)
    return steps


def layers(random, size):
    """Identical blocks like a transformer's, which all read one mask."""
    steps = []
    mask = add(steps, "Tanh", "x")
    last = add(steps, "LeakyRelu", "x")
    weights = itertools.repeat(0) if random.random() < 0.5 else itertools.count()
    while len(steps) < size:
        query, key, value = (add(steps, "MatMul", last, weight=next(weights)) for _ in range(3))
        scores = add(steps, "Add", add(steps, "Sub", query, key), mask)
        mixed = add(steps, "Div", add(steps, "LeakyRelu", scores), value)
        last = add(steps, "Relu", add(steps, "Add", mixed, last))
    return steps


def wide(random, size):
    """Identical branches side by side."""
    steps = []
    pattern = random.choices(UNARY, k=random.randint(1, 3))
    ends = []
    while len(steps) < size:
        last = "x"
        for op in pattern:
            last = add(steps, op, last)
        ends.append(last)
    add(steps, "LeakyRelu", add(steps, "Sum", *ends))
    return steps


def tangle(random, size):
    steps = []
    names = ["x"]
    for _ in range(size):
        op = random.choice([*UNARY, "Add", "Sub", "MatMul"])
        reads = random.choices(names[-6:], k=2 if op in ("Add", "Sub") else 1)
        weight = random.randrange(3) if op == "MatMul" else None
        names.append(add(steps, op, *reads, weight=weight))
    read = {name for step in steps for name in step.reads}
    add(steps, "Sum", *(name for name in names[1:] if name not in read))
    return steps


SHAPES = (chain, layers, wide, tangle)
EXPECTED_KINDS = {
    "insert": "added",
    "remove": "removed",
    "operator": "changed",
    "attribute": "changed",
    "weight": "changed",
    "rewire": "changed",
}


def _redirect(steps, old, new):
    for step in steps:
        step.reads = [new if name == old else name for name in step.reads]


def plant(steps, edit, index, random):
    """Edit the step at `index`. Return the name of the one that differs, or None if it cannot."""
    step = steps[index]
    if edit == "insert":
        new = Step(random.choice([*UNARY, "Neg"]), [step.name])
        _redirect(steps, step.name, new.name)
        steps.insert(index + 1, new)
        return new.name
    if edit == "remove" and len(step.reads) == 1:
        _redirect(steps, steps.pop(index).name, step.reads[0])
    elif edit == "operator" and step.op in UNARY:
        step.op = "Sigmoid"
    elif edit == "attribute" and step.op == "LeakyRelu":
        step.alpha = 0.25
    elif edit == "weight" and step.weight is not None:
        step.weight = 10**6 + index
    elif edit == "rewire" and step.op in ("Sub", "Div") and "x" not in step.reads:
        step.reads[1] = "x"
    else:
        return None
    return step.name


def edited(steps, edit, random, within=None):
    """Return a copy with one edit, and the name of its step. Either is None if none fits."""
    indices = list(within or range(len(steps) - 1))
    random.shuffle(indices)
    steps = copy.deepcopy(steps)
    for index in indices:
        if name := plant(steps, edit, index, random):
            return steps, name
    return None, None


def reordered(steps, random):
    """Return the steps in another order in which they can run."""
    ranks = {"x": 0}
    for step in steps:
        ranks[step.name] = max(ranks[name] for name in step.reads) + random.random()
    return [*sorted(steps[:-1], key=lambda step: ranks[step.name]), steps[-1]]


def to_proto(steps, naming="kept"):
    final = steps[-1].name
    tensors = {"x": "x"}
    nodes = []
    weights = {}
    for index, step in enumerate(steps):
        own = {"kept": step.name, "shifted": f"n{index}"}.get(naming, f"other{next(_NUMBERS)}")
        name = {"none": "", "duplicated": "same"}.get(naming, own)
        tensors[step.name] = "y" if step.name == final else f"{own}_out"
        reads = [tensors[read] for read in step.reads]
        if step.weight is not None:
            values = np.full((2, 2), step.weight, np.float32)
            weights[step.weight] = numpy_helper.from_array(values, f"w{step.weight}")
            reads.append(f"w{step.weight}")
        attributes = {"alpha": step.alpha} if step.op == "LeakyRelu" else {}
        nodes.append(helper.make_node(step.op, reads, [tensors[step.name]], name, **attributes))
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2])] for name in "xy"]
    graph = helper.make_graph(nodes, "main", *ports, list(weights.values()))
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def diff_of(proto_a, proto_b):
    a, b = (Model(proto, Source(Path("model.onnx"), None), {}) for proto in (proto_a, proto_b))
    return compare_graphs(a, b, Job())


def disguised_diff(before, after, naming, random):
    """Compare two lists of steps, of which the second is renamed and perhaps reordered."""
    if naming != "shifted" or random.random() < 0.5:
        after = reordered(after, random)
    naming_a = naming if naming in ("shifted", "duplicated") else "kept"
    return diff_of(to_proto(before, naming_a), to_proto(after, naming))
