"""Where a wrapped model's own predictions come from."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.data.embedded import cells_of
from dubito.data.embedding import Embedder
from dubito.data.frames import select
from dubito.data.sources import in_memory
from dubito.data.tables import cells
from dubito.data.tables.reading import NUMBERS, Cells
from dubito.errors import DubitoError, listed
from dubito.model.wrapping.reading import media_column
from dubito.nets.backbones.classifier import HubClassifier
from dubito.storage.records import Record
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian

# Probabilities that were rounded, or worked out in half precision, may pass 0 or 1 by so much.
_SLACK = 1e-3


class Source(Record, ABC):
    """From rows as the user gives them to (members, rows, outputs), in float64."""

    task: Any = Categorical.task
    """What it predicts, unless the user says otherwise."""
    can_be_called = True

    @property
    def members(self) -> int:
        return 1

    @property
    def classes(self) -> np.ndarray:
        """Its own names for them, if it has any."""
        return np.empty(0)

    def in_order(self, labels: np.ndarray) -> np.ndarray:
        """Sorted labels in the order of its outputs, as far as it can tell."""
        return labels

    @abstractmethod
    def numbers(self, raw: Any, device: torch.device) -> Tensor:
        """Its outputs as they are."""

    def log_probs(self, raw: Any, device: torch.device) -> Tensor:
        """The same, read as classes. They need not sum to one."""
        return logs_of(self.numbers(raw, device), str(self))


@dataclass(frozen=True, eq=False)
class SavedPredictions(Source, kind="saved-predictions", holds_rows=False):
    """Some columns of each table."""

    columns: tuple[str, ...]

    can_be_called = False

    @classmethod
    def of(cls, columns: Any) -> SavedPredictions:
        names = tuple(map(str, [columns] if np.ndim(columns) == 0 else columns))
        if not names or len(set(names)) < len(names):
            raise DubitoError(f"columns must name some columns once each; got {list(names)}.")
        return cls(names)

    def __str__(self) -> str:
        return f"The column {listed(self.columns)}"

    def in_order(self, labels: np.ndarray) -> np.ndarray:
        places = [class_named_by(column, labels.tolist()) for column in self.columns]
        if len(places) == 1 and len(labels) == 2 and places[0] is not None:
            return labels[[1 - places[0], places[0]]]
        is_each_named = len(places) == len(labels) and set(places) == set(range(len(labels)))
        return labels[np.array(places)] if is_each_named else labels

    def numbers(self, raw: Any, device: torch.device) -> Tensor:
        table = select(pd.DataFrame(in_memory(raw, False).x), self.columns)
        each = [Cells(name, table[name].infer_objects()) for name in self.columns]
        values = np.stack([c.as_floats(NUMBERS, c.settled(NUMBERS, ".")) for c in each], 1)
        if len(blank := np.argwhere(~np.isfinite(values))):
            row, column = blank[0]
            raise DubitoError(
                f"The column {self.columns[column]!r} has no prediction in row {row}, counting "
                "from 0. Fill it in, or leave that row out."
            )
        return torch.from_numpy(values)[None]


@dataclass(frozen=True, eq=False)
class HubSource(Source, kind="hub-source", holds_rows=False):
    """The logits from the same pass that gives a row's features."""

    classifier: HubClassifier

    @property
    def task(self) -> str:
        return Categorical.task if len(self.classes) else Gaussian.task

    @property
    def classes(self) -> np.ndarray:
        labels = self.classifier.labels
        return np.array(labels if len(labels) > 1 else (), object)

    def __str__(self) -> str:
        return str(self.classifier)

    def numbers(self, raw: Any, device: torch.device) -> Tensor:
        """A blank row gets zeros."""
        classifier, rows = self.classifier, in_memory(raw, False).x
        if isinstance(rows, pd.DataFrame):
            rows = rows[media_column(rows, classifier.takes)].to_numpy(object)
        embedded = Embedder(device)(classifier, cells_of(rows, classifier.takes))
        blank = np.zeros(len(classifier.labels))
        each = [blank if cell is None else cell.features[classifier.width :] for cell in embedded]
        return torch.from_numpy(np.stack(each)).double()[None]

    def log_probs(self, raw: Any, device: torch.device) -> Tensor:
        return from_logits(self.numbers(raw, device))


def class_named_by(column: str, labels: Sequence[Any]) -> int | None:
    """The place of the label that a column's name ends in, as p_yes does."""
    texts = [cells.loosely(cells.spell(label)) for label in labels]
    ends = [t for t in texts if t and re.search(rf"(?i)(^|[\W_]){re.escape(t)}\W*$", column)]
    return texts.index(max(ends, key=len)) if ends else None


def from_logits(logits: Tensor) -> Tensor:
    """One alone is that of the second of two classes."""
    if logits.shape[-1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], -1)
    return logits.log_softmax(-1)


def logs_of(probs: Tensor, who: str) -> Tensor:
    """Of (members, rows, classes). One alone is that of the second of two classes."""
    if len(beyond := ((probs < -_SLACK) | (probs > 1 + _SLACK)).nonzero()):
        raise DubitoError(
            f"{who} gives {float(probs[*beyond[0]]):.4g} for row {int(beyond[0, 1])}, and a "
            "probability lies between 0 and 1. Turn percentages or logits into probabilities, or "
            "if it predicts a number, give task='regression'."
        )
    probs = probs.clamp(0, 1)
    return (torch.cat([1 - probs, probs], -1) if probs.shape[-1] == 1 else probs).log()
