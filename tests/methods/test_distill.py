from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm, spearmanr
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.engine.checkpoint import SharedCheckpointDir
from dubito.methods import Ensemble
from dubito.methods.distillation.mixture import StudentMixture
from dubito.methods.distillation.student import StudentGaussian
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture
from dubito.uncertainty.prediction import prediction_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2)).astype(np.float32)
AROUND = 1.5 * RNG.normal(size=(300, 2)).astype(np.float32)
RUN = {"epochs": 6, "batch_size": 64, "lr": 0.02}


def net(outputs):
    return lambda: nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, outputs))


def teacher_and_student(monkeypatch, kind, outputs, y, student_epochs=120):
    teachers, fit = [], Ensemble.fit
    monkeypatch.setattr(Ensemble, "fit", lambda *a: teachers.append(fit(*a)) or teachers[-1])
    # Many stand-ins, since it is asked about rows beyond the training rows.
    student = kind(net(outputs), f"distill({student_epochs=}, share=0.5)", **RUN).fit(X, y)
    return teachers[0].predict(torch.tensor(AROUND)), student


@pytest.mark.parametrize("outputs", [1, 3])
def test_it_learns_the_ensembles_classes_and_disagreement(monkeypatch, outputs):
    y = (X[:, 0] * X[:, 1] > 0).astype(int) + (X[:, 0] > 1) * (outputs == 3)
    teacher, student = teacher_and_student(monkeypatch, Classifier, outputs, y)
    p = student.predict_dist(AROUND)
    assert p.members == 1
    assert abs(p.probs - teacher.probs).mean() < 0.02
    assert p.epistemic.mean() == pytest.approx(teacher.epistemic.mean(), rel=0.25)
    assert spearmanr(p.epistemic, teacher.epistemic)[0] > 0.6
    np.testing.assert_allclose(p.aleatoric + p.epistemic, -(p.probs * np.log(p.probs)).sum(1))
    np.testing.assert_array_equal(p[5:9].epistemic, p.epistemic[5:9])


@pytest.mark.parametrize("outputs", [1, 2])
def test_it_learns_a_number_with_both_parts_of_its_variance(monkeypatch, outputs):
    y = 100 * (np.sin(2 * X[:, 0]) + RNG.normal(0, 0.2, len(X)))
    teacher, student = teacher_and_student(monkeypatch, Regressor, outputs, y)
    p = student.predict_dist(AROUND)
    assert np.median(abs(p.mean - teacher.mean) / teacher.std) < 0.1
    assert np.median(abs(np.log(p.total / teacher.total))) < 0.15
    assert spearmanr(p.epistemic, teacher.epistemic)[0] > 0.6


def test_the_loss_for_a_number_is_its_nll_on_the_teachers_draws():
    student, outputs = StudentGaussian(5.0, 2.0, noise=3.0), torch.tensor([[0.3, -0.5, 0.0]])
    means, variances = torch.tensor([[4.0], [7.0]]).double(), torch.tensor([[1.0], [4.0]]).double()
    teacher = NormalMixture(torch.full((2, 1), 0.5).double(), means, variances)
    draws = np.random.default_rng(0).normal([4, 7], [1, 2], (200_000, 2)).ravel()
    expected = float(student.nll(outputs, student.encode(draws)).mean())
    assert float(student.cross_entropy(outputs, teacher)) == pytest.approx(expected, rel=3e-3)


def test_the_file_holds_one_network_and_calibration_keeps_the_share(tmp_path):
    y, sizes = X[:, 0] > 0, {}
    for method in ("ensemble", "distill"):
        clf = Classifier("mlp", method, epochs=1).fit(X, y)
        clf.save(tmp_path / method)
        sizes[method] = (tmp_path / method).stat().st_size
    assert sizes["distill"] < sizes["ensemble"] / 3
    before, after = clf.predict_dist(X), dubito.load(tmp_path / "distill").calibrate(-X, ~y)
    after = after.predict_dist(X)
    assert abs(after.total - before.total).max() > 0.01
    np.testing.assert_allclose(after.epistemic / after.total, before.epistemic / before.total, 1e-3)


@pytest.mark.parametrize("likelihood", ["positive", "count", "bounded(0, 30)"])
def test_it_learns_a_target_with_limits(monkeypatch, tmp_path, likelihood):
    y = np.random.default_rng(0).poisson(np.exp(1 + 0.7 * X[:, 0])).clip(max=30)
    kind = partial(Regressor, likelihood=likelihood)
    teacher, student = teacher_and_student(monkeypatch, kind, 2, y, student_epochs=60)
    student.save(tmp_path / "m")
    p, draws = dubito.load(tmp_path / "m", net(2)).predict_dist(AROUND), teacher.sample(1, 0)[0]
    assert p.members == student.dubito_model_.fitted.members == 3
    assert np.median(abs(p.mean - teacher.mean) / teacher.std) < 0.1
    assert np.mean(teacher.log_prob(draws) - p.log_prob(draws)) < 0.1
    assert spearmanr(p.epistemic, teacher.epistemic)[0] > 0.4


def test_a_mixtures_loss_and_its_split_of_the_variance_are_the_obvious_ones():
    starts = torch.tensor([[[-2.0, 0]], [[1.0, -1]]])
    mixture = StudentMixture(5.0, 2.0, base=Gaussian(5.0, 2.0), steps=torch.ones(2), starts=starts)
    outputs, y = torch.zeros(1, 1, mixture.width), 6.0
    outputs[..., [4, -1]] = 1.0  # The first weight's logit, and the share's.
    weights, means = softmax([1, 0]), 5 + 2 * np.array([-2, 1])
    variances = 4 * np.log1p(np.exp([0, -1]))
    density = weights @ norm.pdf(y, means, np.sqrt(variances))
    total = weights @ (variances + (means - weights @ means) ** 2)
    p = prediction_of(mixture.distribution(outputs))
    found = [p.log_prob([y])[0], p.epistemic[0], p.aleatoric[0]]
    np.testing.assert_allclose(found, [np.log(density), *total * softmax([1, 0])], 1e-5)
    nll = mixture.nll(outputs, mixture.encode(np.array([y]))[None])
    assert float(nll) == pytest.approx(-np.log(2 * density), rel=1e-5)


def test_a_student_is_not_shared_between_teachers(tmp_path):
    run = {
        "method": "distill(single, student_epochs=1)",
        "checkpoint": SharedCheckpointDir(tmp_path),
    }
    short, long = (Classifier(net(2), epochs=n, lr=0.05, **run).fit(X, X[:, 0] > 0) for n in (1, 3))
    assert abs(short.predict_proba(X) - long.predict_proba(X)).max() > 1e-3


def test_a_fitted_ensemble_is_distilled_as_it_stands():
    y = X[:, 0] * X[:, 1] > 0
    teacher = Classifier(net(2), "ensemble", **RUN).fit(X, y)
    student = Classifier(teacher, "distill(student_epochs=40)", **RUN | {"epochs": 0}).fit(X, y)
    assert abs(student.predict_proba(X) - teacher.predict_proba(X)).mean() < 0.02
    with pytest.raises(DubitoError, match="has 5 members"):
        Classifier(teacher, "distill(ensemble(members=2), student_epochs=1)", epochs=0).fit(X, y)
