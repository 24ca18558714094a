"""Targets with any of their keys set, for property tests."""

from dataclasses import fields

from hypothesis import strategies as st

from gpux_tui.providers.catalogue import PRECISIONS, PROVIDERS
from gpux_tui.providers.targets import (
    AUTO,
    OPTIMIZE_LEVELS,
    PART_KEYS,
    PARTS,
    VARIANT_STEPS,
    PartKeys,
    Target,
)

_LOOK_TYPED = ["0", "007", "1.10", "null", "~", "true", "no", "1e3", "-", "#", "*a", " a "]
TEXTS = st.text("ab1 ,=:@#'\"\\{}é\n", max_size=8) | st.sampled_from(_LOOK_TYPED)
_VALUES = {
    "env": st.sampled_from(["old-1.20", "1.20", "null"]),
    "model": TEXTS.filter(lambda path: path.strip() and "\\" not in path),
    "variant": st.sampled_from([*VARIANT_STEPS, "fixed+fused+int8"]),
    "keep": st.sampled_from(["a", "/x/MatMul+no", "1.10+a, b+null"]),
    "block": st.sampled_from([16, 256]),
    "data": st.sampled_from(["rows.csv", "my data/1"]),
    "size": st.integers(1, 2**14),
    "precision": st.sampled_from(PRECISIONS),
    "device": TEXTS,
    "threads": st.integers(0, 1024),
    "spin": st.booleans(),
    "arena": st.booleans(),
    "optimize": st.sampled_from(OPTIMIZE_LEVELS),
    "memory": st.sampled_from(["2GB", "1.5GB", "1024"]),
    "cuda_graph": st.booleans(),
    "io": st.sampled_from(["host", "device"]),
    "streams": st.integers(1, 256),
    "options": st.dictionaries(st.sampled_from(["a", "threads", "opt.a", "session.x"]), TEXTS),
}
_PART = st.fixed_dictionaries({}, optional={key: _VALUES[key] for key in PART_KEYS})
_VALUES |= dict.fromkeys(PARTS, _PART.map(lambda values: PartKeys(**values)))
assert {field.name for field in fields(Target)} == {"provider", "trusted", *_VALUES}
TARGETS = st.fixed_dictionaries(
    {"provider": st.sampled_from([AUTO, *PROVIDERS])}, optional=_VALUES
).map(lambda values: Target(**values))
