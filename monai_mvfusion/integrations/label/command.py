"""`mvfusion label`."""

import logging
import os
import socket
from pathlib import Path

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath
from monai_mvfusion.integrations.label.host import prepare_host

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"


def serve(
    model: StrPath, folder: StrPath, *, out: StrPath, port: int = 8000, trust: bool = False, **index_options: str
) -> None:
    """Serve the studies in `folder` until interrupted. Labels and trained models are kept in `out`.

    Args:
        index_options: `patient_key` and `study_key`, as in `mvfusion index`.
    """
    prepare_host()
    from monai_mvfusion.integrations.label.workspace import open_workspace

    with _listen(port) as listener, open_workspace(out, model, folder, trust=trust, **index_options) as workspace:
        # Label reads its settings when it is imported, and again in each training process.
        os.environ.update(
            MONAI_LABEL_APP_DIR=str(Path(__file__).parent),
            MONAI_LABEL_STUDIES=str(workspace.studies),
            MONAI_LABEL_APP_CONF=workspace.model_dump_json(),
            MONAI_LABEL_API_STR="",
            MONAI_LABEL_SESSIONS="false",
            MONAI_LABEL_TRACKING_ENABLED="false",
            OTEL_SDK_DISABLED="true",  # FastAPI can export traces, whose URLs would name patients.
            PYTHONPATH=os.environ.get("PYTHONPATH", ""),  # Label cannot start a training without it.
            PYTHONSAFEPATH="1",  # or that training would import from the working directory
        )
        from monai_mvfusion.integrations.label.server import run_server

        run_server(listener)
    logger.info(f"Stopped. The labels and the trained models are in {workspace.folder}")


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error
