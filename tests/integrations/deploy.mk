.PHONY: test-deploy
test-integrations: test-deploy

.venv-deploy/installed: .venv-deploy/created tests/integrations/deploy.mk
	.venv-deploy/bin/python -m pip install --quiet -c constraints.txt -e ".[deploy]" pytest hypothesis
	touch $@

# The tests import MONAI, which here imports the SDK and so needs the CUDA runtime. They unset the path for `mvfusion deploy`.
test-deploy: .venv-deploy/installed
	LD_LIBRARY_PATH="$$(echo "$$PWD"/.venv-deploy/borrowed/nvidia/cu13/lib)" \
	.venv-deploy/bin/pytest -q -m integration tests/integrations/test_deploy_app.py
