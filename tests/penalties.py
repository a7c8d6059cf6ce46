"""A step of made-up outputs, for checking a penalty against its equation."""

import numpy as np
import torch

from dubito.core.plan import Clock, Step
from dubito.uncertainty.likelihoods.categorical import Categorical


def made_up_step(members=3, classes=5, rows=6):
    rng = torch.Generator().manual_seed(0)
    z = torch.randn(members, rows, classes, generator=rng, dtype=torch.float64).requires_grad_()
    y = (torch.arange(rows) % classes).expand(members, rows)
    return Step(None, y, z, Clock(5, 10, 0), Categorical(np.arange(classes)), None, lambda z: z)


def wrong_probabilities(step, row):
    """(members, classes - 1), with the true class's column cut out."""
    probs = step.outputs[:, row].softmax(-1)
    return probs[:, torch.arange(probs.shape[1]) != step.y[0, row]]


def assert_same_with_gradients(found, expected, of, **tolerances):
    pairs = [(value, *torch.autograd.grad(value, of)) for value in (found, expected)]
    torch.testing.assert_close(*pairs, **tolerances)
