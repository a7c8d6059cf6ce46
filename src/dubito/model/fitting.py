"""From settings and a user's data to a fit that is ready to run."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dubito import methods
from dubito.arrays import finite_numbers
from dubito.core.rows import RowInfo
from dubito.data.inputs import AsGiven
from dubito.data.layout import Layout
from dubito.data.sampling import Sampling
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError, counted
from dubito.methods.settings import Settings
from dubito.model.dense.reader import DenseReader
from dubito.model.dense.training_set import DenseTrainingSet, is_dense, read_dense
from dubito.model.model import Model
from dubito.model.planner import Planner
from dubito.model.prepared import PreparedFit
from dubito.model.training_set import TrainingSet, read_training_set, warn_of_one_hot, with_given
from dubito.nets.user.module import UserModule
from dubito.storage.records import flatten
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.wild import are_codes, warn_of_wild

DEFAULT_LIKELIHOODS: dict[str, type[Likelihood]] = {
    each.task: each for each in (Categorical, Gaussian)
}


def prepare(
    settings: Settings,
    likelihood: type[Likelihood],
    X: Any,
    y: Any = None,
    *,
    sampling: Sampling | None = None,
    validation: tuple[Any, Any] = (None, None),
    start: Model | None = None,
    layout: Layout | None = None,
    forms: dict[str, str] | None = None,
    lines: pd.Index | None = None,
    skip_broken: bool = False,
    plainly: bool = False,
) -> PreparedFit:
    """Read the data and make the plan. With a `start`, training goes on from its members.

    `validation` is the user's own X and y. `layout` and `forms` say how a table's file was written,
    so that new files are read alike, and `lines` where each row stands in it. A fit that is made
    `plainly` chooses neither its likelihood nor its categories by looking at the targets, and takes
    all rows as they come: it looks for no copies, subjects or dates.
    """
    method, seed = methods.parse(settings.method), settings.draw_seed()
    if "likelihood" not in settings.unset and likelihood.task != Gaussian.task:
        raise DubitoError(
            f"likelihood={settings.likelihood!r} is for a number. Leave it out, or predict a "
            "number with Regressor or --task regression."
        )
    if start is not None and start.likelihood.task != likelihood.task:
        raise DubitoError(
            f"net was trained for {start.likelihood.task}. Use the same kind of estimator."
        )
    own = not isinstance(settings.net, str)
    net = start or (UserModule.of(settings.net, bool(settings.pretrained)) if own else None)
    sampling = sampling or Sampling()

    def read_rows(X: Any, y: Any, X_val: Any, y_val: Any, **how: Any) -> TrainingSet:
        given = settings, method, likelihood, X, y, sampling, net, lines, skip_broken
        return with_given(read_training_set(*given, **how), X_val, y_val, sampling, settings)

    def read(as_checkpointed: bool) -> TrainingSet:
        if not (start.dense if start else is_dense(X, y)):
            found = read_rows(X, y, *validation, as_checkpointed=as_checkpointed)
            if not _has_a_target_for_each_token(found, net):
                return found
        before = (start.inputs, start.dense) if start and start.dense else None
        given = (X, y), validation, likelihood, settings.ignore, before, skip_broken
        return read_dense(partial(read_rows, reader=DenseReader), *given)

    found = read(False)
    usable = _usable(found, likelihood, settings)
    if not isinstance(found, DenseTrainingSet):
        warn_of_wild(found.y, ~usable & found.weighty, "the fit", found.lines)
        if "ignore" not in settings.unset:
            raise DubitoError("ignore is for masks and tags, and y has neither. Leave it out.")
    warn_of_one_hot(found, likelihood)
    _warn_of_few_groups(found.info)
    for caution in found.inputs.cautions() if isinstance(found.inputs, Frame) else ():
        warnings.warn(caution, stacklevel=3)
    layout = layout or Layout.for_targets(y)
    planner = Planner(
        settings, method, seed, likelihood, net, found, usable, layout, forms, sampling, read
    )
    fit = planner.plan(plainly)
    _check_storable(fit.plan.likelihood)
    return fit


def _has_a_target_for_each_token(found: TrainingSet, net: Model | UserModule | None) -> bool:
    """Several targets look the same, so only the module's outputs can tell."""
    if found.y.ndim != 2 or not isinstance(net, UserModule):
        return False
    dictionary = found.inputs.dictionary if isinstance(found.inputs, AsGiven) else None
    return replace(net, dictionary=dictionary).sized_for(found.inputs.spec).answers_each_token()


def _usable(found: TrainingSet, kind: type[Likelihood], settings: Settings) -> np.ndarray:
    """Flags the rows to train on. A likelihood for amounts takes any target but a code."""
    usable = found.usable(kind)
    if settings.likelihood in ("positive", "count") and found.y.ndim == 1:
        return usable | (found.weighty & ~are_codes(finite_numbers(found.y)))
    return usable


def _warn_of_few_groups(info: RowInfo) -> None:
    if info.group is not None and (groups := len(info.group.unique())) < 10:
        warnings.warn(
            f"The rows come from only {counted(groups, 'group')}, which say little about a new "
            "one. Scores and intervals may be far off; add groups if you can.",
            stacklevel=4,
        )


def _check_storable(likelihood: Likelihood) -> None:
    try:
        flatten(likelihood.labels)
    except DubitoError as error:
        warnings.warn(f"This model will predict, but cannot be saved. {error}", stacklevel=4)
