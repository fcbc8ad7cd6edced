PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs bench

demo: .venv/core.stamp
	$(BIN)/python examples/diabetes_table.py demo/diabetes.csv
	$(BIN)/mercer fit demo/diabetes.csv --target progression -o demo/diabetes.mercer --report demo/diabetes.html
	$(BIN)/mercer predict demo/diabetes.mercer demo/diabetes.csv --interval 0.9 -o demo/predictions.csv
	@head -4 demo/predictions.csv

test: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/zensical build --strict
	$(BIN)/pytest -q

docs: .venv/dev.stamp
	$(BIN)/zensical build --strict

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks $(or $(DATA),$(error Say where the data are: make bench DATA=folder)) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp .venv/bench.stamp: .venv/%.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
