"""Targets that are wild, constant, repeated, or of an unusual type."""

import datetime
import enum
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import dubito
from dubito import Classifier, Regressor
from dubito.evaluation.one_model.assessing import assess
from dubito.uncertainty.likelihoods.wild import wild_values

QUICK = {"method": "ensemble(members=2)", "epochs": 5, "lr": 0.02, "device": "cpu"}


@pytest.mark.parametrize(("rows", "value"), [([17], 999_999), ([3, 40, 41], -9999), ([5], 1e30)])
def test_a_wild_target_is_named_and_changes_nothing_for_the_other_rows(line, rows, value):
    (X, y), others = line, np.delete(np.arange(200), rows)
    spoilt = np.where(np.isin(np.arange(200), rows), value, y)
    clean = Regressor(**QUICK).fit(X[others], y[others])
    with pytest.warns(UserWarning, match=f"rows? {str(rows)[1:-1]}, .*left out of the fit"):
        model = Regressor(**QUICK).fit(X, spoilt)
    widths = [np.diff(each.predict_interval(X), axis=0).mean() for each in (model, clean)]
    assert widths[0] == pytest.approx(widths[1], rel=0.3)  # Their inputs still set the scale.
    with pytest.warns(UserWarning, match="left out of the calibration"):
        found = model.calibrate(X + 0.01, spoilt).predict_interval(X)
    assert_allclose(found, model.calibrate(X[others] + 0.01, y[others]).predict_interval(X))


def test_heavy_tails_lumps_and_second_groups_are_not_wild():
    rng = np.random.default_rng(0)
    for y in (
        np.exp(2 * rng.normal(size=1000)),
        rng.standard_t(3, 1000),
        np.append(np.zeros(999), 50.0),
        np.append(rng.normal(size=970), rng.normal(500, 9, 30)),
        np.array([1, 2, 1e9]),
    ):
        assert not wild_values(y).any()


@pytest.mark.parametrize("value", [2e-6, -3e9, 0])
def test_a_constant_is_predicted_as_itself(line, value):
    predicted = Regressor(**QUICK).fit(line[0], np.full(200, value)).predict(line[0])
    assert_allclose(predicted, value, rtol=0.01, atol=1e-8)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
@pytest.mark.parametrize("seed", range(4))
def test_repeated_rows_are_covered_one_at_a_time_too(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (300, 2)).astype("float32")
    y = (X[:, 0] + (rng.random(300) < 0.3)).astype(int)

    def net():
        return nn.Sequential(
            nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3 if kind is Classifier else 2)
        )

    model = kind(net, **QUICK).fit(X[:60], y[:60]).calibrate(X, y)
    rows, which = np.unique(X, axis=0, return_inverse=True)
    which = which.ravel()
    if kind is Classifier:
        covered = np.vstack([model.predict_set(row[None]) for row in rows])[which, y]
    else:
        lower, upper = np.hstack([model.predict_interval(row[None]) for row in rows])[:, which]
        covered = (lower <= y) & (y <= upper)
    assert covered.mean() >= 0.9


LABELS = [
    np.array([b"no", b"\xff"]),
    np.array([Decimal("0.10"), Decimal(2)]),
    np.array([1, 90], "timedelta64[m]"),
    np.array([datetime.timedelta(1), datetime.timedelta(0, 1)]),
    np.array([datetime.time(9), datetime.time(17, 30)]),
    np.array([np.datetime64(1, "ns"), np.datetime64(2, "ns")], object),
]
if hasattr(np.dtypes, "StringDType"):
    LABELS.append(np.array(["no", "yes"], np.dtypes.StringDType()))


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: type(labels[0]).__name__)
def test_labels_come_back_from_a_file_as_they_were(line, labels, tmp_path):
    X, y = line[0], labels[(line[1] > 0) * 1]
    model = Classifier(**QUICK).fit(X + 0.01, y).calibrate(X, y)
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", device="cpu")
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert (loaded.calibrate(X, y).predict(X) == y).mean() > 0.8


def test_labels_that_cannot_be_saved_are_met_before_training(line, monkeypatch):
    labels = np.array(list(enum.Enum("Answer", "no yes")))
    monkeypatch.setattr("dubito.model.prepared.PreparedFit.run", lambda *arguments: None)
    with pytest.warns(UserWarning, match="cannot be saved.*Answer"):
        Classifier(**QUICK).fit(line[0], labels[(line[1] > 0) * 1])


def test_times_keep_the_unit_that_they_had_in_training(line, tmp_path):
    X, y = ((1000 * values).astype(int).astype("timedelta64[s]") for values in line)
    Regressor(**QUICK).fit(X, y + 1).save(tmp_path / "m")
    model, finer = dubito.load(tmp_path / "m"), [each.astype("timedelta64[ms]") for each in (X, y)]
    scores = [dubito.evaluate(model, *rows).to_frame().rmse[0] for rows in (finer, (X, y))]
    assert scores[0] == scores[1]
    assert_array_equal(
        model.calibrate(*finer).predict_interval(X), model.calibrate(X, y).predict_interval(X)
    )


def test_the_baseline_has_not_seen_the_rows_that_it_is_scored_on(line):
    model = Regressor(validation=0, **QUICK).fit(*line).dubito_model_
    (found,) = assess(model, line[0][:1], np.array([50.0]))
    assert found.baseline["rmse"] == pytest.approx(50 - line[1].mean())
