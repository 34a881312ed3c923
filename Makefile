PYTHON ?= python3
EXTRAS ?= control,dev
BIN := .venv/bin
CORE := .venv/.installed-core
# Named after the extras, so that asking for others installs them.
FULL := .venv/.installed-with-$(EXTRAS)
# A thread for each of two workers. A file's tests stay together, as they share runs.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: demo setup test test-all lint leaderboard

demo: $(CORE)
	$(BIN)/python -m cplvid.run recipes/quickstart.yaml

setup: $(FULL)

$(CORE): pyproject.toml
	$(PYTHON) -m venv .venv
	sh scripts/prefer-cpu-torch.sh $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(FULL): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[$(EXTRAS)]'
	sh scripts/match-torchvision.sh $(BIN)/python
	sh scripts/install-rendering.sh
	touch $(CORE) $@

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

leaderboard: $(CORE)
	$(BIN)/python -m cplvid.report leaderboard --out leaderboard
