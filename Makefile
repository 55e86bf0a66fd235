# Each target sets up what it needs, in .venv.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
SOURCES := runtime generator generated templates ops_registry cli

# Without bytecode, each child process would compile the generated package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: generate test test-cluster test-pretrained lint bench links system-tools

generate: links
	$(BIN)/opsmith generate

# `make test TESTS=tests/core` runs one area.
test: .venv/dev links system-tools
	$(BIN)/pytest --numprocesses auto --dist loadfile $(TESTS)

# A server listens on every interface, so these get a network with only loopback.
test-cluster: .venv/dev links system-tools
	unshare --net $$([ "$$(id -u)" = 0 ] || echo --map-root-user) \
		sh -c 'ip link set lo up && exec $(BIN)/pytest -m cluster'

# The first run downloads distilgpt2, which is 353 MB, from the Hugging Face hub.
test-pretrained: .venv/dev links
	$(BIN)/pytest -m pretrained -rP tests/examples

lint: .venv/dev links
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet .
	MYPYPATH=$$(echo build/__editable__.opsmith-*) $(BIN)/mypy --strict -p opsmith -p examples -p benchmarks -p checks
	$(BIN)/lint-imports
	$(BIN)/python -m checks

bench: .venv/dev links
	$(BIN)/python -m benchmarks $(ROWS)

.venv/base: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	mkdir -p generated
	$(PIP) install --upgrade pip setuptools
	$(PIP) install --no-build-isolation --editable .
	rm -f .venv/files
	touch $@

# tensorflow-text asks for `tensorflow`, whose place tensorflow-cpu takes.
.venv/dev: .venv/base
	$(PIP) install --no-build-isolation --editable '.[dev]'
	$(PIP) install --no-deps 'tensorflow-text==2.22.*'
	rm -f .venv/files
	touch $@

# Type checkers can follow only a strict editable install. That links each file, so
# it is made again when files come or go.
links: .venv/base $(if $(filter test% lint bench,$(MAKECMDGOALS)),.venv/dev)
	@mkdir -p generated
	@find $(SOURCES) -type f -not -path '*/__pycache__/*' | sort > .venv/files.new
	@cmp -s .venv/files.new .venv/files || $(PIP) install --no-build-isolation \
		--no-deps --editable . --config-settings editable_mode=strict
	@mv .venv/files.new .venv/files

system-tools:
	@command -v g++ > /dev/null && command -v dot > /dev/null && command -v ip > /dev/null || { \
		echo 'The tests need g++, Graphviz and iproute2; installing them with apt-get.'; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq g++ graphviz iproute2; }
