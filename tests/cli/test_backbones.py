"""Photographs and texts on the command line."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from tiny_backbones import STRANGE, picture_files, sentences


@pytest.fixture(scope="module")
def photos(tmp_path_factory, dubito):
    folder = tmp_path_factory.mktemp("photos")
    picture_files(folder / "train", 60)
    picture_files(folder / "new", 30, seed=1)
    return folder, dubito("fit", folder / "train", "-o", folder / "model")


def test_the_two_commands_for_a_folder(photos, dubito):
    folder, (status, _, notes) = photos
    assert status == 0
    assert "pretrained backbone" in notes
    assert "fitted by heads" in notes
    table = pd.read_csv(io.StringIO(dubito("predict", folder / "model", folder / "new")[1]))
    assert len(table) == 30
    assert (table.iloc[:, 0].str.split("/").str[0] == table.prediction).all()


def test_the_report_shows_the_image_with_the_wrong_label(photos, dubito, tmp_path):
    folder, _ = photos
    new = shutil.copytree(folder / "new", tmp_path / "new")
    (new / "red" / "002.png").rename(new / "blue" / "002.png")
    assert dubito("evaluate", folder / "model", new, "--report", tmp_path / "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text()
    wrong, unfamiliar = (
        page.split("Most confidently wrong")[1].split("Technical")[0].split("Most unfamiliar")
    )
    assert (wrong.count("<img"), unfamiliar.count("<img")) == (1, 12)
    assert "truth: blue<br>blue/002.png" in wrong


@pytest.mark.parametrize("backbone", ["auto", "none"])
def test_a_broken_image_stops_each_command_unless_it_may_be_skipped(
    backbone, photos, dubito, tmp_path
):
    data, model = shutil.copytree(photos[0] / "new", tmp_path / "new"), tmp_path / "model"
    (data / "red" / "002.png").write_bytes((data / "red" / "002.png").read_bytes()[:90])
    fit = ["fit", data, "-o", model, "--backbone", backbone, "--method", "single", "--epochs", 1]
    for command in (fit, ["predict", model, data], ["evaluate", model, data]):
        status, _, notes = dubito(*command)
        assert status
        assert "002.png is cut off" in notes
        assert "--skip-broken" in notes
        status, _, notes = dubito(*command, "--skip-broken")
        assert not status, notes
        assert "002.png" in notes


def test_texts_stay_text_in_the_report_and_strange_ones_are_flagged(dubito, tmp_path):
    texts, y = sentences(300)
    pd.DataFrame({"text": texts, "topic": y}).to_csv(tmp_path / "train.csv", index=False)
    strange = " ".join(STRANGE) + " <script>"
    new = pd.DataFrame({"text": [*texts[:20], strange], "topic": [*y[:20], "food"]})
    new.to_csv(tmp_path / "new.csv", index=False)
    model = tmp_path / "model"
    assert not dubito("fit", tmp_path / "train.csv", "--target", "topic", "-o", model)[0]
    table = pd.read_csv(io.StringIO(dubito("predict", model, tmp_path / "new.csv")[1]))
    assert table.unfamiliar.astype(str).str.lower().tolist() == ["false"] * 20 + ["true"]
    dubito("evaluate", model, tmp_path / "new.csv", "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "photon &lt;script&gt;" in page
    assert "photon <script>" not in page


def test_a_tables_image_paths_start_from_its_own_folder(photos, dubito, tmp_path, monkeypatch):
    folder, _ = photos
    files = sorted((folder / "train").glob("*/*"))
    names = [file.relative_to(folder).as_posix() for file in files]
    price = [9.0 * name.count("red") for name in names] + np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"file": names, "price": price}).to_csv(folder / "prices.csv", index=False)
    monkeypatch.chdir(tmp_path)
    assert not dubito("fit", folder / "prices.csv", "--target", "price", "-o", "model")[0]
    table = pd.read_csv(io.StringIO(dubito("predict", "model", folder / "prices.csv")[1]))
    assert np.std(table.prediction - price) < 1.5


@pytest.mark.parametrize("method", ["heads", "lora(members=1)"])
def test_a_tables_broken_image_may_be_skipped_and_keeps_its_row(method, photos, dubito, tmp_path):
    model, files = tmp_path / "model", [photos[0] / "new/red/002.png", "gone.png"]
    dubito("fit", photos[0] / "new", "-o", model, "--method", method, "--epochs", 1)
    pd.DataFrame({"image": files}).to_csv(tmp_path / "new.csv", index=False)
    assert dubito("predict", model, tmp_path / "new.csv")[0] == 2
    status, table, notes = dubito("predict", model, tmp_path / "new.csv", "--skip-broken")
    assert (status, len(table.splitlines())) == (0, 3)
    assert "gone.png" in notes


def test_net_trains_from_nothing(photos, dubito, tmp_path):
    flags = ["--net", "lenet5", "--method", "single", "--epochs", 1]
    status, _, notes = dubito("fit", photos[0] / "train", "-o", tmp_path / "model", *flags)
    assert not status
    assert "backbone" not in notes
    assert "resized to" in notes
