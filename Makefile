PYTHON ?= python3
BIN := .venv/bin

.PHONY: run install test test-postgres lint format soak bench lock

run: install
	@exec $(BIN)/corral up $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Corral needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Setting up .venv, which takes a minute or two the first time."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[cluster,dev]'
	$(BIN)/python -m compileall -q scheduler_app dashboard
	@touch $@

test: install
	$(BIN)/pytest $(ARGS)

# The tests that use the database, on a PostgreSQL that is started for them.
test-postgres: install
	$(BIN)/python -m tests.postgres $(BIN)/pytest tests/control tests/api tests/admin tests/dashboard $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	export CORRAL_DATA_DIR=.venv/lint && $(BIN)/mypy && $(BIN)/python manage.py makemigrations --check --dry-run

format: install
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

# The property and differential tests, with far more seeds and examples.
soak: install
	HYPOTHESIS_PROFILE=soak CORRAL_TEST_SEEDS=300 $(BIN)/pytest --timeout 0 tests/spec tests/scheduling \
		tests/control/test_stack_properties.py tests/control/test_properties.py tests/control/test_rollout_properties.py tests/differential $(ARGS)

bench: install
	$(BIN)/python -m benchmarks.bulk $(ARGS)

# Needs uv.
lock:
	uv pip compile --quiet --all-extras --no-header --no-annotate --python-version 3.11 pyproject.toml --output-file requirements.lock
