"""Headers to breasts: one CC and one MLO of the same patient, study, side and kind."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.cohort.scan import Skipped, apply_rejection_notes
from monai_mvfusion.files import sha256
from monai_mvfusion.imaging import Header
from monai_mvfusion.imaging.header import Drawback

# The small and the large paddle of one scanner give images that differ by less than this.
_LEAST_SHARE_OF_PIXELS = 0.5


@dataclass(slots=True, eq=False)
class Breast:
    """One side of one study. `views` are the chosen ones among `images`, and `status` says why one is lost."""

    patient: str
    study: str
    laterality: str
    images: list[Header]
    views: dict[str, Header] = field(default_factory=dict)
    unusable: Skipped = field(default_factory=dict)
    status: str | None = None

    def choose_views(self, fault: Callable[[Header], str | None] = lambda header: None) -> None:
        """Take the best images for which `fault` gives no reason, so that a repeat replaces an unusable one."""
        self.views = wanted = _best_views(self.images)
        while faults := {
            header.path: reason for header in self.views.values() if (reason := header.refused or fault(header))
        }:
            self.unusable |= faults
            self.views = _best_views([header for header in self.images if header.path not in self.unusable])
        if len(self.views) < len(wanted):
            lost = {view: self.unusable.get(header.path) for view, header in wanted.items()}
            self.status = "; ".join(f"{view}: {reason}" for view, reason in lost.items() if reason)

    def left_out(self) -> Skipped:
        """Why each image that is not one of `views` lost."""
        reasons = dict(self.unusable)
        for view, chosen in self.views.items():
            usable = [header for header in self.images if header.path not in self.unusable]
            outranked = _outranked(_repeats(usable, kind(chosen), view))
            reasons |= {path: f"{drawback}, where a better image is used" for path, drawback in outranked.items()}
        used = {header.path for header in self.views.values()}
        return {
            header.path: header.refused or reasons.get(header.path) or self._why_not(header)
            for header in self.images
            if header.path not in used
        }

    def _why_not(self, header: Header) -> str:
        rival = self.views.get(header.view or "") or next(iter(self.views.values()))
        if kind(header) != kind(rival):
            return f"{_KIND_NAMES[kind(header)]}, where the breast's {_KIND_NAMES[kind(rival)]} images are used"
        if header.instance and header.instance == rival.instance:
            return "a copy of an image that is used"
        return "a repeat of a view; the latest is used"


def pair_headers(headers: Iterable[Header]) -> tuple[list[Breast], Skipped]:
    """Group headers into breasts, in a fixed order, and say why each of the rest belongs to none.

    File names and order play no part. An image that names neither its patient nor its study is paired with nothing.

    Example:
        breasts, _ = pair_headers(read_header(path) for path in paths)
        pairs = [{view: header.path for view, header in breast.views.items()} for breast in breasts]
    """
    groups: defaultdict[tuple[str, str, str, str], list[Header]] = defaultdict(list)
    skipped: Skipped = {}
    for header in apply_rejection_notes(list(headers)):
        if reason := why_no_view(header):
            skipped[header.path] = reason
        else:
            alone = "" if header.patient or header.study else str(header.path)
            groups[(*breast_key(header), alone)].append(header)
    breasts = [Breast(patient, study, side, images) for (patient, study, side, _), images in sorted(groups.items())]
    for breast in breasts:
        breast.choose_views()
    return breasts, skipped


def why_no_view(header: Header) -> str | None:
    """Why this image cannot be the CC or MLO of a breast, if it cannot."""
    if header.excluded:
        return header.excluded
    if header.view is None:
        return header.refused or "its view is in neither its header nor a table"
    if header.view not in VIEWS:
        return f"neither CC nor MLO: the view is {header.view}"
    return None if header.laterality else "its side is in neither its header nor a table"


def visit(header: Header) -> str:
    """What tells one study of a patient from another; empty if nothing does."""
    return header.study or header.accession or header.study_date


def breast_key(header: Header) -> tuple[str, str, str]:
    return header.patient or "", visit(header), header.laterality or ""


def kind(header: Header) -> tuple[bool, bool]:
    """Views pair only within one kind. The kinds sort from most to least preferred."""
    return header.synthetic, header.implant_displaced


def content(header: Header) -> str:
    """A hash of the file, to tell apart images whose headers say the same."""
    if header.refused:
        return ""
    try:
        return sha256(header.path)
    except OSError:
        return ""  # It sorts below any readable file, and decoding reports the cause.


_KIND_NAMES = {
    (False, False): "acquired 2D",
    (False, True): "implant-displaced",
    (True, False): "synthetic 2D",
    (True, True): "synthetic implant-displaced",
}


def _best_views(images: list[Header]) -> dict[str, Header]:
    """The best image of each view, all of one kind."""
    kinds = sorted({kind(header) for header in images})
    choices = [{view: _best(each) for view in VIEWS if (each := _repeats(images, which, view))} for which in kinds]
    if len(choices) < 2:
        return choices[0] if choices else {}
    # A capture or a copy of a synthetic image can lose the tags that say so, and then passes for an acquired one.
    copies = {header.path for sign in (Drawback.CAPTURE, Drawback.COPY) for header in _having(sign, images)}

    def order(views: dict[str, Header]) -> tuple[int, int, int]:
        headers = views.values()
        return -len(views), sum(bool(each.doubts) for each in headers), sum(each.path in copies for each in headers)

    return min(choices, key=order)  # Among equals, that is the first and so the most preferred kind.


def _repeats(images: list[Header], which: tuple[bool, bool], view: str) -> list[Header]:
    return [header for header in images if header.view == view and kind(header) == which]


def _best(repeats: list[Header]) -> Header:
    outranked = _outranked(repeats)
    return _latest([header for header in repeats if header.path not in outranked])


def _outranked(repeats: list[Header]) -> dict[Path, Drawback]:
    """From the gravest drawback down, the images that have it drop out, unless all that are left have it."""
    lost: dict[Path, Drawback] = {}
    for drawback in Drawback:
        if len(repeats) == 1:
            break
        worse = {header.path for header in _having(drawback, repeats)}
        if better := [header for header in repeats if header.path not in worse]:
            repeats = better
            lost |= dict.fromkeys(worse, drawback)
    return lost


def _having(drawback: Drawback, repeats: list[Header]) -> list[Header]:
    if drawback is Drawback.COPY:
        instances = {header.instance for header in repeats}
        return [header for header in repeats if instances.intersection(header.sources) - {header.instance}]
    if drawback is Drawback.SMALL:
        least = _LEAST_SHARE_OF_PIXELS * max(header.rows * header.columns for header in repeats)
        return [header for header in repeats if header.rows * header.columns < least]
    return [header for header in repeats if drawback in header.drawbacks]


def _latest(repeats: list[Header]) -> Header:
    def order(header: Header) -> tuple[str, int, str]:
        return header.acquired, header.instance_number or 0, header.instance or ""

    last = max(map(order, repeats))
    tied = sorted((header for header in repeats if order(header) == last), key=lambda header: header.path)
    return tied[0] if len(tied) == 1 else max(tied, key=content)
