# The Python to make .venv with. By default, the first that is new enough.
PYTHON ?=
BIN := .venv/bin
MANIFEST ?= manifests/sme2.yaml
BENCHMARKS ?= speed verdicts bisecting sharding history warm_cache tuning rebuilding

.PHONY: help run test test-long test-engines test-pretrained zoo benchmark lint format engine browser constraints no-python

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 17

run: .venv/ready engine ## Compare SME2 on and off (MANIFEST=... ARGS=... for anything else)
	@$(BIN)/python -m orchestrator matrix "$(MANIFEST)" $(ARGS)

test: lint engine browser ## Lint, then run the tests, in real containers (ARGS=... goes to pytest)
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup $(ARGS)

test-long: .venv/ready-dev engine ## The tests that take more time than CI has
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m long $(ARGS)

test-engines: .venv/ready-dev engine ## The main job on Docker 28 and Podman 5, and cgroup v2 in a virtual machine. As root
	$(BIN)/python -m pytest -m long tests/test_other_engines.py $(ARGS)

test-pretrained: .venv/ready-dev engine ## The tests on pretrained models, which they download
	$(BIN)/python -m pytest -m pretrained $(ARGS)

zoo: .venv/ready engine ## Twelve public models from one line each, in fp32 and int8 (ARGS="--only GLOB" for some)
	$(BIN)/python -m benchmarks.zoo $(ARGS)

benchmark: .venv/ready-dev engine ## Measure against plain scripts, and check verdicts under a load. Needs a quiet machine
	@missed=; for each in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$each || missed="$$missed $$each"; done; \
		test -z "$$missed" || { echo "Missed a goal:$$missed" >&2; exit 1; }

lint: .venv/ready-dev ## ruff on all code, and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/ready-dev ## Format the code, and regenerate the manifest's JSON Schema
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python -m orchestrator schema > manifests/manifest.schema.json

constraints: .venv/ready ## Move the pinned versions of our own dependencies forward
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-annotate --no-header \
		--extra dev pyproject.toml --output-file constraints.txt

engine:
	@scripts/ensure-engine

browser:
	@scripts/ensure-browser

# It is also made again when the Python that .venv links to has gone.
.venv/ready: pyproject.toml constraints.txt $(if $(realpath $(BIN)/python),,no-python)
	@scripts/ensure-venv "$(PYTHON)"
	@echo "Installing orchestrator into .venv" >&2
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable . >&2
	@touch $@

.venv/ready-dev: .venv/ready
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
