# `make demo` and `make test` need only Python 3.11 or later: they set up .venv themselves.
PYTHON ?= python3
VENV ?= .venv
FLOORS ?= .venv-floors
SEMANTIC ?= .venv-semantic
# What pip installs before the semantic extra. It is the oldest release that the extra allows.
TORCH ?= torch==2.13.0
PEERS ?= .venv-peers
DATA ?= ../shared/data
VOC ?= $(DATA)/VOC2007
BIN := $(VENV)/bin

.PHONY: demo test test-checked test-floors test-semantic lint wheel-check bench bench-search bench-commands paper

demo: $(VENV)/installed
	$(BIN)/python scripts/demo.py

test: $(VENV)/installed
	$(BIN)/pytest

# The tests that reach kernels, in the mode in which an index out of range raises.
test-checked: $(VENV)/installed
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/test_digests.py \
		$(addprefix tests/,search ranking masks store evaluation recognition detector parts)

# The tests with the oldest dependencies that pyproject.toml allows. PYTHON must be 3.11.
test-floors: $(FLOORS)/installed
	$(FLOORS)/bin/pytest -p no:cacheprovider

# The tests of the semantic order, with the real backbone. `make test` skips them.
test-semantic: $(SEMANTIC)/semantic-installed
	$(SEMANTIC)/bin/python -c 'import torch, transformers'
	$(SEMANTIC)/bin/pytest tests/ranking/test_semantic.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/installed
	PYTHON=$(PYTHON) .ci/wheel_check.sh $(BIN)/python

bench: bench-search bench-commands

bench-search: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python scripts/bench/search.py $(DATA) --peers $(PEERS)/bin/python
	$(BIN)/python scripts/bench/ratios.py $(DATA) --peers $(PEERS)/bin/python
	$(BIN)/python scripts/bench/stages.py $(VOC)/JPEGImages
	$(BIN)/python scripts/bench/object_size.py $(DATA)

bench-commands: $(VENV)/installed
	$(BIN)/python scripts/bench/commands.py $(DATA)
	$(BIN)/python scripts/bench/masks.py $(DATA) --only quality

paper: $(VENV)/installed
	$(BIN)/python scripts/reproduce/paper.py $(VOC)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(FLOORS)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) .ci/floors.py >$(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --no-compile -c $(FLOORS)/floors.txt --editable '.[test]'
	touch $@

$(SEMANTIC)/semantic-installed: pyproject.toml
	$(PYTHON) -m venv $(SEMANTIC)
	$(SEMANTIC)/bin/pip install --quiet $(TORCH)
	$(SEMANTIC)/bin/pip install --quiet --editable '.[semantic,test]'
	touch $@

# The peers live apart, so that their dependencies never decide ours.
$(PEERS)/installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet opencv-contrib-python-headless dlib-bin selectivesearch
	touch $@
