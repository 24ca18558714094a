"""Summaries and JSON."""

import numpy as np

from gpux_tui.base.records import to_json
from gpux_tui.outputs.summaries import json_ready, summarise


def f32(*values):
    return np.array(values, np.float32)


def test_summaries():
    wide = summarise("y", np.array([60000, 60000, np.nan], np.float16))
    assert wide.statistics == "min 6e+04  max 6e+04  mean 6e+04  std 0  1 NaN"
    assert summarise("y", np.zeros((0, 2))).statistics == "empty"
    text = summarise("y", np.array(["a"], object))
    assert (text.dtype, text.statistics, text.preview) == ("string", "", "'a'")


def test_outputs_of_every_kind_become_strict_json():
    outputs = [f32([1, 2], [3, np.nan]).T, np.array(1.5, "f2"), np.array(["é"], object), {1: 0.5}]
    written = to_json(json_ready(outputs), indent=False).decode()
    assert written == '[[[1.0,3.0],[2.0,null]],1.5,["é"],{"1":0.5}]'
