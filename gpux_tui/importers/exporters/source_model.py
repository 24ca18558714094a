"""A model that is loaded in its framework, described in the same way for every format."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # ExecuTorch's Python need not have onnx.
    import onnx

Arrays = dict[str, np.ndarray]
Sizes = dict[str, int]  # It gives the size of each dynamic dimension, by its name.
Shape = list[int | str]  # A string names a dynamic dimension, or is a formula of such names.
UNLIMITED = sys.maxsize


@dataclass
class SourceInput:
    shape: Shape
    dtype: str
    example: np.ndarray | None = None


@dataclass(frozen=True)
class SizeCase:
    """One run of the model in its framework, which the exported file must reproduce."""

    sizes: Sizes
    inputs: Arrays
    outputs: Arrays


@dataclass
class SourceModel:
    framework: str
    inputs: dict[str, SourceInput]
    run: Callable[[Arrays], Arrays]
    export: Callable[[SizeCase], onnx.ModelProto]
    # These are the sizes in the example that the file holds, if it holds one.
    example_sizes: Sizes = field(default_factory=dict)
    # These are the minimum and the maximum of each dimension that has limits.
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    # These functions compute the sizes that are formulas, such as 2*batch.
    derived: dict[str, Callable[[Sizes], int]] = field(default_factory=dict)
    # This maps the framework's symbols, such as s31, to the names of the dimensions.
    symbols: dict[str, str] = field(default_factory=dict)
    # This gives the likely meaning of each dimension that still needs a name, such as "batch".
    roles: dict[str, str] = field(default_factory=dict)
    # Only a .pt2 program has these: its module, and a function that makes its args and kwargs.
    module: Any = None
    arguments: Callable[[Arrays], Any] | None = None

    def min_size(self, dimension: str) -> int:
        return self.ranges[dimension][0] if dimension in self.ranges else 1

    def max_size(self, dimension: str) -> int:
        return self.ranges[dimension][1] if dimension in self.ranges else UNLIMITED
