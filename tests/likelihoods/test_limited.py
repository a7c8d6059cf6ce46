"""Amounts, counts and bounded targets, against SciPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import dubito
from dubito import DubitoError, Regressor, metrics
from dubito.arrays import doubles
from dubito.methods.blend.limited_mix import LimitedMix
from dubito.model.likelihood_choice import choose_likelihood
from dubito.uncertainty.likelihoods.bounded import BetaMixture
from dubito.uncertainty.likelihoods.count import CountMixture
from dubito.uncertainty.likelihoods.positive import AmountMixture
from dubito.uncertainty.prediction import prediction_of

QUICK = {"net": "mlp(hidden=[16])", "method": "ensemble(members=2)", "epochs": 15, "lr": 0.02}
WEIGHTS = [0.3, 0.7]


def members(*pairs):
    return [doubles(pair)[:, None] for pair in pairs]


def amounts():
    """Two members, and the same as (probability, SciPy's distribution or a lump's place)."""
    means, dispersions, zeros, lognormal = (0.5, 2.0), (0.6, 0.1), (0.25, 0.05), (0.3, 0.8)
    parts = []
    for w, m, d, z, share in zip(WEIGHTS, means, dispersions, zeros, lognormal, strict=True):
        mean, shape = 10 * m / (1 - z), 1 / np.expm1(d)
        parts += [(w * z, 0), (w * (1 - z) * (1 - share), stats.gamma(shape, scale=mean / shape))]
        parts += [(w * (1 - z) * share, stats.lognorm(d**0.5, scale=mean * np.exp(-d / 2)))]
    tensors = members(WEIGHTS, means, dispersions, (0, 0), zeros, lognormal)
    return AmountMixture(*tensors, unit=10.0), parts, [0, 0.3, 7, 40]


def counts():
    means, dispersions, zeros, parts = (1.5, 9.0), (0.8, 0.1), (0.25, 0.05), []
    for w, m, d, z in zip(WEIGHTS, means, dispersions, zeros, strict=True):
        parts += [(w * z, 0), (w * (1 - z), stats.nbinom(1 / d, 1 / (1 + d * m / (1 - z))))]
    return CountMixture(*members(WEIGHTS, means, dispersions, (0, 0), zeros)), parts, [0, 1, 7, 30]


def ratings():
    means, dispersions, zeros, tops, parts = (0.3, 0.8), (0.1, 0.05), (0.2, 0.1), (0.1, 0.3), []
    for w, m, d, z, t in zip(WEIGHTS, means, dispersions, zeros, tops, strict=True):
        low, high = (1 - m) * z, m * t
        mean = (m - high) / (1 - low - high)
        body = stats.beta(mean / d, (1 - mean) / d, 1, 4)
        parts += [(w * low, 1), (w * high, 5), (w * (1 - low - high), body)]
    tensors = members(WEIGHTS, means, dispersions, (0, 0), zeros, tops)
    return BetaMixture(*tensors, low=1.0, unit=5.0), parts, [1, 1.5, 4.2, 5]


def cdf(parts, y):
    return sum(p * (y >= part if isinstance(part, int) else part.cdf(y)) for p, part in parts)


def probability(parts, y):
    """Of the very value, or where that is 0, the density."""
    mass = cdf(parts, y) - cdf(parts, y - 1e-13)
    return mass if mass > 1e-9 else sum(p * d.pdf(y) for p, d in parts if not isinstance(d, int))


@pytest.fixture(params=[amounts, counts, ratings])
def known(request):
    return request.param()


def test_probabilities_and_moments_are_scipys(known):
    mixture, parts, targets = known
    p = prediction_of(mixture)
    for y in targets:
        assert_allclose(p.cdf(y), cdf(parts, y), 1e-8)
        assert_allclose(np.exp(p.log_prob([y])), probability(parts, y), 1e-8)
    mean, square = (
        sum(w * (part**k if isinstance(part, int) else part.moment(k)) for w, part in parts)
        for k in (1, 2)
    )
    assert_allclose([p.mean[0], p.total[0]], [mean, square - mean**2], 1e-8)
    assert_allclose(p.epistemic, np.cov(p.member_means[:, 0], aweights=WEIGHTS, bias=True))


def test_quantiles_and_samples_follow_scipys_cdf(known):
    mixture, parts, targets = known
    p = prediction_of(mixture)
    for q in (0.02, 0.3, 0.6, 0.99):
        (found,) = p.quantile(q)
        assert cdf(parts, found - 1e-4) < q <= cdf(parts, found) + 1e-9
    draws = p.sample(20_000, random_state=0)
    assert_array_equal(draws, p.sample(20_000, random_state=0))
    assert_allclose([np.mean(draws <= y) for y in targets], cdf(parts, np.array(targets)), 0, 0.01)


def test_the_crps_is_its_integral(known):
    (mixture, parts, targets), x = known, np.linspace(0, 150, 30_001)
    below = cdf(parts, x)
    for y in targets:
        expected = integrate.trapezoid((below - (x >= y)) ** 2, x)
        assert metrics.crps(prediction_of(mixture), [y]) == pytest.approx(expected, rel=0.02)


def test_tempering_and_doubt_keep_the_mean_and_the_limits(known):
    mixture, _, targets = known
    for wider in (mixture.tempered(3.0), mixture.with_epistemic(mixture.total_uncertainty())):
        assert_allclose(wider.mean, mixture.mean)
        assert wider.std > mixture.std
        assert wider.region(np.inf)["lower"] == targets[0]
    assert wider.uncertainty()[1] > mixture.uncertainty()[1]
    assert_allclose(wider.uncertainty()[0], mixture.uncertainty()[0])


def test_a_region_holds_the_targets_whose_scores_it_admits(known):
    mixture, _, targets = known
    for y in targets:
        below, up_to = mixture.conformal_score(doubles([y]))[0].tolist()
        middle = special.logit(special.expit([below, up_to]).mean())
        region = mixture.region((middle - 1e-9, middle + 1e-9))
        assert_allclose(torch.cat([*region.values()]), [y, y], 1e-4)


def test_a_wide_member_of_a_blend_cannot_swamp_the_variance():
    mixture = amounts()[0]
    mix = LimitedMix((0.9, 0.1), (1, 1), (0, 90), 0, 1.0, 0.1, 50, 0)
    assert mix([mixture, mixture]).std < 2 * mixture.std


def drawn(name, rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    size, noise = np.exp(1 + 0.7 * X[:, 0]), rng.normal(size=rows)
    return X, {
        "gaussian": size + 20 + noise,
        "positive": size * np.exp(0.6 * noise),
        "lump": size * np.exp(0.6 * noise) * (X[:, 1] + rng.normal(size=rows) > -0.5),
        "count": rng.negative_binomial(3, 3 / (3 + 3 * size)),
        "bounded(0, 5)": (3.5 + X[:, 0] + noise).clip(0, 5),
    }[name]


@pytest.mark.parametrize("name", ["positive", "lump", "count", "bounded(0, 5)"])
def test_intervals_hold_on_both_sides_and_are_possible(name, tmp_path):
    X, y = drawn(name, 1500, 0)
    likelihood = name.replace("lump", "positive")
    model = Regressor(**QUICK, likelihood=likelihood, validation=0.5).fit(X, y)
    X, y = drawn(name, 5000, 1)
    lower, upper = model.predict_interval(X)
    assert 0.88 < np.mean((lower <= y) & (y <= upper)) < 0.95
    assert max(np.mean(y < lower), np.mean(y > upper)) < (0.075 if name == "positive" else 0.11)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.12)
    far = np.stack(model.predict_interval(100 * X[:50]))
    assert 0 <= far.min() <= far.max() <= (5 if "bounded" in name else np.inf)
    assert name != "count" or not (far % 1).any()
    model.save(tmp_path / "m")
    assert_array_equal(dubito.load(tmp_path / "m").predict_interval(X), (lower, upper))


@pytest.mark.parametrize("name", ["gaussian", "positive", "lump", "count", "bounded(0, 5)"])
def test_auto_finds_the_likelihood(name):
    X, y = drawn(name, 600, 0)
    chosen, _ = choose_likelihood(y, lambda: (X, y))
    assert chosen.replace(".0", "") == name.replace("lump", "positive")


def test_small_counts_are_not_taken_for_ratings():
    X, y = drawn("count", 100, 0)[0], np.repeat([0, 1, 2, 3], [44, 33, 16, 7])
    assert choose_likelihood(y, lambda: (X, y))[0] == "count"
    assert choose_likelihood(3 - y, lambda: (X, y))[0] == "bounded(0.0, 3.0)"


def test_auto_chooses_only_for_the_default_and_says_why():
    X, y = drawn("count", 200, 0)
    default = Regressor(epochs=3, validation=0.5).fit(X, y)
    assert default.details_["likelihood"].startswith("count, since the targets are whole numbers")
    assert default.predict_interval(X)[0].min() >= 0
    assert Regressor(**QUICK).fit(X, y).predict_dist(X).quantile(0.001).min() < 0


def test_a_new_target_outside_the_support_is_warned_of_and_scored():
    X, y = drawn("count", 100, 0)
    p = Regressor(**QUICK, likelihood="count").fit(X, y).predict_dist(X[:3])
    for score in (metrics.nll, metrics.crps):
        with pytest.warns(UserWarning, match="whole numbers from 0 up.* 2 rows"):
            assert np.isfinite(score(p, [-1, 2.5, 3]))


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        ("positive", "holds -1"),
        ("count", "holds -1"),
        ("bounded(-1, 2)", "holds 2.5"),
        ("bounded(5, 0)", "lower limit first"),
        ("bounded", "bounded"),
        ("poisson", "count"),
    ],
)
def test_refusals(likelihood, message):
    with pytest.raises(DubitoError, match=message):
        Regressor(likelihood=likelihood).fit([[0], [1], [2]], [-1, 2.5, 1])
