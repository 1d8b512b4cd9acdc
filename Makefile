PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The tests start hundreds of Pythons, which are four times slower without compiled bytecode.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# The quick benchmarks. docs/benchmarks.md names the long ones: make bench ONLY=search
ONLY ?= startup overhead record listing usage memory workers simulator

.PHONY: demo install test test-slow lint bench smoke

demo: install
	$(BIN)/submit train --config job_configs/example.json

install: .venv/installed

test: .venv/installed-dev
	$(PYTEST) -m 'not slow and not docker' $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m 'slow or docker' $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	for name in $(ONLY); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name $(ARGS) || exit; done

smoke: install
	$(BIN)/python scripts/smoke.py --project "$(PROJECT)" $(ARGS)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit("submit needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev,notebooks,tensorflow]'
	touch $@ .venv/installed

.venv/installed-bench: .venv/installed-dev
	$(PIP) --editable '.[bench]'
	touch $@
