# Needs only Python, make and git: uv is fetched into .tools if it is not on the PATH.
PYTHON ?= python3
TOOLS_UV := .tools/bin/uv
UV := $(or $(shell command -v uv 2>/dev/null),$(TOOLS_UV))
GET_UV := $(filter $(TOOLS_UV),$(UV))
PYTEST := $(UV) run pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: run sync test test-full test-frameworks conformance coverage check references hooks

run: $(GET_UV)
	$(UV) run gpux-tui $(ARGS)

sync: $(GET_UV)
	$(UV) sync

test: $(GET_UV)
	$(PYTEST) $(ARGS)

# The slow tests; real environments and models, which it downloads; and the installed wheel: at the
# newest dependencies, at their lower bounds, and beside transformers. Many of them wait for
# a download or a timeout, so three workers suit even two cores.
test-full: $(GET_UV)
	$(PYTEST) -n 3 -m "(slow or full) and not frameworks" $(ARGS)

# Each variable names a Python; without it, its tests are skipped.
#   GPUX_TEST_TORCH_PYTHON         has torch, onnx and onnxscript
#   GPUX_TEST_TF_PYTHON            has tensorflow and tf2onnx
#   GPUX_TEST_TRANSFORMERS_PYTHON  has gpux-tui, sentence-transformers and onnxscript
#   GPUX_TEST_TIMM_PYTHON          has timm, onnx and onnxscript
#   GPUX_TEST_ULTRALYTICS_PYTHON   has ultralytics, onnx and onnxruntime
#   GPUX_TEST_EXECUTORCH_PYTHON    has executorch, transformers, onnx and onnxscript
#   GPUX_TEST_RAY_PYTHON           has gpux-tui[ray]; Ray runs in a network namespace
test-frameworks: $(GET_UV)
	$(UV) run pytest -m frameworks $(ARGS)

# Checks every provider that is ready in your own environments, or only the TARGETS that you name.
REPORT ?= conformance-report.json
conformance: $(GET_UV)
	$(UV) run pytest tests/conformance -m full --cold-starts -vv --tb=short --timeout 1800 \
		"--conformance-report=$(REPORT)" $(addprefix --conformance-target=,$(TARGETS)) $(ARGS)

coverage: $(GET_UV)
	$(PYTEST) -m "not frameworks" --cold-starts --cov --cov-report=term:skip-covered --cov-fail-under=90

check: $(GET_UV)
	$(UV) run ruff check .
	$(UV) run ruff format --check .
	$(UV) run mypy
	$(UV) run lint-imports

references: $(GET_UV)
	$(UV) run python scripts/write_references.py

hooks: $(GET_UV)
	$(UV) run pre-commit install

$(TOOLS_UV):
	$(PYTHON) -m pip install --quiet --target .tools "uv>=0.9,<1" \
		|| ($(PYTHON) -m venv .tools && .tools/bin/python -m pip install --quiet "uv>=0.9,<1")
