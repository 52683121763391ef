"""Label's three kinds of task: infer, train and choose the next breast."""

from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from monai_mvfusion.errors import InputError
from monai_mvfusion.integrations.label.rounds import DEFAULT_OPTIONS, round_stats, train_round
from monai_mvfusion.integrations.label.served import ServedModel
from monai_mvfusion.integrations.label.workspace import Workspace

# What Label and its clients add to each training request.
_HOST_KEYS = ("model", "gpus", "local_rank", "client_id")


class BreastInference(InferTask):
    def __init__(self, model: ServedModel) -> None:
        labels = {name: index for index, name in enumerate(model.workspace.classes)}
        super().__init__(InferType.CLASSIFICATION, labels, 2, "Classify a breast from its CC and MLO views")
        self.model = model

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[None, dict[str, Any]]:
        return None, self.model.score(request["breast"])


class BreastTraining(TrainTask):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Fine-tune the served model on the labels, and serve the result")
        self.workspace = workspace

    def config(self) -> dict[str, Any]:
        return dict(DEFAULT_OPTIONS)

    def stats(self) -> dict[str, Any]:
        return round_stats(self.workspace)

    def __call__(self, request: dict[str, Any], datastore: object) -> dict[str, Any]:
        return train_round(self.workspace, {key: value for key, value in request.items() if key not in _HOST_KEYS})


class MostUncertain(Strategy):
    def __init__(self, model: ServedModel) -> None:
        super().__init__("The unlabelled breast whose score is nearest to a threshold")
        self.model = model

    def __call__(self, request: dict[str, Any], datastore: object) -> dict[str, Any] | None:
        skip = request.get("skip", [])
        if not (isinstance(skip, list) and all(isinstance(name, str) for name in skip)):
            raise InputError(f"skip must be a list of breast IDs, not {skip!r}.")
        return self.model.next_to_label(skip=skip)
