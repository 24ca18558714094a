import numpy as np
import pytest

from gpux_tui.config.schema import OutputSection
from gpux_tui.outputs.ranking import top_k


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (np.log(np.float32([[1, 6, 3]])), [[("b", 0.6), ("c", 0.3)]]),
        (np.float32([[0.1, 0.2, 0.7]]), [[("c", 0.7), ("b", 0.2)]]),
        (np.array([2, 0]), [[("c", 1)], [("a", 1)]]),
        (np.float32([[np.nan, 0, 0]]), []),
    ],
)
def test_top_k(tensor, expected):
    ranked = top_k({"y": tensor}, {"y": OutputSection(labels=["a", "b", "c"])}, 2).get("y", [])
    assert [[(label, round(share, 4)) for label, share in row] for row in ranked] == expected
