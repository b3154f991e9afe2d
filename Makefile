PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := build/kernels

.PHONY: demo test test-slow check format stubs bench models constraints install

demo: install
	$(BIN)/pulseid demo

install: $(VENV)/.all $(KERNELS)

test: $(VENV)/.dev $(KERNELS)
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: $(VENV)/.dev $(KERNELS)
	$(BIN)/pytest -m slow --timeout 1800

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python proto/generate.py --check

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

stubs: $(VENV)/.dev
	$(BIN)/python proto/generate.py

# ONLY=rirda runs one benchmark.
bench: $(VENV)/.bench $(KERNELS)
	# tftb, a peer, asks for an older NumPy than it needs.
	$(BIN)/python -m pip install --quiet --no-deps tftb
	$(BIN)/python -m tests.benchmarks $(ONLY)

models: install
	$(BIN)/python -m pulseid.learn.starter

constraints: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --extra bench --no-annotate --no-header pyproject.toml > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Numba notices an edit to a kernel's own file, but not to another file whose kernels it calls.
$(KERNELS): $(shell grep -rlE 'core\.jit|numba' services --include '*.py')
	find services -name '*.nb[ic]' -delete
	mkdir -p $(@D) && touch $@

# One stamp for each extra of pyproject.toml that has been installed.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing pulseid[$*] in $(VENV). The first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[$*]"
	touch $@
