# `make demo` and `make test` need only the Python of .python-version: they set up .venv themselves.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
SEMANTIC ?= .venv-semantic
PEERS ?= .venv-peers
DATA ?= ../shared/data
VOC ?= $(DATA)/VOC2007
BIN := $(VENV)/bin

.PHONY: demo test test-checked test-semantic lint wheel-check bench bench-search bench-commands paper

demo: $(VENV)/installed
	$(BIN)/python scripts/demo.py

test: $(VENV)/installed
	$(BIN)/pytest

# The tests that reach kernels, in the mode in which an index out of range raises.
test-checked: $(VENV)/installed
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/test_digests.py \
		$(addprefix tests/,search ranking masks store evaluation recognition detector parts)

# The tests that need PyTorch, with the real backbone of the semantic order. `make test` skips them.
test-semantic: $(SEMANTIC)/semantic-installed
	$(SEMANTIC)/bin/python -c 'import torch, transformers'
	$(SEMANTIC)/bin/pytest tests/ranking tests/search tests/test_data_loader.py tests/test_manual.py \
		-k "semantic or loader or pseudo-labels or ranking.md"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/installed
	.ci/wheel_check.sh $(BIN)/python

bench: bench-search bench-commands

bench-search: $(VENV)/installed $(SEMANTIC)/semantic-installed $(PEERS)/installed
	$(BIN)/python scripts/bench/search.py $(DATA) --peers $(PEERS)/bin/python
	$(SEMANTIC)/bin/python scripts/bench/ratios.py $(DATA) --peers $(PEERS)/bin/python
	$(BIN)/python scripts/bench/stages.py $(VOC)/JPEGImages
	$(BIN)/python scripts/bench/object_size.py $(DATA)
	$(SEMANTIC)/bin/python scripts/bench/orders.py $(DATA)

bench-commands: $(VENV)/installed
	$(BIN)/python scripts/bench/commands.py $(DATA)
	$(BIN)/python scripts/bench/masks.py $(DATA) --only quality

paper: $(VENV)/installed
	$(BIN)/python scripts/reproduce/paper.py $(VOC)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(SEMANTIC)/semantic-installed: pyproject.toml
	$(PYTHON) -m venv $(SEMANTIC)
	$(SEMANTIC)/bin/pip install --quiet --editable '.[semantic,test]'
	touch $@

# The peers live apart, so that their dependencies never decide ours.
$(PEERS)/installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet opencv-contrib-python-headless dlib-bin selectivesearch
	touch $@
