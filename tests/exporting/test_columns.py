import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import dubito
from dubito import Classifier, Regressor
from dubito.data.tables.frame import Frame
from dubito.serving.export.tracing import trace
from dubito.serving.export.unfamiliar import Safeguard

SERVE = Path(__file__).parents[2] / "examples" / "serve_onnx.py"

pytestmark = pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    hours = pd.to_timedelta(rng.integers(0, 20000 + 5000 * seed, rows), "h")
    X = pd.DataFrame(
        {
            "town": rng.choice(["Bern", "Malmö", "Oslo", "Riga"], rows, p=[0.4, 0.3, 0.29, 0.01]),
            "size": rng.normal(90, 20, rows).round(1),
            "sold": pd.Timestamp("1969-01-01") + hours,
            "garden": rng.choice(["yes", "no"], rows),
            "debt": np.exp(3 * rng.normal(size=rows)),
            "zone": rng.choice(["a", "b"], rows),
        }
    )
    y = X["size"] / 10 + 3 * (X.town == "Oslo") + rng.normal(size=rows)
    return X.mask((rng.random(X.shape) < 0.1) & (X.columns != "zone")), y


def test_the_graph_encodes_every_kind_of_column(agree):
    estimator = Regressor("mlp(hidden=[8])", "single", epochs=2).fit(*table(200, 0))
    new = table(50, 1)[0]
    new.loc[:5, "town"] = ["OSLO", "Rome", "Riga", "n/a", "malmö", "NaN"]
    new.loc[:1, "zone"] = ["c", None]
    new.loc[:3, "debt"] = [np.inf, -np.inf, 1e200, -3]
    feeds = {
        "numbers": new[["size", "debt"]].to_numpy(),
        "booleans": new[["garden"]].map({"yes": 1, "no": 0}.get).to_numpy(float),
        "dates": (new.sold - pd.Timestamp(0)).dt.total_seconds().to_numpy()[:, None],
        "text": new[["town", "zone"]].fillna("").to_numpy(object),
    }
    agree(estimator, new, feeds)
    agree(estimator, new, feeds, example=new[:4])


def test_the_graph_flags_a_new_level_a_new_blank_and_a_far_row(agree):
    X, y = table(200, 0)
    X = X[["size", "zone"]].fillna(90)
    estimator = Regressor("mlp(hidden=[8])", "single", epochs=2).fit(X, y)
    new = pd.DataFrame({"size": [90, 90, 90, np.nan, 900], "zone": ["a", "c", None, "a", "a"]})
    assert estimator.unfamiliar(new).tolist() == [False, True, True, True, True]
    feeds = {"numbers": new[["size"]].to_numpy(), "text": new[["zone"]].fillna("").to_numpy(object)}
    agree(estimator, new, feeds)


def test_a_safeguard_that_fails_its_check_is_left_out_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(Safeguard, "__call__", lambda self, given, x: self.ratios(x) < 1)
    estimator = Regressor("mlp(hidden=[8])", "single", epochs=1).fit(*table(200, 0))
    with pytest.warns(UserWarning, match="no output 'unfamiliar'"):
        dubito.export(estimator, tmp_path / "m.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()
    assert outputs[-1].name != "unfamiliar"


def test_one_row_and_many_are_encoded_as_the_rows_that_were_read():
    frame, new = Frame.of(table(200, 0)[0]), table(12, 1)[0]
    new.loc[:4, "town"] = ["OSLO", "Rome", " Riga ", "n/a", ""]
    expected = frame.encode(frame.read(new))
    assert torch.equal(frame.encode(new), expected)
    assert torch.equal(torch.cat([frame.encode(new[i : i + 1]) for i in range(12)]), expected)


def test_dates_keep_the_smallest_digits_that_a_tree_may_split_on():
    seconds = 1.6e9 // 86400 * 86400 + 3600 * np.arange(0.0, 9000, 3)[:, None]
    dates = pd.DataFrame({"when": pd.to_datetime(seconds[:, 0], unit="s")})
    frame, sample = Frame.of(dates), {"dates": torch.from_numpy(seconds[:3])}
    traced = trace(lambda given: {"x": frame.features(given)}, sample, {"dates": {0: "rows"}})
    graph = traced.proto.SerializeToString()
    (found,) = onnxruntime.InferenceSession(graph).run(None, {"dates": seconds})
    assert 0 < abs(found[found != 0]).min() < 1e-15
    np.testing.assert_allclose(found, frame.encode(dates), rtol=2e-7)


def test_the_example_serves_a_csv_without_dubito(tmp_path):
    X, y = table(200, 0)
    X["sold"] = X.sold.dt.strftime("%d/%m/%Y")
    estimator = Classifier("mlp(hidden=[8])", "ensemble(members=2)", epochs=5, lr=0.05)
    dubito.export(estimator.fit(X, np.where(y > 10, "dear", "cheap")), tmp_path / "m.onnx")
    new = table(50, 1)[0]
    new.iloc[:, ::-1].to_csv(tmp_path / "new.csv", date_format="%d/%m/%Y")
    new["sold"] = new.sold.dt.floor("D")

    barred = "sys.modules.update(dict.fromkeys(['dubito', 'torch', 'onnx', 'sklearn', 'scipy']))"
    code = f"import runpy, sys; {barred}; runpy.run_path({str(SERVE)!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, tmp_path / "m.onnx", tmp_path / "new.csv"]
    served = pd.read_csv(io.BytesIO(subprocess.check_output(command)))

    p, sets = estimator.predict_dist(new), estimator.predict_set(new)
    assert served.prediction.tolist() == p.point.tolist()
    assert served.set.tolist() == ["|".join(p.classes[inside]) for inside in sets]
    expected = np.column_stack([p.probs, p.aleatoric, p.epistemic])
    found = served[["p_cheap", "p_dear", "aleatoric", "epistemic"]]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")
@pytest.mark.parametrize("kind", ["gaussian", "positive", "classes"])
def test_new_subjects_later_dates_and_blanks_get_their_doubt(agree, kind):
    rng, who = np.random.default_rng(0), np.arange(300) % 20
    X = pd.DataFrame({"patient": [f"p{each}" for each in who], "dose": rng.normal(size=300)})
    X["date"] = pd.Timestamp("2020") + pd.to_timedelta(np.arange(300), "D")
    y = rng.normal(size=20)[who] + X["dose"] + np.arange(300) / 100
    quick = {"net": "mlp(hidden=[8])", "method": "single", "epochs": 5, "validation": 0.3}
    if kind == "classes":
        model = dubito.Classifier(**quick).fit(X, y > 1.5)
    else:
        model = dubito.Regressor(**quick, likelihood=kind).fit(X, np.exp(y / 4))
    new = X[::10].assign(date=X["date"] + pd.Timedelta(days=150)).reset_index(drop=True)
    new.loc[::3, "patient"], new.loc[::4, "dose"], new.loc[8, "date"] = "new", np.nan, pd.NaT
    feeds = {
        "numbers": new[["dose"]].to_numpy(),
        "dates": ((new[["date"]] - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy(),
        "text": new[["patient"]].to_numpy(object),
    }
    assert len(model.dubito_model_.distribution(new).row_kinds.unique()) > 3
    agree(model, new, feeds)
