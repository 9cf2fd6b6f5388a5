PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test e2e long lint bench generate tools

run: $(INSTALLED)  ## Inspect this node, or a packaged capture where this is no node
	@$(BIN)/numafit inspect --or-example

test: $(INSTALLED)  ## Tests that need a program from `make tools` are skipped without it
	$(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/e2e --ignore tests/long $(PYTEST_FLAGS)

e2e: $(INSTALLED) tools  ## Real etcd, API server, scheduler and kubelets, on loopback
	$(BIN)/pytest -q -n 2 --dist loadfile tests/e2e

long: $(INSTALLED) tools  ## The runs that are too long for CI
	$(BIN)/pytest -q tests/long

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

generate: $(INSTALLED) tools  ## The reference pages, the picture and the rendered manifest
	$(BIN)/python -m scripts.generate

# One at a time, and all of them even after a missed target.
BENCH ?= $(basename $(notdir $(wildcard benchmarks/bench_*.py)))
bench: $(INSTALLED) tools  ## BENCH=bench_agent runs one
	@failed=0; for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name || failed=1; done; exit $$failed

tools:  ## Kubernetes, Helm and Prometheus, into .tools/
	scripts/install-tools

$(INSTALLED): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -r requirements-dev.txt
	$(BIN)/pip install -q --disable-pip-version-check --no-build-isolation -e .
	@touch $@
