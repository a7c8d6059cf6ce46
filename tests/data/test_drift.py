import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.data.sources import InMemory
from dubito.data.tables.frame import Frame
from dubito.use.drift.profile import Profile
from dubito.use.drift.reference import Reference
from dubito.use.drift.watch import DriftMonitor


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    height = rng.normal(size=rows)
    return pd.DataFrame(
        {
            "height": height,
            "weight": height + 0.2 * rng.normal(size=rows),
            "income": np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(0, 2, rows)),
            "children": rng.poisson(0.5, rows),
            "town": rng.choice([*"abcd"], rows, p=[0.6, 0.25, 0.1, 0.05]),
            "day": np.datetime64("2020-01-01") + 400 * seed + rng.integers(0, 400, rows),
        }
    )


def watching(train):
    frame = Frame.of(train)
    reference = Reference.of(InMemory(train), frame)
    return lambda: DriftMonitor(frame, reference)


@pytest.fixture(scope="module")
def monitor():
    return watching(draw(3000, 0))


@pytest.mark.parametrize("rows", [300, 3000])
def test_with_no_shift_one_row_in_a_hundred_is_flagged_and_no_batch(rows):
    rates, warnings = [], []
    for seed in range(6):
        make = watching(draw(rows, seed))
        for size in (1, 30, 2000):
            flags = (monitor := make()).add(draw(size, 100 + seed))
            warnings.append(monitor.warning())
        rates.append(flags.mean())
    assert 0.003 < np.mean(rates) < 0.015
    assert not any(warnings)


def test_odd_rows_are_flagged_whatever_their_batch(monitor):
    usual = {
        "height": 1.5,
        "weight": 1.5,
        "income": 1.0,
        "children": 0,
        "town": "a",
        "day": "2030-01-01",
    }
    odd = [{}, {"weight": -1.5}, {"children": 9}, {"town": "z"}, {"height": None}, {"income": None}]
    rows = pd.DataFrame([usual | change for change in odd])
    assert monitor().add(rows).tolist() == [False, True, True, True, True, False]
    batch = pd.concat([rows, draw(200, 1).assign(day="2030-01-01")])
    alone = [monitor().add(batch[row : row + 1])[0] for row in range(20)]
    assert_array_equal(monitor().add(batch)[:20], alone)


@pytest.mark.parametrize(
    ("change", "drifted"),
    [
        ({"income": lambda t: 5 * t.income}, ["income"]),
        ({"income": lambda t: t.income.where(t.index % 2 > 0)}, ["income"]),
        ({"town": lambda t: t.town.where(t.index % 4 > 0, "z")}, ["town"]),
        ({"children": lambda t: t.children - 1}, ["children"]),
        ({"weight": lambda t: -t.weight}, []),
    ],
)
def test_a_shift_is_named_however_the_rows_are_chunked(monitor, change, drifted):
    table, whole, chunked = draw(400, 1).assign(**change), monitor(), monitor()
    whole.add(table)
    for start in range(0, 400, 150):
        chunked.add(table[start : start + 150])
    assert whole.drift().query("drifted").index.tolist() == drifted
    assert whole.warning() is not None
    assert whole.warning() == chunked.warning()


def test_the_p_value_is_fishers():
    profile = Profile.of("day", pd.Series(pd.to_datetime(["2020"] * 90 + [None] * 10)))
    change = profile.change(np.array([12, 8]), 0.01)
    one_sided = stats.fisher_exact([[10, 90], [8, 12]], "less").pvalue
    assert change == ("missing", 0.1, 0.4, pytest.approx(2 * one_sided))


def test_estimators_keep_it_for_arrays_and_images(line, digits, tmp_path):
    X, y = line
    Regressor(method="single", epochs=1).fit(X, y).save(tmp_path / "m")
    model = dubito.load(tmp_path / "m")
    assert model.drift(X + np.array([0, 0, 1, 0])).query("drifted").index.tolist() == ["2"]
    assert model.unfamiliar([[0, 0, 0, 0], [0, 1e30, 0, 0]]).tolist() == [False, True]
    with pytest.raises(DubitoError, match="10 or more rows"):
        Regressor(method="single", epochs=1).fit(X[:5], y[:5]).unfamiliar(X)

    order = np.random.default_rng(0).permutation(len(digits.X_train))
    train, test = digits.X_train[order[:800]], digits.X_train[order[800:]]
    model = Classifier(method="single", epochs=1).fit(train, digits.y_train[order[:800]])
    assert model.unfamiliar(test).mean() < 0.04
    assert model.unfamiliar(np.rot90(test, axes=(2, 3))).mean() > 0.9
    assert model.drift(test / 2).drifted["brightness"]


def test_a_share_is_of_all_rows_even_where_most_are_blank():
    training = pd.Series(["feast", "fair", "race", "vote"] + [None] * 196)
    profile = Profile.of("event", training)
    change = profile.change(profile.count(pd.Series(["feast"] * 25 + [None] * 75)), 0.01)
    assert change[:3] == ("'feast'", 0.005, 0.25)
