"""A user's loss, as a function of all members' outputs."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.rows import Rows
from dubito.core.seeds import generator, seeded
from dubito.errors import DubitoError
from dubito.storage.archive import digest
from dubito.storage.identity import NOT_HASHED, checkpoint_tag
from dubito.storage.records import UNSTORED
from dubito.uncertainty.likelihoods.base import Likelihood, logits_of
from dubito.uncertainty.likelihoods.gaussian import Gaussian, MeanOnly

# An odd number, so that a loss which broadcasts the rows against anything else shows it.
_TRIAL_ROWS = 37
_TRIAL_SCALES = (0.3, 3.0, 30.0)
LOSS_ERRORS = (RuntimeError, TypeError, ValueError, LookupError, AttributeError)


@checkpoint_tag("OwnLoss")
@dataclass(frozen=True, eq=False)
class OwnLoss:
    """Calls `function(outputs, y)` for one member at a time, with what its module returned.

    The loop sees outputs as a likelihood reads them, so this undoes that reading.
    """

    function: Callable[..., Tensor] = field(metadata=UNSTORED)
    shapes: tuple[tuple[int, ...], ...] = ()
    """Of a row of each tensor that the module returns."""
    columns: tuple[int, ...] = ()
    """Where each of their values stands in the outputs as they are read."""
    width: int = 0
    in_tuple: bool = False
    signature: tuple[str, ...] = ()
    """Its values on made-up outputs, which tell one loss from another."""
    ignored: tuple[int, ...] = ()
    """The columns that it gives no gradient."""
    y_as_column: bool = field(default=False, metadata=NOT_HASHED)
    """Whether it gets targets of (rows, 1), without which it would broadcast them."""

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(members, rows), from (members, rows, width)."""
        if outputs.shape[-1] != self.width:
            raise DubitoError("This method has a loss of its own. Leave loss out, or use another.")
        with _in_mode(self.function, training=torch.is_grad_enabled()):
            return torch.stack([self._of_member(*pair) for pair in zip(outputs, y, strict=True)])

    def for_network(
        self, architecture: Architecture, likelihood: Likelihood, rows: Rows, device: torch.device
    ) -> OwnLoss:
        """The same for this network, once it has been tried on some of the rows' targets."""
        sample = rows.head(2)[[0, -1]]
        with seeded(0), torch.no_grad():
            module = architecture.build(0)
            module.eval()
            returned = logits_of(module(sample))
        in_tuple = isinstance(returned, tuple | list)
        likelihood.read(returned)
        shapes = tuple(tuple(part.shape[1:]) for part in (returned if in_tuple else [returned]))
        loss = replace(self, shapes=shapes, in_tuple=in_tuple)
        # Reading only moves values and pads with 0, so numbering them shows where each goes.
        numbers = torch.arange(1.0, sum(map(math.prod, shapes)) + 1)
        read = likelihood.read(loss.as_returned(numbers.expand(2, -1)))[0].tolist()
        if set(numbers.tolist()) - set(read):
            raise DubitoError("This model reads only some outputs, so it takes no loss of yours.")
        columns = tuple(map(read.index, numbers.tolist()))
        function = self.function
        if isinstance(function, nn.Module):
            function = copy.deepcopy(function).to(device)
        dtype = (returned[0] if in_tuple else returned).dtype
        loss = replace(loss, function=function, columns=columns, width=len(read))
        y = _trial_targets(rows, likelihood).to(device)
        try:
            return loss.tried_on(y, dtype)
        except DubitoError:
            if y.ndim == 1 and shapes[0] == (1,):
                with suppress(DubitoError):
                    return replace(loss, y_as_column=True).tried_on(y, dtype)
            raise

    @torch.inference_mode(False)
    @torch.enable_grad()
    def tried_on(self, y: Tensor, dtype: torch.dtype) -> OwnLoss:
        """With its `signature` and what it has `ignored`, or an error that says what it needs."""
        draws = torch.randn(len(y), self.width, generator=generator(0), dtype=torch.float32)
        used, signature = torch.zeros(self.width, dtype=torch.bool), []
        for scale in _TRIAL_SCALES:
            outputs = (scale * draws).to(y.device, dtype).requires_grad_()
            with seeded(0):
                losses = self._of_member(outputs, y)
            if not losses.requires_grad:
                raise DubitoError(
                    "The loss has no gradient in the outputs. Compute it from them with torch's "
                    "functions, and without argmax, detach or NumPy."
                )
            used |= torch.autograd.grad(losses.sum(), outputs)[0].any(0).cpu()
            signature.append(f"{float(losses.detach().nansum()):.4g}")
        if isinstance(self.function, nn.Module):
            signature.append(digest(self.function.buffers()))
        self._check_rows_apart(draws.to(y.device, dtype), y)
        # A loss that is flat on these made-up values says nothing of which outputs it uses.
        ignored = tuple(column for column in self.columns if used.any() and not used[column])
        return replace(self, signature=tuple(signature), ignored=ignored)

    @torch.no_grad()
    def _check_rows_apart(self, outputs: Tensor, y: Tensor) -> None:
        """Other rows may only scale all losses alike, as when class weights are normalised."""
        half = len(y) // 2
        others = (
            torch.cat([outputs[:half], outputs[half:] + 1]),
            torch.cat([y[:half], y[: len(y) - half]]),
        )
        with seeded(0), _in_mode(self.function, training=False):
            before = self._of_member(outputs, y)[:half].double()
        with seeded(0), _in_mode(self.function, training=False):
            after = self._of_member(*others)[:half].double()
        factor = (after @ before / (before @ before)).nan_to_num(1)
        if (after - factor * before).norm() > 1e-3 * after.norm():
            raise DubitoError(
                "The loss of a row depends on other rows, as when outputs and targets of unlike "
                f"shapes broadcast. Compare each output with its own target. {self._given(y)}"
            )

    def suiting(self, likelihood: Likelihood) -> Likelihood:
        """The likelihood, made to read no output that this loss leaves untrained."""
        if isinstance(likelihood, Gaussian) and self.ignored == (1,):
            return MeanOnly(**vars(likelihood))
        if not self.ignored:
            return Gaussian(**vars(likelihood)) if isinstance(likelihood, MeanOnly) else likelihood
        cure = "Use every output, or give a module of your own that returns only means."
        if likelihood.task != Gaussian.task:
            cure = "Each class has a logit; for a binary loss, take outputs[:, 1] - outputs[:, 0]."
        raise DubitoError(
            f"The loss does not use output {self.ignored[0]} of the network, counting from 0, "
            f"which predictions rest on. {cure}"
        )

    def as_returned(self, values: Tensor) -> Any:
        """(rows, values) in the shapes that the module gave them."""
        parts = values.split([math.prod(shape) for shape in self.shapes], 1)
        shaped = [part.reshape(-1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]
        return tuple(shaped) if self.in_tuple else shaped[0]

    def _of_member(self, outputs: Tensor, y: Tensor) -> Tensor:
        moved = self.columns != tuple(range(self.width))
        values = torch.stack([outputs[:, c] for c in self.columns], 1) if moved else outputs
        # Only a single class is an index. torch's losses take all else in the outputs' type.
        y = y.to(outputs.dtype) if y.is_floating_point() or y.ndim > 1 else y
        y = y[:, None] if self.y_as_column else y
        try:
            losses = self.function(self.as_returned(values), y)
        except torch.OutOfMemoryError:
            raise
        except LOSS_ERRORS as error:
            raise DubitoError(f"The loss fails: {error}. {self._given(y)}") from error
        if isinstance(losses, Tensor) and losses.shape in ((len(y),), (len(y), 1)):
            return losses.reshape(-1)
        if isinstance(losses, Tensor) and not losses.ndim:
            raise DubitoError(
                "The loss returned one number for the whole batch. Return one for each row, as "
                "reduction='none' does, so that rows can be weighted."
            )
        got = (
            f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
        )
        raise DubitoError(
            f"The loss returned {got} for {len(y)} rows. Return one number for each row, "
            "and give outputs and targets one shape before you compare them. "
            f"{self._given(y)}"
        )

    def _given(self, y: Tensor) -> str:
        shapes = " and ".join(str((len(y), *shape)) for shape in self.shapes)
        return (
            f"It was called as loss(outputs, y), with outputs of shape {shapes} and y of shape "
            f"{tuple(y.shape)} and type {y.dtype}."
        )


@contextmanager
def _in_mode(function: Any, training: bool) -> Iterator[None]:
    """A module scores held-out rows in evaluation mode. In training it is as its owner left it."""
    parts = function.modules() if isinstance(function, nn.Module) and not training else ()
    switched = [part for part in parts if part.training]
    for part in switched:
        part.training = False
    try:
        yield
    finally:
        for part in switched:
            part.training = True


def _trial_targets(rows: Rows, likelihood: Likelihood) -> Tensor:
    """Some of the rows' targets, or else every class, however rare."""
    y = rows.y if rows.info.soft_labels is None else rows.info.soft_labels
    if y.ndim == 1 and (classes := len(likelihood.labels)):
        return torch.arange(max(_TRIAL_ROWS, classes + 1)) % classes
    return y[torch.arange(_TRIAL_ROWS) * len(y) // _TRIAL_ROWS]
