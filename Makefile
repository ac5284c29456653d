PYTHON ?= python3
BIN := .venv/bin
# The tests start Python thousands of times, and each start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-install test-browser test-gpu lint format protos bench bench-pack bench-real clean

demo: .venv/installed
	$(BIN)/kubedevice run --driver fake --driver examples/dice.py -f examples/gpu-pods.yaml -f examples/dice-pod.yaml

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

# test-real needs root, apt-get and micromamba: see tools/realcluster.
include tests/real/suites.mk

include tools/oracle/oracle.mk
include tools/first-fit/first-fit.mk

test-install: .venv/installed-dev
	$(BIN)/python -m pytest -q -m install

# Needs chromium on PATH, or its path in CHROMIUM.
test-browser: .venv/installed-browser
	$(BIN)/python -m pytest -q -m browser tests/usage/test_browser.py

# Skips on a machine without a GPU. For one without a network, carry build/gpu-packages along: see docs/guide/nvidia.md.
test-gpu:
	@if $(PYTHON) tools/test-gpu --has-gpu; then $(MAKE) --silent build/gpu-packages; fi
	@$(PYTHON) tools/test-gpu

build/gpu-packages:
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --only-binary :all: --target $@ $(PIP_FLAGS) msgspec nvidia-ml-py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/compile-protos --check

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

protos: .venv/installed-dev
	$(BIN)/python tools/compile-protos

bench: .venv/installed
	$(BIN)/python -m bench.startup
	$(BIN)/python -m bench.search
	$(BIN)/python -m bench.fleet
	$(BIN)/python -m bench.realistic
	$(BIN)/python -m bench.gangs
	$(BIN)/python -m bench.reading
	$(BIN)/python -m bench.lint
	$(BIN)/python -m bench.daemon
	$(BIN)/python -m bench.cluster
	$(BIN)/python -m bench.check
	$(BIN)/python -m bench.faults
	$(BIN)/python -m bench.provider

# About ten minutes, or two without the trace.
bench-pack: .venv/installed
	$(BIN)/python -m bench.pack

# About ten minutes, and needs Go and what test-real does.
bench-real: build/first-fit/first-fit .venv/installed
	$(BIN)/python -m bench.fleet --peer --real
	$(BIN)/python -m bench.cluster --real

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed

.venv/installed-browser: .venv/installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[browser]'
	touch $@
