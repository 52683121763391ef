import numpy as np
import pytest
from PIL import Image

from monai_mvfusion.reports.overlays import draw_heatmap, mark_findings, write_heatmap

GRAY = np.linspace(0, 256, 200 * 120, endpoint=False).astype(np.uint8).reshape(200, 120)


def overlay():
    heat = np.zeros((200, 120), np.float32)
    heat[100, 30], heat[100, 31] = 1, 0.4
    return draw_heatmap(GRAY, heat)


def test_heat_is_yellow_then_red_and_the_rest_is_the_untouched_image():
    rgb = overlay()
    assert (rgb.dtype, rgb.shape) == (np.uint8, (200, 120, 3))
    assert rgb[100, 30].tolist() == [172, 172, 83]
    red, green, blue = rgb[100, 31]
    assert red > 128 > green > blue
    assert (rgb[:100] == GRAY[:100, :, None]).all()


@pytest.mark.parametrize(("rank", "score", "colour"), [(2, 0.5, "blue"), (1, 0.05, "gray"), (2, 0.05, None)])
def test_a_ring_surrounds_its_finding_and_leaves_the_lesion_alone(rank, score, colour):
    rgb = np.zeros((400, 300, 3), np.uint8)
    mark_findings(rgb, [{"x": 300, "y": 600, "rank": rank, "score": score}], step=3)
    assert not rgb[186:215, 86:115].any()
    for red, _, blue in rgb[[200, 200, 222], [78, 122, 100]]:
        assert ("blue" if blue > red else "gray" if blue else None) == colour


def test_a_map_that_was_not_restored_is_refused():
    with pytest.raises(ValueError, match=r"placement\.restore"):
        draw_heatmap(GRAY, np.zeros((1, 120)))


@pytest.mark.parametrize("note", [None, "Demonstration on phantoms, not for clinical use"])
def test_the_png_keeps_its_colours_and_a_note_changes_only_the_bottom_edge(tmp_path, note):
    rgb = overlay()
    write_heatmap(tmp_path / "vue é.png", rgb, note=note)
    changed = (np.asarray(Image.open(tmp_path / "vue é.png")) != overlay()).any(axis=(1, 2))
    assert not changed[:180].any()
    assert changed[180:].any() == bool(note)
    assert (rgb == overlay()).all()
