"""From the rows that were read to a plan: the likelihood, encoding, split and network."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from dubito.core.architecture import Architecture
from dubito.core.callbacks import Callback
from dubito.core.data import Data
from dubito.core.dense_loss import DenseLoss
from dubito.core.method import Method
from dubito.core.own_loss import OwnLoss
from dubito.core.plan import Plan
from dubito.core.rows import Rows, TensorRows
from dubito.core.splits import Splitter
from dubito.data import training
from dubito.data.copies import (
    TrainedRows,
    find_copies,
    fingerprints_of,
    serial_numbers,
    with_copies_together,
    with_targets,
)
from dubito.data.dense.embedded import position_column
from dubito.data.inputs import AsGiven, Images, Inputs
from dubito.data.layout import Layout
from dubito.data.preprocessed import Preprocessed
from dubito.data.sampling import Sampling
from dubito.data.tables.frame import Frame
from dubito.data.tables.leaks import find_leaks
from dubito.data.tables.levels import Levels
from dubito.engine.execution import explained
from dubito.errors import DubitoError
from dubito.methods.settings import Settings
from dubito.model.callbacks import OwnCallbacks
from dubito.model.dense.training_set import DenseTrainingSet
from dubito.model.model import Model
from dubito.model.prepared import PreparedFit
from dubito.model.training_set import TrainingSet
from dubito.nets.built_in import BuiltIn, pick
from dubito.nets.position_head import PositionHead
from dubito.nets.pretrained import Pretrained
from dubito.nets.user.module import UserModule
from dubito.nets.warm_start import warm_start
from dubito.report.progress import ProgressBar
from dubito.storage.records import walk
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import classes_of
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.likelihoods.gaussian import Gaussian, MeanOnly
from dubito.use.newness.measuring import Measuring


class _Encoded(NamedTuple):
    """The usable rows."""

    inputs: Inputs
    rows: Rows
    values: Tensor | None
    levels: Levels | None
    trained: TrainedRows | None
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Planner:
    settings: Settings
    method: Method
    seed: int
    kind: type[Likelihood]
    net: Model | UserModule | None
    found: TrainingSet
    usable: np.ndarray
    layout: Layout
    forms: dict[str, str] | None
    sampling: Sampling
    read: Callable[[bool], TrainingSet]
    """Finds the rows again, `as_checkpointed` or not."""
    as_checkpointed: bool = False
    """Whether to choose the rows, the folds and the likelihood as a checkpoint of format 1 may."""

    def plan(self, plainly: bool) -> PreparedFit:
        settings, found = self.settings, self.found
        likelihood, choice = self._likelihood(plainly)
        net = self.net
        if isinstance(net, UserModule):
            net, likelihood = _suited(net, found.inputs, likelihood, settings)
        encoded = self._encoded(likelihood, plainly)
        inputs, rows = encoded.inputs, encoded.rows
        leaks = []
        if encoded.levels and isinstance(inputs, Frame):
            leaks = find_leaks(inputs, encoded.levels.table, found.y[self.usable], likelihood.task)
        if measuring := None if plainly or self._is_dense else self._measuring(encoded, likelihood):
            rows = measuring.with_time_feature(cast(TensorRows, rows))
        data = self._held_out(rows, inputs, likelihood)
        architecture, seeds = self._members(net, inputs, likelihood)
        if isinstance(inputs, Frame) and self.forms is not None:
            inputs = replace(inputs, forms=self.forms)
        return PreparedFit(
            settings,
            self.method,
            self._training(architecture, likelihood, seeds, data),
            data,
            inputs,
            found.source,
            found.info.in_runs(len(found.y)) if _splits_in_runs(likelihood) else found.info,
            classes_of(likelihood, found.y),
            self.layout,
            encoded.notes,
            choice,
            leaks,
            measuring,
            self._trained_before + ((encoded.trained,) if encoded.trained else ()),
            None if plainly or self._is_dense else self._as_checkpointed,
        )

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.found, DenseTrainingSet)

    def _measuring(self, encoded: _Encoded, likelihood: Likelihood) -> Measuring | None:
        """For a table in memory: what may be new about a row."""
        inputs, rows, values, levels, *_ = encoded
        if values is None or not isinstance(rows, TensorRows):
            return None
        # A rehearsal takes training, and its intervals take held-out rows of the fit's own.
        rehearses = self.settings.epochs != 0 and self.settings.validation and not self.found.given
        sampling = self.sampling if rehearses else Sampling(groups=False, time=False)
        return Measuring.of(inputs, rows, values, levels, likelihood, sampling, self.seed)

    def _held_out(self, rows: Rows, inputs: Inputs, likelihood: Likelihood) -> Data:
        if not self.found.given:
            return split(rows, likelihood, self.settings.validation, self.seed)
        source, targets, info = self.found.given
        held = training.encode(source, inputs, likelihood, targets, info)
        return Data(rows, held, splitter=Splitter(likelihood.strata), given=True)

    def _members(
        self, net: Model | UserModule | None, inputs: Inputs, likelihood: Likelihood
    ) -> tuple[Architecture, tuple[int, ...]]:
        """The network, and a seed for each of those that the method starts from."""
        if not isinstance(net, Model):
            return net or _built_in(self.settings.net, inputs, likelihood), (self.seed,)
        started = warm_start(net.fitted, net.method)
        if len(started.weights) > 1 and self.method.states_members:
            return started.spawned_from(self.seed), (self.seed,)
        return started, tuple(started.weights)

    def _training(
        self, architecture: Architecture, likelihood: Likelihood, seeds: tuple[int, ...], data: Data
    ) -> Plan:
        settings = self.settings
        callbacks: list[Callback] = [ProgressBar()] if settings.verbose else []
        callbacks += [OwnCallbacks(settings.callbacks)] if settings.callbacks else []
        plan = settings.plan(architecture, likelihood, seeds, data, callbacks)
        plan = replace(plan, as_checkpointed=self.as_checkpointed)
        return plan if settings.loss is None else _with_own_loss(plan, settings.loss, data.train)

    def _as_checkpointed(self, plainly: bool) -> PreparedFit:
        usable = self.found.usable(self.kind, stray_only=False)
        inputs = self.found.inputs
        found = self.read(True) if inputs.backbones or inputs.grey_range else self.found
        return replace(self, found=found, usable=usable, as_checkpointed=True).plan(plainly)

    @property
    def _trained_before(self) -> tuple[TrainedRows, ...]:
        return (self.net.trained_rows or ()) if isinstance(self.net, Model) else ()

    def _encoded(self, likelihood: Likelihood, plainly: bool) -> _Encoded:
        found, inputs, notes = self.found, self.found.inputs, list(self.found.notes)
        rows, values = self._usable_rows(inputs, likelihood)
        if isinstance(likelihood, Dense):
            return self._encoded_densely(rows, values, likelihood)
        ignored, info = serial_numbers(values, inputs), rows.info
        prints = None if plainly else fingerprints_of(inputs, rows, values, ignored)
        copies = None if prints is None else find_copies(prints, rows.y, values, ignored)
        if copies is not None and not self.as_checkpointed:
            info = with_copies_together(info, copies)
        levels = None
        if isinstance(inputs, Frame) and (table := found.source.table) is not None:
            table = table if self.usable.all() else table[self.usable]
            levels = Levels(table, rows.y, info, likelihood)
            levels = replace(levels, fewest_rows=1) if self.as_checkpointed else levels
            if not plainly and not isinstance(self.net, Model):
                inputs, codes = levels.refine(inputs)
                notes += map(_CODE.format, codes)
            if inputs is not found.inputs:
                rows, values = self._usable_rows(inputs, likelihood)
                ignored = serial_numbers(values, inputs)
                prints = fingerprints_of(inputs, rows, values, ignored)
        rows, trained = replace(cast(Any, rows), info=info), None
        if levels and isinstance(inputs, Frame) and isinstance(rows, TensorRows):
            levels.without_own_targets(inputs, rows, self.seed)
        if prints is not None and self.settings.epochs != 0:
            trained = TrainedRows.of(with_targets(prints, rows.y), copies, ignored)
        return _Encoded(inputs, rows, values, levels, trained, notes)

    def _encoded_densely(self, rows: Rows, values: Tensor | None, likelihood: Dense) -> _Encoded:
        """A row is known by its image or its words alone, since a mask has been resized."""
        inputs, info = self.found.inputs, rows.info
        prints = fingerprints_of(inputs, rows, values, ())
        copies = find_copies(prints, torch.zeros(len(rows)), None, ())
        if _splits_in_runs(likelihood) and info.independent:
            info = info.in_runs(len(rows), copies)
        elif copies is not None:
            info = with_copies_together(info, copies)
        trained = TrainedRows.of(prints, copies, ()) if self.settings.epochs != 0 else None
        rows = replace(cast(Any, rows), info=info)
        return _Encoded(inputs, rows, values, None, trained, list(self.found.notes))

    def _usable_rows(self, inputs: Inputs, likelihood: Likelihood) -> tuple[Rows, Tensor | None]:
        found, kept = self.found, torch.from_numpy(np.flatnonzero(self.usable))
        rows, values = training.encode_with_values(
            found.source, inputs, likelihood, found.y, found.info
        )
        if self.usable.all():
            return rows, values
        return rows.take(kept), None if values is None else values[kept]

    def _likelihood(self, plainly: bool) -> tuple[Likelihood, str | None]:
        """And what "auto" chose, if it did."""
        settings, found = self.settings, self.found
        name = None if "likelihood" in settings.unset else settings.likelihood
        if isinstance(self.net, Model):
            likelihood = self.net.likelihood
            first = next(iter(likelihood.each_target.values()), likelihood)
            if name and not name.strip().startswith(str(first).partition("(")[0]):
                raise DubitoError(
                    f"net was trained with likelihood='{first}', and cannot go on with another. "
                    "Leave likelihood out."
                )
            likelihood.check_possible(found.y[self.usable])
            if found.given:
                likelihood.check_possible(found.given.y)
            if isinstance(likelihood, MeanOnly) and settings.epochs != 0:
                likelihood = Gaussian(**vars(likelihood))  # This fit may train the variance.
            return likelihood, None
        default = self.method.is_automatic and "net" in settings.unset and not settings.loss
        if name is None and default and self.kind is Gaussian and not plainly:
            name = "auto"
        return found.likelihood(self.kind, name, self.usable, self.as_checkpointed)


_CODE = (
    "Column {0!r} is read as categories, since the order of its whole numbers says nothing about "
    "the target. To keep it a number, give --number {0!r}, or in Python the type Float64."
)


def _splits_in_runs(likelihood: Likelihood) -> bool:
    """Rows of one pixel are ordinary rows."""
    return likelihood.positions > 1


def split(rows: Rows, likelihood: Likelihood, validation: float, seed: int) -> Data:
    """The rows as a fit with that `validation` and seed divides them."""
    splitter = Splitter(likelihood.strata)
    train, held = splitter.hold_out(rows, validation, seed)
    in_time = held is not None and rows.info.time is not None
    return Data(train, held, splitter=splitter, whole=rows if in_time else None)


def _built_in(net: str, inputs: Inputs, likelihood: Likelihood) -> Architecture:
    if isinstance(inputs, Preprocessed):
        return Pretrained(inputs.backbone, likelihood.width)
    if column := position_column(inputs):
        grid = getattr(column.backbone, "grid", ())
        return PositionHead(column.width, column.depth, grid, likelihood.width)
    if (dense := isinstance(likelihood, Dense)) and not inputs.spec.is_image:
        raise DubitoError(
            "y has a target for each position, and X holds neither images nor lists of words. Give "
            "those, or a module of your own as net=."
        )
    scaling = (inputs.mean, inputs.scale) if isinstance(inputs, Images) else (None, None)
    return BuiltIn(pick(net, inputs.spec, dense), inputs.shape, likelihood.width, *scaling)


def _suited(
    module: UserModule, inputs: Inputs, likelihood: Likelihood, settings: Settings
) -> tuple[UserModule, Likelihood]:
    """A user's module and a likelihood, each made to suit the other and the rows."""
    # A loss of the user's own gets the targets as their training loop gave them.
    likelihood = likelihood.unscaled() if module.pretrained or settings.loss else likelihood
    dictionary = inputs.dictionary if isinstance(inputs, AsGiven) else None
    module = replace(module, dictionary=dictionary, redraws_heads=settings.epochs != 0)
    module = module.sized_for(inputs.spec)
    return module, likelihood.suited_to(module.endings())


def _with_own_loss(plan: Plan, function: Any, rows: Rows) -> Plan:
    base = getattr(plan.likelihood, "base", plan.likelihood)
    centre, scale = getattr(base, "centre", 0), getattr(base, "scale", 1)
    if (centre, scale) != (0, 1) and any(walk(plan.architecture, UserModule)):
        warnings.warn(
            f"The loss is given (y − {centre:g}) / {scale:g} in place of y, as this model's "
            "outputs are on that scale.",
            stacklevel=6,
        )
    with explained(rows.head(2)):
        kind = DenseLoss if isinstance(plan.likelihood, Dense) else OwnLoss
        return plan.with_own_loss(kind(function), rows)
