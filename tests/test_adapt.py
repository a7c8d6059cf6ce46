import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm
from support import with_few_draws
from torch import nn
from torch.utils.data import IterableDataset, Subset, TensorDataset

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.methods.registry import BUILT_IN
from dubito.uncertainty.calibration.counting import effective_count
from dubito.use.adapt.moments import ClassMoments
from dubito.use.adapt.norms import class_shares
from dubito.use.adapt.weighting import HeldOutCells, reweighted

PATTERNS = np.random.default_rng(0).normal(size=(4, 2, 1, 1)) + np.eye(4)[:, None, None] / 2


def pictures(rows, seed, classes=range(4)):
    rng = np.random.default_rng(seed)
    y = rng.choice(list(classes), rows)
    return (PATTERNS[y] + 1.5 * rng.normal(size=(rows, 2, 4, 4))).astype("float32"), y


def dimmed(X):
    return 0.3 * X + 1


def convolving():
    layers = nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4)
    return nn.Sequential(*layers)


def noisier_to_the_right(rows, seed, centre=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3)) + np.array([centre, 0, 0])
    return X, X[:, 1] + rng.normal(size=rows) * np.exp(0.6 * X[:, 0])


def nll(model, X, y):
    return -model.predict_dist(X).log_prob(y).mean()


def coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return ((lower <= y) & (y <= upper)).mean(0)


def blind(**settings):
    """It trains too little to learn where the noise is."""
    return Regressor("mlp(hidden=[8])", "single", epochs=2, validation=0.6, **settings)


@pytest.fixture(scope="module")
def _trained():
    settings = {"epochs": 8, "lr": 0.02, "validation": 0.4}
    clf = Classifier(convolving, "ensemble(members=2)", **settings).fit(*pictures(1500, 0))
    return pickle.dumps(clf)


@pytest.fixture
def clf(_trained):
    return pickle.loads(_trained)


@pytest.fixture
def reg():
    return blind().fit(*noisier_to_the_right(3000, 0))


def has_shifted(known, weights, classes, deployed, groups=None):
    return ClassMoments.of(known, weights, classes, groups).differ_from(deployed, by_class=True)


def test_the_test_for_shift_keeps_its_level_and_sees_a_small_one():
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        classes, others = rng.integers(3, size=300), rng.integers(2, size=100)
        known, same_classes = (
            rng.normal(size=(len(y), 3)) + 2 * np.eye(3)[y] for y in (classes, others)
        )
        pairs = [
            (classes, same_classes),
            (0 * classes, same_classes),
            (classes, same_classes + 0.6),
        ]
        found.append([has_shifted(known, np.ones(300), *pair) for pair in pairs])
    false_alarms, shares, shifts = np.mean(found, 0)
    assert false_alarms <= 0.05
    assert shares == shifts == 1


def test_likelihood_ratios_match_those_of_two_normals():
    rng, mean = np.random.default_rng(0), np.array([0.8, 0, -0.4])
    known = rng.normal(size=(2000, 3))
    cells, homes = HeldOutCells.of(known, known[:, 0])
    deployed = rng.normal(size=(2000, 3)) + mean
    found, beyond = cells.likelihood_ratios(homes.bincount().numpy(), deployed)
    centres = pd.DataFrame(known).groupby(homes.numpy()).mean()
    assert np.std(found - centres @ mean) < 0.15
    assert beyond == pytest.approx(norm.sf(norm.ppf(0.99) - np.linalg.norm(mean)), abs=0.03)


def test_weights_are_flattened_only_until_enough_rows_count():
    ratios, own = np.random.default_rng(0).normal(size=1000), np.arange(1000)
    np.testing.assert_allclose(reweighted(np.ones(1000), ratios, own), 1000 * softmax(ratios))
    weights = reweighted(np.ones(1000), 4 * ratios, own)
    assert 100 <= effective_count(weights, own) < 140
    assert effective_count(np.ones(1000), own // 50) == 20


@pytest.mark.parametrize("shares", [(0.7, 0.3, 0.0), (1 / 3, 1 / 3, 1 / 3)])
def test_shares_of_classes_are_found_from_true_posteriors(shares):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)) + 1.5 * np.eye(3)[rng.choice(3, 3000, p=shares)]
    usual = torch.full((3,), 1 / 3, dtype=torch.float64)
    found = class_shares(torch.from_numpy(softmax(1.5 * x, 1)), usual)
    np.testing.assert_allclose(found, shares, atol=0.03)


def test_a_weighted_threshold_is_the_one_of_tibshirani_et_al(reg):
    (sample,) = reg.dubito_model_.held_out_sample.targets
    weights = np.random.default_rng(0).exponential(size=len(sample.weights))
    temperature, conformal = sample.calibration(weights)
    scores = sample.scores[:, sample.temperatures.index(temperature), 0].double().abs().numpy()
    new_row = (weights**2).sum() / weights.sum()
    enough = [s for s in scores if weights[scores <= s].sum() >= 0.9 * (weights.sum() + new_row)]
    assert conformal.pooled_bounds(np.array([0.9]))[1, 0] == pytest.approx(min(enough), abs=2e-3)


@pytest.mark.parametrize("centre", [1, -1])
def test_intervals_cover_again_under_covariate_shift(reg, centre):
    X, y = noisier_to_the_right(4000, 1, centre)
    before = nll(reg, X, y)
    assert abs(coverage(reg, X, y) - 0.9) > 0.06
    reg.adapt(noisier_to_the_right(300, 2, centre)[0])
    assert coverage(reg, X, y) == pytest.approx(0.9, abs=0.03)
    assert nll(reg, X, y) <= before
    assert "have shifted" in reg.details_["adaptation"]


def test_rows_far_from_all_held_out_ones_get_a_warning(reg):
    with pytest.warns(UserWarning, match="unlike nearly all held-out"):
        reg.adapt(noisier_to_the_right(300, 2, 6)[0])


def test_each_of_several_targets_is_adapted():
    X, y = noisier_to_the_right(3000, 0)
    reg = blind().fit(X, np.stack([y, X[:, 2] + np.sin(np.arange(3000))], 1))
    X, y = noisier_to_the_right(4000, 1, 1)
    y = np.stack([y, X[:, 2] + np.sin(np.arange(4000))], 1)
    assert coverage(reg, X, y)[0] < 0.84
    np.testing.assert_allclose(coverage(reg.adapt(X[:400]), X, y), 0.9, atol=0.04)


@pytest.mark.parametrize("classes", [range(4), (0, 3)])
def test_norms_undo_a_change_of_brightness_whatever_the_classes(clf, classes):
    X, y = pictures(1000, 1, classes)
    clean, best = clf.predict(X), nll(clf, X, y)
    assert nll(clf, dimmed(X), y) > 2 * best
    clf.adapt(dimmed(pictures(1000, 2, classes)[0]))
    assert (clf.predict(dimmed(X)) == clean).mean() > 0.9
    assert nll(clf, dimmed(X), y) < 1.2 * best
    np.testing.assert_allclose(
        clf.predict_proba(dimmed(X[:1])), clf.predict_proba(dimmed(X))[:1], atol=1e-5
    )


@pytest.mark.parametrize(("classes", "said"), [(range(4), "no shift"), ((1, 2), "only in their")])
def test_without_a_shift_the_model_is_left_or_restored(clf, classes, said):
    X, _ = pictures(256, 3, classes)
    probs, sets, scores = clf.predict_proba(X), clf.predict_set(X), clf.held_out_
    pd.testing.assert_series_equal(clf.adapt(dimmed(X)).held_out_, scores)
    with pytest.warns(UserWarning, match=said):
        clf.adapt(X)
    np.testing.assert_array_equal(clf.predict_proba(X), probs)
    np.testing.assert_array_equal(clf.predict_set(X), sets)
    assert "adaptation" not in clf.details_


def test_adapting_gives_the_same_twice_and_after_loading(clf, tmp_path):
    X = dimmed(pictures(256, 2)[0])
    clf.save(tmp_path / "before")
    probs, sets = clf.adapt(X).predict_proba(X), clf.predict_set(X)
    clf.save(tmp_path / "after")
    before, after = (dubito.load(tmp_path / name, convolving) for name in ("before", "after"))
    np.testing.assert_array_equal(after.predict_proba(X), probs)
    for model in (clf, before, after):
        np.testing.assert_array_equal(model.adapt(X).predict_proba(X), probs)
        np.testing.assert_array_equal(model.predict_set(X), sets)


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield from torch.from_numpy(dimmed(pictures(256, 2)[0]))


def test_rows_may_be_sorted_by_class_or_streamed(clf):
    (X, y), (X_test, y_test) = pictures(6000, 2), pictures(1000, 1)
    best, X = nll(clf, X_test, y_test), dimmed(X[y.argsort()])
    for rows in (X, Subset(TensorDataset(torch.from_numpy(X)), range(6000)), Endless()):
        assert nll(clf.adapt(rows), dimmed(X_test), y_test) < 1.2 * best


def test_a_wrapped_module_adapts_once_calibrated_and_is_not_touched(clf):
    (module,) = clf.dubito_model_.fitted.member(0).modules(torch.device("cpu"))
    module, (X, y) = module.float(), pictures(1000, 1)
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    wrapped = dubito.wrap(module, "classification")
    with pytest.raises(DubitoError, match="Calibrate it on at least 20"):
        wrapped.adapt(X)
    # Rows of no weight must be left out of the stored sample, or their labels would spoil it.
    X_known, y_known = pictures(1200, 4)
    kept = np.arange(1200) % 3 > 0
    wrapped.calibrate(X_known, np.where(kept, y_known, 0), sample_weight=kept * 1.0)
    best = nll(wrapped, X, y)
    assert nll(wrapped.adapt(dimmed(X)), dimmed(X), y) < 1.2 * best
    torch.testing.assert_close(module.state_dict(), state)


def test_calibrating_afterwards_keeps_the_norms_and_moves_the_reference(clf):
    X, y = pictures(1000, 1)
    best = nll(clf, X, y)
    clf.adapt(dimmed(X)).calibrate(dimmed(X[:500]), y[:500])
    with pytest.warns(UserWarning, match="no shift"):
        clf.adapt(dimmed(X[500:]))
    assert nll(clf, dimmed(X), y) < 1.2 * best


def test_bad_rows_and_unsuitable_models_are_refused(reg):
    X, y = noisier_to_the_right(300, 2, 1)
    before = reg.predict_interval(X)
    with pytest.raises(DubitoError, match="at least 20 rows, and got 19"):
        reg.adapt(X[:19])
    with pytest.raises(DubitoError, match="has 2 features"):
        reg.adapt(X[:, :2])
    with pytest.raises(DubitoError, match="row 123"):
        reg.adapt(np.where(np.arange(300)[:, None] == 123, np.nan, X))
    np.testing.assert_array_equal(reg.predict_interval(X), before)
    model = reg.dubito_model_
    with pytest.raises(DubitoError, match="Go on with update"):
        reg.update(X, y).adapt(X)
    reg.dubito_model_ = replace(model, held_out_sample=None)  # As in a file of release 0.1.
    with pytest.raises(DubitoError, match="no held-out rows"):
        reg.adapt(X)


OTHER_INPUTS = ("blend", "heads", "lora", "augmix")


@pytest.mark.parametrize("method", [name for name in BUILT_IN if name not in OTHER_INPUTS])
def test_every_method_recovers_from_an_offset_and_saves_that(method, tmp_path):
    method = with_few_draws(method)
    clf = Classifier(convolving, method, epochs=4, lr=0.03, validation=0.4, batch_size=32)
    (X, y), known = pictures(300, 1), pictures(400, 0)
    clean = nll(clf.fit(*known), X, y)
    after = nll(clf.adapt(X + 3), X + 3, y)
    assert after < 1.25 * clean
    clf.save(tmp_path / "model")
    assert nll(dubito.load(tmp_path / "model", convolving), X + 3, y) == pytest.approx(after)


def test_shifted_rows_of_one_class_keep_the_norms(clf):
    X, y = pictures(300, 5, [2])
    X = 0.7 * X + 0.1
    before = clf.score(X, y)
    with pytest.warns(UserWarning, match="most of these rows one class"):
        clf.adapt(X)
    assert "norms were refitted" not in clf.details_["adaptation"]
    assert clf.score(X, y) == before > 0.8


def test_a_huge_shift_is_found_with_fewer_rows_than_features():
    known, new = np.random.default_rng(0).normal(size=(2, 20, 49))
    test = partial(has_shifted, known, np.ones(20), np.zeros(20, int))
    assert test(new + 3)
    assert not test(new)


def test_held_out_groups_are_no_shift():
    rng, groups, alarms = np.random.default_rng(0), np.arange(300) // 20, []
    for _ in range(10):
        known = rng.normal(size=(15, 3))[groups] + 0.3 * rng.normal(size=(300, 3))
        given = known, np.ones(300), np.zeros(300, int), rng.normal(0, 1.04, (300, 3))
        alarms.append([has_shifted(*given), has_shifted(*given, groups)])
    as_rows, as_groups = np.sum(alarms, 0)
    assert as_groups <= 2 < 8 <= as_rows
