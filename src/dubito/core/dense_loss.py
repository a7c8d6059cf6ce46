"""A user's loss for masks or tags, such as Dice or a weighted cross-entropy."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.own_loss import LOSS_ERRORS, OwnLoss
from dubito.core.rows import Rows
from dubito.core.seeds import generator, seeded
from dubito.errors import DubitoError
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import Likelihood, describe_returned
from dubito.uncertainty.likelihoods.dense import Dense, mean_over_positions

_TORCH_IGNORES = -100


@checkpoint_tag("DenseLoss")
@dataclass(frozen=True, eq=False)
class DenseLoss(OwnLoss):
    """Calls it as torch's losses are called: with (rows, width, *size), and y of (rows, *size).

    It may give a loss for each row, or for each position.
    """

    likelihood: Dense | None = None

    def for_network(
        self, architecture: Architecture, likelihood: Likelihood, rows: Rows, device: torch.device
    ) -> DenseLoss:
        assert isinstance(likelihood, Dense)
        with seeded(0), torch.no_grad():
            module = architecture.build(0)
            module.eval()
            outputs = likelihood.read(module(rows.head(2)[[0, -1]]))
        # One logit for two classes is read with a 0 before it.
        is_padded = len(likelihood.labels) == 2 and not outputs[..., 0].any()
        width, function = outputs.shape[-1], self.function
        function = (
            copy.deepcopy(function).to(device) if isinstance(function, nn.Module) else function
        )
        columns = tuple(range(is_padded, width))
        loss = replace(self, function=function, likelihood=likelihood, width=width, columns=columns)
        with torch.inference_mode(False), torch.enable_grad(), seeded(0):
            made_up = torch.randn(outputs.shape, generator=generator(0), dtype=outputs.dtype)
            made_up = made_up.to(device).requires_grad_()
            total = loss(made_up[None], rows.y[None, [0, -1]].to(device)).sum()
            if not total.requires_grad:
                raise DubitoError(
                    "The loss has no gradient in the outputs. Compute it from them with torch's "
                    "functions, and without argmax, detach or NumPy."
                )
            used = torch.autograd.grad(total, made_up)[0].flatten(0, -2).any(0)
        ignored = tuple(column for column in columns if used.any() and not used[column])
        return replace(loss, signature=(f"{float(total.detach()):.4g}",), ignored=ignored)

    def suiting(self, likelihood: Likelihood) -> Likelihood:
        assert isinstance(likelihood, Dense)
        return replace(likelihood, base=super().suiting(likelihood.base))

    def _of_member(self, outputs: Tensor, y: Tensor) -> Tensor:
        assert self.likelihood is not None
        counted, ignore = self.likelihood.counted(y), self.likelihood.ignore
        outputs = self.likelihood.at_size(outputs[None], y.shape[1:])[0]
        outputs = outputs[..., self.columns[0] :].movedim(-1, 1)
        if y.is_floating_point():
            y = y.masked_fill(~counted, 0)  # NaN would reach the gradient.
        else:
            is_free = isinstance(ignore, int) and ignore not in range(self.width)
            y = y.long().masked_fill(~counted, ignore if is_free else _TORCH_IGNORES)
        if outputs.shape[1] == 1:
            outputs, y = outputs[:, 0], y.to(outputs.dtype)
        given = f"It was called with outputs of {tuple(outputs.shape)} and y of {tuple(y.shape)}."
        try:
            losses = self.function(outputs, y)
        except LOSS_ERRORS as error:
            raise DubitoError(f"The loss fails: {error}. {given}") from error
        if isinstance(losses, Tensor) and losses.shape == y.shape:
            return mean_over_positions(losses[None], counted[None])[0]
        if not isinstance(losses, Tensor) or losses.shape != y.shape[:1]:
            raise DubitoError(
                f"The loss returned {describe_returned(losses)}. Return one number for each row, "
                f"or for each position, as reduction='none' does. {given}"
            )
        if y.is_floating_point() and not len(self.likelihood.labels) and not counted.all():
            raise DubitoError(
                "Some pixels have no target, and a loss for a whole row would count them. Return "
                "one for each pixel."
            )
        return losses
