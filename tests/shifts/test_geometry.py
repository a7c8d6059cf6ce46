import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from dubito import DubitoError, shifts

IMAGES = np.random.default_rng(0).random((20, 2, 9, 12)).astype(np.float32)


@pytest.mark.parametrize(("interpolation", "order"), [("bilinear", 1), ("nearest", 0)])
def test_rotation_equals_scipys_in_either_direction(interpolation, order):
    turned = shifts.Rotation(fill=0.3, interpolation=interpolation).apply(IMAGES, 37)
    options = {"reshape": False, "order": order, "mode": "grid-constant", "cval": 0.3}
    matches = [
        abs(turned - ndimage.rotate(IMAGES, angle, (2, 3), **options)).max((1, 2, 3)) < 1e-4
        for angle in (37, -37)
    ]
    assert (matches[0] ^ matches[1]).all()
    assert 3 < matches[0].sum() < 17


def test_translation_wraps_to_the_left():
    moved = shifts.Translation().apply(IMAGES, 2)
    assert_array_equal(moved, np.concatenate([IMAGES[..., 2:], IMAGES[..., :2]], -1))


def test_usual_levels_on_mnist():
    assert list(shifts.parse("rotation")[0].levels_for((1, 28, 28))) == list(range(15, 181, 15))
    assert list(shifts.parse("translation")[0].levels_for((1, 28, 28))) == list(range(2, 27, 2))
    assert shifts.parse("rotation(levels=[60, 30])")[0].levels_for((1, 28, 28)) == (30, 60)


def test_bytes_with_channels_last():
    pixels = (IMAGES[:, :1] * 255).astype(np.uint8)
    assert_allclose(
        shifts.Rotation().apply(pixels.transpose(0, 2, 3, 1), 0), pixels / 255, atol=1e-5
    )


def test_unknown_classes():
    X, y, unknown = shifts.hold_out_classes(np.arange(4), ["a", "b", "c", "a"], ["a"])
    assert (X.tolist(), y.tolist(), unknown.tolist()) == ([1, 2], ["b", "c"], [0, 3])
    with pytest.raises(DubitoError, match="no class 'z'"):
        shifts.hold_out_classes(np.arange(2), ["a", "b"], ["z"])
