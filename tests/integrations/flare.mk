# NVFlare pins a web stack of its own, so it gets its own environment.
.PHONY: test-flare
test-integrations: test-flare

.venv-flare/installed: .venv-flare/created
	.venv-flare/bin/python -m pip install --quiet -c constraints.txt -e ".[flare]" hypothesis pytest
	touch $@

test-flare: .venv-flare/installed
	.venv-flare/bin/pytest -q -m integration tests/integrations/test_flare_simulator.py
