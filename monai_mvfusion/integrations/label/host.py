"""Make MONAI Label importable."""

import sys
from importlib.util import find_spec

import pydicom.uid

from monai_mvfusion.errors import InputError
from monai_mvfusion.extras import install_command


def prepare_host() -> None:
    if not all(find_spec(name) for name in ("monailabel", "pydicom_seg", "fastapi")):
        raise InputError(
            "This needs MONAI Label, best in an environment of its own. Install it with: "
            f"{install_command('label')} && pip install --no-deps monailabel==0.8.5 pydicom-seg==0.4.1"
        )
    # Label imports pydicom-seg, which asks for a module that pydicom 3 has merged into this one.
    sys.modules.setdefault("pydicom._storage_sopclass_uids", pydicom.uid)
