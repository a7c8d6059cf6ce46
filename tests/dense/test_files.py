import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from dubito import DubitoError
from dubito.data.dense.masks import MaskFiles
from dubito.data.files.conll import read_conll
from dubito.data.files.masks import paired
from dubito.data.files.options import Options

MASK = np.repeat(np.repeat(np.array([[0, 1, 2], [2, 0, 1]], np.uint8), 32, 0), 32, 1)
TWO = np.where(MASK == 1, 255, 0).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 128, 0)], np.uint8)
NAMES = np.array(["#000000", "#ff0000", "#008000"])


def with_palette(mask, colours):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("index.png", Image.fromarray(MASK), MASK),
        ("deep.png", Image.fromarray(MASK.astype(np.uint16) * 300), MASK.astype(int) * 300),
        ("palette.png", with_palette(MASK, COLOURS), MASK),
        ("index-as-rgb.png", Image.fromarray(MASK).convert("RGB"), MASK),
        ("two.png", Image.fromarray(TWO), TWO),
        ("two.gif", Image.fromarray(TWO), TWO),
        ("two.jpg", Image.fromarray(TWO), TWO),
        ("bits.png", Image.fromarray(TWO > 0), TWO),
        ("drawn.png", Image.fromarray(np.dstack([0 * TWO] * 3 + [TWO])), TWO),
        ("colours.png", Image.fromarray(COLOURS[MASK]), NAMES[MASK]),
        ("depth.tiff", Image.fromarray(MASK / np.float32(4)), MASK / 4),
    ],
)
def test_a_mask_gives_its_classes_however_it_was_saved(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert_array_equal(MaskFiles.of([tmp_path / name])[0], expected)


def test_palettes_that_differ_are_read_by_colour():
    files = [with_palette(MASK, COLOURS), with_palette(2 - MASK, COLOURS[::-1].copy())]
    assert_array_equal([*MaskFiles.of(files)], [NAMES[MASK]] * 2)


def test_a_jpeg_of_several_classes_is_refused(tmp_path):
    Image.fromarray(MASK * 100).save(tmp_path / "a.jpg")
    with pytest.raises(DubitoError, match=r"a\.jpg is a JPEG"):
        MaskFiles.of([tmp_path / "a.jpg"])


def pair(folder, images, masks):
    for name in masks:
        Image.fromarray(MASK).save(folder / name)
    found = paired({name: folder / name for name in images}, str(folder), lambda note: None)
    return [path.name for path in found]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["a.jpg", "b.jpg"], ["a.png", "b.png"]),
        (["2.jpg", "10.jpg"], ["2_mask.png", "10_mask.png"]),
        (["img_11.jpg", "img_1.jpg"], ["label_11.png", "label_1.png"]),
    ],
)
def test_masks_match_their_images_by_name(tmp_path, images, masks):
    assert pair(tmp_path, images, masks) == masks


@pytest.mark.parametrize(
    ("images", "masks"),
    [(["a.jpg", "b.jpg", "c.jpg"], ["a.png", "c.png"]), (["b.jpg"], ["z.png", "y.png"])],
)
def test_a_missing_mask_is_named(tmp_path, images, masks):
    with pytest.raises(DubitoError, match=r"no mask for 1 image: 'b\.jpg'"):
        pair(tmp_path, images, masks)


CLEAN = "Zoë\tB-per\nsings\tO\n\n#hi\tO\nNA\tB-org\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\t", "  ").replace("\n\n", "\n \n\n").rstrip().encode(),
        ("-DOCSTART- -X- O O\n\n" + CLEAN.replace("\t", " NN I-NP ")).encode(),
        "# text = Zoë sings\n1\tZoë\tB-per\n2\tsings\tO\n\n1\t#hi\tO\n2\tNA\tB-org\n".encode(),
    ],
)
def test_a_conll_file_gives_its_words_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.conll").write_bytes(content)
    found = read_conll(str(tmp_path / "a.conll"), Options(), True)
    assert found == ([["Zoë", "sings"], ["#hi", "NA"]], [["B-per", "O"], ["O", "B-org"]])


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\tO\nb\n", "line 2, has 1 column"), ("a\nb\n", "has no tags"), ("\n", "no words")],
)
def test_a_broken_conll_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.conll").write_text(text)
    with pytest.raises(DubitoError, match=message):
        read_conll(str(tmp_path / "a.conll"), Options(), True)
