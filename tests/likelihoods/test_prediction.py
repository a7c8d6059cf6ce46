import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from dubito import DubitoError, Prediction, metrics
from dubito.uncertainty.distribution import join_rows
from dubito.uncertainty.prediction import distribution_of


def test_variances_split_as_in_the_law_of_total_variance():
    p = Prediction.from_gaussians([[0], [2]], [[1], [9]])
    assert_allclose([p.aleatoric, p.epistemic, p.total, p.std**2], [[5], [1], [6], [6]])


def test_density_is_the_mixtures_and_not_a_fitted_normal():
    p = Prediction.from_gaussians([[-10], [10]], [[1], [1]])
    assert metrics.nll(p, [10]) == pytest.approx(1.612, abs=1e-3)


def test_certain_members_that_disagree():
    p = Prediction.from_probs([[[1, 0]], [[0, 1]]])
    assert_allclose([p.total, p.aleatoric, p.epistemic], [[np.log(2)], [0], [np.log(2)]])


def test_equal_members_have_no_epistemic_uncertainty():
    logits = np.random.default_rng(0).normal(size=(500, 7))
    epistemic = Prediction.from_logits([logits] * 3).epistemic
    assert epistemic.min() >= 0
    assert epistemic.max() < 1e-14


def test_logits_are_never_taken_for_probabilities():
    logits, y = np.array([[0.2, 0.8], [3, -1]]), [1, 0]
    per_member = [metrics.nll(Prediction.from_logits(logits[[i]]), [y[i]]) for i in range(2)]
    assert metrics.nll(Prediction.from_logits(logits), y) == pytest.approx(0.2278, abs=1e-4)
    assert np.mean(per_member) == pytest.approx(0.2278, abs=1e-4)
    with pytest.raises(DubitoError, match="from_logits"):
        Prediction.from_probs([[3, -1]])


def test_a_tiny_probability_stays_finite():
    assert metrics.nll(Prediction.from_logits([[[0, -2000]]] * 2), [1]) == pytest.approx(2000)


def test_weights_by_member_and_by_row():
    probs = np.random.default_rng(0).dirichlet(np.ones(3), (2, 4))
    assert_allclose(
        Prediction.from_probs(probs, weights=[3, 1]).probs, np.average(probs, 0, [3, 1])
    )
    weights = np.array([[1, 0, 0.5, 0.2], [0, 1, 0.5, 0.8]])
    p = Prediction.from_probs(torch.tensor(probs, requires_grad=True), weights=weights)
    mixed = np.einsum("mr,mrk->rk", weights, probs)
    assert_allclose(p.probs, mixed)
    assert_allclose(p.aleatoric, (weights * stats.entropy(probs, axis=-1)).sum(0))
    assert_allclose(p.log_prob([0, 1, 2, 0]), np.log(mixed[range(4), [0, 1, 2, 0]]))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_intervals_are_the_mixtures_quantiles(scale):
    rng = np.random.default_rng(0)
    means, stds = scale * rng.normal(0, 5, (3, 50)), scale * rng.uniform(0.1, 2, (3, 50))
    bounds = Prediction.from_gaussians(means, stds**2).interval(0.8)
    for bound, share in zip(bounds, (0.1, 0.9), strict=True):
        assert_allclose(stats.norm.cdf(bound, means, stds).mean(0), share, atol=1e-9)


def test_rows_can_be_selected_and_joined():
    p = Prediction.from_logits(np.random.default_rng(0).normal(size=(2, 5, 3)), classes=[*"abc"])
    assert p[1].probs.shape == (1, 3)
    assert_array_equal(join_rows(map(distribution_of, [p[:2], p[2:]])).probs, p.probs)
    assert_array_equal(p[::-2].probs, p.probs[::-2])
    assert_array_equal(p[np.array([4, 0], np.uint8)].probs, p.probs[[4, 0]])
    assert (p[:0].probs.shape, p[:0].epistemic.shape) == ((0, 3), (0,))
    assert_array_equal(p[p.point == "a"].point, ["a"] * (p.probs.argmax(1) == 0).sum())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Prediction.from_probs([0.5, 0.5]), "rows, classes"),
        (lambda: Prediction.from_probs([[np.nan, 1]]), "between 0 and 1"),
        (lambda: Prediction.from_logits([[np.nan, 1]]), "NaN"),
        (lambda: Prediction.from_logits([[1], [2]]), "one column for each class"),
        (lambda: Prediction.from_logits([[0, 1]], weights=[1, 2]), "weights must have shape"),
        (lambda: Prediction.from_logits([[0, 1]], weights=[-1]), "not negative"),
        (lambda: Prediction.from_gaussians([0], [0]), "above 0"),
        (lambda: Prediction.from_gaussians([0, 1], [1]), "one variance for each mean"),
        (lambda: Prediction.from_gaussians([0], [1]).interval(90), "below 1"),
        (lambda: Prediction.from_logits([[0, 1]]).log_prob([-1]), "classes are 0, 1"),
        (lambda: Prediction.from_logits([[0, 1]]).log_prob([0, 1]), "1 rows but y has 2"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(DubitoError, match=message):
        make()


def test_arrays_of_any_type_and_layout_and_results_that_may_be_edited():
    records = np.zeros(3, [("row", "i4"), ("y", "f8")])
    p = Prediction.from_gaussians(np.zeros(3), 4)
    assert_allclose(p.log_prob(records["y"]), stats.norm(0, 2).logpdf(0))
    p.std[:] = p.total[:] = 0
    assert_array_equal([p.std, p.total], [[2] * 3, [4] * 3])
    assert p.quantile(1e-200) == pytest.approx(stats.norm(0, 2).ppf(1e-200))
    single = Prediction.from_probs(np.full((1, 2), 0.5, "float32"))
    assert_allclose(single.total, np.log(2), rtol=1e-6)


def test_a_notebook_shows_its_first_rows_with_labels_as_text():
    page = Prediction.from_probs([[0.25, 0.75]] * 30, classes=["a", "<b>"])._repr_html_()
    assert (page.count("&lt;b&gt;"), page.count("0.75"), "30 rows" in page) == (10, 10, True)
    assert "8.289707" in Prediction.from_gaussians([5.0], 4)._repr_html_()  # 5 + 2 × 1.645
