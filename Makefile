# Each target sets up what it needs in .venv. Choose the interpreter with `make test PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
BENCHMARKS ?= startup capture live ops replay whole_models compiled scale remote routing view diff training cluster
FUZZ_SECONDS ?= 600

.PHONY: demo lint test bench fuzz

demo: .venv/installed-examples
	$(BIN)/python examples/digits.py
	$(BIN)/python examples/remote.py --graph digits.ops

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest

bench: .venv/installed-dev
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

fuzz: .venv/installed-dev
	$(BIN)/python -m pip install --quiet atheris
	set -e; for target in file server; do $(BIN)/python -m tests.fuzz.run $$target $(FUZZ_SECONDS); done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("opstream needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/installed-examples: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[examples]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[examples,dev]"
	touch $@ .venv/installed-examples
