# Each target creates its own virtual environment: it needs only Python 3.14, git and make.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: test check docs demo bench pins

test: .venv/installed
	$(BIN)/pytest -q -n auto

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python scripts/generate_api_reference.py
	$(BIN)/python scripts/record_mcp_handshake.py

demo: .venv-demo/installed
	@PATH="$(CURDIR)/.venv-demo/bin:$$PATH" sh examples/demo.sh

# DATA is a directory that contains short-texts.txt.xz: see docs/performance.md.
# OPTIONS are those of comparison.py, such as --sizes 10000.
bench: .venv/installed .venv-peers/installed
	$(BIN)/python benchmarks/comparison.py "$(or $(DATA),$(error Set DATA=DIRECTORY))" \
		--peers .venv-peers/bin/python $(OPTIONS)

# Needs uv.
pins:
	uv pip compile pyproject.toml --all-extras --group dev --universal --upgrade \
		--no-header --no-annotate --quiet --output-file requirements-dev.txt

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps -e .
	touch $@

.venv-demo/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet --constraint requirements-dev.txt -e .
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r benchmarks/peers.txt
	touch $@
