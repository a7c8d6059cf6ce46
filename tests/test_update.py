"""Adaptive conformal inference."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dubito
from dubito import Classifier, Regressor

QUICK = {"net": "mlp(hidden=[8])", "method": "single", "epochs": 10, "lr": 0.03, "validation": 0.3}


def rows(count, seed, shift=0.0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 2))
    return X, X[:, 0] + shift + noise * rng.normal(size=count)


def follow(model, X, y, level):
    """Whether each row was covered, and its region's size, with labels arriving 50 at a time."""
    covered, sizes = [], []
    for part in np.split(np.arange(len(y)), len(y) // 50):
        if isinstance(model, Classifier):
            sets = model.predict_set(X[part], level)
            found = sets[np.arange(50), y[part]], sets.sum(1)
        else:
            lower, upper = model.predict_interval(X[part], level)
            found = (lower <= y[part]) & (y[part] <= upper), upper - lower
        covered.append(found[0]), sizes.append(found[1])
        assert model.update(X[part], y[part]) is model
    return np.concatenate(covered), np.concatenate(sizes)


@pytest.mark.parametrize("level", [0.8, 0.935])
@pytest.mark.parametrize("kind", ["gaussian", "positive", "classes"])
def test_coverage_holds_under_a_drift_that_never_ends(kind, level):
    as_target = {"gaussian": np.array, "positive": np.exp}.get(
        kind, lambda y: np.digitize(y, [0, 1])
    )
    X, y = rows(500, 0)
    model = Classifier(**QUICK) if kind == "classes" else Regressor(**QUICK, likelihood=kind)
    model.fit(X, as_target(y))
    X, y = rows(3000, 1, shift=np.linspace(0, 2, 3000))
    before = model.predict(X)
    covered, sizes = follow(model, X, as_target(y), level)
    assert covered.mean() == pytest.approx(level, abs=0.025)
    assert np.isfinite(sizes).all()
    assert_array_equal(model.predict(X), before)


def test_intervals_narrow_again_to_the_true_width():
    model = Regressor(**QUICK).fit(*rows(500, 0))
    noise = np.repeat([1, 0.3], [1000, 3000])
    _, widths = follow(model, *rows(4000, 1, noise=noise), 0.9)
    assert widths[800:1000].mean() == pytest.approx(3.29, rel=0.2)
    assert widths[-500:].mean() == pytest.approx(3.29 * 0.3, rel=0.2)


def test_the_state_is_saved_and_calibrate_starts_afresh(tmp_path):
    model = Regressor(**QUICK).fit(*rows(200, 0))
    fresh, scores = Regressor(**QUICK).fit(*rows(200, 0)), model.held_out_
    model.update(*rows(70, 1, shift=1)).save(tmp_path / "m")
    loaded, (X, y) = dubito.load(tmp_path / "m"), rows(70, 2, shift=1)
    assert loaded.held_out_.equals(scores)
    assert_array_equal(*(m.update(X, y).predict_interval(X) for m in (model, loaded)))
    assert_array_equal(*(m.calibrate(X, y).predict_interval(X) for m in (model, fresh)))


def test_a_mistyped_label_is_only_one_miss():
    model, (X, y) = Regressor(**QUICK).fit(*rows(500, 0)), rows(300, 1, shift=3)
    y[10] = 1e6
    assert follow(model, X, y, 0.99)[1].max() < 100
