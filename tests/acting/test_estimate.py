import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from sklearn.metrics import precision_score, recall_score

from dubito import Classifier, DubitoError, Regressor
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.use.monitor.forecast import Expected, Forecaster


@pytest.mark.parametrize("debt", [-0.7, 0, 0.8])
def test_the_estimate_follows_a_shift_in_the_inputs(lender, loans, debt):
    X, y = loans(8000, 1, debt)
    found, said = lender.estimate(X), lender.predict(X)
    actual = [
        (said == y).mean(),
        *(f(y, said, pos_label="yes") for f in (precision_score, recall_score)),
    ]
    assert list(found) == ["estimate", "lower", "upper"]
    assert list(found.index) == ["accuracy", "precision", "recall"]
    assert np.abs(found["estimate"] - actual).lt([0.015, 0.07, 0.07]).all()


def test_the_rmse_follows_the_season(seller, shops):
    for start in ("2022-01-01", "2022-06-15"):
        X, y = shops(start, 60, seed=1)
        _, lower, upper = seller.estimate(X).loc["rmse"]
        assert lower < ((seller.predict(X) - y) ** 2).mean() ** 0.5 < upper < 2.5 * lower


@pytest.mark.parametrize("classes", [3, 0])
def test_an_overconfident_model_is_corrected_and_the_range_holds(classes):
    rng, inside, gaps = np.random.default_rng(0), [], []

    def draw(rows):
        said = rng.uniform(0.01, 0.3, rows)
        if classes:
            return said, (rng.random(rows) < expit(logit(said) + 0.5)) * 1.0
        return said, 2 * said * rng.normal(size=rows) ** 2

    for _ in range(100):
        known = *draw(600), np.zeros(600, bool), np.ones(600)
        forecaster = Forecaster.of(Outcomes(*map(torch.from_numpy, known)), classes)
        said, errors = draw(300)
        rows = Expected(said, np.zeros(300, bool), np.zeros(300, int))
        estimate, lower, upper = forecaster(rows).scores.iloc[0]
        actual = 1 - errors.mean() if classes else errors.mean() ** 0.5
        inside.append(lower <= actual <= upper)
        gaps.append(estimate - actual)
    assert 0.82 <= np.mean(inside) <= 0.98
    assert abs(np.mean(gaps)) < 0.01


def test_unfamiliar_rows_widen_the_range_and_draw_a_warning(lender, loans):
    X, _ = loans(500, 1)
    with pytest.warns(UserWarning, match="100% of these rows .* cannot be trusted"):
        assert lender.estimate(X.assign(noise=30)).loc["accuracy", "lower"] < 0.51


def test_one_row_and_several_targets(line):
    X, y = line
    reg = Regressor(method="single", epochs=2).fit(X, pd.DataFrame({"a": y, "b": 100 * y}))
    found = reg.estimate(X[:1])
    assert list(found.index) == ["a_rmse", "b_rmse"]
    assert found["estimate"]["b_rmse"] > 30 * found["estimate"]["a_rmse"]


def test_it_needs_held_out_rows(blobs):
    clf = Classifier(method="single", epochs=1, validation=0).fit(*blobs)
    with pytest.raises(DubitoError, match="Calibrate it"):
        clf.estimate(blobs[0])
    assert list(clf.calibrate(blobs[0] + 0.1, blobs[1]).estimate(blobs[0]).index) == ["accuracy"]


def test_weights_that_favour_a_class_draw_a_warning(lender, loans):
    X, y = loans(1000, 1)
    clf = copy.copy(lender).calibrate(X, y, sample_weight=1 + 9 * (y == "yes"))
    with pytest.warns(UserWarning, match="as they were weighted"):
        clf.estimate(X)
