PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --no-compile --constraint constraints.txt
# pip compiles on one core, and every package's tests too. Some files are for newer Pythons and fail, harmlessly.
COMPILE := -m compileall -qq -j 0 -x 'site-packages/.*/(tests|testing/_internal)/' src .venv/lib || true
# DATA=folder holds mnist/, fashion-mnist/ and cifar-10/. Without it they are downloaded once.
DATA_FLAG := $(if $(DATA),--data $(DATA))

.PHONY: demo test test-slow lint federation drills bench experiments

demo: .venv/core
	@mkdir -p runs && out=$$(mktemp -d runs/demo-XXXX) && \
	$(BIN)/entire run --set market.clients=20 --set contracts.budget=40 --out $$out && $(BIN)/entire statement $$out

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

# Many of these wait for other processes, so they share the cores.
test-slow: .venv/dev
	$(BIN)/pytest -q -n 3 --dist worksteal -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

federation: .venv/dev
	$(BIN)/python examples/local_partners.py

drills: .venv/dev
	$(BIN)/python benchmarks/drills.py

bench: .venv/dev .venv-pfl/ready .venv-fedjax/ready
	$(BIN)/python benchmarks/speed.py --pfl .venv-pfl/bin/python --fedjax .venv-fedjax/bin/python $(DATA_FLAG)
	$(BIN)/python benchmarks/parts.py $(DATA_FLAG)
	$(BIN)/python benchmarks/scale.py

experiments: .venv/dev
	for name in accuracy small markets privacy; do $(BIN)/python benchmarks/experiments.py $$name $(DATA_FLAG) || exit; done

.venv/core: pyproject.toml setup.py constraints.txt $(wildcard src/entire/torch/fast/kernel/*.[ch] src/entire/trees/*.c)
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable .
	$(BIN)/python $(COMPILE)
	touch $@

.venv/dev: .venv/core
	$(BIN)/python $(PIP) --editable '.[dev]'
	$(BIN)/python $(COMPILE)
	touch $@

.venv-pfl/ready: constraints.txt
	$(PYTHON) -m venv .venv-pfl
	.venv-pfl/bin/python -m pip install --quiet $$(grep '^torch==' constraints.txt) pfl==0.6.0
	touch $@

.venv-fedjax/ready:
	$(PYTHON) -m venv .venv-fedjax
	.venv-fedjax/bin/python -m pip install --quiet fedjax==0.0.17 jax==0.10.2
	touch $@
