"""What the process that makes one step of a variant is told, and what it reports."""

from pydantic import BaseModel

RECIPE_FILE = "recipe.json"


class Recipe(BaseModel):
    """The settings of a step. With the model and the calibration inputs, they decide its result.

    The names of the fields are part of each variant's cache key.
    """

    step: str
    keep: list[str] = []  # These layers stay in a higher precision.
    block: int | None = None  # This many weights share a scale.
    rounds: bool = False  # If this is set, the step rounds the weights by GPTQ and makes no model.
    rounded: str | None = None  # This folder has the weights that GPTQ has rounded.
    symmetric: bool = False  # If this is set, static int8 is signed, with zero points of 0.
    narrow: bool = False  # If this is set, static int8 and int8-rows have 7-bit weights.
    # `fixed` sets these input shapes, and `fused` tries them.
    shapes: dict[str, tuple[int, ...]] = {}
    unread: list[str] = []  # `fused` leaves out these outputs.
    ranks: bool = False  # If this is set, the step ranks the layers and makes no model.


class Layer(BaseModel):
    names: list[str]  # These are its nodes in the original model. A fused layer has several.
    op: str
    weights: int  # This is the number of its weights.
    # How far the outputs move when it alone has the lower precision, as a share of their norm.
    sensitivity: float = 0.0


class Ranking(BaseModel):
    layers: list[Layer]  # The most sensitive comes first.
    inputs: int  # The layers were measured on this many inputs.
