PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint pytest test-cluster test-install gpu-check speed benchmark-sharing benchmark-scale benchmark-scheduling benchmark-report benchmark-diagnosis benchmark-evaluation pin docs leaderboard install

demo: $(INSTALLED)
	$(BIN)/bench run --tasks toy --methods erm,logit_adjusted,mos,mos_argmin,poe_weak --seeds 8 --trials 0

# mypy's first pass over torch takes minutes, so it runs beside the tests.
test: $(INSTALLED)
	$(MAKE) --jobs 2 --no-print-directory lint pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder -m 'not cluster and not install'

test-cluster: $(INSTALLED)
	$(BIN)/pytest -m cluster

test-install: $(INSTALLED)
	$(BIN)/pytest -m install

# Pass options as in `make speed ARGS=--random-init`.
speed: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

benchmark-sharing benchmark-scale benchmark-scheduling benchmark-report benchmark-diagnosis benchmark-evaluation: benchmark-%: $(INSTALLED)
	$(BIN)/python -m benchmarks.$* $(ARGS)

# Installs nothing, as a GPU machine may have no network.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.gpu_check $(ARGS)

pin: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python tests/pinning.py

docs: $(INSTALLED)
	$(BIN)/python docs/generate_methods.py

leaderboard: $(INSTALLED)
	$(BIN)/python -m leaderboard.build

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
