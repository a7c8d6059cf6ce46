import csv
import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import ENV

from dubito import Classifier, load


@pytest.fixture
def predict(dubito, home):
    def run(text, *flags, model=home[0] / "model"):
        return dubito("predict", model, "-", *flags, stdin=text.encode())

    return run


def read(out, **options):
    return pd.read_csv(io.StringIO(out), **options)


def test_regression_columns_are_the_estimators(dubito, home, tmp_path, monkeypatch):
    model, X = load(home[0] / "model"), pd.read_csv(home[0] / "new.csv")
    job = ("predict", home[0] / "model", home[0] / "new.csv", "--level", 0.8)
    status, out, err = dubito(*job)
    p, table = model.predict_dist(X), read(out)
    assert (status, "Warning" in err) == (0, False)
    assert list(table) == "prediction std lower upper aleatoric epistemic unfamiliar".split()
    expected = [p.mean, p.std, *model.predict_interval(X, 0.8), p.aleatoric, p.epistemic]
    assert_allclose(table.iloc[:, :6].T, expected, rtol=1e-6, atol=1e-6)
    assert_array_equal(table.unfamiliar, model.unfamiliar(X))
    monkeypatch.setattr("dubito.data.files.body.CHUNK_CELLS", 300)
    assert dubito(*job, "-o", tmp_path / "out.csv")[1:] == ("", err)
    assert (tmp_path / "out.csv").read_text() == out


def test_labels_stay_text_and_numbers_stay_numbers(dubito, fit, tmp_path):
    labels = ["007", "=1+1", "-5", "a|b"]
    notes = ["@x", "-1,5", "+cmd", "a\r=b"]
    rows = [(i % 4 + i / 1000, labels[i % 4], notes[i % 4]) for i in range(400)]
    with (tmp_path / "t").open("w", newline="") as file:
        csv.writer(file).writerows([("x", "y", "=note"), *rows])
    fit(tmp_path / "t", tmp_path / "m", "--target", "y")
    table = read(dubito("predict", tmp_path / "m", tmp_path / "t", "--keep", "=note")[1], dtype=str)
    shares = "p_-5 p_007 p_=1+1 p_a|b"
    assert (
        " ".join(table)
        == f"'=note prediction confidence {shares} set aleatoric epistemic unfamiliar"
    )
    assert table.prediction[:4].tolist() == ["007", "'=1+1", "-5", "a|b"]
    assert table["set"][:4].tolist() == ["007", "'=1+1", "-5", '"a|b"']
    assert table["'=note"][:4].tolist() == ["'@x", "-1,5", "'+cmd", "a\r=b"]


@pytest.mark.parametrize(
    "text",
    [
        "sold,extra,TOWN,size\n2020-02-01,x,Oslo,85.5\n",
        "7,85.5,Oslo,2020-02-01,12\n",
        "7,85.5,Oslo,2020-02-01,\n",
        "7,85.5,Oslo,2020-02-01\n",
        "85.5\tOslo\t1 Feb 2020\n",
        "size;town;sold\n85,5;oslo ;01.02.2020\n",
    ],
)
def test_one_row_however_it_is_written(predict, text):
    assert predict(text)[:2] == predict("size,town,sold\n85.5,Oslo,2020-02-01\n")[:2]


def test_the_last_value_may_be_missing_from_a_row_with_no_header(predict):
    assert predict("7,85.5,Oslo,\n")[1] == predict("size,town,sold\n85.5,Oslo,\n")[1] != ""


def test_a_header_of_numbers_and_a_single_column(fit, predict, tmp_path):
    (tmp_path / "t").write_text(
        "2019,2020,y\n" + "".join(f"{i}.5,{i % 3},{i}\n" for i in range(20))
    )
    fit(tmp_path / "t", tmp_path / "m", "--target", "y", "--epochs", 1)
    swapped = predict("2020,2019\n1,2.5\n", model=tmp_path / "m")
    assert swapped[1] == predict("2.5,1\n", model=tmp_path / "m")[1] != ""
    (tmp_path / "t").write_text((tmp_path / "t").read_text().replace("2019", "x"))
    fit(tmp_path / "t", tmp_path / "m", "--target", "y", "--epochs", 1, "--ignore", 2)
    commas = predict('x\n1,5\n""\n2,5\n', model=tmp_path / "m")
    assert commas == predict("x\n1.5\nNA\n2.5\n", model=tmp_path / "m")
    assert len(read(commas[1])) == 3


def test_the_model_remembers_how_its_file_was_written(fit, houses, predict, tmp_path):
    table = houses(100).assign(size=lambda t: 20 * t["size"]).replace("Bern", "unknown")
    table.to_csv(tmp_path / "t", sep=";", decimal=",", date_format="%m/%d/%Y", index=False)
    fit(tmp_path / "t", tmp_path / "m", "--target", "price", "--missing", "unknown", "--epochs", 1)
    plain = predict("size,town,sold\n1850,,2020-02-01\n", model=tmp_path / "m")
    assert predict("size;town;sold\n1.850;unknown;02/01/2020\n", model=tmp_path / "m") == plain
    point = predict("size,town,sold\n1.850,,2020-02-01\n", model=tmp_path / "m")
    assert point == predict("size,town,sold\n1.85,,2020-02-01\n", model=tmp_path / "m") != plain


def test_new_values_and_a_shift_are_reported(predict, houses):
    table = houses(100, 2)
    table.loc[0, "town"], table.loc[1, "size"], table.loc[2, "size"] = "Rome", np.nan, 1e30
    status, out, err = predict(table.to_csv())
    assert status == 0
    assert read(out).unfamiliar[:3].all()
    assert np.isfinite(read(out).upper).all()
    assert (err.count("'Rome'"), "'size' is missing in 1 row" in err) == (1, True)
    assert "shifted" not in err
    assert "Drift in 'size'" in predict(table.assign(size=table["size"] + 30).to_csv())[2]


def test_a_level_beyond_the_calibration_rows_is_unbounded(predict):
    _, out, err = predict("size,town,sold\n85.5,Oslo,2020-02-01\n", "--level", 0.999)
    assert read(out).loc[0, ["lower", "upper"]].tolist() == [-np.inf, np.inf]
    assert "at least 999" in err


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("size,sold\n1,2020-01-01\n", [], "lacks the column 'town'"),
        ("size,town,sold,size\n1,a,2020-01-01,2\n", [], "two columns named 'size'"),
        ("1,2\n", [], "no header"),
        ("size,town,sold\n85,5,Oslo,2020-02-01\n", [], "line 2, has 4 cells"),
        ("size,town,sold\n", [], "no rows"),
        ("size,town,sold\n1,a,01/02/2020\n", [], "--dates dmy"),
        ("size,town,sold\n1,a,2020-01-01\n", ["--level", 90], "--level"),
        ("size,town,sold\n1,a,2020-01-01\n", ["--keep", "key"], "--keep"),
        ("size,town,sold\n" + "1,a,2020-01-01\n" * 200 + "big,a,\n", [], "line 202"),
    ],
    ids=range(9),
)
def test_a_mistake_leaves_the_output_as_it_was(
    predict, tmp_path, monkeypatch, text, flags, message
):
    monkeypatch.setattr("dubito.data.files.body.CHUNK_CELLS", 300)
    (tmp_path / "out.csv").write_text("earlier")
    status, out, err = predict(text, "-o", tmp_path / "out.csv", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_closed_pipe_ends_it_quietly(home, houses):
    command = [sys.executable, "-m", "dubito", "predict", home[0] / "model", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=ENV, **pipes) as process:
        process.stdout.close()
        process.stdin.write(gzip.compress(houses(50).to_csv().encode()))
        process.stdin.close()
        assert process.stderr.read() == b""


def test_a_model_from_arrays_reads_columns_by_position(predict, blobs, tmp_path):
    model = Classifier(method="single", epochs=2).fit(*blobs)
    model.save(tmp_path / "m")
    for header in (False, [*"abcd"]):
        out = predict(
            pd.DataFrame(blobs[0]).to_csv(index=False, header=header), model=tmp_path / "m"
        )
        assert_allclose(read(out[1]).filter(like="p_"), model.predict_proba(blobs[0]), rtol=1e-6)


def test_images_in_folders_and_in_an_npz(dubito, fit, digits, tmp_path):
    x, y = (digits.X_train[:150, 0] * 255).astype(np.uint8), digits.y_train[:150]
    x, y = x[np.argsort(y, kind="stable")], np.sort(y)
    for number, (image, label) in enumerate(zip(x, y, strict=True)):
        (tmp_path / f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"images/{label}/{number:03}.png")
    (tmp_path / "images/.DS_Store").write_text("")
    np.savez(tmp_path / "d.npz", x=x, y=y)
    tables = []
    for data in (tmp_path / "images", tmp_path / "d.npz"):
        assert "150 images of 1×8×8" in fit(data, tmp_path / "m", "--epochs", 4)[2]
        tables.append(read(dubito("predict", tmp_path / "m", data)[1]))
    assert tables[0].pop("file")[0] == "0/000.png"
    pd.testing.assert_frame_equal(*tables)
    assert (tables[0].prediction == y).mean() > 0.7

    Image.fromarray(x[0]).resize((24, 24), Image.NEAREST).convert("RGB").save(tmp_path / "a.jpg")
    assert read(dubito("predict", tmp_path / "m", tmp_path / "a.jpg")[1]).prediction[0] == 0
    shift = ("--shift", "rotation(levels=[90])", "--report", tmp_path / "r.html")
    assert "rotation 90" in dubito("evaluate", tmp_path / "m", tmp_path / "images", *shift)[1]
    assert "Under rotation" in (tmp_path / "r.html").read_text(encoding="utf-8")

    (tmp_path / "images/0/bad.png").write_text("not an image")
    assert "bad.png is damaged, or no image" in fit(tmp_path / "images", tmp_path / "m")[2]
    np.savez(tmp_path / "d.npz", x=np.array([[{}]]), y=[0])
    assert fit(tmp_path / "d.npz", tmp_path / "m")[0] == 2


def test_a_first_row_of_words_is_units_only_if_the_training_file_had_them(dubito, fit, tmp_path):
    rows = "".join(f"{i % 7}.5,{i % 5}.25,{i % 11}.5\n" for i in range(60))
    plain, units, model = tmp_path / "plain.csv", tmp_path / "units.csv", tmp_path / "m"
    plain.write_text("mass,width,price\n" + rows)
    units.write_text("mass,width,price\nkg,mm,EUR\n" + rows)
    for training, status in ((plain, 2), (units, 0)):
        assert fit(training, model, "--target", "price")[0] == 0
        assert dubito("predict", model, units)[0] == status


@pytest.mark.parametrize("flags", [("--sheet", "one"), ("--category", "a", "--number", "a")])
def test_a_flag_that_cannot_apply_is_refused(fit, tmp_path, flags):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,4\n")
    status, _, err = fit(tmp_path / "t.csv", tmp_path / "m", "--target", "b", *flags)
    assert (status, flags[0] in err) == (2, True)


def test_every_new_row_is_predicted_with_its_own_category(dubito, fit, tmp_path):
    levels = {"NA": 0, "Total": 10, "1180000000000000001": 20, "1180000000000000002": 30}
    rows = pd.DataFrame({"g": [*levels] * 100, "y": [*levels.values()] * 100})
    rows.assign(y=rows.y + np.arange(400) / 400).to_csv(tmp_path / "t.csv", index=False)
    fit(tmp_path / "t.csv", tmp_path / "m", "--target", "y", "--category", "g", "--epochs", 30)
    new = b"g,a\n1180000000000000002,1\n1180000000000000001,1\nNA,1\nTotal,1\n"
    found = pd.read_csv(io.StringIO(dubito("predict", tmp_path / "m", "-", stdin=new)[1]))
    assert found.prediction.tolist() == pytest.approx([30, 20, 0, 10], abs=3)
