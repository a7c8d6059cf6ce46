import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import planned
from torch import nn
from torch.nn import functional as F

from dubito import Classifier, DubitoError, Regressor, methods
from dubito.methods.laplace.curvature import Full
from dubito.methods.laplace.linearisation import LinearisedBatch
from dubito.uncertainty.likelihoods.gaussian import Gaussian


def tiny(outputs=3, *more):
    return lambda: nn.Sequential(nn.Linear(4, 2), nn.Tanh(), nn.Linear(2, outputs), *more).double()


def fitted(X, y, net, **options):
    plan, data = planned(X[:30], y[:30], members=1, net=net, epochs=20, lr=0.05)
    posterior = methods.Laplace(**options).fit(plan, data)
    return posterior, posterior.network.modules(torch.device("cpu"))[0], data.train.x, data.train.y


def brute_force(net, x, y):
    """The last layer's features, weights, and the Hessian of the summed loss in them."""
    features = F.pad(net[:2](x).detach(), (0, 1), value=1)
    weights = torch.cat([net[2].weight, net[2].bias[:, None]], 1).detach()

    def loss(flat):
        return F.cross_entropy(features @ flat.view_as(weights).T, y, reduction="sum")

    return features, weights, torch.autograd.functional.hessian(loss, weights.flatten())


def probit(logits, variances):
    return (logits / (1 + math.pi / 8 * variances).sqrt()).softmax(-1).detach()


@pytest.mark.parametrize("structure", ["full", "diagonal", "kronecker"])
@pytest.mark.parametrize("more", [(), (nn.LogSoftmax(1),)])
def test_the_last_layer_equals_a_brute_force_hessian(blobs, structure, more):
    posterior, net, x, y = fitted(*blobs, tiny(3, *more), structure=structure, prior_variance=2)
    features, weights, hessian = brute_force(net, x, y)
    if structure == "diagonal":
        hessian = hessian.diag().diag()
    if structure == "kronecker":
        each = [p.diag() - p.outer(p) for p in (features @ weights.T).softmax(-1)]
        hessian = torch.kron(sum(each) / len(x), features.T @ features)
    covariance = (hessian + torch.eye(9) / 2).inverse().view(3, 3, 3, 3)
    variances = torch.einsum("nd,kdke,ne->nk", features, covariance, features)
    p = posterior.predict(x)
    assert_allclose(p.probs, probit(features @ weights.T, variances), atol=1e-9)
    assert p.epistemic.min() > 0
    many = fitted(
        *blobs, tiny(3, *more), structure=structure, prior_variance=2, link="sampled", samples=20000
    )[0]
    rng = torch.Generator().manual_seed(0)
    noise = (
        torch.randn(20000, 9, generator=rng).double()
        @ torch.linalg.cholesky(covariance.view(9, 9)).T
    )
    expected = (features @ (weights + noise.view(-1, 3, 3)).mT).softmax(-1).mean(0)
    assert_allclose(many.predict(x).probs, expected, atol=0.012)


def test_the_default_prior_maximises_the_evidence(blobs):
    posterior, net, x, y = fitted(*blobs, tiny())
    _, weights, hessian = brute_force(net, x, y)
    grid = np.geomspace(1e-3, 1e2, 2000)
    costs = [
        d * weights.square().sum() + (hessian + d * torch.eye(9)).logdet() - 9 * np.log(d)
        for d in grid
    ]
    assert posterior.precision == pytest.approx(grid[np.argmin(costs)], rel=0.01)


class Branching(nn.Sequential):
    def forward(self, x):
        return super().forward(x) if x.abs().max() < 1e6 else None


@pytest.mark.parametrize("make", [tiny(), lambda: Branching(*tiny()())])
def test_all_weights_equal_the_gauss_newton_diagonal(blobs, make):
    posterior, net, x, _ = fitted(*blobs, make, structure="all-diagonal", prior_variance=2)
    jacobians = torch.stack(
        [
            torch.cat(
                [
                    g.flatten()
                    for g in torch.autograd.grad(net(row[None])[0, k], [*net.parameters()])
                ]
            )
            for row in x
            for k in range(3)
        ]
    ).view(30, 3, -1)
    pairs = zip(jacobians, net(x).softmax(-1).detach(), strict=True)
    diagonal = sum(j.T @ (p.diag() - p.outer(p)) @ j for j, p in pairs).diag()
    expected = probit(net(x), jacobians.square() @ (1 / (diagonal + 0.5)))
    assert_allclose(posterior.predict(x).probs, expected, atol=1e-9)


def test_a_line_through_the_origin():
    x = torch.tensor([[1.0], [2], [3]], dtype=torch.float64)
    piece = LinearisedBatch(x, x, slice(0, 1))
    curvature = Full.of([piece], Gaussian(noise=1))
    assert_allclose(curvature.spread(piece, 1 / (curvature.spectrum + 1)), x**2 / 15)


@pytest.mark.parametrize("outputs", [1, 2])
def test_regression_is_bayesian_linear_regression_on_the_features(line, outputs):
    posterior, net, x, _ = fitted(*line, tiny(outputs), prior_variance=2)
    plain, scale = posterior.network.predict(x), posterior.network.likelihood.scale
    features = F.pad(net[:2](x), (0, 1), value=1).detach().numpy()
    precision = features.T / (plain.total / scale**2) @ features + np.eye(3) / 2
    doubt = np.einsum("nd,de,ne->n", features, np.linalg.inv(precision), features) * scale**2
    p = posterior.predict(x)
    assert_allclose([p.mean, p.aleatoric, p.epistemic], [plain.mean, plain.total, doubt], rtol=1e-6)


def test_one_logit_is_logistic_regression(blobs):
    posterior, net, x, _ = fitted(blobs[0], blobs[1] > 0, tiny(1), prior_variance=2)
    features, logits = F.pad(net[:2](x), (0, 1), value=1), net(x)[:, 0]
    hessian = features.T * (logits.sigmoid() * (1 - logits.sigmoid())) @ features
    variances = (features @ (hessian + torch.eye(3) / 2).inverse() * features).sum(1)
    expected = (logits / (1 + math.pi / 8 * variances).sqrt()).sigmoid().detach()
    assert_allclose(posterior.predict(x).probs[:, 1], expected, atol=1e-9)


def test_a_thousand_classes_take_the_kronecker_structure():
    X, y = np.random.default_rng(0).normal(size=(1000, 4)), np.arange(1000)
    model = Classifier("mlp(hidden=[128])", "laplace", epochs=1).fit(X, y)
    stored = vars(model.dubito_model_.fitted.curvature).values()
    assert sum(tensor.nbytes for tensor in stored) < 10e6
    assert_allclose(model.predict_proba(X[:9]).sum(1), 1)
    with pytest.raises(DubitoError, match="structure=kronecker"):
        model.set_params(method="laplace(structure=full)").fit(X, y)


def test_each_member_of_an_ensemble_gets_a_posterior(line):
    models = (
        Regressor(method=m, epochs=1).fit(*line)
        for m in ("laplace(ensemble)", "ensemble(laplace)", "ensemble")
    )
    inside, outside, plain = (model.predict_dist(line[0]) for model in models)
    assert_allclose(inside.epistemic, outside.epistemic)
    assert (inside.epistemic > plain.epistemic).all()


def test_a_network_without_a_last_linear_layer(blobs):
    with pytest.raises(DubitoError, match="all-diagonal"):
        Classifier(tiny(3, nn.Tanh()), "laplace").fit(*blobs)
