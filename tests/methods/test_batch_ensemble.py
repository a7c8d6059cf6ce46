from dataclasses import replace

import numpy as np
import pytest
import torch
from support import planned
from torch.nn import functional as F

from dubito import Classifier
from dubito.core.plan import Optimizer
from dubito.methods import BatchEnsemble


def published(weights, x):
    """The paper's form, which scales the activations: ((x ⊙ s)·Wᵀ) ⊙ r + b."""
    for index, layer in enumerate(["net.0", "net.2"]):
        x = F.linear(x * weights[f"s.{index}"], weights[f"{layer}.weight"])
        x = x * weights[f"r.{index}"].T + weights[f"{layer}.bias"]
        x = x if index else F.silu(x)
    return x


@pytest.mark.parametrize("execution", ["stacked", "loop"])
def test_a_step_and_a_prediction_follow_the_published_form(blobs, execution):
    settings = {"net": "mlp(hidden=[6])", "epochs": 1, "batch_size": 120, "execution": execution}
    plan, data = planned(*blobs, members=1, **settings)
    before, after = (
        BatchEnsemble(3).fit(replace(plan, optimizer=Optimizer("sgd", lr, momentum=0)), data)
        for lr in (1e-30, 1)
    )
    assert after.run.execution == execution
    assert all(own["net.0.weight"] is after.weights[0]["net.0.weight"] for own in after.weights)
    x, y = data.train.x, data.train.y
    expected = torch.stack([published(own, x) for own in after.weights])
    torch.testing.assert_close(after.outputs(x).float(), expected)
    leaves = {id(t): t.clone().requires_grad_() for own in before.weights for t in own.values()}
    members = [{name: leaves[id(t)] for name, t in own.items()} for own in before.weights]
    (sum(F.cross_entropy(published(own, x), y) for own in members) / 3).backward()
    stepped = tuple({name: t - t.grad for name, t in own.items()} for own in members)
    torch.testing.assert_close(after.weights, stepped)


def test_the_image_mlp_is_stored_in_little_more_than_one_networks_room(tmp_path):
    # Enough held-out rows that the calibration data in the file is at its largest.
    X = np.random.default_rng(0).integers(256, size=(5100, 1, 28, 28), dtype=np.uint8)
    sizes = {}
    for method in ("single", "batch-ensemble"):
        model = Classifier("mlp", method, epochs=1, batch_size=128, validation=0.98)
        model.fit(X, np.arange(5100) % 10).save(tmp_path / "whole")
        # The rows that are kept for `adapt` take the same room beside any ensemble of five.
        model.dubito_model_ = replace(model.dubito_model_, held_out_sample=None)
        model.save(tmp_path / "m")
        sizes[method] = (tmp_path / "m").stat().st_size
    assert model.predict_dist(X[:2]).members == 5
    assert sizes["batch-ensemble"] - sizes["single"] < 0.1 * 4 * 240_610
    assert sizes["single"] < 4 * 240_610 + 330_000
    assert (tmp_path / "whole").stat().st_size < sizes["batch-ensemble"] + 700_000
