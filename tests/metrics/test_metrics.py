from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn import metrics as sk
from torchmetrics import functional as tm

from dubito import DubitoError, Prediction, metrics

rng = np.random.default_rng(0)
LOGITS = 2 * rng.normal(size=(400, 5)) + rng.normal(size=(4, 400, 5))
Y = (LOGITS[0] + 2 * rng.normal(size=(400, 5))).argmax(1)
P, UNKNOWN = Prediction.from_logits(LOGITS), Prediction.from_logits(rng.normal(0, 2, (4, 150, 5)))
PROBS = torch.tensor(LOGITS).softmax(-1).mean(0)
MEANS, STDS = rng.normal(size=(3, 20)), rng.uniform(0.3, 2, (3, 20))
WEIGHTS, TARGETS = rng.dirichlet(np.ones(3), 20).T, rng.normal(0, 2, 20)
G = Prediction.from_gaussians(MEANS, STDS**2, weights=WEIGHTS)


def test_scores_equal_scikit_learns():
    assert metrics.nll(P, Y) == pytest.approx(sk.log_loss(Y, PROBS))
    assert metrics.accuracy(P, Y) == pytest.approx(sk.accuracy_score(Y, PROBS.argmax(1)))
    assert metrics.brier(P, Y) == pytest.approx(5 * sk.mean_squared_error(np.eye(5)[Y], PROBS))
    mean = (WEIGHTS * MEANS).sum(0)
    assert metrics.rmse(G, TARGETS) == pytest.approx(sk.root_mean_squared_error(TARGETS, mean))


@pytest.mark.parametrize("bins", [1, 10, 20])
def test_ece_equals_torchmetrics(bins):
    expected = tm.calibration_error(PROBS, torch.tensor(Y), "multiclass", bins, num_classes=5)
    assert metrics.ece(P, Y, bins=bins) == pytest.approx(float(expected), abs=1e-6)


def test_a_confidence_of_one_is_in_the_last_bin():
    p = Prediction.from_probs([[0.92, 0.08], [1, 0]])
    assert metrics.ece(p, [0, 1], bins=10) == pytest.approx(0.46)


def test_a_confidence_on_an_edge_is_in_the_bin_below():
    edges = np.arange(11, 21) / 20
    p = Prediction.from_probs(np.stack([edges, 1 - edges], 1))
    assert metrics.reliability(p, [0] * 10).rows.tolist() == [0] * 10 + [1] * 10


def test_equal_count_bins():
    confidence, right = PROBS.max(1).values.numpy(), PROBS.argmax(1).numpy() == Y
    gaps = (confidence - right)[confidence.argsort()].reshape(20, -1).mean(1)
    assert metrics.ece(P, Y, binning="count") == pytest.approx(abs(gaps).mean())


def test_diversity_the_slow_way():
    point_outputs = LOGITS.argmax(-1)
    expected = np.mean([(a != b).mean() for a, b in combinations(point_outputs, 2)])
    assert metrics.disagreement(P) == pytest.approx(expected)
    assert metrics.disagreement(P.member(0)) == 0
    probs = torch.tensor(LOGITS).softmax(-1)
    right = [point_outputs[probs[:, row, y].argmax(), row] == y for row, y in enumerate(Y)]
    assert metrics.oracle_accuracy(P, Y) == pytest.approx(np.mean(right))


def test_detection_equals_torchmetrics():
    entropy = np.concatenate([stats.entropy(p.probs, axis=1) for p in (P, UNKNOWN)])
    scores, labels = torch.tensor(entropy / 2), (torch.arange(550) >= 400).long()
    assert metrics.auroc(P, UNKNOWN) == pytest.approx(float(tm.auroc(scores, labels, "binary")))
    precision = float(tm.average_precision(scores, labels, "binary"))
    assert metrics.aupr(P, UNKNOWN) == pytest.approx(precision)
    specificity, _ = tm.specificity_at_sensitivity(scores, labels, "binary", 0.95)
    assert metrics.fpr95(P, UNKNOWN) == pytest.approx(1 - float(specificity), abs=1e-6)


def test_risk_coverage_the_slow_way():
    wrong = (PROBS.argmax(1).numpy() != Y)[stats.entropy(PROBS, axis=1).argsort()]
    risks = [wrong[:count].mean() for count in range(1, 401)]
    assert_allclose(metrics.risk_coverage(P, Y), [np.arange(1, 401) / 400, risks])
    assert metrics.aurc(P, Y) == pytest.approx(np.mean(risks))


def test_tied_rows_share_their_risk():
    p = Prediction.from_probs([[0.9, 0.1]] * 2)
    assert metrics.aurc(p, [0, 1]) == metrics.aurc(p, [1, 0]) == 0.5


def test_regression_scores_equal_numerical_integrals():
    def gap(z, row):
        cdf = WEIGHTS[:, row] @ stats.norm.cdf(z, MEANS[:, row], STDS[:, row])
        return (cdf - (z >= TARGETS[row])) ** 2

    areas = [integrate.quad(gap, -25, 25, (row,), points=[TARGETS[row]])[0] for row in range(4)]
    assert metrics.crps(G[:4], TARGETS[:4]) == pytest.approx(np.mean(areas))
    density = (WEIGHTS * stats.norm.pdf(TARGETS, MEANS, STDS)).sum(0)
    assert metrics.nll(G, TARGETS) == pytest.approx(-np.log(density).mean())


def test_intervals_of_a_standard_normal():
    p, y = Prediction.from_gaussians(np.zeros(100), 1), stats.norm.ppf(np.arange(0.005, 1, 0.01))
    assert metrics.coverage(p, y, 0.8) == 0.8
    assert metrics.interval_width(p, 0.95) == pytest.approx(2 * 1.959964)
    assert_allclose(*metrics.quantile_curve(p, y))


def test_mean_rank_averages_seeds_first():
    rows = [
        ("a", 0, 0.0),
        ("a", 0, 0.0),
        ("a", 0, 9.0),
        ("b", 0, 1.0),
        ("a", 5, 3.0),
        ("b", 5, 2.0),
    ]
    frame = pd.DataFrame(rows, columns=["method", "level", "nll"]).assign(shift="s", brier=1.0)
    ranks = metrics.mean_rank(frame.assign(ece=frame.nll))
    assert ranks.to_dict() == pytest.approx({"b": 3.5 / 3, "a": 5.5 / 3})


def test_labels_follow_the_classes():
    p = Prediction.from_probs([[0.1, 0.9]] * 2, classes=["no", "yes"])
    assert metrics.nll(p, pd.Series(["yes", "yes"])) == pytest.approx(0.1054, abs=1e-4)
    assert metrics.accuracy(Prediction.from_probs([[0.1, 0.9]] * 2), [True, False]) == 0.5


def test_the_wrong_kind_is_refused():
    with pytest.raises(DubitoError, match="from_probs"):
        metrics.nll(PROBS, Y)
    with pytest.raises(DubitoError, match="scores predicted classes"):
        metrics.ece(G, TARGETS)
