PYTHON ?= python3
BIN := .venv/bin

# Tests and benchmarks start many processes, which would each compile the package afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint generate bench node crash cuts recordings real-agents

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable . --group dev
	touch $@

node_modules/installed: package.json
	npm install --silent --no-audit --no-fund
	touch $@

# The schema and the TypeScript peer need Node. Without it, their tests skip and say why.
node: $(if $(shell command -v npm),node_modules/installed)

demo: .venv/installed
	$(BIN)/antiphon demo

test: .venv/installed node
	$(BIN)/pytest -q -n auto

lint: .venv/installed node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m codegen --check

generate: .venv/installed node_modules/installed
	$(BIN)/python -m codegen

bench: .venv/installed node_modules/installed
	$(BIN)/python -m benchmarks $(ROWS)

# `kill -9` at 200 seeded moments, on each durable store. `make test` runs three.
crash: .venv/installed
	CRASH_SEEDS=200 $(BIN)/pytest -q -n auto tests/store/test_crash.py

# Cuts clients' connections at points drawn from 200 seeds. `make test` runs eight.
cuts: .venv/installed
	CUT_SEEDS=200 $(BIN)/pytest -q -n auto tests/client/test_reconnecting.py -k seeded

# Plays a folder of real agents' recordings to the client: make recordings FOLDER=path
recordings: .venv/installed node
	$(BIN)/python -m tests.field.recordings $(FOLDER)

# Runs released agents, and acpx and Toad from PATH: make real-agents TOOL=launcher [ONLY=names]
real-agents: .venv/installed node
	$(BIN)/python -m tests.field.real_agents $(TOOL) $(ONLY)
