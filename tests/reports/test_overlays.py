from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from monai_mvfusion.reports.overlays import draw_heatmap, write_heatmap

MAMMOGRAM = SimpleNamespace(pixels=np.linspace(0, 1, 200 * 120, dtype=np.float32).reshape(200, 120))


def overlay():
    heat = np.zeros((200, 120), np.float32)
    heat[100, 30], heat[100, 31] = 1, 0.4
    return draw_heatmap(MAMMOGRAM, heat)


def test_heat_is_yellow_then_red_and_the_rest_is_the_untouched_image():
    rgb = overlay()
    assert (rgb.dtype, rgb.shape) == (np.uint8, (200, 120, 3))
    assert rgb[100, 30].tolist() == [204, 204, 51]
    red, green, blue = rgb[100, 31]
    assert red > 128 > green > blue
    assert np.abs(rgb[:100] - 255 * MAMMOGRAM.pixels[:100, :, None]).max() <= 0.501


def test_a_map_that_was_not_restored_is_refused():
    with pytest.raises(ValueError, match=r"placement\.restore"):
        draw_heatmap(MAMMOGRAM, np.zeros((1, 120)))


@pytest.mark.parametrize("note", [None, "Demonstration on phantoms, not for clinical use"])
def test_the_png_keeps_its_colours_and_a_note_changes_only_the_bottom_edge(tmp_path, note):
    rgb = overlay()
    write_heatmap(tmp_path / "vue é.png", rgb, note=note)
    changed = (np.asarray(Image.open(tmp_path / "vue é.png")) != overlay()).any(axis=(1, 2))
    assert not changed[:180].any()
    assert changed[180:].any() == bool(note)
    assert (rgb == overlay()).all()
