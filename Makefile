# Each target installs what it needs into .venv, from the extras in pyproject.toml.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-peers test-gpu lint bench

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

# ARGS goes to pytest: make test ARGS=tests/nn
test: .venv/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

test-peers: .venv/has-test .venv/has-peers
	$(BIN)/python -m pytest -m peers $(ARGS)

# On a machine with an NVIDIA GPU: the tests that otherwise run on its emulator, then the GPU benchmark.
test-gpu: .venv/has-test .venv/has-cuda .venv/has-peers
	$(BIN)/python -m graphcell info
	GRAPHCELL_TEST_GPU=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 tests/cuda $(ARGS)
	$(BIN)/python -m benchmarks.gpu

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/mypy

# ARGS names workloads and options: make bench ARGS="gemm --threads 1"
bench: .venv/has-peers .venv/has-bench .venv-mindspore
	$(BIN)/python -m benchmarks $(ARGS)

# MindSpore needs an older NumPy. Where it has no wheel, the benchmark reports it as missing.
.venv-mindspore:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet "mindspore==2.10.*" "numpy<2" "scipy<1.14" || rm -r $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
