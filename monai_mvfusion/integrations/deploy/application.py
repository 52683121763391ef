"""The application and its three operators: pair, score and write."""

from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.files import StrPath
from monai_mvfusion.integrations.deploy.host import prepare_host

prepare_host()  # before MONAI, whose import also imports the SDK

# ruff: noqa: E402
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Fragment, Operator, OperatorSpec

from monai_mvfusion.files import require_empty
from monai_mvfusion.integrations.deploy.results import write_results
from monai_mvfusion.workflows import Predictor


class BreastPairingOperator(Operator):
    """Emit `breasts`, the DataList of a folder.

    The SDK's series selector sees only the first image of a series, and many scanners put all four views in one.
    """

    def __init__(
        self,
        fragment: Fragment,
        *args: Any,
        folder: StrPath,
        index_options: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.folder, self.index_options = folder, index_options or {}
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("breasts")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        op_output.emit(find_breasts(self.folder, **self.index_options), "breasts")


class BreastScoringOperator(Operator):
    """Take `breasts`, and emit `scored`: each breast with its `probability`, `prediction` and `status`."""

    def __init__(self, fragment: Fragment, *args: Any, predictor: Predictor, **kwargs: Any) -> None:
        self.predictor = predictor
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("breasts")
        spec.output("scored")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        op_output.emit(self.predictor.score(op_input.receive("breasts").resolved()), "scored")


class BreastResultsOperator(Operator):
    """Take `breasts` and `scored`, and write the JSON and DICOM results into `out`."""

    def __init__(self, fragment: Fragment, *args: Any, predictor: Predictor, out: StrPath, **kwargs: Any) -> None:
        self.predictor, self.out = predictor, Path(out)
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("breasts")
        spec.input("scored")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        write_results(self.out, self.predictor, op_input.receive("breasts"), op_input.receive("scored"))


class BreastScoringApp(Application):
    """Score the breasts in `folder` into `out`, which must be new or empty so that two studies' results never mix.

    Example:
        with Predictor("model.zip") as predictor:
            BreastScoringApp(predictor, "study", "results").run()
    """

    def __init__(self, predictor: Predictor, folder: StrPath, out: StrPath, **index_options: str) -> None:
        require_empty(Path(out))
        self.predictor, self.folder, self.out, self.index_options = predictor, folder, out, index_options
        super().__init__(["mvfusion"])  # Holoscan would read its own options from the command line.

    def compose(self) -> None:
        pair = BreastPairingOperator(
            self, CountCondition(self, 1), folder=self.folder, index_options=self.index_options, name="pair"
        )
        score = BreastScoringOperator(self, predictor=self.predictor, name="score")
        write = BreastResultsOperator(self, predictor=self.predictor, out=self.out, name="write")
        self.add_flow(pair, score, {("breasts", "breasts")})
        self.add_flow(pair, write, {("breasts", "breasts")})
        self.add_flow(score, write, {("scored", "scored")})
