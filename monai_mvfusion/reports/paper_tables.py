"""The paper's two ablation tables: their rows, and the gains that it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class PaperTable:
    """For each value of the `held` setting, the values of the `varied` one are compared with their first."""

    title: str
    fixed: Mapping[str, str]
    # For settings that would otherwise follow the varied one. The user may give other values.
    defaults: Mapping[str, object] = field(default_factory=dict)
    held: str
    held_values: tuple[str, ...]
    varied: str
    varied_values: tuple[str, ...]
    # The gain in macro F1 over the baseline, by the varied and the held value; None stands for any.
    reported: Mapping[tuple[str, str | None], str]

    @property
    def baseline(self) -> str:
        return self.varied_values[0]

    @property
    def rows(self) -> list[dict[str, str]]:
        return [{self.held: held, self.varied: varied} for held in self.held_values for varied in self.varied_values]


TABLES = {
    "fusion": PaperTable(
        title="Fusion point and aggregation (the paper's Table 1)",
        fixed={"skip": "none"},
        # The finder fits only post fusion, and freezing the Coarse part would train other layers in each row.
        defaults={"pooling": "average", "frozen_epochs": 0},
        held="aggregation",
        held_values=("average", "concat"),
        varied="fusion_point",
        varied_values=("pre", "early", "middle", "last", "post"),
        reported={
            ("middle", "average"): "VinDr-Mammo +5.29, CMMD +3",
            ("middle", "concat"): "VinDr-Mammo +2.06, CMMD +2.03",
        },
    ),
    "skip": PaperTable(
        title="Skip connections (the paper's Table 2)",
        fixed={"fusion_point": "middle", "aggregation": "concat"},
        held="backbone",
        held_values=("resnet18", "resnet34"),
        varied="skip",
        varied_values=("none", "examined", "auxiliary", "both"),
        reported={("examined", None): "from +1.35 to +2.12", ("both", None): "worse than no skip"},
    ),
}
