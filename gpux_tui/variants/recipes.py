"""What the process that makes one step of a variant is told, and what it reports."""

from pydantic import BaseModel

RECIPE_FILE = "recipe.json"


class Recipe(BaseModel):
    """The settings of a step. With the model and the calibration inputs, they decide its result.

    The names of the fields are part of each variant's cache key.
    """

    step: str
    keep: list[str] = []  # layers that stay in a higher precision
    block: int | None = None  # how many 4-bit weights share a scale
    rounds: bool = False  # whether to round the weights by GPTQ, in place of making the model
    rounded: str | None = None  # the folder with the weights that GPTQ has rounded
    symmetric: bool = False  # whether static int8 is signed, with zero points of 0
    narrow: bool = False  # whether static int8 has 7-bit weights
    shapes: dict[str, tuple[int, ...]] = {}  # the input shapes for the step `fixed`
    ranks: bool = False  # whether to rank the layers, in place of making the model


class Layer(BaseModel):
    names: list[str]  # its nodes in the original model; a fused layer has several
    op: str
    weights: int  # how many it has
    # How far the outputs move when it alone has the lower precision, as a share of their norm.
    sensitivity: float = 0.0


class Ranking(BaseModel):
    layers: list[Layer]  # the most sensitive first
    inputs: int  # how many it was measured on
