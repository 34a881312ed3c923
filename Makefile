PYTHON ?= python3
EXTRAS ?= control,dev
BIN := .venv/bin
CORE := .venv/.installed-core
# Named after the extras, so that asking for others installs them.
FULL := .venv/.installed-with-$(EXTRAS)
OLDEST ?= .venv-oldest
OLDEST_EXTRAS ?= test
FLOORS := $(OLDEST)/.installed-with-$(OLDEST_EXTRAS)
# The newest Python for which torch and the other dependencies have wheels. .ci/run names it too.
NEWEST_PYTHON ?= python3.14
NEWEST ?= .venv-newest
NEWEST_TESTS = tests/test_workflow.py tests/ingest/test_video.py tests/ingest/test_array_formats.py
# A thread for each of two workers. A file's tests stay together, as they share runs.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: demo setup test test-slow test-release test-newest test-oldest lint leaderboard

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

# The floors are for Python 3.11, as some have no wheels for a later one.
$(FLOORS): pyproject.toml
	python3.11 -m venv $(OLDEST)
	$(OLDEST)/bin/python scripts/floors.py > $(OLDEST)/floors.txt
	$(OLDEST)/bin/python -m pip install --constraint $(OLDEST)/floors.txt --editable '.[$(OLDEST_EXTRAS)]'
	touch $@

# Only the core is installed, as for most users.
$(NEWEST)/.installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv $(NEWEST)
	sh scripts/prefer-cpu-torch.sh $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --editable '.[pytest]'
	touch $@

test: setup
	$(PYTEST) -m "not slow and not release"

test-slow: setup
	$(PYTEST) -m "slow and not release"

test-release:
	$(MAKE) setup EXTRAS=$(EXTRAS),tfds
	CPLVID_PRETRAINED=1 $(PYTEST)

test-newest: $(NEWEST)/.installed
	OMP_NUM_THREADS=1 $(NEWEST)/bin/python -m pytest -m "not release" $(NEWEST_TESTS)

# The quickstart runs in a new folder, where it finds no finished run to reuse.
test-oldest: BIN := $(OLDEST)/bin
test-oldest: $(FLOORS)
	rm -rf $(OLDEST)/quickstart && mkdir $(OLDEST)/quickstart
	cd $(OLDEST)/quickstart && PYTHONPATH="$(CURDIR)" ../bin/python -m cplvid.run quickstart
	$(PYTEST) -m "not slow and not release"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

leaderboard: $(CORE)
	$(BIN)/python -m cplvid.report leaderboard --out leaderboard
