PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: serve test lint format calibrations lock

# Options go in ARGS: make serve ARGS="--port 9000"
serve: $(VENV)/.installed
	$(BIN)/gemmwise serve $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Refits what ships from the recorded sweeps. Needs no GPU.
calibrations: $(VENV)/.installed
	$(BIN)/python -m gemmwise.bench.shipping tests/benchmarks/sweeps/*.jsonl.gz

# Needs uv. Keeps the present pins where it can; ARGS=--upgrade moves them.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make lock" --output-file constraints.txt $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Gemmwise needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Gemmwise into $(VENV)"
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Gemmwise, torch and the test tools into $(VENV); this takes a few minutes"
	$(INSTALL) ".[gpu,postgres,dev]"
	@touch $@ $(VENV)/.installed
