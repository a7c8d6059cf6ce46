"""Studies on folders and tables of one's own, with their domains as the shifts."""

import numpy as np
import pandas as pd
import pytest
from tiny_backbones import picture_files

from dubito import DubitoError
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.spec import read_study

METHODS = '\nseeds = 2\n[methods]\nheads = "heads"\n'


def study(folder, text):
    (folder / "s.toml").write_text(text)
    return read_study(str(folder / "s.toml"))


def test_each_photograph_is_read_once_and_the_other_folders_are_shifts(tmp_path, passes):
    picture_files(tmp_path / "photos" / "shop", 60)
    picture_files(other := tmp_path / "photos" / "street", 30, seed=1)
    for name, to in [("red", "x"), ("blue", "red"), ("x", "blue")]:
        (other / name).rename(other / to)
    spec = study(tmp_path, 'data = "photos/*"\ntrain_on = "shop"' + METHODS)
    table = run_study(spec, tmp_path / "out").to_frame()
    accuracy = table.groupby("shift").accuracy.mean()
    assert (accuracy["none"], accuracy["street"]) == (1, pytest.approx(1 / 3))
    assert sum(passes) <= 90 + 3 * 4  # Each fit tries the backbone on a made-up image.
    assert "On other domains" in (tmp_path / "out" / "report.html").read_text()


@pytest.fixture
def sales(tmp_path):
    rng = np.random.default_rng(0)
    size, town = rng.normal(size=300), np.resize(["Bern", "São Paulo"], 300)
    price = size + 5 * (town != "Bern") + rng.normal(size=300) / 10
    table = pd.DataFrame({"size": size, "town": town, "price": price})
    table.to_csv(tmp_path / "sales.csv", index=False)
    return table


def test_a_column_names_a_tables_domains(sales, tmp_path):
    text = 'data = "sales.csv"\ntarget = "price"\ndomain = "town"\ntrain_on = "Bern"' + METHODS
    table = run_study(study(tmp_path, text), tmp_path / "out").to_frame()
    rmse = table.groupby("shift").rmse.mean()
    assert rmse["none"] < 0.15
    assert rmse["São-Paulo"] == pytest.approx(5, abs=0.1)


def test_results_from_other_rows_are_never_reused(sales, tmp_path):
    text = 'data = "sales.csv"\ntarget = "price"\nignore = "town"' + METHODS
    before = run_study(study(tmp_path, text), tmp_path / "out").to_frame().rmse
    sales.assign(price=2 * sales.price).to_csv(tmp_path / "sales.csv", index=False)
    after = run_study(study(tmp_path, text), tmp_path / "out").to_frame().rmse
    np.testing.assert_allclose(after, 2 * before, rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('data = "gone/*"', "There is no .*gone"),
        ('data = "sales.csv"', "is a table. Add a line"),
        ('data = "sales.csv"\ntarget = "price"\ndomain = "city"', "city"),
        ('data = "sales.csv"\ntarget = "price"\ndomain = "town"\ntrain_on = "Oslo"', "Bern"),
        ('data = "digits"\ntarget = "price"', "for data of your own"),
    ],
)
def test_a_mistake_is_named(text, message, sales, tmp_path):
    with pytest.raises(DubitoError, match=message):
        run_study(study(tmp_path, text + METHODS), tmp_path / "out")
