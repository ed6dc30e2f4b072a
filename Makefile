PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all test-models lint lock

demo: .venv/.local
	$(BIN)/pactgraph run lean "In which city was the Halcyon Tern built?" \
		--doc examples/voyage.txt --doc examples/shipyards.txt

test: .venv/.dev
	$(PYTEST) -m "not slow and not model"

# Adds the slow tests: Ray, Postgres, Jaeger, the browser, the notebooks and the manual's site.
test-all: test
	$(PYTEST) -m "slow and not model"

# The tests that download and run a small real model.
test-models: .venv/.dev .venv/.local
	PACTGRAPH_TEST_MODELS=1 $(BIN)/python -m pytest -m model

lint: .venv/.dev .venv/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Record what is installed as the pinned development versions. Torch's own dependencies differ by platform.
lock: .venv/.dev .venv/.local
	$(BIN)/python -m pip list --format=freeze --exclude-editable \
		| grep -Eiv '^(pip|setuptools|triton|nvidia-.*|cuda-.*)==' | sed 's/+.*//' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("pactgraph needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.dev .venv/.local: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing pactgraph[$*] into .venv ..."
	$(INSTALL) --editable '.[$*]'
	@touch $@
