PYTHON ?= python3
BIN := .venv/bin
FLOORS ?= .venv-floors
PYTEST_ARGS ?= -n 2 --dist loadfile

.PHONY: demo test types lint test-floors test-gpu docs install

demo: install
	$(BIN)/dubito demo

# Two at a time, since each check uses one core. Many tests start a new process, which then finds
# the source compiled.
test: install
	$(MAKE) --no-print-directory --jobs 2 types lint docs
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_ARGS)

types: install
	$(BIN)/mypy

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

test-floors: $(FLOORS)/installed
	OMP_NUM_THREADS=1 $(FLOORS)/bin/pytest $(PYTEST_ARGS)

# With a Python that has a CUDA build of torch, pytest and dubito's dependencies.
test-gpu: export PYTHONPATH := src
test-gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU.')"
	timeout 200 $(PYTHON) -m pytest -m gpu tests/engine/test_replay.py tests/engine/test_devices.py; \
	status=$$?; timeout 270 $(PYTHON) -u benchmarks/gpu.py && exit $$status

docs: install
	$(BIN)/mkdocs build

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(FLOORS)/installed: pyproject.toml tests/floors.py
	$(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/python tests/floors.py > $(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install --quiet --constraint $(FLOORS)/floors.txt --editable ".[dev]"
	touch $@
