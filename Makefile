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

.PHONY: demo setup test test-slow test-release test-newest test-oldest lint docs leaderboard gpu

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

docs: $(CORE)
	$(BIN)/python scripts/reference.py
	$(BIN)/python scripts/results.py

leaderboard: $(CORE)
	$(BIN)/python -m cplvid.report leaderboard --out leaderboard

# It installs nothing, as a rented GPU may have no network. Each part is cut off, so that all end in 10 minutes.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
GPU_OUT ?= runs/gpu
GPU_BENCH = $(GPU_PYTHON) -m cplvid.bench --device cuda --cases train_paper,train_fast,train_robots --rounds 2 --profile
gpu:
	mkdir -p $(GPU_OUT); status=0; \
	timeout 260 $(GPU_BENCH) --out $(GPU_OUT)/compiled.csv || status=1; \
	timeout 130 $(GPU_BENCH) --out $(GPU_OUT)/eager.csv --no-compile || status=1; \
	OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=2 timeout 190 \
		$(GPU_PYTHON) -m pytest -v -n 8 -m gpu > $(GPU_OUT)/tests.txt || status=1; \
	tail -n 20 $(GPU_OUT)/tests.txt; exit $$status
