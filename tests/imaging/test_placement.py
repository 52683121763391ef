"""Boxes and points follow the pixels into the network's view and back."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.imaging import Placement


def span(length):
    return st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)


def box_around(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@given(data=st.data(), shape=st.tuples(st.integers(2, 40), st.integers(2, 40)))
def test_a_box_follows_its_pixels_through_every_orientation_and_back(data, shape):
    (top, bottom), (left, right) = (data.draw(span(length)) for length in shape)
    painted = np.zeros(shape, bool)
    painted[top:bottom, left:right] = True
    for turns, mirrored in np.ndindex(4, 2):
        down, across = (data.draw(span(length)) for length in np.rot90(painted, turns).shape)
        placement = Placement(shape, turns, bool(mirrored), (*down, *across))
        assert Placement.from_numbers(placement.numbers()) == placement
        seen = placement.cut(painted)
        (box,) = placement.boxes_to_view([[left, top, right, bottom]])
        if not seen.any():
            assert np.prod(box[2:] - box[:2]) < 1e-9
            continue
        np.testing.assert_allclose(box * np.tile(seen.shape[::-1], 2), box_around(seen), atol=1e-9)
        np.testing.assert_allclose(placement.boxes_to_stored([box])[0], box_around(placement.restore(seen)), atol=1e-9)


def test_a_point_leads_back_to_its_own_pixel():
    numbered = np.arange(35).reshape(7, 5)
    for turns, mirrored in np.ndindex(4, 2):
        placement = Placement(numbered.shape, turns, bool(mirrored), (1, 5, 2, 4))
        point = [1.5 / 2, 2.5 / 4]
        ((x, y),) = placement.points_to_stored([point])
        assert numbered[int(y), int(x)] == placement.cut(numbered)[2, 1]
        np.testing.assert_allclose(placement.points_to_view([[x, y]]), [point])
