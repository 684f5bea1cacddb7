# Each target installs what it needs into .venv, from the extras in pyproject.toml.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-peers lint bench

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

# ARGS goes to pytest: make test ARGS=tests/nn
test: .venv/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

test-peers: .venv/has-test .venv/has-peers
	$(BIN)/python -m pytest -m peers $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/mypy

# ARGS names workloads and options: make bench ARGS="gemm --threads 1"
bench: .venv/has-peers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
