import numpy as np
import torch
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from support import rows_of

from dubito.methods.blend.gaussian_process import GaussianProcess
from dubito.methods.blend.kernel import Kernel, Targets
from dubito.uncertainty.likelihoods.gaussian import Gaussian


def test_the_mean_and_the_left_out_error_are_scikit_learns(line, monkeypatch):
    monkeypatch.setattr("dubito.methods.blend.kernel._BLUR", 1e-20)
    for module in ("kernel", "gaussian_process"):
        monkeypatch.setattr(f"dubito.methods.blend.{module}.CHUNK_VALUES", 100)
    x, y = (torch.tensor(each[:30]) for each in line)
    lengths = np.array([[1, 2, 3, 4], [0.5, 0.5, 1, 9]])
    kernel = Kernel(torch.tensor(lengths), torch.tensor([2, 0.3, 0.1], dtype=torch.float64))
    theirs = 2 * Matern(lengths[0] * 3**0.5, nu=1.5) + 0.3 * Matern(lengths[1], nu=0.5)
    oracle = GaussianProcessRegressor(theirs, alpha=float(kernel.noise(1)), optimizer=None)
    targets = Targets.of(rows_of(x, y), of_logs=False)
    ours = GaussianProcess.of(rows_of(x, y), Gaussian(), kernel)
    expected = targets.centre + targets.scale * oracle.fit(x, targets.y).predict(line[0][30:])
    assert_allclose(ours.predict(torch.tensor(line[0][30:])).mean, expected, atol=1e-5)
    others = ~np.eye(30, dtype=bool)
    left_out = [oracle.fit(x[kept], targets.y[kept]).predict(x[~kept])[0] for kept in others]
    assert_allclose(kernel.error(targets), np.sum((targets.y.numpy() - left_out) ** 2), 1e-5)


def test_the_slopes_of_the_likelihood_are_autograds(line):
    (x, y), weight = (torch.tensor(each[:40]) for each in line), torch.linspace(0.5, 2, 40).double()
    logs = torch.linspace(-1, 1, 11, dtype=torch.float64).requires_grad_()
    kernel = Kernel(logs[:8].exp().view(2, 4), logs[8:].exp())
    distances = (torch.cdist(*[x / kernel.lengths[:, None]] * 2) ** 2 + 1e-4).sqrt()
    parts = torch.stack([1 + distances[0], torch.ones(40, 40)]) * (-distances).exp()
    covariance = (kernel.sizes[:2, None, None] * parts).sum(0) + kernel.noise(weight).diag()
    (-2 * torch.distributions.MultivariateNormal(0 * y, covariance).log_prob(y)).backward()
    found = Kernel(kernel.lengths.detach(), kernel.sizes.detach()).slopes(x, y, weight)
    assert_allclose(found, logs.grad, rtol=1e-4)


def test_it_finds_what_near_copies_share():
    rng = np.random.default_rng(0)
    batch, x = rng.integers(60, size=500), rng.normal(size=(500, 2))
    x[:, 1] = rng.normal(size=60)[batch]
    y = np.sin(x[:, 0]) + 0.5 * rng.normal(size=60)[batch] + 0.1 * rng.normal(size=500)
    rows = rows_of(torch.tensor(x[:300]), torch.tensor(y[:300]))
    targets, rng = Targets.of(rows, of_logs=False), torch.Generator().manual_seed(0)
    kernel = Kernel.found_for(targets, rng).refined_on(targets, rng)
    p = GaussianProcess.of(rows, Gaussian(), kernel).predict(torch.tensor(x[300:]))
    assert np.std(p.mean - y[300:]) < 0.2


def test_cells_predict_nearly_as_every_row_does(monkeypatch):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(2600, 3)))
    y = x[:, 0].sin() + x[:, 1] * x[:, 2] + 0.2 * torch.tensor(rng.normal(size=len(x)))
    kernel = Kernel(x.new_tensor([[3, 3, 3], [1, 1, 1]]), x.new_tensor([4, 0.02, 0.04]))
    cells = GaussianProcess.of(rows_of(x[:2100], y[:2100]), Gaussian(), kernel)
    monkeypatch.setattr("dubito.methods.blend.gaussian_process._MOST_EXACT_ROWS", 2100)
    exact = GaussianProcess.of(rows_of(x[:2100], y[:2100]), Gaussian(), kernel)
    assert cells.coefficients.shape[1] < len(exact.coefficients) / 4
    p, q = exact.predict(x[2100:]), cells.predict(x[2100:])
    assert np.std(p.mean - q.mean) < 0.1 * np.std(p.mean - y[2100:].numpy())
    assert_allclose(q.std, p.std, rtol=0.01)
    assert_allclose(cells.predict(x[-1:]).mean, q.mean[-1:])
