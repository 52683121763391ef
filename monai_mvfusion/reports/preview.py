"""Contact sheets of what the network will see."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_mvfusion.cohort.datalist import SECTIONS, VIEWS, DataList, Item
from monai_mvfusion.cohort.unchanged import check_unchanged
from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.files import atomic_path
from monai_mvfusion.imaging import DEFAULT_IMAGE_SIZE, RECIPE_CROP, Crop, PreparedView, ViewCache, check_image_size
from monai_mvfusion.imaging.sampling import resize
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.progress import progress_bar

COLUMNS, ROWS = 6, 3
VIEW_SIDE = 288
LINE, CAPTION_LINES, GAP = 16, 6, 8
PAPER, INK, ALERT, LESION = (40, 40, 44), (235, 235, 235), (255, 176, 60), (80, 220, 255)


class _Tile(NamedTuple):
    standing: str  # its label and section
    item: Item
    views: list[Image.Image | None]
    doubts: list[str]


def write_preview(
    datalist: DataList, out: Path, *, image_size: Sequence[int] = DEFAULT_IMAGE_SIZE, crop: Crop = RECIPE_CROP
) -> list[Path]:
    """Write preview-0001.png, ... into `out`, and return their paths. Doubtful breasts come first."""
    size, out, cache = check_image_size(image_size), Path(out), ViewCache()
    breasts = [(section, item) for section in SECTIONS for item in datalist.sections[section]]
    if not breasts:
        raise InputError("The data list holds no breast, so there is nothing to preview.")
    breasts.sort(key=lambda breast: _soundness(breast[1]))
    height, width = (max(1, round(length * VIEW_SIDE / max(size))) for length in size)

    def load(breast: tuple[str, Item]) -> _Tile:
        section, item = breast
        section = "set aside" if section == "unlabelled" and "label" in item else section
        label = datalist.task.classes[item["label"]] if "label" in item else "no label"
        tile = _Tile(f"{label}, {section}", item, [], [*filter(None, [item.get("status")]), *item.get("flags", [])])
        for view in VIEWS:
            tile.views.append(None)
            if not item[view]:
                if f"{view}: " not in item.get("status", ""):
                    tile.doubts.append(f"no {view} view")
                continue
            try:
                path = str(datalist.root / item[view])
                check_unchanged(item | {view: path}, view)
                prepared = cache.view(path, size, crop=crop, store=False)
            except ImageError as error:
                if error.reason not in item.get("status", ""):
                    tile.doubts.insert(0, f"{view}: {error.reason}")
                continue
            tile.views[-1] = _draw_view(prepared, item.get("lesions", {}).get(view, []), (height, width))
            # The audit has usually flagged these, unless it was skipped or an earlier release made the list.
            tile.doubts.extend(flag for doubt in prepared.doubts if (flag := f"{doubt}: {view}") not in tile.doubts)
        return tile

    count = -(-len(breasts) // (COLUMNS * ROWS))
    paths = [out / f"preview-{number:0{max(4, len(str(count)))}d}.png" for number in range(1, count + 1)]
    font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 12)
    tiles = thread_map(load, breasts, ahead=COLUMNS * ROWS)
    with progress_bar("Drawing", total=len(breasts), unit="breast") as progress:
        for number, path in enumerate(paths, 1):
            page = list(islice(tiles, COLUMNS * ROWS))
            title = f"Sheet {number} of {count}. Network input {size[0]} x {size[1]}. Patient data: not for sharing."
            with atomic_path(path, durable=False) as scratch:
                _draw_sheet(page, title, (height, width), font).save(scratch, compress_level=1)
            progress.update(len(page))
    return paths


def _soundness(item: Item) -> tuple[bool, bool, bool]:
    return not item.get("status"), not item.get("flags"), all(item[view] for view in VIEWS)


def _draw_view(view: PreparedView, lesions: Sequence[Sequence[float]], size: tuple[int, int]) -> Image.Image:
    picture = Image.fromarray((resize(view.levels, size) >> 8).astype(np.uint8)).convert("RGB")
    for box in view.placement.boxes_to_view(lesions) * np.tile([size[1] - 1, size[0] - 1], 2):
        ImageDraw.Draw(picture).rectangle(box.round().tolist(), outline=LESION)
    return picture


def _draw_sheet(
    tiles: list[_Tile], title: str, view_size: tuple[int, int], font: ImageFont.FreeTypeFont
) -> Image.Image:
    height, width = view_size
    tile_width, tile_height = max(2 * width, VIEW_SIDE) + 2, height + CAPTION_LINES * LINE
    columns, rows = min(COLUMNS, max(2, len(tiles))), -(-len(tiles) // COLUMNS)
    sheet = Image.new("RGB", (columns * (tile_width + GAP) + GAP, rows * (tile_height + GAP) + LINE + 2 * GAP), PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, GAP), title, INK, font)
    for place, (standing, item, views, doubts) in enumerate(tiles):
        left = GAP + place % COLUMNS * (tile_width + GAP)
        top = LINE + 2 * GAP + place // COLUMNS * (tile_height + GAP)
        for index, (name, view) in enumerate(zip(VIEWS, views, strict=True)):
            start = left + index * (width + 2)
            sheet.paste(Image.new("L", (width, height)) if view is None else view, (start, top))
            draw.text((start + width - 3, top + 3), name, ALERT if view is None else INK, font, anchor="ra")
        facts = f"{item['laterality']}, {standing}"
        lines = [(_wrap(text, font, tile_width, 1)[0], INK) for text in (item["patient"], facts)]
        lines += [(line, ALERT) for line in _wrap("; ".join(doubts), font, tile_width, CAPTION_LINES - len(lines))]
        for row, (line, colour) in enumerate(lines):
            draw.text((left, top + height + 2 + row * LINE), line, colour, font)
    return sheet


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: int, most: int) -> list[str]:
    """At most `most` lines that fit `width`. The last ends in an ellipsis if text is left over."""
    text = " ".join(text.split())
    lines: list[str] = []
    while not lines or (text and len(lines) < most):
        end = min(len(text), width // 4)
        while font.getlength(text[:end] + "…") > width:
            end -= 1
        if end < len(text) and len(lines) < most - 1 and " " in text[:end]:
            end = text.rindex(" ", 0, end)
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines[:-1], lines[-1] + "…"] if text else lines
