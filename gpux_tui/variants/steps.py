"""The program that makes one step of a variant. Its arguments are `SOURCE DESTINATION SCRATCH`.

The scratch folder holds the recipe, and an .npz file for each calibration input.
"""

import logging
import sys
import tempfile
from pathlib import Path

from onnx import ModelProto

from gpux_tui.base.records import to_json
from gpux_tui.engine.backends.onnx_runtime.session import OrtSession
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.model.reading import Model, read_model
from gpux_tui.providers.targets import (
    BLOCK_WEIGHTS,
    CALIBRATED,
    DYNAMIC_INT8,
    INT8_GPTQ,
    INT8_ROWS,
    ROWS_GPTQ,
)
from gpux_tui.variants.blocks import BlockWeights
from gpux_tui.variants.clamping import clamp
from gpux_tui.variants.corrected import CorrectedInt8
from gpux_tui.variants.dynamic import DynamicInt8
from gpux_tui.variants.fixed_shapes import fix_shapes
from gpux_tui.variants.fusing import fuse
from gpux_tui.variants.half import HalfPrecision
from gpux_tui.variants.methods import Method
from gpux_tui.variants.preparing import plain_skeleton, save
from gpux_tui.variants.ranking import rank
from gpux_tui.variants.recipes import RECIPE_FILE, Recipe
from gpux_tui.variants.rounded_rows import RoundedRowsInt8
from gpux_tui.variants.row_scales import RowScaledInt8
from gpux_tui.variants.static import StaticInt8
from gpux_tui.variants.unsigned import make_unsigned

_METHODS: dict[str, type[Method]] = {
    "fp16": HalfPrecision,
    **dict.fromkeys(DYNAMIC_INT8, DynamicInt8),
    **dict.fromkeys(BLOCK_WEIGHTS, BlockWeights),
    **dict.fromkeys(CALIBRATED, StaticInt8),
    INT8_ROWS: RowScaledInt8,
    ROWS_GPTQ: RoundedRowsInt8,
    INT8_GPTQ: CorrectedInt8,
}


def _make_model(model: Model, recipe: Recipe, inputs: list[Path]) -> ModelProto:
    match recipe.step:
        case "fixed":
            return fix_shapes(model, recipe.shapes)
        case "clamped":
            return clamp(model)
        case "fused":
            return fuse(model, recipe.shapes, recipe.unread)
        case "unsigned":
            proto = plain_skeleton(model)
            make_unsigned(proto, model.source, fuses_qdq=not recipe.symmetric)
            return proto
        case step:
            method = _METHODS[step](model, recipe)
            return method.make(inputs)


def run(model: Model, recipe: Recipe, inputs: list[Path], destination: Path) -> None:
    """Follow a recipe and write its result. `inputs` are files of calibration inputs."""
    if recipe.step == "optimized":
        # The session saves the graph as it loads. Only the basic level suits every provider.
        OrtSession(SessionSpec(str(model.path), optimize="basic", save_optimized=str(destination)))
    elif recipe.rounds and recipe.step == INT8_GPTQ:
        CorrectedInt8(model, recipe).save_corrections(inputs, destination.parent)
    elif recipe.rounds and recipe.step == ROWS_GPTQ:
        RoundedRowsInt8(model, recipe).save_gptq_weights(inputs, destination.parent)
    elif recipe.rounds:
        BlockWeights(model, recipe).save_gptq_weights(inputs, destination.parent)
    elif recipe.ranks:
        method = _METHODS[recipe.step](model, recipe)
        destination.write_bytes(to_json(rank(method, inputs)))
    else:
        save(_make_model(model, recipe, inputs), model.source, destination)


def main() -> None:
    source, destination, scratch = map(Path, sys.argv[1:])
    logging.disable(logging.WARNING)
    tempfile.tempdir = str(scratch)  # The tools leave copies of the model when they are killed.
    try:
        recipe = Recipe.model_validate_json((scratch / RECIPE_FILE).read_bytes())
        inputs = sorted(scratch.glob("*.npz"))
        run(read_model(source), recipe, inputs, destination)
    except Exception as error:
        sys.exit(f"error: {str(error) or type(error).__name__}")


if __name__ == "__main__":
    main()
