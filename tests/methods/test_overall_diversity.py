import numpy as np
import pytest
import torch
from penalties import assert_same_with_gradients, made_up_step
from scipy.stats import kstest
from support import Small, planned, rows_of

from dubito.core.data import Data
from dubito.methods import OverallDiversity

METHOD = OverallDiversity(members=3, weight=2, decay=1)


def penalised(blobs, x):
    """The penalty on made-up outputs, with those outputs and the inputs that it asked for."""
    step, asked = made_up_step(), []

    def forward(x, training):
        asked.append(x)
        return step.outputs

    plan = METHOD.coupled(planned(*blobs)[0], Data(rows_of(x, torch.zeros(len(x)))))
    value = plan.penalty(step._replace(x=x.expand(3, *x.shape), outputs=None, forward=forward))
    return value, step.outputs, asked[0]


def test_it_rewards_the_variance_on_uniform_inputs(blobs):
    x = torch.linspace(0, 1, 2000)[:, None] ** 4 * torch.tensor([1, 10]) + torch.tensor([0, -3])
    value, z, asked = penalised(blobs, x)
    variance = z.softmax(-1).var(0, correction=0).sum(-1)
    assert_same_with_gradients(value, -2 * 3 * (variance / (1 + variance)).mean(), z)
    assert (asked == asked[0]).all()
    assert kstest(asked[0, :, 0], "uniform").pvalue > 0.01
    assert kstest(asked[0, :, 1], "uniform", (-3, 10)).pvalue > 0.01


def test_indices_are_drawn_whole(blobs):
    asked = penalised(blobs, torch.tensor([[2], [5]]).repeat(1000, 1))[2]
    assert np.bincount(asked[0, :, 0]) / 2000 == pytest.approx([0, 0, *[0.25] * 4], abs=0.03)


def test_the_noise_stays_out_of_batch_norm(blobs):
    plan, data = planned(*blobs, members=1, net=Small, lr=1e-12, epochs=1)
    with_noise = METHOD.fit(plan, data).weights[0]
    assert with_noise["1.num_batches_tracked"] == len(plan.batch_sizes(120))
