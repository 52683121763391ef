# NVFlare pins a web stack of its own, so it gets its own environment.
.PHONY: test-flare
test-integrations: test-flare

.venv-flare/installed: pyproject.toml constraints.txt
	test -x .venv-flare/bin/python || $(PYTHON) -m venv .venv-flare
	.venv-flare/bin/python -m pip install --quiet -c constraints.txt -e ".[flare]" hypothesis pytest
	touch $@

test-flare: .venv-flare/installed
	.venv-flare/bin/pytest -q -m integration tests/integrations/test_flare_simulator.py
