PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/core.stamp .venv/compiled.stamp
	$(BIN)/python examples/demo.py

test: .venv/dev.stamp .venv/compiled.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

bench: .venv/bench.stamp .venv/compiled.stamp
	$(BIN)/python -m benchmarks $(or $(DATA),$(error Say where the data are: make bench DATA=folder)) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp .venv/bench.stamp: .venv/%.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# Numba's cache notices edits to a function's own file only.
.venv/compiled.stamp: $(addprefix src/mercer/,runtime/simd.py runtime/jit.py kernels/sparse_rows.py) | $(BIN)/pip
	find src -name '*.nb[ic]' -delete
	touch $@
