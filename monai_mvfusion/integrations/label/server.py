"""MONAI Label's own server, closed to other machines and to web pages."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, redirect_stdout, suppress
from io import StringIO
from json import JSONDecodeError

import uvicorn
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from monailabel.interfaces.exception import MONAILabelException
from monailabel.interfaces.utils.app import app_instance
from monailabel.utils.async_tasks.task import AsyncTask
from monailabel.utils.async_tasks.utils import background_executors

from monai_mvfusion import console
from monai_mvfusion.errors import InputError
from monai_mvfusion.integrations.label.rounds import require_enough

logger = logging.getLogger(__name__)

# The rest are for other kinds of image, replace the weights unchecked, or are pages that load remote scripts.
ROUTES = ("info", "datastore", "infer", "activelearning", "train", "openapi.json")


def run_server(listener: socket.socket) -> None:
    """Answer on `listener` until interrupted, then stop a training that is still running."""
    with redirect_stdout(StringIO()):  # It announces the CORS policy that is removed here.
        from monailabel.app import app
    app.user_middleware.clear()
    app.middleware("http")(_guard)

    instance = app_instance()
    with closing(instance.model) as model, suppress(KeyboardInterrupt):
        model.refresh()
        (host, port), counts = listener.getsockname(), instance.datastore().status()
        logger.info(
            f"{counts['total']} breasts, {counts['completed']} labelled. "
            f"MONAI Label is at http://{host}:{port} (Ctrl+C stops it)."
        )
        try:
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])
        finally:
            for queue in background_executors.values():
                queue.shutdown(wait=False, cancel_futures=True)
            AsyncTask.stop("train")


async def _guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    # There is no login, and a page in the user's browser can reach loopback too.
    from_a_page = "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none"
    if from_a_page or request.url.hostname not in ("127.0.0.1", "localhost"):
        return _error(403, "This server answers only programs on its own machine, at 127.0.0.1 or localhost.")
    route = request.scope["path"].split("/")[1]
    if route not in ROUTES:
        return _error(404, f"This app serves only {', '.join(f'/{name}' for name in ROUTES)}.")
    if route == "infer" and request.query_params.get("output") in ("image", "dicom_seg"):
        return _error(400, "A classification has no mask. Ask for output=json.")
    try:
        if (request.method, route) == ("POST", "train"):  # now, and not only in the log of a process
            labels = app_instance().workspace.labels
            require_enough(labels.rows.values(), labels.task)
        return await answer(request)
    except MONAILabelException as error:
        return _error(400, error.msg)
    except JSONDecodeError as error:
        return _error(400, f"params is not valid JSON: {error}")
    except InputError as error:
        return _error(400, str(error))
    except OSError as error:
        return _error(500, console.explain(error) or str(error))


def _error(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)
