"""`predict_table`, and all that rests on a predictor which is not torch."""

import io
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import dubito
from dubito import DubitoError, Prediction
from dubito.cli import main
from dubito.core.predictor import Predictor
from dubito.model.estimators import estimator_for
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.prediction import distribution_of


def test_its_columns_are_what_each_call_gives(lender, loans):
    X = loans(50, 1)[0].set_axis(range(100, 150))
    found = lender.predict_table(X, 0.8, by_class=True, costs={"yes": 5}, defer=0.4)
    assert found.index.equals(X.index)
    assert_array_equal(found["prediction"], lender.predict(X))
    assert_allclose(found[["p_no", "p_yes"]], lender.predict_proba(X), rtol=1e-6)
    assert_array_equal(
        found["set"].str.contains("yes"), lender.predict_set(X, 0.8, by_class=True)[:, 1]
    )
    assert_array_equal(found["unfamiliar"], lender.unfamiliar(X))
    assert found["deferred"].equals(lender.decide(X, costs={"yes": 5}, defer=0.4)["deferred"])
    with pytest.raises(DubitoError, match="quantile is for a number"):
        lender.predict_table(X, quantiles=[0.5])


def test_it_is_what_the_command_writes(seller, shops, tmp_path, monkeypatch, capfd):
    X = shops("2022-03-01", 2, 1)[0]
    seller.save(tmp_path / "m")
    X.to_csv(tmp_path / "new.csv", index=False)
    line = f"dubito predict {tmp_path}/m {tmp_path}/new.csv --quantile 0.8 --cost under=4 --explain"
    monkeypatch.setattr("sys.argv", line.split())
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    found = seller.predict_table(X, quantiles=0.8, costs={"under": 4}, explain=True)
    pd.testing.assert_frame_equal(found, pd.read_csv(io.StringIO(capfd.readouterr().out)))


@dataclass(frozen=True, eq=False)
class Formula(Predictor):
    """The loans' true chances at some temperature, in NumPy and from the columns by name."""

    temperature: float
    members = 1

    def distribution_for(self, query):
        chance = expit(2 * query.raw["debt"] + (query.raw["town"] == "Oslo") - 3)
        p = Prediction.from_probs(np.column_stack([1 - chance, chance]), classes=["no", "yes"])
        return distribution_of(p).tempered(self.temperature)

    def calibrated(self, score):
        return Formula(self.temperature * best_temperature(score(self)))


def test_a_predictor_need_not_be_torch(lender, loans, tmp_path):
    bare = replace(lender.dubito_model_, predictor=Formula(0.3), newness=None, signs=None)
    clf, (X, y) = estimator_for(bare).calibrate(*loans(3000, 7)), loans(3000, 8)
    assert clf.dubito_model_.predictor.temperature == pytest.approx(1, abs=0.1)
    table = clf.predict_table(X, 0.95)
    assert np.mean([*map(str.__contains__, table["set"], y)]) == pytest.approx(0.95, abs=0.015)
    assert clf.estimate(X)["estimate"]["accuracy"] == pytest.approx(clf.score(X, y), abs=0.02)
    assert dubito.monitor(clf, X.assign(debt=X["debt"] + 9)).alarms
    dubito.evaluate(clf, X, y).to_html(tmp_path / "report.html")
    with pytest.raises(DubitoError, match="predicts with other code"):
        dubito.export(clf, tmp_path / "m.onnx")
