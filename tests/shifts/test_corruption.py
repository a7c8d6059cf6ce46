import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageFilter
from scipy import ndimage

from dubito import DubitoError, shifts
from dubito.data.shifts.corrupt import weather

KINDS = [shift.kind for shift in shifts.parse("corruptions")]
BYTE = 1 / 255 + 1e-5


def pictures(*shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (0, 0, 1.2, 1.2))
    return (255 * (0.5 + noise).clip(0, 1)).astype(np.uint8)


X = pictures(6, 3, 32, 32)


def corrupt(kind, severity, images=X, seed=0):
    return shifts.Corruption(kind).apply(images, severity, seed)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(3, 3, 32, 32), (2, 1, 8, 8), (1, 3, 21, 45)])
def test_any_size_gives_whole_bytes_and_a_seed_repeats(kind, shape):
    images = pictures(*shape) / np.float32(255)
    before = images.copy()
    for severity in range(1, 6):
        result = corrupt(kind, severity, images)
        assert (result.shape, result.dtype) == (shape, np.float32)
        assert 0 <= result.min() <= result.max() <= 1
        assert_allclose(result * 255, (result * 255).round(), atol=1e-4)
    assert_array_equal(corrupt(kind, 5, images), result)
    assert_array_equal(images, before)
    assert shape[1] == 1 or abs(result - images).mean() > 0.002


def test_damage_grows_with_severity_on_average():
    damage = [
        np.mean([abs(corrupt(kind, s) - X / 255).mean() for kind in KINDS]) for s in range(1, 6)
    ]
    assert len(KINDS) == 19
    assert damage == sorted(damage)


def test_noise_has_its_stated_size():
    grey = np.full((20, 3, 32, 32), 0.4)
    found = [
        corrupt(kind, 3, grey).std() for kind in ("gaussian_noise", "speckle_noise", "shot_noise")
    ]
    assert_allclose(found, [0.08, 0.4 * 0.12, (0.4 / 100) ** 0.5], rtol=0.03)
    impulses = corrupt("impulse_noise", 5, grey)
    assert_allclose([(impulses == 0).mean(), (impulses == 1).mean()], 0.035, rtol=0.1)


def test_pixelate_and_defocus_equal_pillows():
    image = Image.fromarray(X[0].transpose(1, 2, 0))
    blocks = image.resize((20, 20), Image.Resampling.BOX).resize((32, 32), Image.Resampling.BOX)
    assert_allclose(corrupt("pixelate", 5)[0].T, np.swapaxes(blocks, 0, 1) / 255, atol=2 * BYTE)
    box = np.swapaxes(image.filter(ImageFilter.Kernel((3, 3), [1] * 9)), 0, 1) / 255
    assert_allclose(corrupt("defocus_blur", 5)[0].T[1:-1, 1:-1], box[1:-1, 1:-1], atol=BYTE)


def test_zoom_equals_scipys():
    total = X[0] / 255
    for factor in 1 + np.arange(7) / 100:
        side = int(np.ceil(32 / factor))
        part = X[0, :, (32 - side) // 2 :, (32 - side) // 2 :][:, :side, :side] / 255
        large = ndimage.zoom(part, (1, factor, factor), order=1)
        total = (
            total
            + large[:, (large.shape[1] - 32) // 2 :, (large.shape[1] - 32) // 2 :][:, :32, :32]
        )
    assert_allclose(corrupt("zoom_blur", 1)[0], total / 8, atol=BYTE)


def test_colour_changes_in_closed_form():
    colour = np.array([0.6, 0.4, 0.2]).reshape(1, 3, 1, 1).repeat(5, 2).repeat(5, 3)
    assert_allclose(corrupt("brightness", 5, colour), colour * 1.5, atol=BYTE)
    assert_allclose(corrupt("saturate", 2, colour), 0.6 - 0.1 * (0.6 - colour), atol=BYTE)
    means = X.mean((2, 3), keepdims=True)
    assert_allclose(corrupt("contrast", 2), (means + X) / 2 / 255, atol=BYTE)


def test_motion_blur_is_a_one_sided_streak():
    dot = np.zeros((8, 1, 32, 32))
    dot[:, :, 16, 16] = 1
    streaks = corrupt("motion_blur", 5, dot)
    assert streaks[..., 17:].max() == 0 < streaks[..., :14].max((1, 2, 3)).min()
    assert_allclose(streaks.sum((1, 2, 3)), 1, atol=0.04)


def test_glass_copies_from_above_and_from_the_left():
    result = (corrupt("glass_blur", 1) * 255).round()[..., 2:, 2:]
    sources = [X[..., 2 - up : 32 - up, 2 - left : 32 - left] for up in (0, 1) for left in (0, 1)]
    assert np.any([(result == source).all(1) for source in sources], 0).all()


def test_canny_finds_a_squares_outline():
    level = np.pad(np.full((1, 1, 8, 8), 200.0), [(0, 0), (0, 0), (4, 4), (4, 4)])
    edges = weather._canny(level, 50, 150)[0, 0]
    assert edges[5:11].sum(1).tolist() == edges[:, 5:11].sum(0).tolist() == [2] * 6


def test_refusals():
    with pytest.raises(DubitoError, match="at most 5"):
        shifts.parse("fog(levels=[6])")
    with pytest.raises(DubitoError, match="before standardising"):
        corrupt("fog", 1, X - 100.0)
