import math

import lightgbm
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from support import Small, planned, rows_of
from torch import nn
from torch.utils.data import ConcatDataset, TensorDataset

import dubito
from dubito import Classifier, DubitoError, Prediction, Regressor, methods, metrics
from dubito.core.schedules import one_cycle
from dubito.core.splits import Folds, Splitter
from dubito.methods.blend import mix as mixing
from dubito.methods.blend import networks
from dubito.methods.blend.boosted_trees import boost
from dubito.methods.blend.fold_learners import FoldLearner
from dubito.methods.blend.forest import Forest
from dubito.methods.blend.out_of_fold import out_of_fold, widened
from dubito.methods.blend.piecewise_linear import with_piecewise_linear
from dubito.methods.combining.sklearn_conversion import convert_sklearn
from dubito.nets.built_in import BuiltIn
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.prediction import distribution_of, prediction_of
from dubito.uncertainty.scored import Scored

QUICK = {"epochs": 2, "device": "cpu"}


def steps(rows, seed):
    """A jump, a slope, and noise that grows along the second column."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 3))
    std = 0.1 + 0.2 * (X[:, 1] + 1)
    return X, 2 * (X[:, 0] > 0) + X[:, 2] + std * rng.normal(size=rows), std


@pytest.fixture(scope="module")
def regressor():
    return Regressor(epochs=20, device="cpu").fit(*steps(500, 0)[:2])


@pytest.fixture
def plans(monkeypatch):
    """Collects the plan of each blend's networks."""
    found, real = [], networks.train
    monkeypatch.setattr(
        networks, "train", lambda plan, data: found.append(plan) or real(plan, data)
    )
    return found


def test_it_comes_near_the_true_distribution_and_its_intervals_hold(regressor):
    X, y, std = steps(4000, 1)
    p, (lower, upper) = regressor.predict_dist(X), regressor.predict_interval(X)
    assert metrics.nll(p, y) < np.log(std * math.sqrt(math.tau * math.e)).mean() + 0.2
    assert 0.87 < ((lower <= y) & (y <= upper)).mean() < 0.94
    assert p.members == regressor.dubito_model_.fitted.members
    assert sum(regressor.details_["shares"].values()) == pytest.approx(1)


def test_doubt_grows_off_the_training_range(regressor):
    doubt = regressor.predict_dist([[0.5, 0, far] for far in (0, 4, 16)]).epistemic
    assert 10 * doubt[0] < doubt[1] < doubt[2] / 4
    (X, y, _), model, x = steps(500, 0), regressor.dubito_model_, [[0.5, 0, 0], [0.5, 0, 4]]
    bare = model.fitted.base.predict(model.inputs.encode(np.array(x))).epistemic
    # The range is rounded outwards, here to a tenth of a deviation.
    added = y.var() / 3 * ((4 - X[:, 2].mean()) / X[:, 2].std() - model.fitted.high[2].item()) ** 2
    assert 0 <= model.fitted.high[2] - (X[:, 2].max() - X[:, 2].mean()) / X[:, 2].std() < 0.1
    assert_allclose(doubt[:2] - bare, [0, added], rtol=0.01, atol=1e-9)


def test_the_whole_recipe_saves_and_ignores_the_batch(regressor, tmp_path):
    X, y, _ = steps(300, 1)
    regressor.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", device="cpu")
    assert_array_equal(loaded.predict_interval(X), regressor.predict_interval(X))
    whole = regressor.predict_dist(X).log_prob(y)
    assert_allclose(loaded.predict_dist(X[7:8]).log_prob(y[7:8]), whole[7], atol=1e-9)


def test_the_units_of_the_target_do_not_matter(line):
    (X, y), method = line, "blend(folds=2, repeats=1)"
    plain, scaled = (Regressor(method=method, **QUICK).fit(X, t) for t in (y, 1000 * y + 50))
    assert_allclose(scaled.predict_dist(X).std, 1000 * plain.predict_dist(X).std, rtol=1e-3)


def test_no_held_out_prediction_has_seen_its_row():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 20)), rng.integers(2, size=200)
    model = Classifier(method="blend(folds=3, repeats=2)", epochs=10, patience=None).fit(X, y)
    (held_out,) = model.dubito_model_.held_out
    assert model.score(X, y) > 0.8
    assert len(held_out.y) == 200
    assert metrics.nll(held_out.prediction, held_out.y) > math.log(2) - 0.03


def test_as_a_member_it_leaves_the_validation_rows_alone(line, plans):
    inner = "blend(folds=2, repeats=1, others=[])"
    for method in (inner, f"stacking([{inner}], folds=0)"):
        Regressor(method=method, **QUICK).fit(*line)
    assert [plan.folds.numel() for plan in plans] == [200, 180]


def test_a_class_of_one_row_and_a_constant_target(blobs):
    (X, y), method = blobs, "blend(folds=2, repeats=1)"
    probs = Classifier(method=method, **QUICK).fit(X, np.append(y[1:], 7)).predict_proba(X)
    assert probs.shape == (120, 4)
    assert probs.min() > 1 / 500
    p = Regressor(method=method, **QUICK).fit(X, np.full(120, 3.0)).predict_dist(X)
    assert_allclose(p.mean, 3, atol=0.1)
    assert (p.std > 0).all()


def test_repeated_rows_of_whole_numbers_get_no_spike():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(30, 3)), (6, 1)), np.tile(10.0 * rng.integers(5, size=30), 6)
    X += 1e-4 * rng.normal(size=X.shape)  # Exact copies would share a fold.
    p = Regressor(method="blend(folds=3, repeats=1)", **QUICK).fit(X, y).predict_dist(X)
    assert 0.05 < np.exp(p.log_prob(y)).max() <= 0.1
    assert mixing.variance_floor(np.append(y, 10.01)) > 15
    assert mixing.variance_floor(rng.normal(size=300)) < 1e-4


@pytest.mark.parametrize("rows", [23, 25])
def test_folds_are_even_and_cover_every_row(rows):
    strata = (torch.arange(rows) < 10).long()
    folds, everything = (
        Splitter(lambda y: y).folds(rows_of(strata, strata), 5, seed=0),
        torch.arange(rows),
    )
    held, kept = torch.stack(folds.held), torch.stack(folds.kept)
    assert (torch.cat([held, kept], 1).sort().values == everything).all()
    assert (strata[held].sum(1) == 2).all()
    assert (held[folds.fold_of(everything)] == everything[:, None]).any(1).all()


def test_a_few_members_stand_for_all_of_them():
    # Members err about a truth of 0, so a variance of the errors that they share has to be 0.
    rng = np.random.default_rng(0)
    p = Prediction.from_gaussians(rng.normal(size=(10, 20_000)), 1.0)
    homes = [torch.tensor(rng.integers(5, size=20_000)) for _ in range(2)]
    rows = torch.arange(20_000)
    divisions = [Folds(tuple(rows[home == k] for k in range(5)), (), 20_000) for home in homes]
    few = widened(out_of_fold(distribution_of(p), divisions, rows), distribution_of(p), homes[0])
    few = prediction_of(few)
    picked = p.member_means[homes[0], rows] + p.member_means[homes[1] + 5, rows]
    assert_allclose(few.mean, picked / 2, atol=1e-12)
    unexplained = [(each.mean**2 - each.epistemic).mean() for each in (few, p)]
    assert unexplained[0] == pytest.approx(unexplained[1], abs=0.04)


def test_one_member_borrows_the_spread_of_the_others():
    rng, rows = np.random.default_rng(0), torch.arange(20_000)
    every = distribution_of(Prediction.from_gaussians(rng.normal(size=(5, 20_000)), 1.0))
    home = torch.tensor(rng.integers(5, size=20_000))
    folds = Folds(tuple(rows[home == k] for k in range(5)), (), 20_000)
    one = widened(out_of_fold(every, [folds], rows), every, home)
    assert_allclose(one.mean, every.means[home, rows], atol=1e-12)
    unexplained = [(each.mean**2 - each.uncertainty()[1]).mean() for each in (one, every)]
    assert float(unexplained[0]) == pytest.approx(float(unexplained[1]), abs=0.04)
    assert abs(np.corrcoef(one.mean**2, one.uncertainty()[1])[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("objective", "classes"), [("regression", 0), ("poisson", 0), ("binary", 0), ("multiclass", 3)]
)
def test_boosted_trees_predict_as_lightgbms_do(line, objective, classes, monkeypatch):
    (x, y), boosters, train = line, [], lightgbm.train
    x, y = x.astype(np.float32), np.digitize(y, [0] if objective == "binary" else [-1, 1])
    monkeypatch.setattr(
        lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[0]
    )
    monkeypatch.setattr("dubito.methods.blend.boosted_trees.FEWEST_ROWS", 1)
    settings = {"objective": objective} | ({"num_class": classes} if classes else {})
    trees, rounds = boost(settings, 300, (x[:150], y[:150], None), (x[150:], y[150:], None), 3)
    assert rounds == boosters[0].best_iteration < 300
    expected = boosters[0].predict(x).reshape(len(x), -1)
    assert_allclose(trees(torch.from_numpy(x))[:, -expected.shape[1] :], expected, rtol=1e-9)


def test_no_boosted_leaf_has_under_five_rows():
    x = np.arange(40.0, dtype=np.float32)[:, None]
    settings = {
        "objective": "regression",
        "min_data_in_leaf": 1,
        "learning_rate": 1,
        "num_leaves": 2,
    }
    for rows, fitted in [(4, 0.1), (5, 1)]:
        trees, _ = boost(settings, 1, (x, x[:, 0] < rows, None), None, 1)
        assert float(trees(torch.zeros(1, 1))) == pytest.approx(fitted)


def test_a_family_that_adds_nothing_is_fitted_for_one_fold_alone(monkeypatch):
    rng, fits, fit = np.random.default_rng(0), [], FoldLearner._fit
    X = rng.normal(size=(2100, 3))
    monkeypatch.setattr(
        FoldLearner, "_fit", lambda self, *a: fits.append(self.name) or fit(self, *a)
    )
    method = "blend(repeats=1, others=[forest], effort=0.1)"
    model = Regressor(method=method).fit(X, X.sum(1) + 0.05 * rng.normal(size=2100))
    assert (fits, [*model.details_["shares"]]) == (["forest"], ["networks"])


def test_the_mix_of_numbers_recovers_a_known_variance():
    rng = np.random.default_rng(0)
    claimed = rng.uniform(0.1, 2, 4000)
    y = np.sqrt(9 * claimed + 1) * rng.normal(size=4000)
    parts = [distribution_of(Prediction.from_gaussians(np.full(4000, m), claimed)) for m in (0, 30)]
    mix = mixing.fit_numbers(parts, Scored(parts[0], y), floor=1e-6)
    assert mix.shares[0] > 0.99
    assert_allclose(prediction_of(mix(parts)).aleatoric, 9 * claimed + 1, rtol=0.25)


def test_a_model_that_remembers_half_the_rows_gets_no_spike():
    y = np.random.default_rng(0).normal(size=1000)
    known = np.arange(1000) % 2 == 0
    memory = Prediction.from_gaussians(np.where(known, y, 0), np.where(known, 1e-9, 1))
    parts = [distribution_of(p) for p in (Prediction.from_gaussians(np.zeros(1000), 1.0), memory)]
    densest = np.exp(
        prediction_of(mixing.fit_numbers(parts, Scored(parts[0], y), floor=1e-9)(parts)).log_prob(y)
    ).max()
    assert 1 < densest < 3 / math.sqrt(math.tau * np.mean((memory.mean - y) ** 2))


def test_the_mix_of_classes_recovers_known_odds_and_keeps_the_networks():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4000, 3))
    y, truth = (logits + rng.gumbel(size=logits.shape)).argmax(1), Prediction.from_logits(logits)
    parts = [
        distribution_of(Prediction.from_logits(z))
        for z in (rng.normal(size=(2, 4000, 3)), 3 * logits)
    ]
    mix = mixing.fit_classes(parts, Scored(parts[0], y), len(y))
    assert mixing.LEAST_SHARE <= mix.shares[0] < 0.4
    assert metrics.nll(prediction_of(mix(parts)), y) < metrics.nll(truth, y) + 0.02
    assert_allclose(mix(parts).probs.sum(1), 1)


def test_a_forests_variance_is_that_of_its_trees(line):
    x = torch.tensor(line[0]).float()
    model = ExtraTreesRegressor(200, random_state=0).fit(x[:20].numpy(), line[1][:20])
    p = Forest(convert_sklearn(model, x), Gaussian(5.0, 2.0)).predict(x)
    answers = 5 + 2 * np.stack([tree.predict(x.numpy()) for tree in model.estimators_])
    assert_allclose(p.mean, answers.mean(0))
    assert_allclose(p.total, answers.var(0), atol=1e-5)


def test_ramps_climb_between_quantiles_and_skip_flags():
    x = torch.stack([torch.arange(81.0) ** 2, torch.arange(81.0) % 2], 1)
    found = with_piecewise_linear(BuiltIn("mlp", (2,), 2), x).build(0).ramps(x)
    # Each edge is the mean of the five rows around a quantile.
    edges = [np.mean(np.arange(first, first + 5) ** 2) for first in (0, *range(8, 70, 10), 76)]
    expected = [np.interp(x[:, 0], edges[i : i + 2], [-0.5, 0.5]) for i in range(8)]
    assert_allclose(found, np.column_stack([x, *expected]), atol=1e-5)


def test_the_users_settings_win_over_the_recipe(line, plans):
    given = {"epochs": 2, "lr": 0.003, "batch_size": 50, "patience": None}
    Regressor("mlp(hidden=[7])", "blend(folds=2, repeats=1, others=[])", **given).fit(*line)
    (plan,) = plans
    assert (plan.epochs, plan.optimizer.lr, plan.batch_size, plan.patience) == (*given.values(),)
    assert (plan.architecture.net, plan.schedule) == ("mlp(hidden=[7])", one_cycle)


@pytest.mark.parametrize("settings", [{"optimizer": "sgd"}, {"net": lambda: nn.Linear(4, 1)}])
def test_the_recipes_rate_and_decay_go_only_with_its_network_and_optimizer(line, plans, settings):
    Regressor(method="blend(folds=2, repeats=1, others=[])", **QUICK, **settings).fit(*line)
    assert (plans[0].optimizer.lr, plans[0].optimizer.weight_decay) == (1e-3, 0)


@pytest.mark.parametrize(
    ("rows", "classes", "settings", "expected"),
    [
        (100, 3, {}, "blend(effort=0.2, student=true)"),
        (5000, 3, {}, "blend(repeats=1, effort=0.4, student=true)"),
        (30_000, 20, {}, "blend(repeats=1, others=[forest, linear], student=true)"),
        (3000, 200, {}, "blend(repeats=1, others=[], effort=0.4, student=true)"),
        (100, 3, {"validation": 0.5}, "blend(folds=2, effort=0.2, student=true)"),
        (100, 3, {"validation": 0}, "ensemble"),
        (100, 3, {"net": "mlp"}, "ensemble"),
        (100, 3, {"net": Small}, "ensemble"),
        (15, 3, {}, "ensemble"),
    ],
)
def test_what_auto_resolves_to(rows, classes, settings, expected):
    X, y = np.random.default_rng(0).normal(size=(rows, 4)), np.arange(rows) % classes
    method = methods.Auto().resolve(*planned(X, y, 1, **{"validation": 0.1} | settings))
    assert (str(method), methods.parse(expected)) == (expected, method)


def test_a_dataset_is_blended_only_if_it_fits_in_memory(blobs, monkeypatch):
    X, y = blobs
    job = planned(ConcatDataset([TensorDataset(torch.tensor(X))]), y, 1, validation=0.1)
    assert methods.Auto().resolve(*job).name == "blend"
    monkeypatch.setattr("dubito.methods.auto._STREAMED_BYTES", 1000)
    assert str(methods.Auto().resolve(*job)) == "ensemble"


@pytest.mark.parametrize(
    ("method", "shape", "message"),
    [
        ("blend", (40, 1, 8, 8), "takes a table"),
        ("blend", (8, 3), "two rows for each of its 5 folds"),
        ("blend(others=[svm])", (40, 3), "svm"),
        ("blend(folds=1)", (40, 3), "folds"),
        ("boosting(auto)", (40, 3), "cannot go around it"),
    ],
)
def test_refusals(method, shape, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(method=method).fit(
            np.random.default_rng(0).random(shape), np.arange(shape[0]) % 2
        )
