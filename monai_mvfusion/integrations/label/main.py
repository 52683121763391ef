"""The app. Label loads this file by its name, in the server and in each training process."""

from typing import Any

from monai_mvfusion import __version__, console
from monai_mvfusion.integrations.label.host import prepare_host

prepare_host()

# ruff: noqa: E402
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.random import Random

from monai_mvfusion.integrations.label.datastore import BreastDatastore
from monai_mvfusion.integrations.label.served import ServedModel
from monai_mvfusion.integrations.label.tasks import BreastInference, BreastTraining, MostUncertain
from monai_mvfusion.integrations.label.workspace import Workspace
from monai_mvfusion.training import tune_process

MODEL_NAME = "mvfusion"


class BreastLabelApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, Any]) -> None:
        self.workspace = Workspace.model_validate(conf)
        tune_process()
        self.model = ServedModel(self.workspace)
        description = "Two-view mammogram classification. Research software, not a medical device."
        super().__init__(app_dir, studies, conf, name="monai-mvfusion", description=description, version=__version__)

    def init_datastore(self) -> BreastDatastore:
        return BreastDatastore(self.workspace)

    def init_infers(self) -> dict[str, Any]:
        return {MODEL_NAME: BreastInference(self.model)}

    def init_trainers(self) -> dict[str, Any]:
        return {MODEL_NAME: BreastTraining(self.workspace)}

    def init_strategies(self) -> dict[str, Any]:
        return {"uncertainty": MostUncertain(self.model), "random": Random()}

    def on_init_complete(self) -> None:
        """Label's own starts a timer for upload sessions, which are off."""

    def info(self) -> dict[str, Any]:
        return super().info() | self.model.describe()

    def infer(self, request: dict[str, Any], datastore: object = None) -> dict[str, Any]:
        # Label would draw the breast's picture, and hand the task that file in place of the ID.
        return super().infer(request | {"image": None, "breast": request["image"]}, datastore)

    def train(self, request: dict[str, Any]) -> dict[str, Any]:
        if not self._server_mode:  # a training process, whose last lines are all that the client sees
            console.set_up()
        return super().train(request)
