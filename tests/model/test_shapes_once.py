"""Shape inference is the largest cost of looking at a model."""

from runnable_models import layers
from support import gpux

from gpux_tui.model import reading


def test_inspect_infers_a_bare_models_shapes_once(monkeypatch):
    calls, infer = [], reading.infer_shapes

    def counted(*arguments):
        calls.append(arguments)
        return infer(*arguments)

    monkeypatch.setattr(reading, "infer_shapes", counted)
    assert gpux("inspect", layers("m.onnx")).status == 0
    assert len(calls) == 1
