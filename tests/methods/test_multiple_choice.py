from dataclasses import replace

import numpy as np
import pytest
import torch
from support import planned
from torch.nn import functional as F

from dubito import Classifier
from dubito.core.plan import Optimizer
from dubito.methods import MultipleChoice


@pytest.mark.parametrize(("k", "warmup", "learners"), [(1, 0, 1), (2, 0, 2), (1, 0.5, 3)])
def test_a_step_moves_each_rows_best_members_alone(blobs, k, warmup, learners):
    plan, data = planned(*blobs, members=2, net="mlp(hidden=[4])", epochs=1, batch_size=120)
    plan = replace(plan, optimizer=Optimizer("sgd", lr=1, momentum=0))
    trained = MultipleChoice(members=3, k=k, warmup=warmup).fit(plan, data)
    modules = [*map(plan.architecture.build, trained.seeds)]
    each = [F.cross_entropy(m(data.train.x), data.train.y, reduction="none") for m in modules]
    for ensemble in (each[:3], each[3:]):
        torch.stack(ensemble).topk(learners, 0, largest=False).values.sum(0).mean().backward()
    for module, weights in zip(modules, trained.weights, strict=True):
        torch.testing.assert_close(weights, {n: p - p.grad for n, p in module.named_parameters()})


def test_members_are_validated_on_the_rows_that_they_win(blobs):
    method = "multiple-choice(k=1, warmup=0)"
    model = Classifier(method=method, epochs=3, patience=None).fit(*blobs)
    p, y = model.dubito_model_.held_out[0].prediction, model.dubito_model_.held_out[0].y
    best = -p.member_log_prob(y).max(0).mean()
    np.testing.assert_allclose(model.history_["validation_loss"][:, -1].sum(), best, rtol=1e-4)
