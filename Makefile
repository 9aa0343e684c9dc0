PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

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
