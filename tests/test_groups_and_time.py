"""Rows that are not independent, and validation rows of one's own."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from support import rows_of

from dubito import Classifier, DubitoError, Regressor
from dubito.core.splits import Splitter

BLEND = {"method": "blend(folds=3, repeats=1, others=[forest])", "epochs": 10}
SINGLE = {"net": "mlp(hidden=[16])", "method": "single", "lr": 0.03}


def people(count, seed):
    """Each person's marks give away their level, which says nothing about anyone else's."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(count), 10)
    X = pd.DataFrame(rng.normal(size=(count, 3))[who], columns=[*"abc"])
    X = X.assign(dose=rng.normal(size=len(who)), patient=who + 1000 * seed)
    return X, rng.normal(size=count)[who] + 0.3 * X["dose"] + 0.1 * rng.normal(size=len(who))


def walks(step, weeks=90, shops=12):
    rng = np.random.default_rng(0)
    week, shop = np.divmod(np.arange(weeks * shops), shops)
    X = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(week, "D")})
    X = X.assign(shop=[f"s{each}" for each in shop])
    levels = step * rng.normal(size=(weeks, shops)).cumsum(0).ravel()
    return X, levels + shop / 6 + 0.3 * rng.normal(size=len(X))


@pytest.mark.parametrize("known", [["group"], ["time"], ["group", "time"]])
def test_no_split_shares_a_group_or_looks_ahead(known):
    rng = torch.Generator().manual_seed(0)
    info = {name: torch.randint(30, (400,), generator=rng) for name in known}
    rows, splitter = (
        rows_of(torch.arange(400), torch.arange(400) % 2, **info),
        Splitter(lambda y: y),
    )
    folds = splitter.folds(rows, 5, seed=0)
    pairs = [[part.x for part in splitter.hold_out(rows, 0.2, seed=0)]]
    assert len(folds) == 5
    for kept, held in [*pairs, *zip(folds.kept, folds.held, strict=True)]:
        assert min(len(kept), len(held)) > 0
        if "group" in info:
            assert not torch.isin(info["group"][held], info["group"][kept]).any()
        if "time" in info:
            assert info["time"][kept].max() < info["time"][held].min()


def test_a_bootstrap_draws_whole_groups():
    rows = rows_of(torch.arange(60), torch.zeros(60), group=torch.arange(60) // 3)
    (bag,) = Splitter().bootstrap(rows, [0])
    counts = bag.bincount(minlength=60).view(20, 3)
    assert (counts == counts[:, :1]).all()
    assert counts.min() == 0


def test_with_groups_the_promise_holds_for_new_ones():
    (X, y), (X_new, y_new) = people(150, 0), people(200, 1)
    model = Regressor(**BLEND).fit(X, y, groups="patient")
    lower, upper = model.predict_interval(X_new.drop(columns="patient"))
    assert y_new.between(lower, upper).mean() > 0.85
    assert model.held_out_["rmse"] == pytest.approx(np.std(model.predict(X_new) - y_new), rel=0.2)
    assert model.unfamiliar(X_new).mean() < 0.06


LONGER = SINGLE | {"epochs": 30, "patience": None}


@pytest.mark.parametrize(
    "settings", [BLEND, LONGER, LONGER | {"method": "temperature"}, LONGER | {"method": "swa"}]
)
def test_in_time_the_newest_rows_are_scored_unseen_and_then_learned(settings):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(400) >= 370, rng.normal(size=400)])
    y = 4 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=400)
    order = rng.permutation(400)
    model = Regressor(**settings).fit(X[order], y[order], time=order)
    assert model.held_out_["rmse"] > 1
    assert_allclose(model.predict([[0, 0], [1, 0]]), [0, 4], atol=0.8)


def test_intervals_widen_with_the_horizon_as_far_as_the_past_has_drifted():
    growth = {}
    for step in (0, 0.2):
        X, y = walks(step, 135)
        model = Regressor(**BLEND).fit(X[:1080], y[:1080], time="date")
        lower, upper = model.predict_interval(X[1080:])
        growth[step] = (upper - lower)[-12:].mean() / (upper - lower)[:12].mean()
        assert np.mean((lower <= y[1080:]) & (y[1080:] <= upper)) > 0.8
        assert not model.unfamiliar(X[1080:]).any()
    assert growth[0] < 1.2 < 1.4 < growth[0.2]


@pytest.mark.parametrize("method", ["ensemble(members=2)", "blend(folds=2, repeats=1)", "heads"])
def test_ones_own_validation_rows_are_scored_and_never_trained_on(line, method):
    X, y = line
    model = Regressor(method=method, epochs="auto" if method == "heads" else 20)
    model.fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:] + 3)
    errors = model.predict(X[150:]) - y[150:]
    assert abs(errors.mean()) < 0.7
    assert model.held_out_["rmse"] == pytest.approx(np.sqrt(np.mean((errors - 3) ** 2)))


def test_images_take_groups_and_times(digits):
    X, y, place = digits[0][:300], digits[1][:300], np.arange(300)
    model = Classifier(**SINGLE, epochs=5).fit(X, y, groups=place // 5, time=place)
    (held,) = model.dubito_model_.held_out
    assert (held.y == y[-len(held.y) :]).all()
    assert model.held_out_["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"groups": "who"}, "X has 'a'"),
        ({"groups": [1, 2]}, "one value a row"),
        ({"groups": [None, *range(39)]}, "missing in 1 row"),
        ({"groups": [7] * 40}, "One group"),
        ({"time": [7] * 40}, "more times"),
        ({"time": ["soon"] * 40}, "dates or numbers"),
        ({"time": ["01/02/2020", "02/01/2020"] * 20}, "day first or month first"),
        ({"y_val": [1.0]}, "X_val"),
    ],
)
@pytest.mark.filterwarnings("ignore:The rows come from only")
def test_refusals(known, message):
    with pytest.raises(DubitoError, match=message):
        Regressor().fit(*people(4, 0), **known)
