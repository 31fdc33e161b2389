PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# Tests and benchmarks start many processes, which would each compile the package afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs installs generate bench node crash failover cuts soak fuzz interop recordings real-agents coding-agent

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The package alone, which is all that the demo needs.
.venv/bare: pyproject.toml | $(BIN)/python
	$(PIP) --no-compile --editable .
	touch $@

.venv/installed: pyproject.toml | $(BIN)/python
	$(PIP) --upgrade "pip>=25.1"
	$(PIP) --editable ".[mcp,postgres,pydantic-ai,remote]" --group dev
	touch $@ .venv/bare

node_modules/installed: package.json
	npm install --silent --no-audit --no-fund
	touch $@

# The schema and the TypeScript peer need Node. Without it, their tests skip and say why.
node: $(if $(shell command -v npm),node_modules/installed)

demo: .venv/bare
	$(BIN)/antiphon demo

test: .venv/installed node
	$(BIN)/pytest -q -n auto

lint: .venv/installed node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports
	$(BIN)/python -m codegen --check

# Builds the manual into site/.
docs: .venv/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Installs the last commit outside the checkout, and tries it: make installs [PYTHONS="python3.11 …"]
installs: .venv/installed
	$(BIN)/python -m tests.field.installs $(or $(PYTHONS),$(PYTHON))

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

# Clients come, stall and die at two servers, for 20 minutes: make soak [DURATION=seconds]
soak: .venv/installed
	SOAK_SECONDS=$(or $(DURATION),1200) $(BIN)/pytest -q -n 2 -rA tests/soak/test_soak.py

# Each test of tests/fuzz under atheris, for a minute: make fuzz [DURATION=seconds] [ONLY=word]
fuzz: .venv/installed node
	$(PIP) --group fuzz
	nice $(BIN)/python -m tests.fuzz $(or $(DURATION),60) $(ONLY)

# Every conversation with the official SDKs over stdio, WebSocket and HTTP.
interop: .venv/installed node
	ALL_ROUTES=1 $(BIN)/pytest -q -n auto tests/interop

# Three servers on one PostgreSQL under 20 seeded series of faults. `make test` runs one.
failover: .venv/installed
	FAILOVER_SEEDS=20 $(BIN)/pytest -q tests/host/shared/test_failures.py

# Plays a folder of real agents' recordings to the client: make recordings FOLDER=path
recordings: .venv/installed node
	$(BIN)/python -m tests.field.recordings $(FOLDER)

# Runs released agents, and acpx and Toad from PATH: make real-agents TOOL=launcher [ONLY=names]
real-agents: .venv/installed node
	$(BIN)/python -m tests.field.real_agents $(TOOL) $(ONLY)

# Drives the coding agent from real clients, with acpx from PATH, and offers real agents a function:
# make coding-agent MODEL=scripted-model.py TOOL=launcher [ONLY=names]
coding-agent: .venv/installed node
	$(BIN)/python -m tests.field.coding_agent $(MODEL) $(TOOL) $(ONLY)
