"""Which view and side a DICOM image shows, which way up it is, and whether it is a standard mammogram at all."""

import re
from functools import lru_cache
from typing import NamedTuple

from monai_mvfusion.imaging.dicom.tags import Tags

# CID 4014: the SNOMED CT code, then the older one that comes under SRT, SNM3 or 99SDM.
_VIEWS = {
    "CC": ("399162004", "R-10242"),
    "MLO": ("399368009", "R-10226"),
    "ML": ("399260004", "R-10224"),
    "LM": ("399352003", "R-10228"),
    "LMO": ("399099002", "R-10230"),
    "FB": ("399196006", "R-10244"),
    "XCC": ("399265009", "R-102CF"),
    "XCCL": ("399192008", "R-1024A", "Y-X1770"),
    "XCCM": ("399101009", "R-1024B", "Y-X1771"),
    "SIO": ("399188001", "R-102D0"),
    "ISO": ("441555000", "R-40AAA"),
    "SPECIMEN": ("127457009", "G-8310"),
}
_VIEW_OF_CODE = {code: name for name, codes in _VIEWS.items() for code in codes}


class _Modifier(NamedTuple):
    codes: tuple[str, ...]
    words: str
    suffixes: tuple[str, ...] = ()
    """What technologists add to the view's name, as in "LCCRL"."""


SPOT, MAGNIFIED, SPECIMEN = "spot compression view", "magnified view", "specimen image"
IMPLANT_DISPLACED, PARTIAL, ADDITIONAL = "implant displaced", "partial view", "additional view"
# CID 4015. Each name but the last three is a reason to skip the image.
_MODIFIERS = {
    SPOT: _Modifier(("399055006", "R-102D7"), r"\bSPOT"),
    MAGNIFIED: _Modifier(("399163009", "R-102D6"), r"\bMAG(?:\b|\d|NIF)"),
    SPECIMEN: _Modifier(_VIEWS["SPECIMEN"], r"\bSPECIMEN"),
    "cleavage view": _Modifier(("399161006", "R-102D2"), "CLEAVAGE", ("CV",)),
    "axillary tail view": _Modifier(("399011000", "R-102D1"), "AXILLARY TAIL", ("AT",)),
    "tangential view": _Modifier(("399110001", "R-102C2"), "TANGENTIAL", ("TAN",)),
    "rolled view": _Modifier(
        ("399197002", "R-102D3", "399226006", "R-102D4", "414493004", "R-102CA", "415670009", "R-102C9"),
        r"\bROLLED\b",
        ("RL", "RM", "RI", "RS"),
    ),
    IMPLANT_DISPLACED: _Modifier(("399209000", "R-102D5"), "IMPLANT DISPLACED|EKLUND", ("ID",)),
    PARTIAL: _Modifier(
        ("441752004", "P2-00161", "442580003", "R-40AB2", "442593008", "R-40ABE"),
        r"ANTERIOR COMPRESSION|AXILLARY TISSUE|INFRA ?MAMMARY|\b(?:IMF|TILED?|MOSAIC|PARTIAL VIEW)\b",
        ("AC", "AX", "IMF"),
    ),
    ADDITIONAL: _Modifier(("442581004", "R-40AB3"), "NIPPLE (?:IN )?PROFILE", ("NP",)),
}
_MODIFIER_OF_CODE = {code: name for name, modifier in _MODIFIERS.items() for code in modifier.codes}
_MODIFIER_OF_SUFFIX = {suffix: name for name, modifier in _MODIFIERS.items() for suffix in modifier.suffixes}
_SUFFIX = re.compile("|".join(_MODIFIER_OF_SUFFIX))

_SPELLED_OUT = [
    (re.compile(pattern), name)
    for pattern, name in [
        (r"CRANI(?:O|AL) ?CAUDAL", "CC"),
        (r"MEDI(?:O|AL) ?LATERAL OBLIQUE", "MLO"),
        (r"MEDI(?:O|AL) ?LATERAL", "ML"),
        (r"LATERO ?MEDIAL OBLIQUE", "LMO"),
        (r"LATERO ?MEDIAL", "LM"),
        (r"CC EXAGGERATED|EXAGGERATED CC", "XCC"),
    ]
]
# Technologists' shorthand: side, then M(agnified) or S(pot), the view, and suffixes, as in "LMCC" or "R MLO ID".
_SHORTHAND = re.compile(
    rf"\b(?:(LEFT|RIGHT|L|R) ?)??([MS])??(XCC[LM]?|CC|MLO|LMO|ML|LM|FB|SIO)((?: ID|{_SUFFIX.pattern})*)\b"
)
_LEAST_MAGNIFICATION = 1.35  # contact views reach about 1.1; magnification stands start at 1.4


@lru_cache(maxsize=1024)
def plain_words(text: str) -> str:
    return re.sub(r"[^A-Z0-9]+", " ", text.upper()).strip()


@lru_cache(maxsize=1024)
def _read_text(text: str) -> tuple[str | None, str | None, frozenset[str]]:
    """The view, side and modifiers that free text names. Text that names two views or sides names none."""
    text = plain_words(text)
    for pattern, name in _SPELLED_OUT:
        text = pattern.sub(name, text)
    found = _SHORTHAND.findall(text)
    views, sides = {match[2] for match in found}, {match[0][0] for match in found if match[0]}
    modifiers = {name for name, modifier in _MODIFIERS.items() if re.search(modifier.words, text)}
    modifiers |= {{"M": MAGNIFIED, "S": SPOT}[match[1]] for match in found if match[1]}
    modifiers |= {_MODIFIER_OF_SUFFIX[suffix] for match in found for suffix in _SUFFIX.findall(match[3])}
    return views.pop() if len(views) == 1 else None, sides.pop() if len(sides) == 1 else None, frozenset(modifiers)


def read_view(tags: Tags) -> tuple[str | None, str | None, set[str]]:
    """The view's name, the side ("L", "R" or "B" for both) and the modifiers, each from its most reliable source."""
    items = tags.items("ViewCodeSequence")
    coded = items[:1]
    position = tags.code("ViewPosition")
    # CBIS-DDSM keeps the view in PatientOrientation.
    texts = [position, *(item.text("CodeMeaning") for item in coded), tags.text("PatientOrientation")]
    said = [_read_text(text) for text in (*texts, tags.text("SeriesDescription"))]
    views = [_VIEW_OF_CODE.get(item.code("CodeValue")) for item in coded]
    views += [said[0][0] or position, *(view for view, _, _ in said)]
    view = next(filter(None, views), None) or _read_text(tags.text("AcquisitionDeviceProcessingDescription"))[0]

    modifiers = set().union(*(named for _, _, named in said), _read_text(tags.text("PaddleDescription"))[2])
    # A modifier belongs inside the view's item, but also turns up in its place, beside it and at the top level.
    modifiers.update(filter(None, (_MODIFIER_OF_CODE.get(item.code("CodeValue")) for item in items)))
    for holder in (tags, *items):
        for item in holder.items("ViewModifierCodeSequence"):
            modifiers |= _read_modifier(item)
    if view in ("CC", "MLO") and not _VIEWS.keys() & views <= {"CC", "MLO"}:  # as where an XCCL is coded as a CC
        modifiers.add(ADDITIONAL)
    if _is_partial(tags):
        modifiers.add(PARTIAL)
    if (tags.number("EstimatedRadiographicMagnificationFactor") or 1) >= _LEAST_MAGNIFICATION:
        modifiers.add(MAGNIFIED)
    if view == "SPECIMEN":
        modifiers.add(SPECIMEN)
    return view, _tagged_side(tags) or next((side for _, side, _ in said if side), None), modifiers


def _read_modifier(item: Tags) -> frozenset[str]:
    code = item.code("CodeValue")
    if code in _MODIFIER_OF_CODE:
        return frozenset([_MODIFIER_OF_CODE[code]])
    return _read_text(item.text("CodeMeaning"))[2] or frozenset([ADDITIONAL] if code else [])


def _is_partial(tags: Tags) -> bool:
    if answer := tags.code("PartialView"):
        return answer == "YES"
    sections = tags.items("PartialViewCodeSequence")
    return bool(tags.text("PartialViewDescription")) or any(item.text("CodeValue") for item in sections)


def _tagged_side(tags: Tags) -> str | None:
    for keyword in ("ImageLaterality", "Laterality", "FrameLaterality"):
        if (side := tags.code(keyword)[:1]) in ("L", "R", "B"):
            return side
    sides = (item.code("FrameLaterality") for item in tags.macro("FrameAnatomySequence"))
    return next((side for side in sides if side in ("L", "R", "B")), None)


def quarter_turns(orientation: str, view: str | None, side: str | None) -> int | None:
    """The anticlockwise turns that put the feet, or in a CC the midline, at the bottom. Turning never mirrors."""
    edges = re.fullmatch(r"([APLRHF]+) *\\ *([APLRHF]+)", orientation)
    if not edges:
        return None
    right, bottom = edges.groups()
    on_its_side = bottom[0] in "AP"
    along_chest = right if on_its_side else bottom
    if view != "CC" and ("H" in along_chest or "F" in along_chest):
        reversed_ = "H" in along_chest
    else:
        reversed_ = view in ("CC", None) and along_chest[0] == side
    if on_its_side:
        return 1 if reversed_ else 3
    return 2 if reversed_ else 0
