PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check pytest matrix bench lab screenshot

demo: .venv/with-lab
	$(BIN)/ipython examples/demo.ipy

lab: .venv/with-lab
	$(BIN)/nbtensor lab $(ARGS)

test: check pytest

pytest: .venv/with-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

check: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

matrix: .venv/with-test
	$(BIN)/python -m tools.matrix $(ARGS)

cells-on-%: .venv/with-test
	$(BIN)/python -m tools.matrix --on $* --cells

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

screenshot: .venv/with-test
	$(BIN)/python -m tools.screenshot

.venv/with-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q -p .venv -e '.[lab,$*]'
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
