.PHONY: test-label
test-integrations: test-label

# Label's own requirements would bring SAM 2 and a second PyTorch. The `label` extra has those that its server needs.
.venv-label/installed: .venv-label/created tests/integrations/label.mk
	.venv-label/bin/python -m pip install --quiet -c constraints.txt -e ".[label]" pytest hypothesis
	.venv-label/bin/python -m pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
	touch $@

# The tests start and stop their own servers.
test-label: .venv-label/installed
	.venv-label/bin/pytest -q -m integration tests/integrations/test_label_server.py
