PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check matrix bench lab screenshot

demo: .venv/with-lab
	$(BIN)/ipython examples/demo.ipy

lab: .venv/with-lab
	$(BIN)/nbtensor lab $(ARGS)

test: check
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

check: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

matrix: .venv/with-test
	$(BIN)/python -m tools.matrix $(ARGS)

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

screenshot: .venv/with-test
	$(BIN)/python -m tools.screenshot

.venv/with-%: pyproject.toml | .venv
	$(BIN)/pip install -q -e '.[lab,$*]'
	touch $@

.venv:
	$(PYTHON) -m venv $@
