PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo

.PHONY: demo test lint benchmark

demo: .venv/ready
	$(BIN)/python examples/write_csv.py $(DEMO)
	$(BIN)/widemargin fit $(DEMO)/train.csv --target diagnosis -o $(DEMO)/model.wm
	$(BIN)/widemargin evaluate $(DEMO)/model.wm $(DEMO)/test.csv
	$(BIN)/widemargin compare $(DEMO)/train.csv --target diagnosis -o $(DEMO)/report.html
	@echo "Open $(DEMO)/report.html in a browser."

test: .venv/ready
	$(BIN)/python -m pytest -q

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/ready
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
