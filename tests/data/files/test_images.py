import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from dubito import DubitoError
from dubito.data.files.options import Options
from dubito.data.files.training import Roles, read_training
from dubito.data.items import as_pixels

SHOWN = np.linspace(0, 255, 24).reshape(4, 6).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    def run(images, target=None, **options):
        for name, (image, settings) in images.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / name, **settings)
        return read_training(str(tmp_path), Roles(target), Options(**options), run.notes.append)

    run.notes = []
    return run


def turned():
    exif = Image.Exif()
    exif[0x112] = 6
    return Image.fromarray(np.rot90(SHOWN)), {"exif": exif}


STORED = {
    "ink.png": (Image.fromarray(np.dstack([0 * SHOWN, 255 - SHOWN])), {}),
    "floats.tif": (Image.fromarray((SHOWN / 255).astype(np.float32)), {}),
    "twelve bits.png": (Image.fromarray((SHOWN / 255 * 4095).astype(np.uint16)), {}),
    "sixteen bits.png": (Image.fromarray(SHOWN.astype(np.uint16) * 257), {}),
    "integers.tif": (Image.fromarray(SHOWN.astype(np.int32)), {}),
    "turned.png": turned(),
    "photo.jfif": (Image.fromarray(SHOWN), {"format": "JPEG", "quality": 100}),
}


@pytest.mark.parametrize("name", STORED)
def test_an_image_is_read_as_a_viewer_shows_it(folder, name):
    found = as_pixels(folder({f"{label}/{name}": STORED[name] for label in "ab"}).x)
    assert_allclose(found, np.broadcast_to(SHOWN, (2, 1, 4, 6)), atol=2)


PLAIN = Image.fromarray(SHOWN), {}


def test_every_file_and_flag_that_is_passed_over_is_named(folder):
    images = dict.fromkeys(["a/1.png", "b/1.png", "b/2.png", "b/3.tga"], PLAIN)
    folder(images, target="y", sep=";")
    assert "ignored --target, --sep" in folder.notes[0]
    assert "1 file of other formats: 'b/3.tga'" in folder.notes[1]


def test_train_and_test_are_no_classes(folder):
    with pytest.raises(DubitoError, match="parts of a data set"):
        folder(dict.fromkeys(["train/a/1.png", "test/a/1.png"], PLAIN))
