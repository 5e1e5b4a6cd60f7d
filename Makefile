# Needs only Python 3.14+ and make. ARGS goes to the target's command: make test ARGS="-k join".

# 3.14 comes first, since Vowpal Wabbit, a peer in the benchmarks, has no build for 3.15.
PYTHON ?= $(shell for name in python3.14 python3; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet

.PHONY: demo test lint faults bench lock

demo: .venv/has-package
	@$(BIN)/stream-bandit demo $(ARGS)

# The tests mostly wait for servers, so three run at a time.
test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/has-dev
	$(BIN)/pytest tests/faults --long $(ARGS)

bench: .venv/has-dev .venv/has-bench .venv/has-quixstreams
	$(BIN)/python -m benchmarks $(ARGS)

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.14 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	$(if $(PYTHON),,$(error Python 3.14 or later was not found; name one with PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.14.1

.venv/has-package: pyproject.toml requirements.lock | $(BIN)/uv
	@echo Installing the package into .venv
	@$(INSTALL) --python .venv --constraints requirements.lock --editable .
	@touch $@

.venv/has-dev .venv/has-bench: .venv/has-%: .venv/has-package
	$(INSTALL) --python .venv --constraints requirements.lock --editable ".[$*]"
	@touch $@

.venv/has-quixstreams: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .venv .venv/quixstreams
	$(INSTALL) --python .venv/quixstreams --group quixstreams
	@touch $@
