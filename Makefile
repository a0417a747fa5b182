PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test lint demo lab

# The tests start the command many times, so it is compiled even where PYTHONDONTWRITEBYTECODE is set.
test: lint
	$(BIN)/python -m compileall -q proxydeck commands themes tui tests
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: $(VENV)/.test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo: $(VENV)/.installed
	$(BIN)/proxydeck demo $(ARGS)

lab: $(VENV)/.test-installed
	$(BIN)/python -m tests.lab

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.test-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test]'
	touch $@ $(VENV)/.installed
