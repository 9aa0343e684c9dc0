PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Compiling is most of what the tests cost, so their workers and later runs share it.
TESTS = test test-slow test-long test-versions
$(TESTS): export JAX_COMPILATION_CACHE_DIR ?= $(abspath $(VENV))/jax-cache
$(TESTS): export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS = 0
# Each core has a worker already, and the idle threads of BLAS and XLA would spin on the others.
$(TESTS): export OMP_NUM_THREADS ?= 1
$(TESTS): export PJRT_NPROC ?= 1
PYTEST = $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo $(TESTS) accuracy lint docs bench device-check

demo: $(VENV)/installed-base
	$(BIN)/python examples/quickstart.py $(RATINGS)

test: $(VENV)/installed-test
	$(PYTEST) -m "not slow and not real_data" $(ARGS)

# The real-data tests need PROBREC_DATA to name a folder with the public data sets.
test-slow: $(VENV)/installed-test
	$(PYTEST) -m "(slow or real_data) and not long" $(ARGS)

test-long: $(VENV)/installed-test
	$(PYTEST) -m long $(ARGS)

test-versions: $(VENV)/installed-test
	$(PYTEST) -m versions $(ARGS)

accuracy: $(VENV)/installed-test
	$(BIN)/pytest benchmarks/test_accuracy.py $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-docs
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/speed.py $(ARGS)

# With the caller's own Python, whose JAX knows the accelerator. Nothing is installed.
device-check:
	PYTHONPATH=".$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/device_check.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
