"""A prediction as one tensor that gradients pass through.

Answers are (..., rows, classes) log probabilities, or (..., rows, 1) means in the target's units.
"""

import torch
from torch import Tensor

from dubito.likelihoods.base import Gaussian, Likelihood


def answers_from(outputs: Tensor, likelihood: Likelihood) -> Tensor:
    """The answers that a network's outputs stand for, in float64 on the CPU."""
    outputs = outputs.cpu().double()
    if isinstance(likelihood, Gaussian):
        return outputs[..., :1] * likelihood.scale + likelihood.centre
    return outputs.log_softmax(-1)


def are_means(answers: Tensor) -> bool:
    """Whether these answer a regression."""
    return answers.shape[-1] == 1


def mixed(answers: Tensor, log_weights: Tensor | None = None) -> Tensor:
    """The mixture over the first axis. The weights are (members, rows or 1), or else equal."""
    logs = torch.zeros(len(answers), 1) if log_weights is None else log_weights
    logs = logs.to(answers).log_softmax(0)[..., None]
    return (logs.exp() * answers).sum(0) if are_means(answers) else (logs + answers).logsumexp(0)
