PYTHON ?= python3
BIN := .venv/bin
FOLDERS := engine graph migrations planner sql
COMPILED := $(shell find $(FOLDERS) -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: install demo test lint types clean

install: .venv/built

demo: install
	$(BIN)/joinfit demo --embedded

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/pinned
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=package $(BIN)/lint-imports --no-cache

types: install
	$(BIN)/mypy

clean:
	rm -rf .venv build

.venv/pinned: requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r $<
	touch $@

.venv/built: .venv/pinned pyproject.toml CMakeLists.txt $(COMPILED)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@
