import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scenes import conll, scene_files, tagged

from dubito import load


@pytest.fixture(scope="module")
def home(dubito, tmp_path_factory):
    """A folder with scenes in `train` and `new`, and the default model."""
    folder = tmp_path_factory.mktemp("scenes")
    scene_files(train := folder / "train", 120)
    scene_files(folder / "new", 6, 1)
    flags = ["--masks", train / "masks", "--epochs", 2, "-o", folder / "model"]
    status, out, err = dubito("fit", train / "images", *flags)
    assert (status, "Scores on 120 images" in out) == (0, True), err
    return folder


def test_predict_writes_each_images_mask_and_doubt_at_its_own_size(dubito, home, tmp_path):
    images = shutil.copytree(home / "new" / "images", tmp_path / "images")
    Image.effect_noise((50, 31), 80).save(images / "static.jpg")
    assert dubito("predict", home / "model", images, "-o", tmp_path / "out")[0] == 0
    files = sorted(images.iterdir())
    p = load(home / "model").predict_dist(files)
    for file, point, entropy in zip(files, p.point, p.total, strict=True):
        mask, doubt = (
            Image.open(tmp_path / "out" / n / f"{file.stem}.png") for n in ("masks", "doubt")
        )
        assert mask.size == Image.open(file).size
        assert_array_equal(mask, point)
        assert_allclose(doubt, 255 * entropy / np.log(3), atol=0.51)
    table = pd.read_csv(tmp_path / "out" / "ranking.csv")
    assert (table["file"][0], table["unfamiliar"][0], len(table)) == ("static.jpg", True, 7)


def test_predict_never_overwrites_true_masks(dubito, home):
    before = (home / "new" / "masks" / "000.png").read_bytes()
    status, _, err = dubito("predict", home / "model", home / "new" / "images", "-o", home / "new")
    assert (status, "would be lost" in err) == (2, True)
    assert (home / "new" / "masks" / "000.png").read_bytes() == before


def test_evaluate_scores_the_masks_and_shows_them(dubito, home, tmp_path):
    data = [home / "new" / "images", "--masks", home / "new" / "masks"]
    status, out, err = dubito(
        "evaluate", home / "model", *data, "--json", "--report", tmp_path / "r.html"
    )
    assert status == 0, err
    assert json.loads(out)["miou"] > 0.6
    assert "data:image/" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("command", ["monitor", "calibrate"])
def test_other_commands_take_masks_too(dubito, home, tmp_path, command):
    scene_files(tmp_path, 30, 2)
    out = ["-o", tmp_path / "model"] if command == "calibrate" else []
    status, shown, err = dubito(
        command, home / "model", tmp_path / "images", "--masks", tmp_path / "masks", *out
    )
    assert status == 0, err
    assert "30" in shown


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no mask for 1 image: '003.png'"),
        (
            lambda path: Image.new("L", (9, 7)).save(path),
            "003.png is 96×72 pixels, and its mask is 9×7",
        ),
    ],
)
def test_a_bad_mask_is_named_before_training(dubito, tmp_path, passes, spoil, message):
    spoil(scene_files(tmp_path, 12)[1][3])
    status, _, err = dubito(
        "fit", tmp_path / "images", "--masks", tmp_path / "masks", "-o", tmp_path / "m"
    )
    assert (status, message in " ".join(err.split()), passes) == (2, True, [])


def test_a_conll_file_is_fitted_and_its_words_are_tagged(dubito, tmp_path):
    (tmp_path / "train.conll").write_text(conll(*tagged(200)))
    sentences, tags = tagged(40, 1)
    (tmp_path / "new.conll").write_text(conll(sentences, tags))
    assert dubito("fit", tmp_path / "train.conll", "--epochs", 8, "-o", tmp_path / "m")[0] == 0
    table = pd.read_csv(io.StringIO(dubito("predict", tmp_path / "m", tmp_path / "new.conll")[1]))
    assert_array_equal(table["word"], np.concatenate(sentences))
    assert_array_equal(table["prediction"], np.concatenate(load(tmp_path / "m").predict(sentences)))
    # Each entity is one word, so its F1 can be counted here.
    truth, found = np.concatenate(tags), table["prediction"].to_numpy()
    f1 = (
        2
        * ((truth == found) & (truth != "O")).sum()
        / ((truth != "O").sum() + (found != "O").sum())
    )
    scores = json.loads(dubito("evaluate", tmp_path / "m", tmp_path / "new.conll", "--json")[1])
    assert_allclose(scores["entity_f1"], f1, 1e-4)
