import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binom

from dubito import Classifier, DubitoError
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.use.decide.risk import _rows_needed, limit_for

COSTS = [[0, 1], [10, 0]]


def outcomes(expected, wrong, weight=1.0):
    order = np.argsort(expected)
    values = expected, wrong * 1.0, np.zeros(len(order), bool), np.full(len(order), weight)
    return Outcomes(*(torch.from_numpy(each[order]) for each in values))


def test_costs_move_the_threshold_to_their_ratio(lender, loans):
    X, _ = loans(500, 1)
    X.index += 1000
    found, p = lender.decide(X, costs=COSTS), lender.predict_proba(X)[:, 1]
    assert list(found) == ["decision", "deferred", "expected_cost"]
    assert found.index.equals(X.index)
    assert ((found["decision"] == "yes") == (p > 1 / 11)).all()
    assert np.allclose(found["expected_cost"], np.minimum(10 * p, 1 - p))
    assert (found["deferred"] == lender.unfamiliar(X)).all()


def test_a_row_is_deferred_where_that_is_cheaper_or_it_is_unfamiliar(lender, loans):
    X, _ = loans(500, 1)
    X.loc[0, "debt"] = -40
    found, p = lender.decide(X, costs=COSTS, defer=0.3), lender.predict_proba(X)[:, 1]
    cost = np.minimum(10 * p, 1 - p)
    assert cost[0] < 0.3
    assert found["deferred"][0]
    assert (found["deferred"] == ((cost > 0.3) | lender.unfamiliar(X))).all()
    assert np.allclose(found["expected_cost"], np.where(found["deferred"], 0.3, cost))


@pytest.mark.parametrize(
    "costs",
    [
        {"yes": 10},
        {("yes", "no"): 10, "yes": 3},
        pd.DataFrame(COSTS),
        pd.DataFrame([[10, 0], [0, 1]], ["yes", "no"], ["no", "yes"]),
    ],
)
def test_every_way_to_give_costs_agrees(lender, loans, costs):
    X, _ = loans(100, 1)
    assert lender.decide(X, costs=costs).equals(lender.decide(X, costs=COSTS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": np.ones((3, 3))}, r"shape \(3, 3\), but there are 2 classes: 'no', 'yes'"),
        ({"costs": [1, 10]}, "one row for each true class"),
        ({"costs": [[0, 1], [10]]}, "costs"),
        ({"costs": {"maybe": 2}}, "name 'maybe', but the classes are"),
        ({"costs": {"yes": {"no": 2}}}, "for 'yes' must be a finite number"),
        ({"costs": [[0, np.nan], [1, 0]]}, "finite"),
        ({"defer": "cheap"}, "defer must be a finite number"),
        ({"max_error": 0}, "above 0 and below 1"),
        ({"max_error": 2}, "above 0 and below 1"),
        ({"max_error": 1e-4}, "at least 29,956 calibration rows, and this model has 3,000"),
        ({"max_error": 1e-320}, "calibration rows"),
        ({"max_error": 0.1, "confidence": 95}, "confidence must be"),
        ({"max_error": 0.1, "costs": COSTS}, "either the costs or max_error"),
    ],
)
def test_mistakes_are_named(lender, loans, options, message):
    with pytest.raises(DubitoError, match=message):
        lender.decide(loans(5)[0], **options)


def test_max_error_holds_on_new_rows_and_defers_no_more_than_it_must(lender, loans):
    X, y = loans(20_000, 1)
    found = lender.decide(X, max_error=0.03)
    answered = found[~found["deferred"]]
    assert 0.012 < (answered["decision"] != y[answered.index]).mean() < 0.03
    assert lender.decide(X, max_error=0.3)["deferred"].mean() < 0.02


@pytest.mark.parametrize(("rows", "confidence"), [(1000, 0.8), (2000, 0.8), (2000, 0.95)])
def test_max_error_holds_as_often_as_its_confidence_says(rows, confidence):
    """A row that expects the error u is wrong at 0.3·u, so those up to t err at 0.15·t."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(200):
        u = rng.random(rows)
        limit = limit_for(outcomes(u, rng.random(rows) < 0.3 * u), 0.06, confidence)
        errors.append(0.15 * np.clip(limit.expected_error, 0, 1))
    assert np.mean(np.array(errors) <= 0.06) >= confidence
    assert np.median(errors) > 0.03  # It answers over half of what it could.


def test_a_model_that_errs_just_too_often_everywhere_is_seldom_trusted():
    rng = np.random.default_rng(0)
    each = (outcomes(rng.random(1500), rng.random(1500) < 0.0501) for _ in range(200))
    assert np.mean([limit_for(one, 0.05, 0.8).expected_error > 0 for one in each]) <= 0.2


def test_the_rows_needed_are_the_fewest_that_pass():
    mistakes = np.arange(30)
    rows = _rows_needed(mistakes, 0.03, 0.01)
    assert (binom.cdf(mistakes, rows, 0.03) <= 0.01).all()
    assert (binom.cdf(mistakes, rows - 1, 0.03) > 0.01).all()


def test_an_early_mistake_does_not_end_the_search():
    u = np.linspace(0, 1, 3000)
    assert limit_for(outcomes(u, (u == 0) | (u > 0.8)), 0.01, 0.95).expected_error > 0.7


def test_what_cannot_be_shown_is_said():
    u = np.linspace(0, 1, 400)
    with pytest.raises(DubitoError, match="out of this model's reach"):
        limit_for(outcomes(u, np.arange(400) % 3 == 0), 0.02, 0.95)
    limit, warning = limit_for(outcomes(u, np.arange(400) % 55 == 20), 0.02, 0.95)
    assert limit < 0
    assert "too few" in warning


def test_groups_count_as_one_row_each(blobs):
    X, y = (np.repeat(each, 10, 0) for each in blobs)
    X = pd.DataFrame(X, columns=[*"abcd"]).assign(who=np.arange(1200) // 10)
    clf = Classifier(method="single", epochs=2, validation=0.5).fit(X, y, groups="who")
    with pytest.raises(DubitoError, match="this model has 60, allowing for groups"):
        clf.decide(X, max_error=0.02)
    with pytest.raises(DubitoError, match="this model has 120, allowing for groups"):
        clf.calibrate(X.assign(a=X["a"] + 0.1), y).decide(X, max_error=0.02)


def test_an_adapted_model_makes_no_promise(lender, loans):
    X = loans(500, 1)[0].eval("noise = noise + 1")
    with pytest.raises(DubitoError, match="was adapted"):
        copy.copy(lender).adapt(X).decide(X, max_error=0.1)


def test_each_of_several_labels_is_decided(blobs):
    X = blobs[0]
    Y = pd.DataFrame({"a": X[:, 0] > 2, "b": X[:, 1] > 2})
    clf = Classifier(method="single", epochs=3).fit(X, Y)
    found = clf.decide(X, costs={True: 3})
    assert (found[["a_decision", "b_decision"]] == (clf.predict_proba(X) > 0.25)).all(axis=None)
