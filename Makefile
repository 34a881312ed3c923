PYTHON ?= python3
EXTRAS ?= control,dev
BIN := .venv/bin
CORE := .venv/.installed-core
# Named after the extras, so that asking for others installs them.
FULL := .venv/.installed-with-$(EXTRAS)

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
	$(BIN)/python -m pytest -n 2 -m "not slow"

test-all: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

leaderboard: $(CORE)
	$(BIN)/python -m cplvid.report leaderboard --out leaderboard
