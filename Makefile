PYTHON ?= python3
VENV ?= .venv
WINE_HOME ?= .venv-wine
PART ?= core
BIN := $(VENV)/bin

.PHONY: run test test-extras test-newest test-windows torture bench lint constraints clean

run: $(VENV)/.has-library
	$(BIN)/python examples/parallel_agents.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal --part $(PART)

test-extras: $(VENV)/.has-test-extras
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal --part extras

# The frameworks' newest releases, without the pins and past the extras' upper bounds.
test-newest: NEWEST := .venv-frameworks/bin/python
test-newest: export PIP_CONSTRAINT :=
test-newest:
	$(PYTHON) -m venv --clear .venv-frameworks
	$(NEWEST) -m pip install --quiet --editable ".[test-extras]"
	$(NEWEST) -m pip install --quiet --upgrade google-adk langgraph openai-agents
	$(NEWEST) -m pip freeze | grep -E 'adk|agent|langgraph|pydantic.ai|strands'
	SESSIONDB_TEST_NEWEST=1 $(NEWEST) -m pytest -n auto --maxprocesses 4 --dist worksteal tests/integrations

# Through a pipe, as Python under Wine cannot start with every kind of standard stream.
test-windows: SHELL := bash
test-windows: $(WINE_HOME)/.has-test
	set -o pipefail; trap $(WINE_HOME)/stop EXIT; \
	$(WINE_HOME)/win -m pytest -n auto --maxprocesses 4 --dist worksteal --part $(PART) </dev/null 2>&1 | cat

torture: $(VENV)/.has-torture
	$(BIN)/python -m tests.torture $(PARTS) $(if $(SEED),--seed $(SEED))

bench: $(VENV)/.has-bench
	$(BIN)/python benchmarks/run.py $(PARTS)

lint: $(VENV)/.has-test-extras $(VENV)/.has-bench $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin sessiondb
	$(BIN)/mypy --platform win32 sessiondb
	$(BIN)/lint-imports

# The newest of everything, as the oldest Python resolves it.
constraints:
	$(PYTHON) -m venv --clear .venv-constraints
	.venv-constraints/bin/python -m pip install --quiet --editable ".[bench,lint,test-extras]"
	.venv-constraints/bin/python -m pip freeze --exclude-editable > .ci/constraints.txt

clean:
	rm -rf $(VENV) .venv-* scratch dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(WINE_HOME)/.has-test: pyproject.toml .ci/wine-setup
	PYTHON=$(PYTHON) .ci/wine-setup $(WINE_HOME)
	@touch $@

$(VENV)/.has-library: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
