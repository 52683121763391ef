"""`mvfusion deploy`."""

from pathlib import Path

from monai_mvfusion.files import StrPath
from monai_mvfusion.integrations.deploy.host import prepare_host, restart_with_large_stack


def deploy(model: StrPath, folder: StrPath, *, out: StrPath, trust: bool = False, **index_options: str) -> Path:
    """Run the application as this process's one job, and return the path of results.json.

    It may start the process again. Inside a program of your own, use `application.BreastScoringApp`.
    """
    prepare_host()
    restart_with_large_stack()
    from monai_mvfusion.integrations.deploy.application import BreastScoringApp
    from monai_mvfusion.integrations.deploy.results import RESULTS
    from monai_mvfusion.workflows import Predictor

    with Predictor(model, trust=trust) as predictor:
        BreastScoringApp(predictor, folder, out, **index_options).run()
    return Path(out) / RESULTS
