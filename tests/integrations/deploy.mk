.PHONY: test-deploy
test-integrations: test-deploy

.venv-deploy/installed: pyproject.toml constraints.txt tests/integrations/deploy.mk
	test -x .venv-deploy/bin/python || $(PYTHON) -m venv .venv-deploy
	.venv-deploy/bin/python -m pip install --quiet -c constraints.txt -e ".[deploy]" pytest hypothesis
	touch $@

test-deploy: .venv-deploy/installed
	.venv-deploy/bin/pytest -q -m integration tests/integrations/test_deploy_app.py
