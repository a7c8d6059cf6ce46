"""What a model keeps of its held-out rows, so that it can be calibrated again without labels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.core.rows import Rows
from dubito.core.tensor_batch import InputBatch
from dubito.data.embedding import Embedder
from dubito.data.inputs import Inputs
from dubito.data.sources import InMemory, Stream, sample_of, sample_positions
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.process import one_blas_thread
from dubito.storage.records import Record
from dubito.uncertainty.calibration.conformal import Conformal
from dubito.uncertainty.calibration.counting import effective_count
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.scored import Scored
from dubito.use.adapt.features import Features, doubt
from dubito.use.adapt.moments import ClassMoments
from dubito.use.adapt.norms import NormMoments
from dubito.use.adapt.weighting import HeldOutCells
from dubito.use.drift.neighbours import Layers
from dubito.use.predict.calibrated import Calibrated

FEWEST_ROWS, MOST_ROWS = 20, 2000
# Each row is scored at these temperatures, which takes far less room than its distribution would.
# None is below 1: without labels, growing surer gains little and risks much.
_TEMPERATURES = tuple(2 ** (step / 4) for step in (0, 1, 2, 3, 4, 6, 8))
# On the logarithm of the temperature, in nats for all rows together.
_PRIOR = 8.0


@dataclass(frozen=True, eq=False, repr=False)
class TargetSummary(Record, kind="target-summary", holds_rows=False):
    """How the model did for one target, on held-out rows of which it knows only the cells."""

    features: Features
    moments: ClassMoments
    """Of their `features`."""
    cells: HeldOutCells
    """Of what is `compared`."""
    homes: Tensor
    """Each row's cell. This and the tensors below are in order of that, and then of the loss."""
    classes: Tensor
    """All 0 for a number."""
    weights: Tensor
    groups: Tensor
    """Without groups, each row is its own."""
    temperatures: tuple[float, ...]
    losses: Tensor
    """(rows, temperatures)."""
    scores: Tensor
    """The conformal scores, (rows, temperatures) or for two tails (rows, temperatures, 2)."""

    def calibration(self, weights: np.ndarray, classes: int = 0) -> tuple[float, Conformal]:
        """The best temperature under these weights, and the weighted conformal scores at it.

        A new row is given the weight that a deployed row has on average (Tibshirani et al. 2019).
        """
        count = effective_count(weights, self.groups.numpy())
        losses = count * np.average(self.losses.numpy(), 0, weights)
        best = int((losses + _PRIOR * np.log(self.temperatures) ** 2).argmin())
        scores = self.scores[:, best].double().numpy()
        empty = Conformal.suited_to(scores)

        def of_rows(rows: np.ndarray) -> Conformal:
            if not weights[rows].any():
                return empty
            own = weights[rows] / weights[rows].mean()
            worth = effective_count(own, self.groups.numpy()[rows])
            found = replace(empty, groups=max(round(worth), 1))
            return found.holding(found.completed(scores[rows]), own)

        each = tuple(of_rows(self.classes.numpy() == place) for place in range(classes))
        whole = of_rows(np.ones(len(scores), bool))
        return self.temperatures[best], replace(whole, classes=each or None)


@dataclass(frozen=True, eq=False, repr=False)
class TargetSample(Record, kind="target-sample", holds_rows="held-out rows with their scores"):
    """The same row by row. Older files hold this, and it is `summarised` as they open."""

    features: Features
    points: Tensor
    """The rows' `features`."""
    doubt: Tensor
    classes: Tensor
    weights: Tensor
    groups: Tensor
    temperatures: tuple[float, ...]
    losses: Tensor
    scores: Tensor

    @classmethod
    def of(cls, held_out: Scored, features: Features, points: Tensor) -> TargetSample:
        predicted, y = held_out.distribution, held_out.targets
        tempered = [predicted.tempered(each) for each in _TEMPERATURES]
        groups = np.arange(len(y)) if held_out.group is None else held_out.group
        return cls(
            features,
            points,
            doubt(predicted),
            (y if isinstance(predicted, ClassMixture) else torch.zeros_like(y)).int(),
            torch.tensor(held_out.weights, dtype=torch.float32),
            torch.from_numpy(np.unique(groups, return_inverse=True)[1]).int(),
            _TEMPERATURES,
            torch.stack([-each.log_prob(y) for each in tempered], 1).clamp(max=1e4).float(),
            torch.stack([each.conformal_score(y) for each in tempered], 1).float(),
        )

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Any:
        return cls(**stored).summarised()

    @one_blas_thread()
    def summarised(self) -> TargetSummary:
        points, weights = self.points.double().numpy(), self.weights.double().numpy()
        moments = ClassMoments.of(points, weights, self.classes.numpy(), self.groups.numpy())
        losses = self.losses[:, 0].numpy()
        cells, homes = HeldOutCells.of(compared(self.features, self.doubt, points), losses)
        order = torch.from_numpy(np.lexsort((losses, homes.numpy())))
        # Numbered anew, since a group's number may be its row's place in the table.
        groups = torch.from_numpy(pd.factorize(self.groups[order].numpy())[0])
        return TargetSummary(
            self.features,
            moments,
            cells,
            homes[order].int(),
            self.classes[order],
            self.weights[order],
            groups.int(),
            self.temperatures,
            self.losses[order],
            self.scores[order],
        )


def compared(features: Features, doubts: Tensor, points: np.ndarray) -> np.ndarray:
    """What tells which held-out rows are like deployed ones, with the total doubt first.

    A network's features hardly overlap across a shift, so there its doubt alone is compared. A
    table's held-out rows may have had fewer members, so their disagreement is left out.
    """
    own = doubts.double().numpy()
    return own if features.activations else np.hstack([own[:, :1], points])


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutSample(Record, kind="held-out-sample", holds_rows=False):
    """One for each target, since each may have held out other rows."""

    targets: tuple[TargetSummary, ...]
    norms: NormMoments | None

    @classmethod
    def of(
        cls, held_out: Sequence[Scored], inputs: Inputs, fitted: Fitted, network: Layers
    ) -> HeldOutSample | None:
        """None if the rows are too few or unknown. `network` must not have trained on them."""
        if not held_out or any(one.rows is None for one in held_out):
            return None
        thinned = {id(one.rows): _thinned(cast(Rows, one.rows)) for one in held_out}
        pairs = [(one.take(thinned[id(one.rows)][0]), thinned[id(one.rows)][1]) for one in held_out]
        return cls.of_chunks(pairs, inputs, fitted, network)

    @classmethod
    @torch.no_grad()
    def of_chunks(
        cls,
        held_out: Sequence[tuple[Scored, Sequence[InputBatch]]],
        inputs: Inputs,
        fitted: Fitted,
        network: Layers,
    ) -> HeldOutSample | None:
        """The same, from each target's predictions and the encoded rows that they are for."""
        if any(len(scored.y) < FEWEST_ROWS for scored, _ in held_out):
            return None
        targets, seen, norms = [], dict[int, tuple[Features, Tensor] | None](), None
        try:
            for scored, chunks in held_out:
                if id(chunks) not in seen:
                    seen[id(chunks)] = Features.of(inputs, network, chunks)
                if (found := seen[id(chunks)]) is None:
                    return None
                targets.append(TargetSample.of(scored, *found).summarised())
            # In a table, or for a number, a change of the inputs' mean is part of the signal.
            classes = len(held_out) == 1 and isinstance(scored.distribution, ClassMixture)
            if classes and targets[0].features.activations:
                norms = NormMoments.of(fitted, chunks, scored, network.device)
        except (RuntimeError, KeyError, ValueError):  # Its layers' sizes vary with the rows.
            return None
        return cls(tuple(targets), norms)


def encoded_sample(
    model: Calibrated, source: InMemory | Stream, kept: np.ndarray | None = None
) -> tuple[np.ndarray, list[InputBatch]]:
    """Some of the `kept` rows at random: their places among those, and the rows encoded."""
    try:
        positions, chunks = _sampled(model, source)
    except DubitoError:
        model.distribution(source)  # In order, the error names the row's true place.
        raise
    if kept is None:
        return positions, chunks
    masks = torch.from_numpy(kept[positions]).split([len(x) for x in chunks])
    chunks = [x[mask] for x, mask in zip(chunks, masks, strict=True) if mask.any()]
    place_among_kept = kept.cumsum() - 1
    sampled_and_kept = positions[kept[positions]]
    return place_among_kept[sampled_and_kept], chunks


def _sampled(model: Calibrated, source: InMemory | Stream) -> tuple[np.ndarray, list[InputBatch]]:
    """The positions of some rows at random, and those rows encoded, in chunks of even size."""
    inputs, how = model.inputs, Embedder(resolve_device(model.device))

    def encode(chunk: Any) -> InputBatch:
        inputs.check_kind(chunk)
        return inputs.encode(inputs.embed(chunk, how), 0, model.owner)

    shape = inputs.shape or inputs.spec_of(encode(next(sample_of(source, 1, 1))[:1])).shape
    rows = min(source.rows or MOST_ROWS, MOST_ROWS)
    step = math.ceil(rows / math.ceil(rows / _rows_at_once(shape)))
    chunks = [encode(chunk) for chunk in sample_of(source, MOST_ROWS, step)]
    count = sum(map(len, chunks))
    return np.arange(count) if source.rows is None else sample_positions(source.rows, count), chunks


def _rows_at_once(shape: tuple[int, ...]) -> int:
    """Enough for a batch norm's statistics, and few enough for memory."""
    return min(max(2**20 // math.prod(shape), 32), 512)


def _thinned(rows: Rows) -> tuple[np.ndarray, list[InputBatch]]:
    count = min(len(rows), MOST_ROWS)
    chunks = rows.thinned(count).chunks(_rows_at_once(rows.spec.shape))
    return np.arange(count) * len(rows) // count, [x for x, _ in chunks]
