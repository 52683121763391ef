"""CBIS-DDSM keeps an image's patient, side and view in a name, which is both its PatientID and its folder."""

import re
from typing import NamedTuple, cast

from monai_mvfusion.imaging.header import Side

LESION_FILE = "lesion crop or mask, not a whole breast"

_NAME = re.compile(r"(P_\d+)_(LEFT|RIGHT)_(CC|MLO)(_\d+)?")


class CbisName(NamedTuple):
    patient: str
    side: Side
    view: str
    is_lesion: bool


def read_cbis_name(text: str) -> CbisName | None:
    """The last name in `text` like Calc-Test_P_99999_LEFT_CC. A number after the view marks a lesion's crop or mask."""
    if not (names := _NAME.findall(text)):
        return None
    patient, side, view, lesion = names[-1]
    return CbisName(patient, cast(Side, side[0]), view, bool(lesion))
