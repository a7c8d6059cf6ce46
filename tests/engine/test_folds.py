from dataclasses import replace

import pytest
import torch
from support import planned

from dubito.core.data import Data
from dubito.engine.loop import train


@pytest.mark.parametrize("execution", ["stacked", "loop"])
def test_a_member_with_a_fold_equals_one_trained_alone_on_that_split(line, execution):
    settings = {"net": "mlp(hidden=[32])", "epochs": 12, "patience": 1, "lr": 0.05}
    plan, data = planned(*line, execution=execution, **settings)
    orders = torch.stack([torch.arange(200).roll(40 * member) for member in range(3)])
    folds, samples = orders[:, :40], orders[:, 40:]
    together = train(replace(plan, samples=samples, folds=folds), data)
    assert together.run.curves["loss"].isnan().any()
    for member in range(3):
        split = Data(data.train.take(samples[member]), data.train.take(folds[member]))
        alone = train(plan.only(torch.tensor([member])), split)
        torch.testing.assert_close(together.weights[member], alone.weights[0], atol=1e-4, rtol=0)
        for name in ("loss", "validation_loss"):
            found = together.run.curves[name][member]
            torch.testing.assert_close(
                found[~found.isnan()], alone.run.curves[name][0], atol=1e-4, rtol=0
            )
