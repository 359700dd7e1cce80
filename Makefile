# Each target sets up what it needs in .venv. Choose the interpreter with `make test PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
BENCHMARKS ?= startup capture live ops replay families whole_models compiled shapes sizes scale remote routing tuning view diff training decoding cluster record_torch torch_compile
FUZZ_SECONDS ?= 600
export ORT_DISABLE_TELEMETRY := 1

PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal --quiet
REST := exhaustive or install or models
CORE := tests/ir tests/ops tests/routing tests/router/test_*.py tests/runners/test_*.py tests/test_public.py

.PHONY: demo lint quick test test-rest test-lowest test-all bench fuzz

demo: .venv/installed-core
	$(BIN)/python examples/demo.py

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	HF_HUB_OFFLINE=1 $(BIN)/python $(PYTEST) -m "not ($(REST))" -k "not numba" $(CORE)

test: lint
	HF_HUB_OFFLINE=1 $(BIN)/python $(PYTEST) -m "not ($(REST))"

test-rest: .venv/installed-dev
	$(BIN)/python $(PYTEST) -m "$(REST)"

test-lowest: .venv-lowest/installed
	HF_HUB_OFFLINE=1 .venv-lowest/bin/python $(PYTEST) -m "not ($(REST) or recent_reference)"

test-all:
	$(MAKE) --jobs 1 test test-rest test-lowest

bench: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --no-deps openvino
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

fuzz: .venv/installed-dev
	$(BIN)/python -m pip install --quiet atheris
	set -e; for target in file sizes server; do $(BIN)/python -m tests.fuzz.run $$target $(FUZZ_SECONDS); done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("opstream needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/installed-core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[examples,dev]"
	touch $@ .venv/installed-core

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) tests/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --no-compile --constraint .venv-lowest/constraints.txt \
		--editable ".[examples,dev]"
	touch $@
