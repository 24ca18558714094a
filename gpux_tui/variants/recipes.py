"""What the process that makes one step of a variant is told, and what it finds."""

from pydantic import BaseModel

RECIPE_FILE = "recipe.json"


class Recipe(BaseModel):
    """Together with the model and the calibration inputs, it settles what is made."""

    step: str
    keep: list[str] = []  # layers that stay in a higher precision
    block: int | None = None  # of 4-bit weights
    rounds: bool = False  # whether to round the weights by GPTQ, in place of making the model
    rounded: str | None = None  # the folder with those
    symmetric: bool = False  # static int8 that is signed, with zero points of 0
    narrow: bool = False  # static int8 with 7-bit weights
    shapes: dict[str, tuple[int, ...]] = {}  # for the step `fixed`
    ranks: bool = False  # whether to rank the layers, in place of making the model


class Layer(BaseModel):
    names: list[str]  # of the nodes in the original; a fused layer has several
    op: str
    weights: int
    # How far the outputs move when it alone has the lower precision, as a share of their length.
    sensitivity: float = 0.0


class Ranking(BaseModel):
    layers: list[Layer]  # the most sensitive first
    inputs: int  # how many it was measured on
