"""One step of a variant, in a process of its own: `SOURCE DESTINATION SCRATCH`."""

import logging
import sys
import tempfile
from pathlib import Path

import onnx
from onnx import ModelProto

from gpux_tui.base.records import to_json
from gpux_tui.engine.backends.onnx_runtime.session import OrtSession
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.shapes.inference import contradicts, infer_shapes
from gpux_tui.model.types import read_type
from gpux_tui.providers.targets import BLOCK_WEIGHTS, CALIBRATED, DYNAMIC_INT8
from gpux_tui.variants.blocks import BlockWeights
from gpux_tui.variants.clamping import clamp
from gpux_tui.variants.dynamic import DynamicInt8
from gpux_tui.variants.fusing import fuse
from gpux_tui.variants.half import Half
from gpux_tui.variants.methods import Method
from gpux_tui.variants.preparing import plain_skeleton, save
from gpux_tui.variants.ranking import rank
from gpux_tui.variants.recipes import RECIPE_FILE, Recipe
from gpux_tui.variants.static import StaticInt8
from gpux_tui.variants.unsigned import make_unsigned

_METHODS: dict[str, type[Method]] = {
    "fp16": Half,
    **dict.fromkeys(DYNAMIC_INT8, DynamicInt8),
    **dict.fromkeys(BLOCK_WEIGHTS, BlockWeights),
    **dict.fromkeys(CALIBRATED, StaticInt8),
}


def _fixed(model: Model, shapes: dict[str, tuple[int, ...]]) -> ModelProto:
    proto = plain_skeleton(model)
    for info in proto.graph.input:
        if info.name in shapes:
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[info.name]))
    # A shape that dates from the export's sizes would be at odds with these.
    shaped = infer_shapes(proto, {}).graph
    found = {info.name: info.type for info in (*shaped.value_info, *shaped.output)}
    for info in (*proto.graph.value_info, *proto.graph.output):
        if contradicts(read_type(info.type).shape, read_type(found[info.name]).shape):
            info.type.CopyFrom(found[info.name])
    return proto


def run(model: Model, recipe: Recipe, inputs: list[Path], destination: Path) -> None:
    """`inputs` are files of the model's inputs, for calibrating or ranking."""
    match recipe.step:
        case "optimized":  # only the basic level gives a graph that every provider can take
            spec = SessionSpec(str(model.path), optimize="basic", save_optimized=str(destination))
            OrtSession(spec)
            return
        case "fixed":
            proto = _fixed(model, recipe.shapes)
        case "clamped":
            proto = clamp(model)
        case "fused":
            proto = fuse(model)
        case "unsigned":
            proto = make_unsigned(plain_skeleton(model), model.source, not recipe.symmetric)
        case _ if recipe.rounds:
            BlockWeights(model, recipe).round_all(inputs, destination.parent)
            return
        case step if recipe.ranks:
            destination.write_bytes(to_json(rank(_METHODS[step](model, recipe), inputs)))
            return
        case step:
            proto = _METHODS[step](model, recipe).make(inputs)
    save(proto, model.source, destination)


def main() -> None:
    source, destination, scratch = map(Path, sys.argv[1:])
    logging.disable(logging.WARNING)
    tempfile.tempdir = str(scratch)  # the tools leave copies of the model when they are killed
    try:
        recipe = Recipe.model_validate_json((scratch / RECIPE_FILE).read_bytes())
        run(read_model(source), recipe, sorted(scratch.glob("*.npz")), destination)
    except Exception as error:
        sys.exit(f"error: {str(error) or type(error).__name__}")


if __name__ == "__main__":
    main()
