PYTHON ?= python3
BIN := .venv/bin
# The public sets of docs/results.md.
DATA ?= $(or $(MVFUSION_TEST_DATA),../shared/data)

.PHONY: install demo test test-slow test-oldest lint bench bench-scale bench-accuracy starter

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/mvfusion demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadgroup $(ARGS)

test-slow: install
	$(BIN)/pytest -q -n 2 -m slow $(ARGS)

# Every ">=" of pyproject.toml as "==".
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	grep -oE '[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/oldest.txt
	.venv-oldest/bin/python -m pip install --quiet -c constraints.txt -c .venv-oldest/oldest.txt -e ".[dev]"
	.venv-oldest/bin/pytest -q -n 2 --dist loadgroup $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

bench-scale: install
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-accuracy: install
	$(BIN)/python -m benchmarks.accuracy "$(DATA)" $(ARGS)

starter: install
	$(BIN)/python -m benchmarks.starter "$(DATA)" $(ARGS)

.venv-bench/installed: pyproject.toml constraints.txt benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet -c constraints.txt -e ".[int8]" -r benchmarks/requirements.txt
	.venv-bench/bin/python -m pip install --quiet --no-deps openvino
	touch $@

# A host has an environment of its own. Only PyTorch and its CUDA libraries, over 5 GB, are borrowed from .venv.
.venv-%/created: .venv/installed
	$(PYTHON) -m venv $(@D)
	rm -rf $(@D)/borrowed && mkdir $(@D)/borrowed
	find "$$PWD"/.venv/lib/python3*/site-packages -mindepth 1 -maxdepth 1 \
		\( -name '*torch*' -o -name 'nvidia*' -o -name 'cuda*' -o -name 'triton*' \) ! -name 'pytorch_ignite*' \
		-exec ln -s {} $(@D)/borrowed \;
	echo ../../../borrowed > "$$(echo $(@D)/lib/python3*/site-packages)/borrowed.pth"
	touch $@
.PRECIOUS: .venv-%/created

# Each host's file adds its own target to test-integrations.
.PHONY: test-integrations
test-integrations:
-include tests/integrations/*.mk
