# Each target sets up what it needs in .venv. ARGS go to the command, as in
#     make test ARGS='tests/board -k cron'

PYTHON ?= python3
VENV = .venv
JOBS = auto

PY = "$(VENV)/bin/python"
PYTEST = $(PY) -m pytest -n $(JOBS) --dist loadgroup
IS_NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))'

# The stamps name this checkout, since a .venv that was copied here still imports the old one.
STAMP := $(VENV)/.kanproof-$(firstword $(shell pwd | cksum))

.PHONY: help demo test test-slow test-all test-postgres bad-night lint format bench
.PHONY: setup setup-all constraints environment

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: $(STAMP)-run ## See a whole night in a scratch repo; it needs no key
	@$(PY) -m kanproof demo $(ARGS)

test: setup ## Run the quick tests
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: setup-all ## Run the slow tests that CI does
	$(PYTEST) -m "slow and not extra" $(ARGS)

test-all: setup-all ## Run every test, even those that CI has no time for
	$(PYTEST) $(ARGS)

test-postgres: setup ## Run the board's quick tests on PostgreSQL
	@.ci/install-postgres
	KANPROOF_TEST_DB=postgres $(PYTEST) -m "not slow" tests/store tests/board $(ARGS)

bad-night: setup ## Work 1,000 cards through kills, a full disk, clock jumps and more
	@$(PY) -m tests.night $(ARGS)

lint: setup-all ## Check style, layers and types
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) "$(VENV)/bin/lint-imports" --no-logo
	for platform in linux darwin; do \
	    $(PY) -m mypy --platform $$platform --cache-dir .mypy_cache/$$platform || exit; \
	done

format: setup ## Mend what ruff can
	$(PY) -m ruff check --fix-only
	$(PY) -m ruff format

bench: setup-all ## Measure speed against its targets
	@.ci/install-agents hermes >&2 || true # a benchmark that lacks its peer says so
	@.ci/install-postgres >&2 || true
	@$(PY) -m benchmarks $(ARGS)

setup: $(STAMP)-dev ## Install the project and its tools

setup-all: $(STAMP)-all ## The same, with Ray and the benchmarks' peers

constraints: ## Pin the versions that .venv now holds
	$(PY) -m pip freeze --exclude-editable > constraints.txt

$(STAMP)-run: pyproject.toml constraints.txt | environment
	$(PY) -m pip install -qq --constraint constraints.txt --editable .
	@touch "$@"

$(STAMP)-dev: pyproject.toml constraints.txt | environment
	$(PY) -m pip install -qq --constraint constraints.txt --editable '.[dev]'
	@touch "$@" "$(STAMP)-run"

$(STAMP)-all: pyproject.toml constraints.txt | environment
	$(PY) -m pip install -qq --constraint constraints.txt --editable '.[bench]'
	@touch "$@" "$(STAMP)-dev" "$(STAMP)-run"

# One that works is kept, though it may lack pip, as uv's do. One whose Python is gone is remade.
environment:
	@$(PY) $(IS_NEW_ENOUGH) 2>/dev/null || { \
	    $(PYTHON) $(IS_NEW_ENOUGH) || { \
	        echo "Kanproof needs Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }; \
	    echo "Making $(VENV)"; \
	    $(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) "$(VENV)"; }
	@$(PY) -c 'import pip' 2>/dev/null || $(PY) -m ensurepip >/dev/null
