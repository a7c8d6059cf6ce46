"""A model fitted to labelled rows with no training, for `calibrate` and `update`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.data.copies import fingerprints, with_targets
from dubito.data.sampling import Sampling, weights_of
from dubito.data.sources import InMemory, Stream
from dubito.data.tables.frame import Frame
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.model.dense.calibrating import calibrated_densely
from dubito.model.model import WRAPPED, Model
from dubito.model.wrapping.calibrating import calibrated_foreign
from dubito.model.wrapping.foreign import Foreign
from dubito.uncertainty.calibration import adaptive
from dubito.uncertainty.calibration.conformal import calibration_of, each_calibrated
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.calibration.wild_targets import wild_targets
from dubito.uncertainty.distribution import join_rows
from dubito.uncertainty.likelihoods.categorical import classes_of
from dubito.uncertainty.likelihoods.wild import warn_of_wild
from dubito.uncertainty.scored import Scored
from dubito.use.adapt.sample import HeldOutSample, encoded_sample
from dubito.use.drift.neighbours import Layers
from dubito.use.drift.reference import Reference
from dubito.use.newness.gaps import TableGaps
from dubito.use.newness.kinds import Kind, Newness, calibrated_kind
from dubito.use.newness.signs import FIRST_GAP, HORIZON, SUBJECT

# A kind with fewer rows keeps the calibration that it has, unless no kind has more.
_FEWEST_OF_A_KIND, _FEWEST_FOR_A_LEVEL = 20, 9
# So many of the last rows are tried again with each kind of gap.
_MOST_BLANKED = 500


def calibrated(
    model: Model,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
) -> Model:
    """The model with its temperatures and conformal scores fitted to these rows instead.

    Each kind of row is calibrated on the rows of that kind.
    """
    given = model.opened(X)
    if groups is None and given.table is not None:
        groups = Sampling(groups=model.group_column).for_other_rows(given.table).groups
    if isinstance(model.predictor, Foreign):
        earlier = model.inputs.time if isinstance(model.inputs, Frame) else None
        if time is None and given.table is not None and earlier in given.table:
            time = earlier
        return calibrated_foreign(model, X, given, y, Sampling(sample_weight, groups, time))
    if time is not None:
        raise DubitoError(
            "This model settled its column of times when it was fitted. Leave time out."
        )
    if model.dense:
        return calibrated_densely(model, given, y, sample_weight, groups)
    source = model.embedded(given)
    model = replace(model, inputs=model.inputs.named_after(source.table))
    targets = model.targets(source, y)
    weight = weights_of(sample_weight, given.table, len(targets))
    codes = Sampling(groups=groups).info(given.table, len(targets)).group
    rows = _Labelled(model, source, targets, weight, None if codes is None else codes.numpy())
    rows.refuse_if_trained_on()
    before = rows.scored(model)
    wild = wild_targets(model.likelihood, before)
    warn_of_wild(targets, wild, "the calibration")
    kept = ~wild if weight is None else ~wild & (weight > 0)
    model = _with_ordinary_rows(model, rows, kept, before)
    if model.newness:
        each = (_with_other_kinds(view, rows, kept, k) for k, view in enumerate(_views(model)))
        model = replace(model, newness=tuple(each))
    seen = rows.scored(model).take(kept).each_target()
    network = Layers(rows.model.fitted, resolve_device(model.device))
    if model.reference is None or model.method == WRAPPED:
        # Its training rows are unknown, so these stand for what is ordinary.
        classes = classes_of(model.likelihood, targets)
        model = replace(model, reference=Reference.of(source, model.inputs, network, None, classes))
    places, chunks = encoded_sample(model, source, kept)
    pairs = [(one.take(places), chunks) for one in seen]
    sample = HeldOutSample.of_chunks(pairs, model.inputs, model.fitted, network)
    return replace(model, held_out=seen, held_out_sample=sample, unadapted=None)


def updated(model: Model, X: Any, y: Any = None) -> Model:
    """The model with its calibration adapted to these rows, in order of their time if any."""
    model.check_not_dense("update")
    source = model.embedded(X)
    rows = _Labelled(model, source, model.targets(source, y))
    rows.refuse_if_trained_on()
    order, conformals, outcomes, newness = rows.order_in_time(), [], [], []
    each = zip(_views(model), rows.scored(model).take(order).each_target(), strict=True)
    for view, arrived in each:
        ordinary = arrived.take(arrived.distribution.row_kinds.numpy() == 0)
        known = view.outcomes[0] if view.outcomes else None
        conformals.append(adaptive.updated(view.conformal, ordinary))
        outcomes.append(Outcomes.after(known, ordinary))
        if own := view.newness and view.newness[0]:
            for kind, scored in rows.of_each_kind(view, arrived, order, fewest=1):
                conformal = adaptive.updated(kind.conformal, scored)
                later = Outcomes.after(kind.outcomes, scored)
                own = own.with_kind(replace(kind, conformal=conformal, outcomes=later))
            newness.append(own)
    return replace(
        model,
        conformal=each_calibrated(conformals, len(model.likelihood.each_target)),
        outcomes=tuple(filter(None, outcomes)) if all(outcomes) else None,
        newness=tuple(newness) or None,
        held_out=(),
        scores=model.held_out_scores(),
    )


def _views(model: Model) -> list[Model]:
    return list(model.views().values())


def _is_enough(rows: np.ndarray, kinds: np.ndarray, fewest: int = _FEWEST_OF_A_KIND) -> bool:
    return bool(rows.sum() >= min(fewest, np.bincount(kinds).max()))


def _with_ordinary_rows(model: Model, rows: _Labelled, kept: np.ndarray, before: Scored) -> Model:
    """With the temperature and the scores of the rows that have nothing new about them."""
    kinds = np.max([one.distribution.row_kinds.numpy() for one in before.each_target()], 0)
    ordinary = kept & (kinds == 0)
    if model.conformal.rows and not _is_enough(ordinary, kinds[kept]):
        if (most := np.bincount(kinds[kept]).max()) < _FEWEST_FOR_A_LEVEL:
            raise DubitoError(
                f"At most {most} of these rows are of one kind, such as later rows or new "
                f"subjects, and a level of 0.9 needs {_FEWEST_FOR_A_LEVEL}. Label more rows."
            )
        return model
    # With no earlier calibration, any rows are better than none.
    ordinary = ordinary if _is_enough(ordinary, kinds[kept]) else kept

    def scored(predictor: Fitted) -> Scored:
        found = rows.scored(replace(model, predictor=predictor))
        return found if ordinary.all() else found.take(ordinary)

    predictor = model.fitted.calibrated(scored)
    seen = scored(predictor).each_target()
    conformal = calibration_of(seen, len(model.likelihood.each_target))
    outcomes = tuple(map(Outcomes.of, seen))
    return replace(model, predictor=predictor, conformal=conformal, outcomes=outcomes)


def _with_other_kinds(view: Model, rows: _Labelled, kept: np.ndarray, place: int) -> Newness:
    """One target's, with a temperature and scores for each kind that these rows speak for."""
    assert view.newness
    (newness,) = view.newness
    plain = replace(newness, kinds=tuple(replace(k, temperature=1.0) for k in newness.kinds))
    view = replace(view, newness=(plain,))
    arrived = rows.scored(view, place).take(kept)
    for kind, scored in rows.of_each_kind(view, arrived, np.flatnonzero(kept)):
        kind = replace(kind, temperature=best_temperature(scored))
        newness = newness.with_kind(calibrated_kind(kind, scored.tempered(kind.temperature)))
    return newness


@dataclass(frozen=True, eq=False)
class _Labelled:
    model: Model
    source: InMemory | Stream
    y: np.ndarray
    weight: np.ndarray | None = None
    group: np.ndarray | None = None

    def scored(self, model: Model, place: int | None = None) -> Scored:
        """By a model like its own, or by its view of the target at that place."""
        y = self.y[:, place] if place is not None and self.y.ndim == 2 else self.y
        return Scored(model.distribution(self.source), y, self.weight, self.group)

    def refuse_if_trained_on(self) -> None:
        for known in self.model.trained_rows or ():
            each = (
                fingerprints(self.model.inputs, x, values, known.ignored)
                for x, values in self.model.encoded_chunks(self.source)
            )
            prints = with_targets(np.concatenate([*each]), self.model.likelihood.encode(self.y))
            known.refuse(prints if self.weight is None else prints[self.weight > 0])

    def order_in_time(self) -> np.ndarray:
        """The rows' positions, earliest first. With no column for the time, as they stand."""
        if self.model.signs and (clock := self.model.signs.clock):
            return self._encoded[1][:, clock.column].numpy().argsort(kind="stable")
        if isinstance(self.model.inputs, Frame) and self.source.table is not None:
            return self.model.inputs.order_in_time(self.source.table)
        return np.arange(len(self.y))

    def of_each_kind(
        self, view: Model, arrived: Scored, positions: np.ndarray, fewest: int = _FEWEST_OF_A_KIND
    ) -> Iterator[tuple[Kind, Scored]]:
        """Each kind with the rows that speak for it, among those that `arrived` from `positions`.

        Any row speaks for a kind of gap, once it is given that gap.
        """
        assert view.newness
        kinds = arrived.distribution.row_kinds.numpy()
        for number, kind in enumerate(view.newness[0].kinds, 1):
            if (own := kinds == number).any() and _is_enough(own, kinds, fewest):
                yield kind, arrived.take(own)
            elif kind.sign not in (SUBJECT, HORIZON) and len(positions) >= fewest:
                if not view.runs_in_torch:
                    continue  # Other code may refuse a blank. Such kinds keep what they have.
                blanked = self._blanked(view, kind, arrived, positions)
                if (own := blanked.distribution.row_kinds.numpy() == number).sum() >= fewest:
                    yield kind, blanked.take(own)

    @cached_property
    def _encoded(self) -> tuple[Tensor, Tensor]:
        x, values = zip(*self.model.encoded_chunks(self.source), strict=True)
        return torch.cat(x), torch.cat(values)

    def _blanked(self, view: Model, kind: Kind, arrived: Scored, positions: np.ndarray) -> Scored:
        assert view.signs
        assert isinstance(view.inputs, Frame)
        last = np.arange(len(positions))[-_MOST_BLANKED:]
        x, values = (each[torch.from_numpy(positions[last])] for each in self._encoded)
        gaps = TableGaps(view.inputs, view.signs.subjects)
        flags, signs = gaps.flags_for(kind.sign, len(x)), view.signs(values)
        signs[:, FIRST_GAP:] = signs[:, FIRST_GAP:].maximum(flags)
        parts = view.judged_in_parts(gaps.opened(x, flags), signs)
        return arrived.take(last)._replace(distribution=join_rows(parts))
