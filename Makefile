# `make run` and `make test` set up .venv themselves, and need only Python 3.11 or later.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCE := base ir interp vm custom fuzz engine

# Strict mode makes these folders one package, for mypy and import-linter too. It links them
# under build/, and says so at length unless told not to.
INSTALL := PYTHONWARNINGS="ignore:Editable installation" \
	$(BIN)/pip install --quiet --disable-pip-version-check --no-build-isolation \
	--config-settings editable_mode=strict
# pip does this for an ordinary install. It halves start-up where Python may not write bytecode.
PRECOMPILE := $(BIN)/python -m compileall -q build/__editable__*

.PHONY: run test test-sweeps test-peers lint clean FORCE

run: $(VENV)/linked
	@$(PRECOMPILE)
	$(BIN)/twinvm run examples/rnn.relay --inputs examples/rnn.json
	$(BIN)/twinvm check examples/rnn.relay --inputs examples/rnn.json

test: $(VENV)/linked $(VENV)/extra-test
	@$(PRECOMPILE)
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal --ignore tests/peers -m "not sweep"

# The tests that compile every operator or hunt planted faults, which are too slow for `make test`.
test-sweeps: $(VENV)/linked $(VENV)/extra-test
	@$(PRECOMPILE)
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal --ignore tests/peers -m sweep

# The tests that need a large package beside twinvm.
# OpenVINO brings a package with it that reports each import to its makers.
test-peers: $(VENV)/linked $(VENV)/extra-peers
	$(BIN)/pip uninstall --quiet --quiet --yes openvino-telemetry
	@$(PRECOMPILE)
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal tests/peers

lint: $(VENV)/linked $(VENV)/extra-test $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package twinvm
	$(BIN)/python tests/support/typed_examples.py
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit("twinvm needs Python 3.11 or later: set PYTHON" \
		if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --upgrade pip setuptools
	@touch $@

# The package is linked file by file, so it is linked again whenever the set of files changes.
$(VENV)/files: $(VENV)/created FORCE
	@find $(SOURCE) -type f -not -path '*/__pycache__/*' | sort > $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

# So it is if `pip install .` has replaced the links with a copy, which edits would not reach.
COPY := $(wildcard $(VENV)/lib/*/site-packages/twinvm/__init__.py)
$(VENV)/linked: $(VENV)/files pyproject.toml $(COPY)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/extra-%: pyproject.toml | $(VENV)/linked
	$(INSTALL) --editable '.[$*]'
	@touch $@
