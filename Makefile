PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-oldest docs bench

demo: $(VENV)/core.stamp
	$(BIN)/python examples/diabetes_table.py demo/diabetes.csv
	$(BIN)/mercer fit demo/diabetes.csv --target progression -o demo/diabetes.mercer --report demo/diabetes.html
	$(BIN)/mercer predict demo/diabetes.mercer demo/diabetes.csv --interval 0.9 -o demo/predictions.csv
	@head -4 demo/predictions.csv

test: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/zensical build --strict
	$(BIN)/pytest -q -n 2

# The same checks with every dependency at its lower bound. Those have wheels for Python 3.11.
test-oldest:
	mkdir -p .venv-oldest
	grep -E '^( +"|onnx|dask)' pyproject.toml | sed -nE 's/^[^"]*"([a-z-]+)[^"]*>=([0-9.]+)[",].*/\1==\2/p' > .venv-oldest/bounds.txt
	PIP_CONSTRAINT=.venv-oldest/bounds.txt $(MAKE) test VENV=.venv-oldest

docs: $(VENV)/dev.stamp
	$(BIN)/zensical build --strict

bench: $(VENV)/bench.stamp
	$(BIN)/python -m benchmarks $(or $(DATA),$(error Say where the data are: make bench DATA=folder)) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev.stamp $(VENV)/bench.stamp: $(VENV)/%.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
