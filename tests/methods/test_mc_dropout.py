import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import Small, planned
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Regressor, methods


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, x):
        return self.layer(F.dropout(x, 0.25, self.training))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.variance, self.body = nn.Linear(8, 1), nn.Linear(8, 1), nn.Linear(4, 8)

    def forward(self, x):
        hidden = self.body(x).relu()
        return self.mean(hidden), self.variance(hidden)


class RowsSecond(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.layer = nn.Dropout(), nn.Linear(4, 3)

    def forward(self, x):
        return self.layer(self.dropout(x.T).T)


def test_passes_have_the_moments_of_dropout_called_as_a_function(line):
    model = Regressor(Functional, "mc-dropout(passes=600)", epochs=5, lr=0.05, execution="loop")
    X, y = line[0][:5], line[1]
    p = model.fit(*line).predict_dist(X)
    weight, bias = (t.numpy() for t in model.dubito_model_.fitted.weights[0].values())
    terms = X * weight * y.std()
    assert_allclose(p.epistemic, (terms**2).sum(1) * 0.25 / 0.75, rtol=0.2)
    assert (
        abs(p.mean - terms.sum(1) - bias * y.std() - y.mean()) < 4 * np.sqrt(p.epistemic / 600)
    ).all()


def test_a_pass_is_the_network_in_evaluation_mode_under_one_mask(blobs):
    plan, data = planned(*blobs, members=1, net=Small)
    passes = methods.MCDropout(passes=4).fit(plan, data)
    net, x = methods.Single().fit(plan, data).modules(torch.device("cpu"))[0], data.train.x
    hidden = net[2](net[1](net[0](x)))
    masks = torch.cartesian_prod(*[torch.tensor([0, 1.25])] * 8)
    candidates = net[4](hidden * masks[:, None])
    gaps = (passes.outputs(x)[:, None] - candidates).abs().amax((2, 3)).min(1)
    assert gaps.values.max() < 1e-5
    assert len(gaps.indices.unique()) > 1


@pytest.mark.parametrize(
    ("net", "rate", "after"),
    [("lenet5", 0.5, {nn.Conv2d: 2, nn.Linear: 2}), ("resnet20", 0.1, {nn.ReLU: 19})],
)
def test_dropout_is_added_where_the_published_networks_have_it(digits, net, rate, after):
    plan, data = planned(digits.X_train[:20], digits.y_train[:20], net=net)
    architecture = methods.MCDropout().prepare(plan, data).architecture
    kinds = [type(architecture.build(0).get_submodule(name)) for name in architecture.after]
    assert (architecture.rate, {kind: kinds.count(kind) for kind in kinds}) == (rate, after)


def test_a_module_without_dropout_gets_it_before_its_heads(line, tmp_path):
    model = Regressor(TwoHeads, "mc-dropout", epochs=2).fit(*line)
    assert model.dubito_model_.fitted.architecture.base.after == ("body",)
    assert model.execution_.startswith("loop: there is only one member")
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", net=TwoHeads).predict_dist(line[0])
    assert_array_equal(loaded.epistemic, model.predict_dist(line[0]).epistemic)
    assert loaded.epistemic.min() > 0


def test_rows_are_independent_wherever_their_axis_is(blobs):
    model = Classifier(RowsSecond, "ensemble(mc-dropout(passes=3), members=2)", epochs=1).fit(
        *blobs
    )
    whole = model.predict_dist(blobs[0])
    assert whole.members == 6
    assert_allclose(model.predict_proba(blobs[0][4:8]), whole.probs[4:8], atol=1e-6)


def test_the_rate_replaces_a_modules_own(blobs):
    def doubt(method):
        return (
            Classifier(Small, method, epochs=3).fit(*blobs).predict_dist(blobs[0]).epistemic.mean()
        )

    assert doubt("mc-dropout(rate=0.01)") < doubt("mc-dropout") / 5


@pytest.mark.parametrize(
    ("net", "method", "message"),
    [
        (lambda: nn.Linear(4, 2), "mc-dropout", "Add nn.Dropout"),
        (Functional, "mc-dropout(rate=0.1)", "own rate"),
    ],
)
def test_clear_refusals(line, net, method, message):
    with pytest.raises(DubitoError, match=message):
        Regressor(net, method).fit(*line)
