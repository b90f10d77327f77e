# Each target sets up .venv first. EXTRAS=cuda13 or EXTRAS=cuda12 adds GPU support.
# scikit-image has no released wheel for a later Python than the one in .python-version.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
# ANTsPy, which only the benchmarks use, has none after 3.13.
PEERS_PYTHON ?= python3.13
EXTRAS ?=
BIN := .venv/bin
# One CuPy at a time: without a GPU extra, tests take the one that only compiles kernels.
TEST_EXTRAS := $(or $(EXTRAS),$(if $(filter Linux,$(shell uname)),cuda-check,dev))
# napari's windows open on a virtual screen if there is one.
SCREEN := $(if $(shell command -v xvfb-run),xvfb-run -a -s "-screen 0 1600x1000x24")

.PHONY: demo test lint docs survey benchmark

demo: .venv/.installed-$(EXTRAS)
	$(BIN)/imgpipe demo

test: .venv/.dev-$(TEST_EXTRAS)
	$(SCREEN) $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/.dev-$(TEST_EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-$(EXTRAS)
	$(BIN)/python -m docs.stage_reference

survey: .venv/.dev-$(TEST_EXTRAS)
	$(BIN)/pip install --quiet --requirement benchmarks/survey/requirements.txt
	$(BIN)/python -m benchmarks.survey $(if $(EXTRAS),--device cuda)

benchmark: .venv/.dev-$(TEST_EXTRAS) .venv-peers/.installed
	$(BIN)/python -m benchmarks.accuracy --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.speed --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.formats
	$(BIN)/python -m benchmarks.swarms --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.glyphs --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.chunks
	$(BIN)/python -m benchmarks.refining --peers .venv-peers/bin/python
	$(BIN)/python -m benchmarks.algebra
	NAPARI_CONFIG= $(SCREEN) $(BIN)/python -m benchmarks.panel
	$(BIN)/python -m benchmarks.cohorts --peers .venv-peers/bin/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed-$(EXTRAS): pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	touch $@

.venv/.dev-$(TEST_EXTRAS): pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,napari,$(TEST_EXTRAS)]'
	touch $@

.venv-peers/.installed: benchmarks/peers.txt
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
