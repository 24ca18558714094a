"""A tiny detector of red, green and blue boxes, and scenes for it. Its weights are set by hand.

Run it to make the sample `shapes` again: uv run python scripts/tiny_detector.py

It marks the pixels of each colour. Each cell of its grid then counts those to its left, above, to
its right and below, which gives a box, and scores higher the nearer it is to that box's centre.
Many cells find each object, so it needs NMS. Like YOLO, it ends by joining pixels and scores in
one tensor, which careless int8 ruins.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw

CLASSES = ("red", "green", "blue")
SIZE = 160
STRIDE = 4
REACH = 20  # A cell sees this many marks to each side, and a mark is two pixels wide.
MAX_OBJECTS = 30  # The layouts without NMS give this many rows.
SAMPLE = Path(__file__).resolve().parent.parent / "sample_models" / "shapes"
SAMPLE_IMAGES = 96


class Graph:
    """It names each node by its scope, as PyTorch's exporter does."""

    def __init__(self):
        self.nodes = []
        self.weights = []
        self.scope = ""

    def constant(self, values, dtype=np.float32):
        name = f"{self.scope}.{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def integers(self, values):
        return self.constant(values, np.int64)

    def add(self, operator, *inputs, count=1, **attributes):
        name = f"/{self.scope}/{operator}_{len(self.nodes)}"
        outputs = [f"{name}_output_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs[0] if count == 1 else outputs

    def conv(self, value, weight, bias=0, **attributes):
        weight = np.asarray(weight)
        if weight.ndim == 2:
            weight = weight[:, :, None, None]
        bias = self.constant(np.broadcast_to(bias, len(weight)))
        return self.add("Conv", value, self.constant(weight), bias, **attributes)

    def reshape(self, value, *shape):
        return self.add("Reshape", value, self.integers(shape))

    def model(self, inputs, outputs):
        """`outputs` has the value, type and shape of each output, by its name."""
        infos = []
        for name, (value, dtype, shape) in outputs.items():
            self.nodes.append(helper.make_node("Identity", [value], [name], f"/output/{name}"))
            infos.append(helper.make_tensor_value_info(name, dtype, shape))
        graph = helper.make_graph(self.nodes, "shapes", inputs, infos, self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _counting_weights(offsets):
    """Return a kernel that counts each colour's marks before and after the middle of a cell."""
    sides = np.array([offsets <= 0, offsets > 0])
    return np.kron(np.eye(3)[:, :, None], sides[:, None, :]) / 2


def network(graph, images, bgr=False, full_scale=1):
    """Return each cell's distances to the four sides of its box, in pixels, and its logits."""
    graph.scope = "colours"
    opponent = (1.5 * np.eye(3) - 0.5) / full_scale
    if bgr:
        opponent = opponent[:, ::-1]
    kernel = np.tile(opponent[:, :, None, None] / 4, (2, 2))
    strength = graph.add("Relu", graph.conv(images, kernel, strides=[2, 2]))
    marks = graph.conv(strength, 4 * np.eye(3), -0.5)
    marks = graph.add("Clip", marks, graph.constant(0), graph.constant(1))

    graph.scope = "extent"
    counting = 2 * _counting_weights(np.arange(1 - REACH, REACH + 1))
    # A cell is two marks high, and both of them count half.
    across = np.repeat(counting[:, :, None, :], 2, axis=2)
    pad = REACH - 1
    sideways = graph.conv(marks, across, strides=[2, 2], pads=[0, pad, 0, pad])
    upright = graph.conv(marks, across.swapaxes(2, 3), strides=[2, 2], pads=[pad, 0, pad, 0])
    # The channels are left and right for each colour, and then top and bottom for each.
    extents = graph.add("Concat", sideways, upright, axis=1)
    mean = np.tile(np.eye(3)[:, :, None, None] / 4, (2, 2))
    own_colour = np.tile(np.repeat(mean, 2, axis=0), (2, 1, 1, 1))
    extents = graph.add("Mul", extents, graph.conv(marks, own_colour, strides=[2, 2]))

    graph.scope = "head"
    sides = np.kron(np.eye(2), np.tile(np.eye(2), 3))[[0, 2, 1, 3]]
    distances = graph.conv(extents, sides)
    lopsided = graph.add("Relu", graph.conv(extents, np.kron(np.eye(6), [[1, -1], [-1, 1]])))
    features = graph.add("Concat", graph.conv(strength, mean, strides=[2, 2]), lopsided, axis=1)
    penalty = np.tile(np.repeat(np.eye(3), 2, axis=1), 2)
    return distances, graph.conv(features, np.hstack([20 * np.eye(3), -0.2 * penalty]), -8)


def cell_centres(graph, feature_map):
    """Return x and y of each cell's middle, as 1×2×cells, whatever the size of the image."""
    shape = graph.add("Shape", feature_map, start=2)
    planes = []
    for axis, layout in ((1, (1, -1)), (0, (-1, 1))):
        count = graph.add("Gather", shape, graph.integers(axis))
        indices = graph.add("Range", graph.integers(0), count, graph.integers(1))
        indices = graph.reshape(graph.add("Cast", indices, to=TensorProto.FLOAT), *layout)
        planes.append(graph.reshape(graph.add("Expand", indices, shape), 1, 1, -1))
    cells = graph.add("Add", graph.add("Concat", *planes, axis=1), graph.constant(0.5))
    return graph.add("Mul", cells, graph.constant(STRIDE))


class Decoded(NamedTuple):
    """Each value is batch×channels×cells."""

    corners: str
    centres_and_sizes: str
    scores: str


def decode(graph, distances, logits):
    graph.scope = "decode"
    cells = cell_centres(graph, distances)
    before, after = graph.add("Split", graph.reshape(distances, 0, 4, -1), count=2, axis=1)
    first = graph.add("Sub", cells, before)
    last = graph.add("Add", cells, after)
    centres = graph.add("Div", graph.add("Add", first, last), graph.constant(2))
    return Decoded(
        graph.add("Concat", first, last, axis=1),
        graph.add("Concat", centres, graph.add("Sub", last, first), axis=1),
        graph.add("Sigmoid", graph.reshape(logits, 0, len(CLASSES), -1)),
    )


def _yolov8(graph, decoded, batch, cells):
    table = graph.add("Concat", decoded.centres_and_sizes, decoded.scores, axis=1)
    return {"output0": (table, TensorProto.FLOAT, [batch, 4 + len(CLASSES), cells])}


def _yolov5(graph, decoded, batch, cells):
    objectness = graph.add("ReduceMax", decoded.scores, axes=[1])
    shares = graph.add("Div", decoded.scores, graph.add("Add", objectness, graph.constant(1e-9)))
    table = graph.add("Concat", decoded.centres_and_sizes, objectness, shares, axis=1)
    table = graph.add("Transpose", table, perm=[0, 2, 1])
    return {"output0": (table, TensorProto.FLOAT, [batch, cells, 5 + len(CLASSES)])}


HEADS = {"yolov8": _yolov8, "yolov5": _yolov5}


def _without_unused_nodes(model):
    needed = {output.name for output in model.graph.output}
    for node in reversed(list(model.graph.node)):
        if needed.isdisjoint(node.output):
            model.graph.node.remove(node)
        else:
            needed.update(node.input)
    return model


def detector(head=_yolov8, size=SIZE, bgr=False, full_scale=1):
    """Return the model. `head` writes its outputs, and a `size` of None leaves that dynamic."""
    graph = Graph()
    batch = 1 if size else "batch"
    shape = [batch, 3, size or "height", size or "width"]
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)
    decoded = decode(graph, *network(graph, "images", bgr, full_scale))
    cells = (size // STRIDE) ** 2 if size else "cells"
    return _without_unused_nodes(graph.model([images], head(graph, decoded, batch, cells)))


class Scene(NamedTuple):
    image: Image.Image
    objects: list  # Each is a class's number, and its box as x1, y1, x2, y2.


def _share_no_line(box, other):
    """A cell counts every mark of its colour in its row and column, so twins must keep apart."""
    apart_across = box[0] > other[2] + 4 or other[0] > box[2] + 4
    apart_down = box[1] > other[3] + 4 or other[1] > box[3] + 4
    return apart_across and apart_down


def _touch(box, other):
    touch_across = box[0] < other[2] + 8 and other[0] < box[2] + 8
    return touch_across and box[1] < other[3] + 8 and other[1] < box[3] + 8


def scene(seed):
    """Return a picture with up to five boxes on pale tiles. Every tenth one has no box."""
    random = np.random.default_rng(seed)
    width, height = [(320, 240), (240, 320), (320, 180), (300, 300)][seed % 4]
    tiles = random.integers(150, 215, (3, 4, 1)) + random.integers(-12, 13, (3, 4, 3))
    image = Image.fromarray(tiles.astype(np.uint8))
    image = image.resize((width, height), Image.Resampling.NEAREST)
    objects = []
    for _ in range(0 if seed % 10 == 9 else 5):
        label = int(random.integers(len(CLASSES)))
        box_width, box_height = random.integers(28, 80, 2).tolist()
        left = int(random.integers(width - box_width))
        top = int(random.integers(height - box_height))
        box = (left, top, left + box_width, top + box_height)
        if any(_touch(box, other) for _, other in objects):
            continue
        if not all(_share_no_line(box, other) for twin, other in objects if twin == label):
            continue
        colour = random.integers(40, 70, 3)
        colour[label] += random.integers(95, 185)
        outline = (left, top, box[2] - 1, box[3] - 1)
        ImageDraw.Draw(image).rounded_rectangle(outline, 4, tuple(colour.tolist()))
        objects.append((label, box))
    return Scene(image, objects)


def write_scenes(folder, count):
    """Write scenes with their labels in YOLO's folders, and return the path of data.yaml."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    (folder / "labels").mkdir(exist_ok=True)
    for seed in range(count):
        image, objects = scene(seed)
        image.quantize(64).save(folder / "images" / f"{seed:03}.png", optimize=True)
        lines = []
        for label, (x1, y1, x2, y2) in objects:
            centre = f"{(x1 + x2) / 2 / image.width:.5f} {(y1 + y2) / 2 / image.height:.5f}"
            size = f"{(x2 - x1) / image.width:.5f} {(y2 - y1) / image.height:.5f}"
            lines.append(f"{label} {centre} {size}\n")
        (folder / "labels" / f"{seed:03}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"val: images\nnames: [{', '.join(CLASSES)}]\n")
    return folder / "data.yaml"


def main():
    write_scenes(SAMPLE, SAMPLE_IMAGES)
    onnx.save(detector(size=None), SAMPLE / "model.onnx")
    scene(SAMPLE_IMAGES).image.save(SAMPLE / "example.png", optimize=True)


if __name__ == "__main__":
    main()
