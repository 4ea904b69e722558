# Each target makes its own virtual environment, and needs only Python 3.15 and make.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test kafka-demo benchmarks

demo: .venv/product
	$(BIN)/streamnb run river:Shuttle

test: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadgroup
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 tests/models tests/connectors/test_parsers.py

kafka-demo: .venv/product
	$(BIN)/python -m tests.support.kafka_demo

benchmarks: .venv/tools
	$(BIN)/pip install --quiet -e ".[benchmark]"
	$(BIN)/python -m benchmarks $(SUITES) $(if $(DATA),--data $(DATA))

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/tools: .venv/product
	$(BIN)/pip install --quiet -e ".[test,registry,spark]"
	touch $@
