"""A user's `callbacks=`, and the event that they are given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dubito.core.callbacks import Callback, RunState

_CURVES = ("loss", "validation_loss", "disagreement")


@dataclass(frozen=True)
class EpochEnd:
    """What a callback hears after each epoch.

    Attributes
    ----------
    epoch : int
        The epoch that has ended, counted from 1.
    epochs : int
        The most that this run will have.
    run : int
        Which of the fit's training runs this is, counted from 0. Most methods have one.
    metrics : dict of str to ndarray
        "loss", "validation_loss" and "disagreement", each with a value for every member. That is
        NaN if the member stopped earlier, or if this run does not measure it.
    stopped : ndarray of bool
        Which members have stopped early.
    """

    epoch: int
    epochs: int
    run: int
    metrics: dict[str, np.ndarray]
    stopped: np.ndarray


class OwnCallbacks(Callback):
    """Calls each function once an epoch, and stops the run if any returns True."""

    def __init__(self, functions: Sequence[Callable[[EpochEnd], Any]]) -> None:
        self.functions, self.run = functions, -1

    def run_start(self, state: RunState) -> None:
        self.run, self.stopped = self.run + 1, state.stopped

    def epoch_end(self, state: RunState) -> bool:
        metrics = {n: np.where(self.stopped, np.nan, state.metrics.get(n, np.nan)) for n in _CURVES}
        self.stopped = state.stopped
        event = EpochEnd(state.epochs_done, state.epochs, self.run, metrics, np.array(self.stopped))
        answers = [function(event) for function in self.functions]
        return any(map(_is_true, answers))


def _is_true(answer: Any) -> bool:
    """Only a truth value counts, since a lambda that writes to a file returns a length."""
    plain = (
        answer.tolist() if isinstance(answer, np.generic | np.ndarray | torch.Tensor) else answer
    )
    return plain is True
