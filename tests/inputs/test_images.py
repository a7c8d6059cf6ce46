"""An image gives the same pixels in every form, and at any size."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch import nn

import dubito
from dubito import Classifier, DubitoError
from dubito.data import image_files
from dubito.data.image_files import as_shown, grey_range_of
from dubito.data.items import as_pixels, objects

SHOWN = np.random.default_rng(0).integers(0, 2, (4, 6, 3), np.uint8) * 255
QUICK = {"method": "single", "epochs": 2, "backbone": None}


def turned(image, orientation=6):
    exif = Image.Exif()
    exif[0x112] = orientation
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


PLAIN = Image.fromarray(SHOWN)
STORED = {
    "turned.png": turned(PLAIN),
    "turned.tif": turned(PLAIN),
    "palette.png": (PLAIN.quantize(8), {}),
    "cmyk.tif": (PLAIN.convert("CMYK"), {}),
    "clear.png": (Image.fromarray(np.dstack([SHOWN, 255 - SHOWN.min(2)])), {}),
    "no suffix": (PLAIN, {"format": "PNG"}),
    "lossless.jp2": (PLAIN, {}),
}


def loaded(path):
    with Image.open(path) as image:
        image.load()
        return image


def closed(path):
    with Image.open(path) as image:
        return image


@pytest.mark.parametrize("name", STORED)
@pytest.mark.parametrize(
    "form", [str, loaded, closed, lambda path: Image.open(io.BytesIO(path.read_bytes()))]
)
def test_every_form_of_a_file_gives_what_a_viewer_shows(name, form, tmp_path):
    image, settings = STORED[name]
    image.save(path := tmp_path / name, **settings)
    assert_array_equal(as_pixels(objects([form(path)] * 2))[1], SHOWN.transpose(2, 0, 1))


def test_an_opened_image_is_left_unread(tmp_path):
    PLAIN.save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        as_shown(image)
        assert image.tile
        assert_array_equal(image, SHOWN)


def exposures(levels, dtype=np.uint16):
    return [Image.fromarray(np.full((8, 8), level, dtype)) for level in levels]


@pytest.mark.parametrize("backbone", [None, "images"])
def test_deep_images_share_the_scale_of_training(backbone, backbones, tmp_path):
    clf = Classifier(**QUICK | {"backbone": backbone and backbones[backbone]})
    clf.fit(exposures([900, 3600] * 10), [0, 1] * 10).save(tmp_path / "m")
    found = dubito.load(tmp_path / "m").predict_proba(exposures([900, 5000]))
    assert_allclose(found, clf.predict_proba(exposures([900 * 255 // 4095, 255], np.uint8)))


def test_the_range_of_deep_images():
    assert grey_range_of([PLAIN]) == ()
    assert as_shown(*exposures([257 * 3]), ()).getpixel((0, 0)) == 3
    assert grey_range_of(exposures([29_000, 31_000])) == (28_500, 31_500)
    hot = np.full((64, 64), 4000, np.uint16)
    hot[0, 0] = 65_535
    assert grey_range_of([Image.fromarray(hot), *exposures([0])]) == (0, 4095)


@pytest.mark.parametrize("scale", [1, 3000])
def test_a_model_of_arrays_gets_a_deep_images_numbers(scale):
    X = scale * np.random.default_rng(0).normal(size=(20, 8, 8)).astype(np.float32)
    clf = Classifier(**QUICK).fit(X, [0, 1] * 10)
    assert_allclose(clf.predict_proba([*map(Image.fromarray, X)]), clf.predict_proba(X))


def test_a_module_that_learned_without_a_channel_axis_takes_files(tmp_path):
    X = np.random.default_rng(0).integers(0, 255, (20, 8, 8), np.uint8)
    clf = Classifier(lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), **QUICK)
    Image.fromarray(X[0]).save(tmp_path / "a.png")
    clf.fit(X, [0, 1] * 10)
    assert_allclose(clf.predict_proba([tmp_path / "a.png"]), clf.predict_proba(X[:1]))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_large_image_is_shrunk_as_it_is_read(name, tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "_ENOUGH", 16)
    large = Image.radial_gradient("L").crop((0, 0, 128, 256)).convert("RGB")
    image, settings = turned(large)
    image.save(tmp_path / name, **settings)
    assert_allclose(as_shown(tmp_path / name), np.asarray(large.reduce(8), float), atol=3)


def test_an_image_over_the_limit_is_called_too_large(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 20000 20000 255\n")
    usual = Image.MAX_IMAGE_PIXELS
    with pytest.raises(DubitoError, match=r"too large: the limit is 250 megapixels\. Shrink"):
        as_shown(tmp_path / "a.pgm")
    (tmp_path / "a.pgm").write_bytes(b"P5 16320 12240 255\n")
    assert image_files.survey([tmp_path / "a.pgm"]).size == (16_320, 12_240)
    assert usual == Image.MAX_IMAGE_PIXELS


def test_paths_of_images_in_another_format_are_no_texts(tmp_path):
    (tmp_path / "a.svg").write_text("<svg/>")
    with pytest.raises(DubitoError, match="no image in a format that is read"):
        Classifier().fit([str(tmp_path / "a.svg")] * 20, [0, 1] * 10)


def test_images_with_no_backbone_are_set_aside_as_images(tmp_path):
    for row in range(20):
        PLAIN.save(tmp_path / f"{row}.png")
    X = pd.DataFrame({"photo": [*map(str, tmp_path.iterdir())], "a": np.linspace(0, 1, 20)})
    clf = Classifier(**QUICK).fit(X, [0, 1] * 10)
    assert clf.columns_["photo"] == "set aside: images, with no backbone to read them"


def test_signals_are_not_rotated():
    X = np.random.default_rng(0).normal(size=(20, 3, 50)).astype(np.float32)
    clf = Classifier(lambda: nn.Sequential(nn.Flatten(), nn.Linear(150, 2)), **QUICK)
    with pytest.raises(DubitoError, match="look like signals"):
        dubito.evaluate(clf.fit(X, [0, 1] * 10), X, [0, 1] * 10, shifts="rotation")


def test_one_images_logits_are_not_taken_for_members():
    down, across = np.mgrid[:20, :30] / 10
    logits = np.stack([np.sin(down), np.cos(across), down * across])
    with pytest.raises(DubitoError, match="classes, height, width"):
        dubito.Prediction.from_logits(logits)
    assert dubito.Prediction.from_logits(logits, classes=range(30)).probs.shape == (20, 30)
    members = np.random.default_rng(0).normal(size=(3, 20, 30))
    assert dubito.Prediction.from_logits(members).probs.shape == (20, 30)
