"""Whether matching an output proves anything. A constant one would match a wrong model too."""

import numpy as np

from gpux_tui.compare.scales import LONG_ROW

_MANY_ROWS = 16  # Fewer may all be alike by chance.


def has_one_value_per_item(tensor: np.ndarray) -> bool:
    """Tell whether a tensor holds just a score or a class for each item of the batch."""
    is_labels = tensor.ndim == 1 and tensor.dtype.kind != "f" and tensor.size < LONG_ROW
    return tensor.size == 1 or tensor.shape[1:] == (1,) or is_labels


def is_informative(tensor: np.ndarray, is_constant: bool) -> bool:
    """Tell whether a wrong model would be unlikely to give these values."""
    if is_constant:
        # A few items may well have the same score or class.
        return has_one_value_per_item(tensor) and tensor.size < _MANY_ROWS
    # A detector that finds nothing pads its output with one row over and over.
    rows = tensor.reshape(-1, tensor.shape[-1])
    return len(rows) < _MANY_ROWS or bool((rows != rows[0]).any())


def is_zero_count(output: object) -> bool:
    """Tell whether an output looks like a count, and is 0 for every item."""
    if not isinstance(output, np.ndarray) or output.size == 0:
        return False
    return has_one_value_per_item(output) and not output.any()
