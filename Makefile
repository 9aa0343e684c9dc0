PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Compiling is most of what the tests cost, so their workers and later runs share it.
test test-slow: export JAX_COMPILATION_CACHE_DIR ?= $(abspath $(VENV))/jax-cache
test test-slow: export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS = 0

.PHONY: demo test test-slow lint bench

demo: $(VENV)/installed-base
	$(BIN)/python examples/quickstart.py $(RATINGS)

test: $(VENV)/installed-test
	$(BIN)/pytest -n auto --dist worksteal -m "not slow and not real_data" $(ARGS)

# The real-data tests need PROBREC_DATA to name a folder with the public data sets.
test-slow: $(VENV)/installed-test
	$(BIN)/pytest -n auto --dist worksteal -m "slow or real_data" $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/speed.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
