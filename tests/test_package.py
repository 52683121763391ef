import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module

import monai_mvfusion


def test_no_name_shadows_one_that_a_bundle_may_ask_monai_for():
    """MONAI resolves a short `_target_` among all loaded modules whose name starts with "monai", ours included."""
    import monai

    def defined_in(module):
        members = vars(module).items()
        return {name for name, value in members if inspect.isclass(value) and value.__module__ == module.__name__}

    theirs = {
        name for key, module in list(sys.modules.items()) if key.startswith("monai.") for name in defined_in(module)
    }
    names = [module.name for module in pkgutil.walk_packages(monai_mvfusion.__path__, "monai_mvfusion.")]
    ours = {name for module in names if ".integrations." not in module for name in defined_in(import_module(module))}
    assert monai.data.Dataset.__name__ in theirs
    assert ours & theirs == set()


def test_help_and_index_do_not_load_pytorch():
    code = "import sys, monai_mvfusion.cli.index; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
